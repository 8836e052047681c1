"""Many plans at once: run each from the estimate, within the hard limits, and price it."""

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.problem import LOWER, TARGET, UPPER, Problem
from mbctl.controllers.situation import Situation, allowed, arriving, row_cost
from mbctl.kernel.jit import bound, lean
from mbctl.kernel.machine import Tape, evaluate, new_registers

_LENGTHS = np.append(0.55 ** np.arange(15), 0.0)[:, None, None]


class _Batch(NamedTuple):
    step: Tape
    row: Tape
    step_registers: Floats
    row_registers: Floats
    ending: int  # the row that is `until`, or -1
    inputs: Floats
    states: Floats
    rows: Floats
    costs: Floats
    going: Floats  # the chance that each plan's task has not ended
    points: Floats
    no_jacobians: Floats


class Rollouts:
    """Write `inputs` (plans, stages, inputs) and call `run()`. It brings them within their limits,
    and fills `costs`, `states` (stages + 2, plans, states) and `rows` (stages, plans, rows).
    """

    def __init__(self, problem: Problem, situation: Situation, count: int) -> None:
        (n, _, p), stages = problem.model.sizes, problem.stages
        self.inputs, self.costs = np.zeros((count, stages, len(problem.reach))), np.zeros(count)
        self.states = np.zeros((stages + 2, count, n))
        self.rows = np.zeros((stages, count, problem.moves.stop))
        step, row = problem.step_tape, problem.row_tape
        batch = _Batch(
            step=step,
            row=row,
            step_registers=new_registers(step),
            row_registers=new_registers(row),
            ending=problem.own_rows.stop - 1 if problem.ends else -1,
            inputs=self.inputs,
            states=self.states,
            rows=self.rows,
            costs=self.costs,
            going=np.ones(count),
            points=np.zeros((count, step.arguments)),
            no_jacobians=np.zeros((0, 0, 0)),
        )
        self.run = bound(_run, batch, situation)
        limits = problem.terms[problem.inputs, LOWER : UPPER + 1].T
        self.range = np.where(np.isfinite(limits), limits, np.clip(problem.usual[:, p:], *limits))
        self._levels = problem.levels

    def bang_bang(self, rng: np.random.Generator, count: int) -> Floats:
        """Plans that switch a few times at random, between extremes or discrete levels."""
        _, stages, m = self.inputs.shape
        switches = np.exp(rng.uniform(0, np.log(max(stages / 5, 3)), (count, 1, m)))
        pieces = np.cumsum(rng.random((count, stages, m)) < switches / stages, 1, int)
        sides = (pieces + rng.integers(2, size=(count, 1, m))) % 2
        if self._levels.shape[1] > 2:  # any level, in a third of the plans
            anywhere = np.take_along_axis(rng.random((count, stages + 1, m)), pieces, 1)
            sides = np.where(rng.random((count, 1, m)) < 1 / 3, anywhere, sides)
        return np.asarray(self.range[0] + sides * (self.range[1] - self.range[0]))


class LineSearch(Rollouts):
    """Rollouts of one step at 16 lengths, from all of it to none."""

    def __init__(self, problem: Problem, situation: Situation) -> None:
        super().__init__(problem, situation, len(_LENGTHS))

    def best(self, inputs: Floats, step: Floats) -> int:
        """Run them, and return the position of the cheapest plan."""
        self.inputs[:] = inputs + _LENGTHS * step
        self.run()
        return int(self.costs.argmin())


@lean
def _run(b: _Batch, situation: Situation) -> None:
    (count, stages, m), n = b.inputs.shape, b.states.shape[2]
    terms, taps, rows = situation.terms, len(situation.tapped), b.rows.shape[2]
    for c in range(count):
        b.costs[c], b.going[c] = 0.0, 1.0
        for i in range(n):
            b.states[0, c, i] = situation.estimate[0, i]
    for k in range(stages + 1):  # the last is the further step that the terminal cost needs
        now = min(k, stages - 1)
        for c in range(count):
            for i in range(n):
                b.points[c, i] = b.states[k, c, i]
            plan = b.inputs[c]
            for j in range(m if k < stages else 0):
                last = arriving(situation, plan, k - 1, j)
                plan[k, j] = allowed(terms, situation.levels, k, j, plan[k, j], last)
                b.rows[k, c, rows - m + j] = plan[k, j] - last
            for j in range(taps):
                newer, older = arriving(situation, plan, k, j), arriving(situation, plan, k - 1, j)
                b.points[c, n + j] = newer + situation.fraction[j] * (older - newer)
        evaluate(b.step, b.step_registers, b.points, b.states[k + 1], b.no_jacobians)
        for c in range(count):
            for i in range(n):
                b.states[k + 1, c, i] += situation.estimate[1, i]
                b.points[c, i] = b.states[k + 1, c, i]
            for j in range(taps):
                b.points[c, n + j] = arriving(situation, b.inputs[c], k, j)
        if k < stages:
            evaluate(b.row, b.row_registers, b.points, b.rows[k], b.no_jacobians)
        for c in range(count):
            cost = 0.0
            for r in range(rows if k < stages else 0):
                cost += row_cost(terms, k, r, b.rows[k, c, r])
            for q in range(0 if k < stages else n + m):
                residual = 0.0
                for i in range(n):
                    residual += situation.terminal[q, i] * (b.points[c, i] - b.states[k, c, i])
                for r in range(rows - m):
                    error = b.rows[now, c, r] - terms[now, r, TARGET]
                    residual += situation.terminal[q, n + r] * error
                cost += residual * residual
            if b.going[c] > 0:
                b.costs[c] += b.going[c] * cost if np.isfinite(cost) else np.inf
            if b.ending >= 0:
                b.going[c] *= 1 - min(max(b.rows[now, c, b.ending], 0.0), 1.0)
