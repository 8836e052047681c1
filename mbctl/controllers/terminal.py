"""The terminal cost: what a linear-quadratic regulator would still spend after the horizon.

It is |T z|², where z holds the step that the state would take next with the inputs held, and then
the last stage's rows less their targets. z is zero in every steady state that is on target,
whatever the drift and the disturbances, so the terminal cost adds no offset.
"""

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.problem import LOWER, UPPER, WEIGHT, Problem
from mbctl.models.compiled.machine import linearise

_STEADY = 100.0  # samples over which a state that keeps moving counts as an error
_RIDGE = 1e-5
_TAIL = 150  # samples of the regulator's cost


def terminal_matrix(problem: Problem, targets: Floats) -> Floats:
    """T, for `targets` by `problem.names` (NaN for none), on the model linearised at them."""
    (n, _, _), m = problem.model.sizes, len(problem.reach)
    steady = SteadyState(problem, targets, problem.model.driver_spread.centre)
    a, b = steady.dynamics, steady.dynamics[:, n:].copy()
    moves = problem.terms[problem.moves, WEIGHT] * steady.scale[n:] ** 2
    stage = steady.errors.T @ steady.errors
    to_go = halfway = np.zeros((n + m, n + m))
    with np.errstate(all="ignore"):
        for step in range(2 * _TAIL):
            ahead, before = stage + to_go, to_go
            across = b.T @ ahead @ a
            to_go = a.T @ ahead @ a - across.T @ np.linalg.solve(
                np.diag(moves + 1e-14 * across[:, n:].trace()) + across[:, n:], across
            )
            to_go = (to_go + to_go.T) / 2
            if step < _TAIL:
                halfway = to_go
            if not np.abs(to_go - before).max() > 1e-10 * np.abs(to_go).max():
                break
    # What no input can mend costs the same at each sample without end. This leaves it out.
    to_go = np.nan_to_num(2 * halfway - to_go, posinf=0.0, neginf=0.0)
    sizes, directions = np.linalg.eigh(to_go)
    return np.asarray((directions * np.sqrt(np.maximum(sizes, 0))).T @ steady.correction)


class SteadyState:
    """The steady state nearest to `targets`, by Gauss-Newton from the usual state and `drivers`.

    The matrices are in units of `scale`, over the state and then the inputs.
    """

    def __init__(self, problem: Problem, targets: Floats, drivers: Floats) -> None:
        model, m = problem.model, len(problem.reach)
        self._problem, self._n = problem, model.sizes[0]
        self.scale = np.concatenate([model.state_spread.scale, model.driver_spread.scale[:m]])
        self._targets = np.zeros(problem.inputs.stop)
        self._targets[problem.columns] = targets
        weights = problem.terms[: problem.inputs.stop, WEIGHT]
        self._roots = np.sqrt(np.where(np.isnan(self._targets), 0.0, weights))
        self.dynamics = np.eye(len(self.scale))
        self.errors = np.zeros((len(weights), len(self.scale)))
        self.correction = np.zeros((len(self.scale), self._n + len(weights)))  # z -> distance

        point = np.concatenate([model.state_spread.centre, drivers])
        self.inputs = point[self._n : self._n + m]
        for _ in range(20):
            step = self._linearise(point)
            point[: len(step)] -= self.scale * step / max(np.abs(step).max(), 1.0)
            self.inputs[:] = np.clip(
                self.inputs, *problem.terms[problem.inputs, LOWER : UPPER + 1].T
            )
            if np.abs(step).max() < 1e-3:
                break

    def _linearise(self, point: Floats) -> Floats:
        """Returns the distance from the steady state, or none where the model is not finite."""
        n, scale, size = self._n, self.scale, len(self.scale)
        after, slopes = linearise(self._problem.sampled.advance_tape, point[None], size)
        rows, row_slopes = linearise(self._problem.row_tape, point[None], size)
        if not all(np.isfinite(each).all() for each in (after, slopes, rows, row_slopes)):
            return np.zeros(size)
        self.dynamics[:n] = slopes[0] * scale / scale[:n, None]
        self.errors = self._roots[:, None] * row_slopes[0] * scale
        unit = np.abs(self.errors).max() or 1.0
        still = _STEADY * (self.dynamics - np.eye(size))[:n]
        inverse = np.linalg.pinv(np.vstack([still, self.errors / unit, _RIDGE * np.eye(size)]))
        self.correction = inverse[:, :-size] * np.r_[_STEADY / scale[:n], self._roots / unit]
        z = np.r_[after[0] - point[:n], np.nan_to_num(rows[0] - self._targets)]
        return np.asarray(self.correction @ z)
