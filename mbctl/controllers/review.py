"""What is amiss with a move and its plan, and which limits bind."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.controllers.events import Flag
from mbctl.controllers.problem import WEIGHT, Problem
from mbctl.controllers.safety.actuators import PATIENCE
from mbctl.controllers.state import ACTING, STUCK, Sample, State
from mbctl.kernel.jit import lean
from mbctl.system.spread import Spread

SIDES = ("", "lower", "upper", "rate")
"""The meaning of each number in `Sample.binding`."""
_AT_LOWER, _AT_UPPER, _AT_RATE = 1, 2, 3

_SLACK = 0.01  # output scales by which a soft limit may be passed unremarked
_TOUCHES = 1e-5  # input scales from a hard limit; an interior-point solver stops just short
_MISFIT = 1.5  # deviations of error that noise does not explain, at which predictions keep failing
_REACH_PERIOD = 20  # samples between checks, each of which takes as long as several steps


class Review(NamedTuple):
    horizon: int
    limits: Floats  # (2, `Problem.names`)
    scale: Floats  # by `Problem.names`
    reach: Floats
    data: Floats  # (2, `Signals.names`): beyond this, the model is a guess
    weighed: Bools  # by output: a target of it counts
    watched: Bools  # by output: it has limits, or may be in a cost of the user's
    tolerance: Floats  # as in `Problem`

    @classmethod
    def of(cls, problem: Problem) -> Review:
        model, p = problem.model, problem.model.sizes[2]
        data = Spread.joined(model.driver_spread, model.output_spread).widened()
        if problem.settings.explore or model.equations.written:
            data[0], data[1] = -np.inf, np.inf
        return cls(
            horizon=problem.horizon,
            limits=problem.limits,
            scale=problem.scale,
            reach=problem.reach,
            data=data,
            weighed=problem.terms[:p, WEIGHT] > 0,
            watched=np.logical_or(np.isfinite(problem.limits[:, :p]).any(0), bool(problem.own)),
            tolerance=problem.tolerance,
        )


@lean
def review(
    r: Review, state: State, sample: Sample, plan: Floats, misfit: Floats, doubted: Bools
) -> bool:
    """Raise the sample's flags. Returns whether the targets' reach is due for a check.

    If it is, every output whose plan ends off its target is flagged, for the check to clear.
    """
    m, drivers, clock = len(r.reach), len(sample.drivers), state.clock[0]
    for j in range(m):
        _review_input(r, state, sample, j)
    due, clock.reach_due = False, max(clock.reach_due - 1, 0)
    for i in range(len(r.weighed)):
        sensor, flags = state.sensors[drivers + i], 0
        if doubted[i]:
            sample.values[drivers + i], flags = np.nan, Flag.IMPLAUSIBLE.value
        flags |= (abs(misfit[i]) > _MISFIT**2) * Flag.MISPREDICTED.value

        aimed = r.weighed[i] and not np.isnan(state.targets[-1, i])
        off = aimed and abs(plan[-1, i] - state.targets[-1, i]) > r.tolerance[i]
        sensor.out_of_reach = off and (sensor.out_of_reach or clock.reach_due == 0)
        due |= off and clock.reach_due == 0
        flags |= sensor.out_of_reach * Flag.OUT_OF_REACH.value
        sample.flags[drivers + i] |= flags | _review_limits(r, sample, plan, i)
        if not (sensor.arrivals or aimed or r.watched[i]):
            sample.flags[drivers + i] &= ~Flag.OVERDUE.value  # it has no sensor, and needs none
    for i in range(len(sample.flags)):
        value = sample.drivers[i] if i < drivers else sample.values[i]
        if value < r.data[0, i] or value > r.data[1, i]:
            sample.flags[i] |= Flag.BEYOND_DATA.value
    if due:
        clock.reach_due = _REACH_PERIOD
    return due


@lean
def _review_input(r: Review, state: State, sample: Sample, j: int) -> None:
    actuator, value, named = state.actuators[j], sample.commands[j], len(r.weighed) + j
    near, side, flags = _TOUCHES * r.scale[named], 0, 0
    if not sample.manual[j]:
        if abs(value - actuator.command) >= r.reach[j] - near:
            side = _AT_RATE
        for end in range(2):
            if abs(value - sample.bounds[end, j]) <= near:
                side = _AT_UPPER if end else _AT_LOWER
                flags |= (sample.bounds[end, j] != r.limits[end, named]) * Flag.AT_EDGE.value
        if not r.limits[0, named] <= value <= r.limits[1, named]:
            flags |= Flag.RETURNING.value
    away = not actuator.arrived and state.sensors[j].unread < PATIENCE
    if actuator.verdict == STUCK or (actuator.astray >= PATIENCE and away):
        acts = actuator.verdict == ACTING
        flags |= Flag.READBACK_FAILED.value if acts else Flag.NOT_FOLLOWING.value
    sample.binding[named] = side
    sample.flags[j] |= flags


@lean
def _review_limits(r: Review, sample: Sample, plan: Floats, i: int) -> int:
    """Note which of output i's limits its plan touches, and return the flags of those it passes."""
    lower, upper, slack = r.limits[0, i], r.limits[1, i], _SLACK * r.scale[i]
    least, most = np.inf, -np.inf
    for k in range(r.horizon if np.isfinite(lower) or np.isfinite(upper) else 0):
        least, most = np.fmin(least, plan[k, i]), np.fmax(most, plan[k, i])
    sample.binding[i] = _AT_UPPER if most >= upper else _AT_LOWER if least <= lower else 0
    reading = sample.values[len(sample.drivers) + i]
    above, below = np.fmax(most, reading) > upper + slack, np.fmin(least, reading) < lower - slack
    return int(above * Flag.ABOVE.value + below * Flag.BELOW.value)
