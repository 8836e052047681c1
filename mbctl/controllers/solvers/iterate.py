"""The compiled parts of a Gauss-Newton iteration of multiple shooting.

The state of its quadratic programme is (x, last input), and its move the input's change.
"""

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.problem import TARGET
from mbctl.controllers.situation import Situation, arriving, project, row_cost, shift
from mbctl.controllers.solvers.lazy import Lazy, Tangents, inherit, refresh
from mbctl.controllers.solvers.qp import StageQp, solve
from mbctl.kernel.jit import lean

_RENEWAL = 8  # samples between new tangents at the horizon's end, so that none can leave an offset


class Iterate(NamedTuple):
    states: Floats  # (stages + 1, states)
    rows: Floats  # (stages, rows); the inputs among them are unknowns, and the rest follow
    gaps: Floats  # where each stage leads, less the next state; the last is a further step
    tolerance: Floats  # of the states and the taps, as in `Lazy`


@lean
def next_sample(
    it: Iterate, qp: StageQp, situation: Situation, steps: Tangents, rows: Tangents
) -> None:
    """Shift the plan and its tangents by a sample."""
    shift(it.states)
    shift(it.rows)
    shift(qp.side)
    for i in range(it.states.shape[1]):
        it.states[-1, i] += it.gaps[-1, i]
        it.states[0, i] = situation.estimate[0, i]
    first = qp.slots[0]
    for k in range(len(qp.slots) - 1):
        qp.slots[k] = qp.slots[k + 1]
    qp.slots[-1] = first
    inherit(steps, qp.dynamics, first, qp.slots[-2])
    inherit(rows, qp.jacobians, qp.slots[-2], qp.slots[len(it.rows) - 2])
    if first % _RENEWAL == 0:
        steps.points[first, 0] = rows.points[qp.slots[-2], 0] = np.nan
    project(situation.terms, situation.levels, situation.drivers, it.rows)


@lean
def linearise(it: Iterate, qp: StageQp, situation: Situation, step: Lazy, row: Lazy) -> None:
    """Evaluate the rows and the gaps, and set the quadratic programme up around them."""
    (stages, rows), n, m = it.rows.shape, it.states.shape[1], len(situation.levels)
    first = rows - 2 * m
    inputs = it.rows[:, first : first + m]
    for k in range(stages + 1):
        for i in range(n):
            step.points[k, i] = it.states[k, i]
        for j in range(len(situation.tapped)):
            newer, older = arriving(situation, inputs, k, j), arriving(situation, inputs, k - 1, j)
            step.points[k, n + j] = newer + situation.fraction[j] * (older - newer)
            row.points[min(k, stages - 1), n + j] = newer
            if j < m and k < stages:
                it.rows[k, first + m + j] = newer - older
    for k in range(stages):
        for i in range(n):
            row.points[k, i] = it.states[k + 1, i]
    refresh(step, qp.slots, qp.dynamics, n + m)
    refresh(row, qp.slots, qp.jacobians, n + m)

    for k in range(stages + 1):
        slot = max(qp.slots[k], 0)
        for i in range(n):
            gap = step.values[k, i] + situation.estimate[1, i] - it.states[min(k + 1, stages), i]
            it.gaps[k, i] = qp.dynamics[slot, i, n + m] = gap
            for j in range(m):
                push = qp.dynamics[slot, i, n + j] * (1 - situation.fraction[j])
                qp.dynamics[slot, i, n + m + 1 + j] = push
        for r in range(first if k < stages else 0):
            it.rows[k, r] = row.values[k, r]
    for i in range(n + m):
        for j in range(n + m + 1):
            qp.final[i, j] = -situation.terminal[i, j] if j < n else 0.0
        for q in range(n):
            for j in range(n + m + 1):
                qp.final[i, j] += situation.terminal[i, q] * qp.dynamics[qp.slots[-1], q, j]
        for r in range(first + m):
            factor = situation.terminal[i, n + r]
            for j in range(n + m):
                qp.final[i, j] += factor * qp.jacobians[qp.slots[-2], r, j]
            qp.final[i, n + m] += factor * (it.rows[-1, r] - situation.terms[-1, r, TARGET])


@lean
def take_if_small(it: Iterate, qp: StageQp) -> bool:
    """Take the whole step if the tangents hold over all of it, and say whether they do."""
    (stages, rows), n, change = it.rows.shape, it.states.shape[1], qp.solution.states
    small = True
    for k in range(1, stages + 1):
        for j in range(len(qp.final)):
            small &= abs(change[k, j]) <= it.tolerance[j]
    for k in range(stages if small else 0):
        for i in range(n):
            it.states[k + 1, i] += change[k + 1, i]
            it.gaps[k, i] = 0.0
        for r in range(rows):
            it.rows[k, r] = qp.solution.rows[k, r]
    return small


@lean
def usual_sample(it: Iterate, qp: StageQp, situation: Situation, step: Lazy, row: Lazy) -> bool:
    """All that most samples need, in one call. If False, the step awaits its line search."""
    next_sample(it, qp, situation, step.kept, row.kept)
    linearise(it, qp, situation, step, row)
    solve(qp)
    return take_if_small(it, qp)


@lean
def advance(it: Iterate, qp: StageQp, length: float) -> None:
    """Go on by `length` of the step, which may be negative."""
    n = it.states.shape[1]
    m = len(qp.final) - n
    for k in range(len(it.rows)):
        for i in range(n):
            it.states[k + 1, i] += length * qp.solution.states[k + 1, i]
        for j in range(m):
            it.rows[k, it.rows.shape[1] - 2 * m + j] += length * qp.solution.states[k + 1, n + j]


@lean
def merit(it: Iterate, qp: StageQp) -> tuple[float, float, float]:
    """The cost, what closing the gaps would add to it, and the cost that the programme promised.

    The gaps are priced by the programme's cost to go, which makes an augmented Lagrangian that
    needs no tuning and along which the step always descends.
    """
    size, solution = len(qp.final), qp.solution
    cost = closing = promised = 0.0
    for i in range(size):
        cost += qp.final[i, size] ** 2
        promised += solution.final[0, i] ** 2
    for k in range(len(it.rows)):
        for r in range(it.rows.shape[1]):
            cost += row_cost(qp.terms, k, r, it.rows[k, r])
            promised += row_cost(qp.terms, k, r, solution.rows[k, r])
        for i in range(it.states.shape[1]):
            slope = qp.to_go[k + 1, i, size]
            for j in range(size):
                slope += qp.to_go[k + 1, i, j] * solution.states[k + 1, j]
            closing += it.gaps[k, i] * (2 * slope + abs(qp.to_go[k + 1, i, i]) * it.gaps[k, i])
    return cost, closing, promised
