"""Gauss-Newton single shooting: each step is a dense programme in the inputs alone."""

import math

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.problem import WEIGHT, Problem
from mbctl.controllers.situation import Situation
from mbctl.controllers.solvers.dense_qp import DenseQp, Knots, Sensitivities
from mbctl.controllers.solvers.local import UNFINISHED, LocalSolver, laps
from mbctl.controllers.solvers.rollouts import LineSearch, Rollouts
from mbctl.kernel.jit import lean
from mbctl.kernel.machine import linearise
from mbctl.memory import Remembers
from mbctl.threads import one_blas_thread

MOST_KNOTS = 600  # A step's time grows with their square, and a factorisation's with their cube.


class Condensed(LocalSolver):
    """Real-time iteration: one step a sample. It linearises and factorises anew for each."""

    name = "rti"
    _MOST_KNOTS = MOST_KNOTS
    _ITERATIONS, _PRECISION = 15, 1e-4  # from a new guess
    _FOLLOWING = 1  # iterations from the last plan

    def __init__(self, problem: Problem, situation: Situation) -> None:
        super().__init__(problem, situation)
        self._knots, self._search_line = (
            Knots.of(problem, self._MOST_KNOTS),
            LineSearch(problem, situation),
        )
        self._onward, self._objective = np.zeros(problem.model.sizes[0]), math.inf
        with one_blas_thread():
            self._direction()  # The first pass compiles kernels and loads libraries.

    def _follow(self, deadline: float) -> bool:
        self._next_sample()
        self._iterate(self._FOLLOWING, deadline)
        return self._objective < math.inf

    def _descend(self, deadline: float) -> bool:
        self._iterate(self._ITERATIONS, deadline)
        return self._objective < math.inf

    def _cost(self) -> float:
        return self._objective

    @one_blas_thread()
    def _iterate(self, most: int, deadline: float) -> bool:
        """Returns whether it converged."""
        self._try(np.zeros(1))
        for _ in laps(most if self._objective < math.inf else 0, deadline):
            before = self._objective
            self._try(self._direction())
            if before - self._objective <= self._PRECISION * abs(before) + 1e-9:
                return True
        return False

    def _try(self, direction: Floats) -> None:
        tried = self._search_line
        best = tried.best(self.rows[:, self.problem.inputs], direction)
        self.states[:], self.rows[:] = tried.states[:-1, best], tried.rows[:, best]
        self._onward, self._objective = tried.states[-1, best] - self.states[-1], tried.costs[best]

    def _direction(self) -> Floats:
        problem, situation = self.problem, self.situation
        values = np.r_[self.rows[:, problem.inputs].ravel(), situation.drivers.ravel()]
        taps = values[problem.arrivals.positions(problem.stages)]
        means = taps[1:] + situation.fraction * (taps[:-1] - taps[1:])
        points = np.hstack([self.states, means]), np.hstack([self.states[1:], taps[1:-1]])
        with np.errstate(all="ignore"):
            jacobians = Sensitivities.of(problem, situation, self._knots, *self._jacobians(*points))
            programme = DenseQp(problem, situation, self._knots, jacobians)
            step, _ = programme.solve(self.rows, self._onward, np.zeros(self.rows.size, np.int64))
            return np.asarray(self._knots.shapes @ step)

    def _jacobians(self, steps: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """Of `problem.advance` at the points `steps`, and of `problem.rows` at `rows`."""
        problem, size = self.problem, steps.shape[1]
        return linearise(problem.step_tape, steps, size)[1], linearise(
            problem.row_tape, rows, size
        )[1]


class CondensedSqp(Condensed):
    name = "sqp"
    _ITERATIONS = _FOLLOWING = 200
    _PRECISION = 1e-11

    def _iterate(self, most: int, deadline: float) -> bool:
        converged = super()._iterate(most, deadline)
        self.note = "" if converged else UNFINISHED
        return converged


class CondensedLinear(Remembers):
    """For a linear model with no cost of the user's, where one step from any plan is exact.

    The Jacobians never change. The programme is factorised again only when the weights or the held
    inputs do, so a usual sample is one rollout and one warm start.
    """

    remembered = ("_active",)

    def __init__(self, problem: Problem, situation: Situation) -> None:
        self.problem, self.situation, self.note = problem, situation, ""
        self._knots, stages = Knots.of(problem, MOST_KNOTS), problem.stages
        self._held, self._search_line = (
            Rollouts(problem, situation, 1),
            LineSearch(problem, situation),
        )
        self._active = np.zeros(self._held.rows.size, np.int64)
        anywhere = np.zeros((1, problem.step_tape.arguments))
        steps, rows = (
            np.broadcast_to(each, (stages + 1, *each.shape[1:]))
            for tape in (problem.step_tape, problem.row_tape)
            for each in linearise(tape, anywhere, anywhere.size)[1:]
        )
        with one_blas_thread():
            self._jacobians = Sensitivities.of(problem, situation, self._knots, steps, rows)
        self._programme: DenseQp | None = None
        self._factorised_for = b""

    def reset(self) -> None:
        self._active[:] = 0

    def solve(self, deadline: float) -> Floats | None:
        held, problem = self._held, self.problem
        held.inputs[0] = self.situation.drivers[1:, : len(problem.reach)]
        held.run()
        if not held.costs[0] < math.inf:
            return None
        rows, onward = held.rows[:, 0], held.states[-1, 0] - held.states[-2, 0]
        programme = self._current_programme()
        programme.shift(self._active)
        step, exact = programme.solve(rows, onward, self._active)
        self.note = "" if exact else UNFINISHED
        if exact:
            _add_product(rows, self._jacobians.rows, step)
            return rows
        best = self._search_line.best(held.inputs[0], self._knots.shapes @ step)
        return self._search_line.rows[:, best]

    def _current_programme(self) -> DenseQp:
        problem, situation = self.problem, self.situation
        parts = (
            situation.terms[0, :, WEIGHT],
            situation.terminal,
            self._knots.movable(problem, situation),
        )
        key = b"".join(each.tobytes() for each in parts)
        if self._programme is None or key != self._factorised_for:
            with one_blas_thread():
                self._programme = DenseQp(problem, situation, self._knots, self._jacobians)
            self._factorised_for = key
        return self._programme


@lean
def _add_product(rows: Floats, jacobian: Floats, step: Floats) -> None:
    """rows += jacobian @ step. BLAS would wake its threads, which takes longer than the product."""
    for k in range(len(rows)):
        for r in range(rows.shape[1]):
            change = 0.0
            for j in range(len(step)):
                change += jacobian[k, r, j] * step[j]
            rows[k, r] += change
