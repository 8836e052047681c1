"""The Fe-NODE paper's experiment: its method at each degree, and the default fit, on four tasks."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import joblib
import msgspec
import numpy as np

from mbctl.errors import InputError, require_known, require_seed
from mbctl.experiments.bench.cells import Cell, run_cells
from mbctl.experiments.collect import collect
from mbctl.identify.fit import fit
from mbctl.models.evaluation import evaluate
from mbctl.progress import Progress, part

TASKS = {
    "example1": "mbctl/Example1-v0",
    "example2": "mbctl/Example2-v0",
    "pendulum": "Pendulum-v1",
    "acrobot": "Acrobot-v1",
}
MAIN_SIZE = 60  # of figure 4, and of the race against the published method
TEST_SEEDS, TEST_SEQUENCES = 5, 10
# Table 1 of Xia, Wu, Xu and Xing (doi:10.21203/rs.3.rs-5030219/v1, CC BY 4.0), degrees 1 to 4.
PAPER = {
    ("example1", 60): (1.30e-3, 2.69e-4, 1.30e-4, 1.11e-4),
    ("example1", 120): (1.54e-4, 2.64e-5, 1.39e-5, 5.55e-6),
    ("example1", 200): (1.58e-5, 7.80e-6, 3.83e-6, 6.11e-6),
    ("example2", 60): (7.06e-6, 3.37e-6, 5.57e-6, 2.42e-6),
    ("example2", 120): (2.93e-6, 8.31e-7, 4.10e-6, 4.07e-6),
    ("example2", 200): (4.42e-6, 1.20e-6, 4.77e-7, 2.73e-6),
    ("pendulum", 60): (4.30e-3, 4.34e-4, 4.43e-4, 3.08e-4),
    ("pendulum", 120): (1.81e-4, 4.32e-5, 4.48e-5, 2.47e-5),
    ("pendulum", 200): (5.97e-5, 2.59e-5, 2.15e-5, 7.34e-6),
    ("acrobot", 60): (1.50e-4, 1.34e-4, 9.97e-5, 1.09e-4),
    ("acrobot", 120): (1.39e-4, 5.52e-5, 2.91e-5, 3.30e-5),
    ("acrobot", 200): (1.05e-4, 2.49e-5, 1.35e-5, 9.98e-6),
}


@dataclass(frozen=True, kw_only=True)
class Study:
    tasks: tuple[str, ...] = tuple(TASKS)
    sizes: tuple[int, ...] = (40, 60, 120, 200)  # training sequences
    degrees: tuple[int, ...] = (1, 2, 3, 4)  # of the published method
    epochs: int = 100
    steps: int = 100  # of each sequence
    seed: int = 0

    def __post_init__(self) -> None:
        require_known(self.tasks, TASKS, "task")
        require_known(map(str, self.degrees), "1234", "degree")
        require_seed(self.seed)
        if not (self.tasks and self.sizes and self.degrees):
            raise InputError("a study needs a task, a size and a degree")
        if not all(2 <= size <= 10_000 for size in self.sizes):
            raise InputError(f"sizes must be 2 to 10,000 sequences, not {self.sizes}")


QUICK = Study(tasks=("example1", "pendulum"), sizes=(10, 20), degrees=(1, 2), epochs=5, steps=30)


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """One fit, scored by free runs on the test sequences. Errors are pooled over the outputs."""

    task: str
    size: int
    degree: int | None  # of the published method; None for the default fit
    tolerance: float | None  # at which the default fit was told to stop
    rmse: float  # infinite if a run diverged
    mse: float
    median_rmse: float  # of the sequences
    rmse_by_seed: list[float]
    rmse_by_step: list[float]
    diverged: int
    seconds: float
    cpu_seconds: float
    choices: dict[str, str]
    paper: float | None  # table 1's figure; for the default fit, the best of the four


def run_study(study: Study, folder: Path, *, jobs: int, progress: Progress) -> list[Result]:
    """Measure what `folder` does not hold yet. The early-stopped default fits come last."""

    def run(cells: Sequence[tuple[str, Cell]], progress: Progress) -> list[Result]:
        found = run_cells(dict(cells), folder / "cells", jobs=jobs, progress=progress)
        return msgspec.convert(list(found.values()), list[Result])

    rows = dict.fromkeys((task, size) for size in study.sizes for task in study.tasks)
    fits = [_cell(study, *row, degree) for row in rows for degree in (*study.degrees, None)]
    results = run(fits, part(progress, 0, 0.9))
    # A few held-out episodes judge the tolerance, so it has a margin. The test sequences decide.
    races = [
        _cell(study, *row, None, float(f"{target / 2:.2g}"))
        for row in rows
        if row[1] == MAIN_SIZE and np.isfinite(target := best_published(results, *row).rmse)
    ]
    return results + (run(races, part(progress, 0.9, 1)) if races else [])


def best_published(results: Sequence[Result], task: str, size: int) -> Result:
    """The degree that did best on the test sequences, which favours the baseline."""
    rivals = [r for r in results if (r.task, r.size) == (task, size) and r.degree]
    return min(rivals, key=lambda result: result.rmse)


def _cell(
    study: Study, task: str, size: int, degree: int | None, tolerance: float | None = None
) -> tuple[str, Cell]:
    method = f"adam-degree{degree}-epochs{study.epochs}" if degree else "default"
    stop = f"-to{tolerance:g}" if tolerance else ""
    name = f"{task}-{size}x{study.steps}-seed{study.seed}-{method}{stop}"
    return name, partial(_measure, study, task, size, degree, tolerance)


def _measure(
    study: Study, task: str, size: int, degree: int | None, tolerance: float | None
) -> dict[str, Any]:
    env = gym.make(TASKS[task])
    log = collect(env, episodes=size, steps=study.steps, seed=study.seed)
    options: dict[str, Any] = {"tolerance": tolerance}
    if degree:
        options = {"method": "adam", "degree": degree, "epochs": study.epochs}
    with joblib.parallel_config(backend="sequential"):  # one core a fit, on a cluster too
        _warm_up(adam=bool(degree))
        wall, cpu = time.perf_counter(), time.thread_time()
        model = fit(log, seed=study.seed, jobs=1, **options)
        wall, cpu = time.perf_counter() - wall, time.thread_time() - cpu
    tests = [
        collect(env, episodes=TEST_SEQUENCES, steps=study.steps, seed=study.seed + 1 + i)
        for i in range(TEST_SEEDS)
    ]
    episodes = tuple(episode for test in tests for episode in test.episodes)
    scores = evaluate(model, replace(log, episodes=episodes), warmup=1)
    paper = PAPER.get((task, size)) if study.steps == 100 else None
    result = Result(
        task=task,
        size=size,
        degree=degree,
        tolerance=tolerance,
        rmse=scores.pooled_rmse,
        mse=scores.pooled_rmse**2,
        median_rmse=float(scores.pooled_by_episode.median()),
        rmse_by_seed=[evaluate(model, test, warmup=1).pooled_rmse for test in tests],
        rmse_by_step=scores.pooled_by_horizon.tolist(),
        diverged=scores.diverged,
        seconds=wall,
        cpu_seconds=cpu,
        choices=model.report.choices,
        paper=None if paper is None else paper[degree - 1] if degree else min(paper),
    )
    return msgspec.structs.asdict(result)


@functools.cache
def _warm_up(*, adam: bool) -> None:
    """Imports and compiled kernels load once a process, and count towards neither method's time."""
    log = collect(gym.make(TASKS["example1"]), episodes=20, steps=10)
    if adam:
        fit(log, method="adam", epochs=1)
    else:
        fit(log, jobs=1)
