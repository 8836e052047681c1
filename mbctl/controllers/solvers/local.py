"""What the solvers that descend from a guess share: warm starts, and leaving poor minima."""

import math
from collections.abc import Iterator
from time import perf_counter
from typing import ClassVar

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.controllers.problem import TARGET, WEIGHT, Problem
from mbctl.controllers.situation import Situation, project
from mbctl.controllers.solvers.rollouts import Rollouts
from mbctl.kernel.jit import bound, lean
from mbctl.memory import Remembers

_SAMPLES = 48
_AT_FIRST = 4  # times as many starts, as the first plan settles most
_SOONEST, _LATEST = 3, 400  # samples between searches; the wait doubles while they find nothing
_ARRIVED = 0.1  # scales from the targets, at the end of a plan

UNFINISHED = "solver stopped before it converged"


def laps(count: int, deadline: float) -> Iterator[int]:
    """`range(count)`, cut short where a lap like the longest yet might end after `deadline`."""
    start, longest = perf_counter(), 0.0
    for lap in range(count):
        yield lap
        now = perf_counter()
        start, longest = now, max(longest, now - start)
        if now + 1.5 * longest > deadline:
            return


class LocalSolver(Remembers):
    """Keeps a plan in `states` and `rows`, and improves on it at each sample.

    At the first sample, and now and then while the plan ends away from the targets, it also
    descends from the best few of many sampled plans, and keeps whichever ends cheapest.
    """

    name: str
    remembered: ClassVar[tuple[str, ...]] = ("states", "rows", "_warm", "_rng", "_pause", "_wait")
    _STARTS = 2

    def __init__(self, problem: Problem, situation: Situation) -> None:
        problem.require_smooth(self.name)
        self.problem, self.situation, self.note = problem, situation, ""
        self.states = np.zeros((problem.stages + 1, problem.model.sizes[0]))
        self.rows = np.zeros(situation.terms.shape[:2])
        self._project = bound(
            project, situation.terms, situation.levels, situation.drivers, self.rows
        )
        self._sampled = Rollouts(problem, situation, _SAMPLES)
        near = _ARRIVED * problem.scale
        self._arrives = bound(_arrives, situation.terms, self.rows, problem.columns, near)
        convex = problem.own is None and problem.bends.max() < 1e-6
        self._searches, self._search_takes = problem.restarts and not convex, 0.0
        self.reset()

    def reset(self) -> None:
        self._warm, self._rng = False, np.random.default_rng(0)
        self._pause, self._wait = _SOONEST, 0

    def solve(self, deadline: float) -> Floats | None:
        solved = self._warm and self._follow(deadline)
        first = not solved
        if first:
            began = perf_counter()
            self.states[:] = self.situation.estimate[0]
            self.rows[:, self.problem.inputs] = self.situation.drivers[
                1:, : len(self.problem.reach)
            ]
            self._project()
            solved = math.isfinite(self.situation.estimate.sum()) and self._descend(deadline)
            self._search_takes = perf_counter() - began
        self._wait -= 1
        if self._wait < 0 and self._searches:
            if not first and self.problem.own is None and self._arrives():
                self._pause = _SOONEST
            elif perf_counter() + 2 * self._search_takes < deadline:
                starts = self._STARTS * (_AT_FIRST if first else 1)
                solved = self._search(self._cost() if solved else math.inf, starts, deadline)
            self._wait = self._pause
        self._warm = bool(solved)
        return self.rows if solved else None

    def _follow(self, deadline: float) -> bool:
        """Move the last plan on by a sample and improve it. Returns whether it is of use."""
        self._next_sample()
        return self._descend(deadline)

    def _next_sample(self) -> None:
        self.states[:-1], self.rows[:-1] = self.states[1:], self.rows[1:]
        self.states[0] = self.situation.estimate[0]
        self._project()

    def _descend(self, deadline: float) -> bool:
        """Improve a new guess. Returns whether the plan is of use."""
        raise NotImplementedError

    def _cost(self) -> float:
        raise NotImplementedError

    def _search(self, cost: float, starts: int, deadline: float) -> bool:
        sampled, cost = self._sampled, cost if math.isfinite(cost) else math.inf
        best = self.states.copy(), self.rows.copy(), self.note
        self._pause = min(2 * self._pause, _LATEST)
        sampled.inputs[:] = sampled.bang_bang(self._rng, _SAMPLES)
        sampled.run()
        order = np.unique(sampled.costs, return_index=True)[1][:starts]
        for lap in laps(len(order), deadline):
            self.states[:], self.rows[:] = (
                sampled.states[:-1, order[lap]],
                sampled.rows[:, order[lap]],
            )
            if sampled.costs[order[lap]] < math.inf and self._descend(deadline):
                found = self._cost()
                if found + 0.01 * abs(found) + 1e-9 < cost:
                    cost, self._pause = found, _SOONEST
                    best = self.states.copy(), self.rows.copy(), self.note
        self.states[:], self.rows[:], self.note = best
        if cost < math.inf:
            self._resume()
        return cost < math.inf

    def _resume(self) -> None:
        """Bring whatever else is kept of a plan in line with `states` and `rows`."""


@lean
def _arrives(terms: Floats, rows: Floats, columns: Ints, near: Floats) -> bool:
    spare = 0.0
    for i in range(len(columns)):
        error = rows[-1, columns[i]] - terms[-1, columns[i], TARGET]
        spare += terms[-1, columns[i], WEIGHT] * (near[i] ** 2 - error**2)
    return bool(spare >= 0)
