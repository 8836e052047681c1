"""Levenberg-Marquardt, for any least-squares objective that can solve its own damped step."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from scipy.linalg import LinAlgError, lapack

from mbctl.arrays import Bools, Floats

Point = TypeVar("Point")


class Objective(Protocol[Point]):
    def cost(self, point: Point) -> float:
        """Infinite or NaN where a run diverges."""

    def stepper(self, point: Point) -> Callable[[float], tuple[Point, float]]:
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
        costs = [objective.cost(point)]
        while len(costs) <= iterations and 0 < costs[-1] < np.inf:
            step, growth = objective.stepper(point), 3.0
            while True:
                try:
                    trial, expected = step(damping)
                    cost = objective.cost(trial)
                except LinAlgError:
                    cost = np.inf
                if cost < costs[-1]:
                    break
                damping, growth = damping * growth, growth * 2
                if damping > 1e8:
                    return point, len(costs)
            # Nielsen's rule: damp less the better the quadratic model foretold the fall.
            agreement = min((costs[-1] - cost) / max(expected, 1e-300), 1.0)
            damping = max(damping * max(0.1, 1 - (2 * agreement - 1) ** 3), 1e-15)
            point = trial
            costs.append(cost)
            if len(costs) > 3 and costs[-4] - cost < tolerance * cost:
                break
    return point, len(costs) - 1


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
