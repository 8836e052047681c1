"""The real-time iteration: one Gauss-Newton step of multiple shooting each sample."""

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.controllers.problem import Problem, Situation
from mbctl.controllers.qp import StageQp, solve_condensed, solve_riccati
from mbctl.models.compiled.jit import kernel
from mbctl.models.compiled.machine import Tape, evaluate, new_registers

_FIRST_ITERATIONS = 8  # there is no last plan to start from
_HARD = 1e8  # stiffness of a hard limit, against the largest weight
_LEAST_MOVE_WEIGHT = 1e-10  # likewise; keeps a move that changes nothing from being arbitrary


class _Work(NamedTuple):
    step: Tape
    output: Tape
    step_registers: Floats
    output_registers: Floats
    whole: Ints
    fraction: Floats
    weights: Floats  # over the rows of a stage: outputs, inputs, moves
    lower: Floats
    upper: Floats
    estimate: Floats
    history: Floats
    forecast: Floats
    targets: Floats
    states: Floats  # (stages + 1, states)
    plan: Floats


class RealTimeIteration:
    """The state of the quadratic programme is (x, last input), and its move the input's change."""

    def __init__(self, problem: Problem, situation: Situation) -> None:
        sampled, model = problem.sampled, problem.sampled.model
        (n, _, p), m, stages = model.sizes, len(problem.reach), problem.stages
        input_scale = model.driver_spread.scale[:m]
        scale = np.concatenate([model.output_spread.scale, input_scale, input_scale])
        weights = np.concatenate([problem.weights, problem.move_weights])
        largest = max((weights * scale**2).max(), 1.0) / scale**2
        weights[-m:] = np.maximum(weights, _LEAST_MOVE_WEIGHT * largest)[-m:]
        stiffness = np.concatenate([problem.soft_weights, _HARD * largest[p:]])
        self._qp = StageQp.sized(stages, n + m, m, p, stiffness)
        self._qp.a[:, n:, n:] = self._qp.b[:, n:] = self._qp.slopes[:, p:, n:] = np.eye(m)
        self._work = _Work(
            step=sampled.advance_tape,
            output=model.output_tape,
            step_registers=new_registers(sampled.advance_tape),
            output_registers=new_registers(model.output_tape),
            whole=sampled.driver_taps.whole,
            fraction=sampled.driver_taps.fraction,
            weights=weights,
            lower=np.concatenate([problem.lower, -problem.reach]),
            upper=np.concatenate([problem.upper, problem.reach]),
            estimate=situation.estimate,
            history=situation.history,
            forecast=situation.forecast,
            targets=situation.targets,
            states=np.zeros((stages + 1, n)),
            plan=np.zeros((stages, p + m)),
        )
        self.reset()

    def reset(self) -> None:
        self._warm = False

    def solve(self) -> Floats | None:
        work, qp = self._work, self._qp
        if not self._warm:
            work.states[:] = work.estimate[0]
            work.plan[:, qp.soft :] = work.history[0, : qp.moves.shape[1]]
            qp.side[:] = 0
        for _ in range(1 if self._warm else _FIRST_ITERATIONS):
            solved = _iterate(work, qp, self._warm) or (solve_condensed(qp) and _accept(work, qp))
            if not solved:
                break
        self._warm = solved
        return work.plan if solved else None


@kernel
def _iterate(work: _Work, qp: StageQp, shift: bool) -> bool:
    if shift:
        _shift(work.states)
        _shift(work.plan)
        _shift(qp.side)
    _linearise(work, qp)
    _set_costs(work, qp)
    return solve_riccati(qp) and _accept(work, qp)


@kernel
def _shift(rows: np.ndarray) -> None:
    for k in range(len(rows) - 1):
        for j in range(rows.shape[1]):
            rows[k, j] = rows[k + 1, j]


@kernel
def _arriving(work: _Work, k: int, j: int) -> float:
    """The value of driver j whose whole samples of dead time end at stage k."""
    sent, inputs = k - work.whole[j], len(work.whole) - work.forecast.shape[1]
    if sent < 0:
        return float(work.history[-sent - 1, j])
    return float(work.plan[k, j - inputs] if j < inputs else work.forecast[sent, j - inputs])


@kernel
def _linearise(work: _Work, qp: StageQp) -> None:
    stages, size, m = qp.b.shape
    n, p, drivers = size - m, qp.soft, len(work.whole)
    for i in range(n):
        work.states[0, i] = work.estimate[0, i]
    starts, ends = np.empty((stages, n + drivers)), np.empty((stages, n + drivers))
    for k in range(stages):
        for i in range(n):
            starts[k, i], ends[k, i] = work.states[k, i], work.states[k + 1, i]
        for j in range(drivers):
            newer, older = _arriving(work, k, j), _arriving(work, k - 1, j)
            starts[k, n + j], ends[k, n + j] = newer + work.fraction[j] * (older - newer), newer
            if j < m:
                qp.value[k, p + j], qp.value[k, p + m + j] = newer, newer - older

    after, step_slopes = np.empty((stages, n)), np.empty((stages, n, size))
    outputs, output_slopes = np.empty((stages, p)), np.empty((stages, p, size))
    evaluate(work.step, work.step_registers, starts, after, step_slopes)
    evaluate(work.output, work.output_registers, ends, outputs, output_slopes)
    for k in range(stages):
        for i in range(n):
            qp.gap[k, i] = after[k, i] + work.estimate[1, i] - work.states[k + 1, i]
            for j in range(size):
                qp.a[k, i, j] = step_slopes[k, i, j]
            for j in range(m):
                qp.b[k, i, j] = step_slopes[k, i, n + j] * (1 - work.fraction[j])
        for i in range(p):
            qp.value[k, i] = outputs[k, i]
            for j in range(size):
                qp.slopes[k, i, j] = output_slopes[k, i, j]


@kernel
def _set_costs(work: _Work, qp: StageQp) -> None:
    stages, _, m = qp.b.shape
    p = qp.soft
    for k in range(stages):
        for r in range(p + 2 * m):
            sent = max(k - work.whole[r - p], 0) if p <= r < p + m else k
            target = work.targets[sent, r] if r < p + m else 0.0
            wanted = not np.isnan(target)
            qp.weight[k, r], qp.target[k, r] = (work.weights[r], target) if wanted else (0.0, 0.0)
            qp.lower[k, r], qp.upper[k, r] = work.lower[r], work.upper[r]
        for j in range(m):
            level, move, moves_made = p + j, p + m + j, k - work.whole[j] + 1
            if moves_made <= 0:  # already sent
                qp.lower[k, level], qp.upper[k, level] = -np.inf, np.inf
                qp.lower[k, move] = qp.upper[k, move] = qp.value[k, move]
                qp.side[k, move] = 1
            else:  # from outside its limits, an input can only come back at its rate
                reach = moves_made * work.upper[move]
                qp.lower[k, level] = min(qp.lower[k, level], work.history[0, j] + reach)
                qp.upper[k, level] = max(qp.upper[k, level], work.history[0, j] - reach)


@kernel
def _accept(work: _Work, qp: StageQp) -> bool:
    """Take the full step. Returns whether the plan is finite."""
    total = 0.0
    for k in range(len(work.plan)):
        for i in range(work.states.shape[1]):
            work.states[k + 1, i] += qp.states[k + 1, i]
        for r in range(work.plan.shape[1]):
            work.plan[k, r] = qp.rows[k, r]
            total += qp.rows[k, r]
    return bool(np.isfinite(total))
