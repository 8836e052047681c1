"""The PRN-NCDE study: the paper's tables 4 and 5 and figures 3 to 6, with two twins."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mbctl.envs.reconstruction import CASES, Record, record
from mbctl.errors import InputError, require_known, require_seed
from mbctl.estimate.reconstruct import Reconstruction, reconstruct
from mbctl.experiments.bench import prn_ncde_baselines as baselines
from mbctl.experiments.bench.cells import run_cells
from mbctl.logs.log import Log
from mbctl.models.furnace import furnace
from mbctl.progress import Progress

METHODS = {
    "smoother": "Smoother (the default)",
    "prn-ncde": "PRN-NCDE",
    "prn-ncde-one-log": "PRN-NCDE, one sampling",
    "prn-ncde-published": "PRN-NCDE as published",
    "rnn-ncde": "RNN-NCDE",
    "rnn-node": "RNN-NODE",
    "interpolation": "Linear interpolation",
    "twin": "Twin alone",
    "twin-and-mean": "Twin + mean residual",
    "floor": "Fit of the two constants",
}
_SIMPLE = {
    "interpolation": baselines.interpolation,
    "twin": baselines.twin,
    "twin-and-mean": baselines.twin_and_mean,
    "floor": baselines.floor,
}
TABLE_4, TABLE_5, FURTHER = ("n60", "n40", "n20"), ("r1", "r2", "r3"), ("outliers", "slow")
TWINS = {"exact": TABLE_4 + TABLE_5, "drifted": TABLE_4 + TABLE_5 + FURTHER}

Results = dict[tuple[str, str, str], dict[str, Any]]
"""By twin, case and method."""


@dataclass(frozen=True, kw_only=True)
class Study:
    """Training and scoring each have `conditions` working conditions of their own."""

    conditions: int = 30
    samplings: int = 5  # of each condition, in training
    iterations: int = 200
    seed: int = 0
    cases: tuple[str, ...] = tuple(CASES)

    def __post_init__(self) -> None:
        require_seed(self.seed)
        if self.iterations < 1:
            raise InputError(f"iterations must be at least 1, not {self.iterations}")

    def among(self, cases: Sequence[str]) -> list[str]:
        """Those of `cases` that this study has."""
        return [case for case in cases if case in self.cases]

    def scored_on(self, twin: str, case: str) -> Record:
        return self._record(twin, case, 1, 2 * self.seed)

    def _record(self, twin: str, case: str, samplings: int, seed: int) -> Record:
        drifted, count = twin == "drifted", self.conditions
        return record(
            CASES[case], drifted=drifted, conditions=count, samplings=samplings, seed=seed
        )

    def measure(self, twin: str, case: str, method: str) -> dict[str, Any]:
        test, trained = self.scored_on(twin, case), None
        result: dict[str, Any] = {}
        if method not in (*_SIMPLE, "smoother"):
            from mbctl.estimate.prn.training import fit_reconstructor

            form = method.removesuffix("-one-log")
            samplings = self.samplings if form == method else 1
            log = self._record(twin, case, samplings, 2 * self.seed + 1).readings
            begun = time.process_time()
            trained = fit_reconstructor(
                log, furnace(), form=form, iterations=self.iterations, seed=self.seed
            )
            result["training_seconds"] = time.process_time() - begun
        estimate: Log
        if method in _SIMPLE:
            estimate = baselines.apply(_SIMPLE[method], test.readings, CASES[case])
        else:
            estimate = reconstruct(test.readings, furnace(), method=trained)
            result["coverage"] = _coverage(estimate, test.truth)
        return result | {
            "rmse": test.rmse(estimate),
            "first": estimate.episodes[0].outputs.tolist(),
        }

    def run(
        self, folder: Path, *, methods: Sequence[str] = (), jobs: int, progress: Progress
    ) -> Results:
        """Measure `methods` (default: all), where `folder` does not hold the result already."""
        require_known(methods, METHODS, "method")
        size = f"{self.conditions}x{self.samplings}-{self.iterations}-iterations-seed-{self.seed}"
        keys = {
            f"{twin}-{case}-{method}-{size}": (twin, case, method)
            for method in METHODS
            if not methods or method in methods
            for twin, cases in TWINS.items()
            for case in self.among(cases)
            if method != "prn-ncde-one-log" or (twin == "drifted" and case in TABLE_4)
        }
        cells = {name: partial(self.measure, *key) for name, key in keys.items()}
        found = run_cells(cells, folder / "cells", jobs=jobs, progress=progress)
        return {key: found[name] for name, key in keys.items()}


QUICK = Study(conditions=4, samplings=2, iterations=10, cases=("n60", "r3", "outliers"))


def _coverage(estimate: Reconstruction, truth: Log) -> list[float]:
    """For each output, the share of the truth that is inside the band."""
    lower, true, upper = (
        np.vstack([episode.outputs for episode in log.episodes])
        for log in (estimate.lower, truth, estimate.upper)
    )
    return [float(share) for share in ((lower <= true) & (true <= upper)).mean(0)]
