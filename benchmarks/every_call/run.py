"""Time and peak memory of each public call and command, each in a new process.

It keeps its inputs and finished figures in --folder, and resumes. --again measures names anew.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from cases import CALLS, COMMANDS
from inputs import Inputs

ROOT = Path(__file__).resolve().parents[2]
SIZES = ("small", "large")


def time_call(name: str, size: str) -> None:
    """The first call pays for imports and for loading kernels, as a user's does."""
    call = CALLS[name](Inputs(size))
    start = time.perf_counter()
    call()
    Path("seconds").write_text(str(time.perf_counter() - start))


def measure(arguments: list[str]) -> tuple[float, float]:
    """Seconds, and the peak megabytes of the largest process."""
    Path("seconds").unlink(missing_ok=True)
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"failed: {shlex.join(arguments)}")
    if Path("seconds").exists():
        seconds = float(Path("seconds").read_text())
    return seconds, usage.ru_maxrss * 1024 / 1e6


def arguments_by_name(size: str) -> dict[str, list[str]]:
    found = {name: [__file__, "--call", name, size] for name in CALLS}
    for name, lines in COMMANDS.items():
        if line := lines if isinstance(lines, str) else lines[SIZES.index(size)]:
            words = [word.format(size=size, root=ROOT) for word in line.split()]
            found[f"mbctl {name}"] = ["-m", "mbctl", *words]
    return found


def table(results: dict[str, dict[str, list[float]]]) -> str:
    lines = ["| Call | Small, s | MB | Large, s | MB |", "|---|--:|--:|--:|--:|"]
    for name in filter(results.__contains__, arguments_by_name("small")):
        cells = []
        for seconds, megabytes in (results[name].get(size, (0, 0)) for size in SIZES):
            digits = 0 if seconds >= 10 else 1 if seconds >= 1 else 2
            cells += (
                [f"{seconds:.{digits}f}", f"{round(megabytes, -1):,.0f}"] if seconds else ["", ""]
            )
        call, comma, variant = name.partition(", ")
        lines.append(f"| `{call}`{comma}{variant} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("mbctl-bench/every-call"))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--again", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--call", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--prepare", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call or options.prepare:
        return time_call(*options.call) if options.call else Inputs(options.prepare).prepare()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(options.folder)
    os.environ["PYTHONPATH"] = str(ROOT)  # for the tank in envs/
    kept = Path("results.json")
    results = json.loads(kept.read_text()) if kept.exists() else {}
    for size in SIZES:  # apart, as a child's peak memory starts from its parent's
        measure([__file__, "--prepare", size])
    for size in options.sizes:
        for name, arguments in arguments_by_name(size).items():
            if name in options.again if options.again else size not in results.get(name, {}):
                results.setdefault(name, {})[size] = figures = measure(arguments)
                kept.write_text(json.dumps(results))
                print(f"{name}, {size}: {figures[0]:.2f} s, {figures[1]:.0f} MB", file=sys.stderr)
    print(table(results))


if __name__ == "__main__":
    main()
