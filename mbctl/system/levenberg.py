"""Levenberg-Marquardt, for any least-squares objective that can solve its own damped step."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from scipy.linalg import LinAlgError, lapack

from mbctl.arrays import Bools, Floats

Point = TypeVar("Point")
Each = Any
"""A float for one problem, or an array with an entry for each of many."""


class Objective(Protocol[Point]):
    def cost(self, point: Point) -> Each:
        """Infinite or NaN where a run diverges."""

    def stepper(self, point: Point) -> Callable[[Each], tuple[Point, Each]]:
        """Linearise. The result maps a damping to the next point and its expected fall in cost."""


@dataclass(frozen=True, eq=False)
class Penalty:
    """The cost sum of weights (values - anchor)²."""

    weights: Floats
    anchor: Floats

    def cost(self, values: Floats) -> float:
        return float(self.weights @ (values - self.anchor) ** 2)

    def add_to(self, normal: Floats, gradient: Floats, values: Floats, free: Bools) -> None:
        """To the normal equations of the `free` values."""
        normal.flat[:: len(normal) + 1] += self.weights[free]
        gradient += (self.weights * (values - self.anchor))[free]


class Descent(Generic[Point]):
    """The search, one attempt at a time.

    Where the objective is many independent problems, each has its own cost and damping in an
    array, and a subclass says in `accept` how those that got better move on without the rest.
    """

    least_after_failure = 0.0  # of the damping

    def __init__(self, objective: Objective[Point], point: Point, damping: Each) -> None:
        self.objective, self.point, self.damping = objective, point, damping
        self.cost: Each = objective.cost(point)
        self.expected: Each = self.cost  # the fall in cost that the last attempt foresaw
        self._growth: Each = 3.0
        self._step: Callable[[Each], tuple[Point, Each]] | None = None

    def attempt(self) -> bool:
        """Try one step, and adapt the damping. Returns whether any cost fell."""
        self._step = self._step or self.objective.stepper(self.point)
        try:
            trial, self.expected = self._step(self.damping)
            cost = self.objective.cost(trial)
        except LinAlgError:
            trial, cost = self.point, np.inf
        better = np.less(cost, self.cost)
        # Nielsen's rule: damp less the better the quadratic model foretold the fall.
        agreement = np.minimum((self.cost - cost) / np.maximum(self.expected, 1e-300), 1.0)
        lowered = np.maximum(self.damping * np.maximum(0.1, 1 - (2 * agreement - 1) ** 3), 1e-15)
        raised = np.maximum(self.damping * self._growth, self.least_after_failure)
        self.damping = np.where(better, lowered, raised)[()]
        self._growth = np.where(better, 3.0, 2 * self._growth)
        if better.any():
            self.accept(trial, cost, better)
            self._step = None
        return bool(better.any())

    def accept(self, trial: Point, cost: Each, better: Bools) -> None:
        self.point, self.cost = trial, cost


def minimise(
    objective: Objective[Point],
    point: Point,
    *,
    iterations: int,
    tolerance: float,
    damping: float = 1e-3,
) -> tuple[Point, int]:
    """Return the best point and the iterations used.

    It stops early when three iterations together lower the cost by less than a share `tolerance`.
    """
    with np.errstate(all="ignore"):
        descent = Descent(objective, point, damping)
        costs = [descent.cost]
        while len(costs) <= iterations and 0 < costs[-1] < np.inf:
            while not descent.attempt():
                if descent.damping > 1e8:
                    return descent.point, len(costs)
            costs.append(descent.cost)
            if len(costs) > 3 and costs[-4] - costs[-1] < tolerance * costs[-1]:
                break
    return descent.point, len(costs) - 1


def damping_scales(normal: Floats, floor: float) -> Floats:
    """Marquardt's scaling, with a floor for a network's weights that have no effect yet."""
    diagonal = normal.diagonal()
    used = diagonal[diagonal > 0].tolist()
    return np.asarray(diagonal + (floor * statistics.median(used) if used else 1.0))


def solve_damped(normal: Floats, added: Floats, gradient: Floats) -> Floats:
    """The step -(normal + diag(added))⁻¹ gradient."""
    if not len(gradient):
        return gradient
    matrix = normal.copy()
    matrix.flat[:: len(matrix) + 1] += added
    # LAPACK itself: for a small model, `cho_factor` and `cho_solve` spend more on their checks.
    _, solution, failed = lapack.dposv(matrix.T, gradient, lower=True, overwrite_a=True)
    if failed or not np.isfinite(solution).all():
        raise LinAlgError("the damped equations have no finite solution")
    return np.asarray(-solution)
