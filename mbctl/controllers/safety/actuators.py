"""Where each input stands: what its rate counts from, where it may go, and whether it follows.

Rates count from the last command. A readback sets that only while someone else holds the input,
and at the sample at which they hand it over. Otherwise it can only make the input a suspect, which
the `Observer` then tries on the evidence of the outputs.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.problem import Problem
from mbctl.controllers.state import STUCK, UNDECIDED, Sample, State
from mbctl.kernel.jit import lean

PATIENCE = 20  # readbacks away from the command since it last followed, before that is an event
PLAY = 0.25  # input scales; a smaller difference may be a dead band, rounding or noise


class Actuators(NamedTuple):
    """By input."""

    limits: Floats  # (2, inputs)
    bounds: Floats  # the same, with the data's range on each open side
    margin: Floats  # the room that an input gets around where it is found
    play: Floats

    @classmethod
    def of(cls, problem: Problem) -> Actuators:
        p = problem.model.sizes[2]
        limits, play = problem.limits[:, p:].copy(), PLAY * problem.scale[p:]
        return cls(limits, np.ascontiguousarray(problem.bounds), problem.margin, play)


class Suspect(NamedTuple):
    """An input whose readback does not follow its command."""

    stuck: bool  # it is believed to be at its readback, and not at its command
    elsewhere: float  # where it is if that belief is wrong
    named: bool  # it has been astray for too long to be merely slow


def suspects(state: State) -> dict[int, Suspect]:
    """By the position of the input."""
    found = {}
    for j, actuator in enumerate(state.actuators):
        if actuator["astray"]:
            stuck = bool(actuator["verdict"] == STUCK)
            elsewhere = state.history[0, j] if stuck else actuator["position"]
            found[j] = Suspect(stuck, elsewhere, actuator["astray"] >= PATIENCE)
    return found


@lean
def locate(a: Actuators, state: State, sample: Sample) -> bool:
    """Fill in the sample's drivers and bounds. Returns whether any input is astray."""
    astray = False
    for j in range(len(state.actuators)):
        actuator, readback = state.actuators[j], sample.values[j]
        if sample.manual[j] or actuator.manual:
            if not np.isnan(readback):
                state.history[0, j] = readback
            actuator.command = min(max(state.history[0, j], a.limits[0, j]), a.limits[1, j])
            actuator.bias = 0.0
            _follows(actuator, state.history[0, j], state.history[0, j])
        elif not np.isnan(readback):
            _compare(actuator, readback, state.history[1, j], a.play[j])
        handed_over = actuator.manual and not (sample.manual[j] or np.isnan(readback))
        _bound(a, j, actuator, handed_over, sample.bounds)
        actuator.manual = sample.manual[j]
        acted = actuator.position if actuator.verdict == STUCK else state.history[0, j]
        sample.acted[j] = sample.drivers[j] = acted
        astray |= actuator.astray > 0
    for j in range(len(state.actuators), len(sample.drivers)):
        sample.acted[j] = state.history[0, j]
        sample.drivers[j] = sample.acted[j] if np.isnan(sample.values[j]) else sample.values[j]
    return astray


@lean
def _compare(actuator: Any, readback: float, command_before: float, play: float) -> None:
    """An input follows if it goes most of the way that it was asked to, or comes to its command."""
    asked, moved = actuator.command - actuator.sent, readback - actuator.stood
    mismatch, position = readback - actuator.command, readback - actuator.shift
    answered = abs(asked) > play and abs(moved - asked) <= abs(asked) / 2
    if answered:
        actuator.bias = mismatch
    stirred = max(abs(moved), abs(position - actuator.position)) > play / 4
    late = stirred and abs(readback - command_before) <= play
    actuator.arrived = late or min(abs(mismatch), abs(mismatch - actuator.bias)) <= play
    # A command that comes back to an input proves nothing: it is the input that has to move.
    if answered or (actuator.arrived and (stirred or not actuator.astray)):
        _follows(actuator, actuator.command, readback)
        return
    actuator.position = position
    if not actuator.arrived:
        actuator.astray += 1
        if actuator.astray == PATIENCE:  # a jump in the readback must not hide its later answers
            actuator.sent, actuator.stood = actuator.command, readback


@lean
def _follows(actuator: Any, command: float, readback: float) -> None:
    actuator.sent, actuator.stood, actuator.shift = command, readback, readback - command
    actuator.position, actuator.astray, actuator.verdict = command, 0, UNDECIDED


@lean
def _bound(a: Actuators, j: int, actuator: Any, handed_over: bool, bounds: Floats) -> None:
    """The data's range grows to take in where an input is, so that it never forces a move."""
    lower, upper = min(a.bounds[0, j], actuator.lowest), max(a.bounds[1, j], actuator.highest)
    if handed_over or not lower <= actuator.command <= upper:
        actuator.lowest = min(actuator.lowest, actuator.command - a.margin[j])
        actuator.highest = max(actuator.highest, actuator.command + a.margin[j])
    bounds[0, j] = max(min(a.bounds[0, j], actuator.lowest), a.limits[0, j])
    bounds[1, j] = min(max(a.bounds[1, j], actuator.highest), a.limits[1, j])
