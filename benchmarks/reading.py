"""Time and memory of `read_log` beside `pandas.read_csv`, each in a fresh process.

python benchmarks/reading.py [--rows 1000000] [--repeats 3]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

NAMES = [f"s{i}" for i in range(20)]
TIMED = """
import json, sys, time, warnings
import pandas
from mbctl import read_log
warnings.simplefilter("ignore")
reader, path, *names = sys.argv[1:]
start = time.process_time(), time.perf_counter()
if reader == "pandas":
    pandas.read_csv(path)
else:
    read_log(path, inputs=names[:5], outputs=names[5:])
cpu, wall = time.process_time() - start[0], time.perf_counter() - start[1]
peak = [line for line in open("/proc/self/status") if line.startswith("VmHWM")][0]
print(json.dumps([cpu, wall, int(peak.split()[1]) / 1e6]))
"""


def write_files(folder, rows):
    """The same log: plain, plain with every digit, and as a German historian would export it."""
    rng = np.random.default_rng(0)
    exact = 100 + rng.normal(size=(len(NAMES), rows)).cumsum(1) / 10
    exact[:5] = exact[:5, ::100].repeat(100, 1)[:, :rows]
    seconds, short = np.arange(rows) * 10, exact.round(3)
    when = pa.array(
        pd.Timestamp("2026-04-13") + pd.to_timedelta(seconds, unit="s"), pa.timestamp("s")
    )
    export = {"Zeit": pa.compute.strftime(when, "%d.%m.%Y %H:%M:%S")}
    for name, values in zip(NAMES, short, strict=True):
        dead = np.where(rng.random(rows) < 0.001, -9999, values)
        text = pa.compute.replace_substring(pa.array(dead).cast(pa.string()), ".", ",")
        export[f"{name} [°C]"] = pa.compute.if_else(rng.random(rows) < 0.01, "Bad Data", text)
    tables = {
        "clean": ({"time": seconds, **dict(zip(NAMES, short, strict=True))}, ","),
        "digits": ({"time": seconds, **dict(zip(NAMES, exact, strict=True))}, ","),
        "export": (export, ";"),
    }
    for name, (columns, separator) in tables.items():
        options = pa.csv.WriteOptions(delimiter=separator, quoting_style="none")
        pa.csv.write_csv(pa.table(columns), folder / f"{name}{rows}.csv", options)


def measure(reader, path):
    command = [sys.executable, "-c", TIMED, reader, str(path), *NAMES]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    cases = [
        ("pandas", "clean"),
        ("mbctl", "clean"),
        ("mbctl", "export"),
        ("pandas", "digits"),
        ("mbctl", "digits"),
    ]
    with tempfile.TemporaryDirectory() as name:
        folder, sizes = Path(name), (options.rows // 10, options.rows)
        for rows in sizes:
            write_files(folder, rows)
        runs = [
            [
                [measure(reader, folder / f"{file}{rows}.csv") for rows in sizes]
                for reader, file in cases
            ]
            for _ in range(options.repeats)
        ]
    print("| Reader | File | CPU [s] | Wall [s] | Growth | Memory [GB] |")
    print("|---" * 6 + "|")
    for case, (tenth, (cpu, wall, memory)) in zip(cases, np.median(runs, 0), strict=True):
        figures = f"{cpu:.2f}", f"{wall:.2f}", f"{cpu / tenth[0]:.1f}", f"{memory:.2f}"
        print("|", " | ".join((*case, *figures)), "|")


if __name__ == "__main__":
    main()
