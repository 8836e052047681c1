"""The default fit on simulated process logs, beside a fit that was told the structure."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import mbctl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from process_plants import KINDS, covered, draw, step_responses, told


def measure(kind, seed):
    case = draw(kind, seed)
    log, start = mbctl.read_log(case.frame(), **case.roles), time.process_time()
    model = mbctl.fit(log, jobs=1)
    seconds, held = time.process_time() - start, covered(model, case)
    errors = case.error(step_responses(model, case)), case.error(told(case))
    trust = model.report.trust
    return *errors, trust == "yes", trust == "no", sum(held), len(held), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=34)
    arguments = parser.parse_args()
    print("| Log | Error | Told | Ratio | Yes | No | Worst with yes | Covered | CPU [s] |")
    for kind in arguments.kinds:
        seeds = range(arguments.first, arguments.first + arguments.seeds)
        error, floor, yes, no, held, gains, seconds = np.array([measure(kind, s) for s in seeds]).T
        print(
            f"| {kind} | {error.mean():.4f} | {floor.mean():.4f} | "
            f"{error.mean() / floor.mean():.2f} | {yes.sum():.0f} | {no.sum():.0f} | "
            f"{error[yes > 0].max(initial=0):.3f} | {100 * held.sum() / gains.sum():.0f} % | "
            f"{seconds.mean():.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
