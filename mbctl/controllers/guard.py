"""The last word on a move: whatever a solver returned, it is finite and within the limits."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mbctl.arrays import Bools, Floats, Ints
from mbctl.controllers.problem import LOWER, UPPER, WEIGHT, Problem
from mbctl.controllers.readings import Readings
from mbctl.controllers.situation import Situation, nearest_level, project, shift
from mbctl.controllers.status import Flag
from mbctl.errors import InputError, require_known
from mbctl.models.compiled.jit import bound, lean

_SLACK = 0.01  # output scales by which a soft limit may be passed unremarked


class _Guarded(NamedTuple):
    plan: Floats  # the last good one, from now on
    age: Ints  # its samples since it was made
    horizon: int
    delays: Ints
    limits: Floats
    slack: Floats
    terms: Floats  # as in `Problem`
    safe: Floats  # NaN to hold
    drivers: Floats
    unproven_bias: Floats  # by input: its readback less `drivers`, where that may be the truth
    outputs: Floats
    seen: Ints  # by output: 0 until it has been read
    watched: Bools  # by output: it has limits, or may be in a cost of the user's
    flags: Ints


class Guard:
    """`commit(plan)` takes a solver's plan or `no_plan`, and puts the commands in the readings'
    `drivers`. It returns whether there is anything to remark on.
    """

    def __init__(
        self,
        problem: Problem,
        situation: Situation,
        readings: Readings,
        flags: Ints,
        safe_inputs: Mapping[str, float],
    ) -> None:
        inputs, p = problem.model.signals.inputs, len(readings.outputs)
        require_known(safe_inputs, inputs, "input")
        for name, value in safe_inputs.items():
            lower, upper = problem.limits[:, problem.names.index(name)]
            if not (lower <= value <= upper and np.isfinite(value)):
                raise InputError(f"the safe value of {name!r}, {value}, is outside its limits")
        self._problem = problem
        self._last_resort = "going to the safe inputs" if safe_inputs else "holding the inputs"
        self._plan = np.zeros(situation.terms.shape[:2])
        self.no_plan = np.full_like(self._plan, np.nan)
        self.reached = self._plan[-1, :p]
        self._age = np.zeros(1, np.int64)
        guarded = _Guarded(
            plan=self._plan,
            age=self._age,
            horizon=problem.horizon,
            delays=problem.delays,
            limits=problem.limits,
            slack=_SLACK * problem.scale[:p],
            terms=problem.terms,
            safe=np.array([safe_inputs.get(name, np.nan) for name in inputs], float),
            drivers=readings.drivers,
            unproven_bias=readings.unproven_bias,
            outputs=readings.outputs,
            seen=readings.seen[-p:],
            watched=np.logical_or(np.isfinite(problem.limits[:, :p]).any(0), bool(problem.own)),
            flags=flags,
        )
        self.commit = bound(_commit, guarded, situation, then=(self.no_plan,))
        self.snapshot = self._plan.tobytes

    def reset(self) -> None:
        self._age[0], self.reached[:] = self._problem.horizon, np.nan

    @property
    def fallback(self) -> str:
        """What stood in for a new plan, if anything did."""
        if self._age[0] >= self._problem.horizon:
            return self._last_resort
        return "following the last good plan" if self._age[0] else ""

    def named(self, snapshot: bytes) -> dict[str, Floats]:
        problem, plan = self._problem, np.frombuffer(snapshot).reshape(self._plan.shape).copy()
        starts = np.r_[np.zeros(problem.model.sizes[2], int), problem.delays]
        return {
            name: plan[start : start + problem.horizon, column]
            for name, start, column in zip(problem.names, starts, problem.columns, strict=True)
        }


@lean
def _commit(g: _Guarded, situation: Situation, offered: Floats) -> bool:
    stages, rows = g.plan.shape
    m, p = len(g.delays), len(g.outputs)
    new, kept, total = offered.reshape(-1), g.plan.reshape(-1), 0.0
    for i in range(len(new)):
        total += new[i]
    if len(new) == len(kept) and np.isfinite(total):
        for i in range(len(new)):
            kept[i] = new[i]
        project(situation.terms, situation.levels, situation.drivers, g.plan)
        g.age[0] = 0
    else:
        shift(g.plan)
        g.age[0] += 1
    for j in range(m):
        level = rows - 2 * m + j
        if g.age[0] >= g.horizon:
            for k in range(stages):
                g.plan[k, level] = g.drivers[j] if np.isnan(g.safe[j]) else g.safe[j]
                for i in range(p):
                    g.plan[k, i] = np.nan
        value = _command(g, situation.levels, j, g.plan[g.delays[j], level])
        g.plan[g.delays[j], level] = g.drivers[j] = value
        for side in range(2):
            edge = g.terms[level, UPPER if side else LOWER]
            if value == edge and edge != g.limits[side, p + j] and g.age[0] == 0:
                g.flags[j] |= Flag.AT_EDGE.value
    for i in range(p):
        lower, upper = g.limits[0, i] - g.slack[i], g.limits[1, i] + g.slack[i]
        above, below = g.outputs[i] > upper, g.outputs[i] < lower
        for k in range(g.horizon if np.isfinite(lower) or np.isfinite(upper) else 0):
            above, below = above | (g.plan[k, i] > upper), below | (g.plan[k, i] < lower)
        g.flags[len(g.drivers) + i] |= above * Flag.ABOVE.value + below * Flag.BELOW.value
        if not (g.seen[i] or g.watched[i] or situation.terms[0, i, WEIGHT]):
            g.flags[len(g.drivers) + i] &= ~Flag.SILENT.value  # it has no sensor, and needs none
    remarks = g.age[0]
    for i in range(len(g.flags)):
        remarks |= g.flags[i]
    return bool(remarks)


@lean
def _command(g: _Guarded, levels: Floats, j: int, wanted: float) -> float:
    lower, upper = g.limits[0, len(g.outputs) + j], g.limits[1, len(g.outputs) + j]
    last, reach = g.drivers[j], g.terms[len(g.terms) - len(g.delays) + j, UPPER]
    inside = lower - 1e-6 * abs(lower) <= last <= upper + 1e-6 * abs(upper)  # to float32's error
    if not (inside or g.flags[j] & Flag.NOISY.value):
        g.flags[j] |= Flag.RETURNING.value
    g.flags[j] &= ~Flag.NOISY.value
    least = last - reach + max(g.unproven_bias[j], 0.0)
    most = last + reach + min(g.unproven_bias[j], 0.0)
    lower, upper = min(max(lower, least), most), min(max(upper, least), most)
    return nearest_level(levels, j, min(max(wanted, lower), upper), lower, upper)
