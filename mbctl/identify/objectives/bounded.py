"""Least squares within bounds, for problems small enough to keep their whole Jacobian."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats
from mbctl.system.levenberg import damping_scales, minimise, solve_damped

_NEGLIGIBLE = 0.3  # of twice the log-likelihood


@dataclass(frozen=True, eq=False)
class Bounded:
    """The mean square of `residuals(values)`.

    A `prior` gives quantities that are standard normal, and their Jacobian. The logarithm of the
    cost is then minus twice the log-posterior, over the number of residuals.
    """

    residuals: Callable[[Floats], Floats]
    jacobian: Callable[[Floats], Floats]
    lower: Floats
    upper: Floats
    prior: Callable[[Floats], tuple[Floats, Floats]] | None = None

    def solve(self, values: Floats, iterations: int) -> tuple[Floats, float]:
        """The best values, and their cost."""
        values = np.clip(values, self.lower, self.upper)
        tolerance = _NEGLIGIBLE / len(self.residuals(values))
        values = minimise(self, values, iterations=iterations, tolerance=tolerance)[0]
        return values, self.cost(values)

    def cost(self, values: Floats) -> float:
        residuals = self.residuals(values)
        cost = residuals @ residuals / len(residuals)
        if self.prior:
            cost *= np.exp(np.sum(self.prior(values)[0] ** 2) / len(residuals))
        return float(np.fmin(cost, np.inf))

    def stepper(self, values: Floats) -> Callable[[float], tuple[Floats, float]]:
        jacobian, residuals = self.jacobian(values), self.residuals(values)
        normal, gradient = jacobian.T @ jacobian, residuals @ jacobian
        if self.prior:
            (surprise, pull), variance = self.prior(values), np.mean(residuals**2)
            normal += variance * pull.T @ pull
            gradient += variance * surprise @ pull
        blocked = np.where(gradient > 0, values <= self.lower, values >= self.upper)
        moving = np.flatnonzero(~blocked)
        normal = normal.take(moving, 0).take(moving, 1) / len(residuals)
        scales, gradient = damping_scales(normal, 1e-4), gradient[moving] / len(residuals)

        def step(damping: float) -> tuple[Floats, float]:
            change, after = solve_damped(normal, damping * scales, gradient), values.copy()
            after[moving] += change
            expected = damping * scales @ change**2 - gradient @ change
            return np.clip(after, self.lower, self.upper), float(expected)

        return step
