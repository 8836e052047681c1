"""Gauss-Newton multiple shooting: one iteration a sample, or as many as converge."""

import math
from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.controllers.problem import LOWER, UPPER, Problem
from mbctl.controllers.situation import Situation
from mbctl.controllers.solvers import iterate, qp
from mbctl.controllers.solvers.lazy import Lazy, Tangents, tolerances
from mbctl.controllers.solvers.local import UNFINISHED, LocalSolver, laps
from mbctl.errors import InputError
from mbctl.kernel.jit import bound

_ENOUGH = 0.2  # of the promised decrease, for a step to be taken


class _WarmStart(NamedTuple):
    """What one sample's iteration leaves for the next, besides the plan."""

    gaps: Floats
    slots: Ints
    side: Ints
    dynamics: Floats
    jacobians: Floats
    steps: Tangents
    rows: Tangents


class RealTimeIteration(LocalSolver):
    name = "rti"
    remembered = (*LocalSolver.remembered, "_warm_start")
    _KEEPS_TANGENTS = True
    _HALVINGS = 4
    _ITERATIONS, _PRECISION = 15, 1e-4  # from a new guess

    def __init__(self, problem: Problem, situation: Situation) -> None:
        super().__init__(problem, situation)
        if not problem.arrivals.inputs_arrive_once:
            raise InputError(
                f"{type(self).__name__} cannot take an input with several dead times: "
                f"use solver={self.name!r}"
            )
        n, m, stages = problem.model.sizes[0], len(problem.reach), problem.stages
        tolerance = tolerances(problem) * self._KEEPS_TANGENTS
        it = iterate.Iterate(self.states, self.rows, np.zeros_like(self.states), tolerance)
        self.qp = programme = qp.StageQp.sized(self._terms(), self.rows, n + m, m)
        programme.dynamics[:, n:, n : n + m] = np.eye(m)
        programme.dynamics[:, n:, n + m + 1 : n + 2 * m + 1] = np.eye(m)
        step = Lazy.of(problem.step_tape, stages + 1, stages + 1, it.tolerance)
        row = Lazy.of(problem.row_tape, stages, stages + 1, it.tolerance)
        self._warm_start = _WarmStart(
            it.gaps,
            programme.slots,
            programme.side,
            programme.dynamics,
            programme.jacobians,
            step.kept,
            row.kept,
        )
        self._shift = bound(iterate.next_sample, it, programme, situation, step.kept, row.kept)
        self._linearise = bound(iterate.linearise, it, programme, situation, step, row)
        self._usual_sample = bound(iterate.usual_sample, it, programme, situation, step, row)
        self._solve = bound(qp.solve, programme)
        self._take_if_small = bound(iterate.take_if_small, it, programme)
        self._advance = bound(iterate.advance, it, programme, then=(1.0,))
        self._merit = bound(iterate.merit, it, programme)

    def _terms(self) -> np.ndarray:
        return self.situation.terms

    def _follow(self, deadline: float) -> bool:
        return self._usual_sample() or self._search_line() < math.inf

    def _descend(self, deadline: float) -> bool:
        self.qp.side[:], self.qp.slots[:] = 0, range(len(self.states))
        self._warm_start.steps.points[:] = self._warm_start.rows.points[:] = np.nan
        self._linearise()
        gain = math.inf
        for _ in laps(self._ITERATIONS, deadline):
            if not self._PRECISION < (gain := self._iterate()) < math.inf:
                break
        return gain < math.inf

    def _cost(self) -> float:
        self._linearise()
        self._solve()
        cost, closing, _ = self._merit()
        return cost + abs(closing)

    def _resume(self) -> None:
        self._cost()

    def _iterate(self) -> float:
        """One step. Returns the share of the cost that it promised to save; NaN if it failed."""
        self._solve()
        return 0.0 if self._take_if_small() else self._search_line()

    def _search_line(self) -> float:
        cost, closing, promised = self._merit()
        before, length = cost + closing, 1.0
        if not math.isfinite(decrease := before - promised):
            return math.nan
        self._advance(length)
        for halvings_left in range(self._HALVINGS, -1, -1):
            self._linearise()
            after = sum(self._merit()[:2])
            wanted = _ENOUGH * length * (2 - length) * decrease - 1e-13 * abs(before)
            if before - after >= wanted or not halvings_left:
                break
            length /= 2
            self._advance(-length)
        return abs(decrease) / (abs(cost) + 1e-9) if math.isfinite(after) else math.nan


class Sqp(RealTimeIteration):
    """Hard limits hold exactly: each is moved in by what its penalty last let through."""

    name = "sqp"
    _KEEPS_TANGENTS = False
    _HALVINGS = 12
    _ITERATIONS, _PRECISION = 200, 1e-11

    def _terms(self) -> np.ndarray:
        return self.situation.terms.copy()

    def _follow(self, deadline: float) -> bool:
        self._shift()
        return self._converge(deadline)

    def _descend(self, deadline: float) -> bool:
        self.qp.side[:] = 0
        return self._converge(deadline)

    def _converge(self, deadline: float) -> bool:
        self.qp.terms[:] = self.situation.terms
        hard = np.s_[:, self.problem.inputs.start :]
        limits, moved = (
            t[hard][..., LOWER : UPPER + 1] for t in (self.situation.terms, self.qp.terms)
        )
        self._linearise()
        self.note, settled = UNFINISHED, 0
        for _ in laps(self._ITERATIONS, deadline):
            if not (gain := self._iterate()) < math.inf:
                return False
            settled = settled + 1 if gain < self._PRECISION else 0
            if settled == 2:
                self.note = ""
                break
            rows = self.qp.solution.rows[hard]
            moved[:] = limits - (rows - np.clip(rows, moved[..., 0], moved[..., 1]))[..., None]
        return True
