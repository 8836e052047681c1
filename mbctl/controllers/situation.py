"""The problem's numbers at one sample, and what every solver does with them."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.controllers.problem import LOWER, PRICE, STIFFNESS, TARGET, UPPER, WEIGHT, Problem
from mbctl.kernel.jit import lean


class Situation(NamedTuple):
    """What a solver is given at each sample. The `Planner` writes it, and a solver only reads.

    An input that is not free at a stage, because it has been sent or is held, has equal lower and
    upper limits on its move there. The taps are the drivers, and then any later ones: see
    `arrivals.py`. `problem.step_tape` and `problem.row_tape` take the state and the taps.
    """

    estimate: Floats  # (2, states): the state, and the drift that each step adds
    drivers: Floats  # (stages + 1, taps): row k + 1 arrives at stage k, as far as is known
    terms: Floats  # (stages, rows, 6): each row's weight, target, price, limits and stiffness
    terminal: Floats  # see `terminal.py`
    fraction: Floats  # of a sample, in each tap's dead time
    levels: Floats  # as in `Problem`
    sources: Ints  # see `Arrivals.sources`
    tapped: Ints  # the driver of each tap

    @classmethod
    def of(cls, problem: Problem) -> Situation:
        n, m, arrivals = problem.model.sizes[0], len(problem.reach), problem.arrivals
        return cls(
            estimate=np.zeros((2, n)),
            drivers=np.zeros((problem.stages + 1, len(arrivals.driver))),
            terms=np.tile(problem.terms, (problem.stages, 1, 1)),
            terminal=np.zeros((n + m, n + problem.inputs.stop)),
            fraction=arrivals.fraction,
            levels=problem.levels,
            sources=arrivals.sources(problem.stages),
            tapped=arrivals.driver,
        )


class Solver(Protocol):
    """Built from a `Problem` and its `Situation`. It refuses there what it cannot honour.

    It may also have `state()` and `restore(saved)`, in plain data. Without them, a restored
    controller plans from a cold start.
    """

    note: str  # what was amiss with the last plan, if anything

    def solve(self, deadline: float) -> Floats | None:
        """The rows (stages, rows) of a plan, or None. `deadline` is by `time.perf_counter`."""

    def reset(self) -> None:
        """Forget the last plan."""


@lean
def arriving(situation: Situation, inputs: Floats, k: int, tap: int) -> float:
    """What reaches a tap at stage k, from -1 to `stages`, under a plan's (stages, inputs)."""
    source = situation.sources[k + 1, tap]
    if source < 0:
        return float(situation.drivers[min(k + 1, len(inputs)), tap])
    return float(inputs[source, situation.tapped[tap]])


@lean
def excess(terms: Floats, k: int, r: int, value: float) -> float:
    """How far above (positive) or below its limits a row is."""
    if value > terms[k, r, UPPER]:
        return float(value - terms[k, r, UPPER])
    return float(value - terms[k, r, LOWER]) if value < terms[k, r, LOWER] else 0.0


@lean
def row_cost(terms: Floats, k: int, r: int, value: float) -> float:
    error, outside = value - terms[k, r, TARGET], excess(terms, k, r, value)
    cost = terms[k, r, WEIGHT] * error * error + terms[k, r, PRICE] * value
    return float(cost + terms[k, r, STIFFNESS] * outside * outside)


@lean
def nearest_level(levels: Floats, j: int, value: float, lower: float, upper: float) -> float:
    """The level of input j that is nearest to `value` within the limits, or `value` with none."""
    best, distance = value, np.inf
    for i in range(levels.shape[1]):
        if lower <= levels[j, i] <= upper and abs(levels[j, i] - value) < distance:
            best, distance = levels[j, i], abs(levels[j, i] - value)
    return best


@lean
def allowed(terms: Floats, levels: Floats, k: int, j: int, value: float, last: float) -> float:
    """What input j can be at stage k, after `last`, that is nearest to `value`."""
    move = terms.shape[1] - len(levels) + j
    level = move - len(levels)
    least, most = last + terms[k, move, LOWER], last + terms[k, move, UPPER]
    lower = min(max(terms[k, level, LOWER], least), most)
    upper = min(max(terms[k, level, UPPER], least), most)
    return nearest_level(levels, j, min(max(value, lower), upper), lower, upper)


@lean
def project(terms: Floats, levels: Floats, drivers: Floats, rows: Floats) -> None:
    """Bring a plan's inputs within their hard limits, from the first stage on."""
    for j in range(len(levels)):
        level, last = rows.shape[1] - 2 * len(levels) + j, drivers[0, j]
        for k in range(len(rows)):
            rows[k, level] = last = allowed(terms, levels, k, j, rows[k, level], last)


@lean
def shift(rows: np.ndarray) -> None:
    """One sample later: the last row stays."""
    flat, width = rows.reshape(-1), np.uint64(rows.shape[1])
    for i in range(np.uint64(len(flat)) - width):
        flat[i] = flat[i + width]
