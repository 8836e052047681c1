"""The last word on a move: whatever a solver returned, it is finite and within the limits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.controllers.problem import Problem
from mbctl.controllers.situation import shift
from mbctl.controllers.state import STUCK, Sample, State
from mbctl.kernel.jit import lean


class Guard(NamedTuple):
    """By input."""

    reach: Floats
    levels: Floats
    delays: Ints

    @classmethod
    def of(cls, problem: Problem) -> Guard:
        return cls(problem.reach, problem.levels, problem.delays)


@lean
def command(g: Guard, state: State, sample: Sample, plan: Floats, free_plan: Floats) -> None:
    """Fill in the sample's commands from `plan`, and those of stuck inputs from `free_plan`."""
    m = len(g.reach)
    for j in range(m):
        actuator, stage, row = state.actuators[j], g.delays[j], plan.shape[1] - 2 * m + j
        if sample.manual[j]:
            sample.commands[j] = actuator.command
        elif actuator.verdict == STUCK:
            sample.commands[j] = _permitted(g, sample, j, actuator.command, free_plan[stage, row])
        else:
            sample.commands[j] = _permitted(g, sample, j, actuator.command, plan[stage, row])
            plan[stage, row] = sample.commands[j]


@lean
def _permitted(g: Guard, sample: Sample, j: int, last: float, wanted: float) -> float:
    """The rate comes first, then the bounds, and then what is wanted."""
    lower, upper, reach = sample.bounds[0, j], sample.bounds[1, j], g.reach[j]
    value = min(max(min(max(wanted, lower), upper), last - reach), last + reach)
    best, least = value, (np.inf, np.inf, np.inf)
    for i in range(g.levels.shape[1]):
        level = g.levels[j, i]
        outside = max(lower - level, level - upper, 0.0)
        faults = max(abs(level - last) - reach, 0.0), outside, abs(level - value)
        if not np.isnan(level) and faults < least:
            best, least = level, faults
    return float(best)


@lean
def commit(state: State, sample: Sample) -> None:
    """Record what was sent and read, and go on to the next sample."""
    history, m = state.history, len(state.actuators)
    for j in range(history.shape[1]):
        for age in range(len(history) - 1, 0, -1):
            history[age, j] = history[age - 1, j]
        if j >= m:
            history[0, j] = sample.drivers[j]
        elif not sample.manual[j]:
            history[0, j] = state.actuators[j].command = sample.commands[j]
    shift(state.targets)
