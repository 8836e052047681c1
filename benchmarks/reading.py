"""Time and memory of `read_log` and `write_log` beside pandas, each in a fresh process.

python benchmarks/reading.py [--rows 1000000] [--repeats 3]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from mbctl import read_log, write_log

NAMES = [f"s{i}" for i in range(20)]
FILES = "clean", "digits", "export", "shuffled", "long"
GERMAN = {"sep": ";", "decimal": ",", "na_values": ["Bad Data"]}


def write_files(folder, rows):
    rng = np.random.default_rng(0)
    exact = 100 + rng.normal(size=(len(NAMES), rows)).cumsum(1) / 10
    exact[:5] = exact[:5, ::100].repeat(100, 1)[:, :rows]
    seconds, short = np.arange(rows) * 10, exact.round(3)
    when = pa.array(np.datetime64("2026-04-13", "s") + seconds)
    export = {"Zeit": pa.compute.strftime(when, "%d.%m.%Y %H:%M:%S")}
    for name, values in zip(NAMES, short, strict=True):
        dead = np.where(rng.random(rows) < 0.001, -9999, values)
        text = pa.compute.replace_substring(pa.array(dead).cast(pa.string()), ".", ",")
        export[f"{name} [°C]"] = pa.compute.if_else(rng.random(rows) < 0.01, "Bad Data", text)
    clean = pa.table({"time": seconds, **dict(zip(NAMES, short, strict=True))})
    row, tag = np.divmod(np.arange(rows // 5 * len(NAMES)), len(NAMES))
    tables = {
        "clean": clean,
        "digits": {"time": seconds, **dict(zip(NAMES, exact, strict=True))},
        "export": export,
        "shuffled": clean.take(rng.permutation(rows)),
        "long": {
            "Time": when.take(row),
            "Tag": pa.array(NAMES).take(tag),
            "Value": short[tag, row],
            "Quality": np.where(rng.random(len(row)) < 0.01, 0, 192),
        },
    }
    for name, columns in tables.items():
        options = pa.csv.WriteOptions(delimiter=",;"[name == "export"], quoting_style="none")
        pa.csv.write_csv(pa.table(columns), folder / f"{name}.csv", options)


def read_csv(path):
    return pd.read_csv(path, **(GERMAN if path.stem == "export" else {}))


def by_hand(path):
    """The least that somebody who knows the file must do to get the same table."""
    frame = read_csv(path)
    if path.stem == "export":
        frame.index = pd.to_datetime(frame.pop("Zeit"), format="%d.%m.%Y %H:%M:%S")
        return frame.mask(frame == -9999)
    if path.stem == "long":
        good = frame[frame.Quality == 192]
        wide = good.pivot(index="Time", columns="Tag", values="Value")
        return wide.set_axis(pd.to_datetime(wide.index))
    return frame.sort_values("time")


def read(path):
    with warnings.catch_warnings(action="ignore"):
        return read_log(path, inputs=NAMES[:5], outputs=NAMES[5:])


# What is prepared from the path, and what is then timed.
JOBS = {
    "read_csv": (Path, read_csv),
    "by hand": (Path, by_hand),
    "read_log": (Path, read),
    "to_csv": (read_csv, lambda frame: frame.to_csv("out.csv", index=False)),
    "write_log": (read, lambda log: write_log(log, "out.csv")),
}
CASES = [
    *((file, job) for file in FILES for job in ("read_csv", "read_log")),
    *((file, "by hand") for file in ("export", "shuffled", "long")),
    *(("clean", job) for job in ("to_csv", "write_log")),
]


def measure_here(file, job):
    prepare, timed = JOBS[job]
    given = prepare(Path(f"{file}.csv"))
    cpu, wall = time.process_time(), time.perf_counter()
    timed(given)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps([cpu, wall, int(peak) / 1e6]))


def measure(folder, case):
    command = [sys.executable, Path(__file__).resolve(), "--case", *case]
    return json.loads(
        subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=folder).stdout
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        return measure_here(*options.case)
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), options.rows)
        runs = [[measure(folder, case) for case in CASES] for _ in range(options.repeats)]
    print("| File | Call | CPU [s] | Wall [s] | Memory [GB] |")
    print("|---" * 5 + "|")
    for case, figures in sorted(zip(CASES, np.median(runs, 0).tolist(), strict=True)):
        print("|", " | ".join((*case, *(f"{figure:.2f}" for figure in figures))), "|")


if __name__ == "__main__":
    main()
