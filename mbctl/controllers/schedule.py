"""Targets, forecasts, bounds and commands on their way, laid out on the stages of a plan."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Bools, Floats, Ints
from mbctl.controllers.problem import LOWER, TARGET, UPPER, WEIGHT, Problem
from mbctl.controllers.situation import Situation
from mbctl.controllers.state import STUCK, Sample, State
from mbctl.kernel.jit import lean

_LINEAR = 0.5  # the change in the model's Jacobian at which the terminal cost fades


class Schedule(NamedTuple):
    holds_stuck: bool  # the plan does without stuck inputs, as it always does without manual ones
    tapped: Ints  # the driver of each tap
    whole: Ints  # the taps' dead times
    tails: Ints  # by input: the last stages, in which it is held for its later taps to catch up
    columns: Ints
    terms: Floats  # as in `Problem`
    serves_within: Floats  # of the targets that a terminal cost was made for
    linear_within: Floats  # of each output's target

    @classmethod
    def of(cls, problem: Problem, *, holds_stuck: bool) -> Schedule:
        return cls(
            holds_stuck=holds_stuck,
            tapped=problem.arrivals.driver,
            whole=problem.arrivals.whole,
            tails=problem.arrivals.latest - problem.delays,
            columns=problem.columns,
            terms=problem.terms,
            serves_within=problem.scale * (np.inf if problem.is_quadratic else 1),
            linear_within=_LINEAR * problem.scale / (np.median(problem.bends, 0).max() + 1e-12),
        )


class Terminal(NamedTuple):
    """The terminal cost, and the final targets and held inputs that it was made for."""

    matrix: Floats
    targets: Floats
    held: Bools


@lean
def lay_out(
    s: Schedule,
    state: State,
    sample: Sample,
    terminal: Terminal,
    last_plan: Floats,
    held: Bools,
    situation: Situation,
) -> bool:
    """Write `held`, and `situation` but its estimate. Returns whether `terminal` still serves."""
    serves = True
    for j in range(len(held)):
        held[j] = sample.manual[j] or (s.holds_stuck and state.actuators[j].verdict == STUCK)
        serves &= held[j] == terminal.held[j]
    for i in range(len(s.columns)):
        now, then = state.targets[-1, i], terminal.targets[i]
        serves &= abs(now - then) <= s.serves_within[i] or (np.isnan(now) and np.isnan(then))

    _write_drivers(s, state, sample, situation.drivers)
    _write_targets(s, state, situation.terms)
    _write_limits(s, state, sample, held, situation.terms, situation.drivers)

    # The terminal cost is linearised at the targets, so it fades where plans end far from them.
    distance, drivers = 0.0, len(sample.drivers)
    for i in range(len(sample.values) - drivers):
        end = sample.values[drivers + i] if np.isnan(last_plan[-1, i]) else last_plan[-1, i]
        if situation.terms[-1, i, WEIGHT] and not np.isnan(end):
            distance = max(distance, abs(end - situation.terms[-1, i, TARGET]) / s.linear_within[i])
    kept = 1 / (1 + distance**4)
    for i in range(len(terminal.matrix)):
        for j in range(terminal.matrix.shape[1]):
            situation.terminal[i, j] = terminal.matrix[i, j] * kept
    return serves


@lean
def _write_drivers(s: Schedule, state: State, sample: Sample, drivers: Floats) -> None:
    m = len(state.actuators)
    for tap in range(len(s.tapped)):
        j = s.tapped[tap]
        value = sample.drivers[j] if j >= m else state.history[0, j]
        for k in range(len(drivers)):
            sent = k - 1 - s.whole[tap]
            if j >= m and sent >= 0 and not np.isnan(sample.forecast[sent, j - m]):
                value = sample.forecast[sent, j - m]
            drivers[k, tap] = state.history[-sent - 1, j] if sent < 0 else value
        if j < m and s.holds_stuck and state.actuators[j].verdict == STUCK:
            for k in range(len(drivers)):
                drivers[k, tap] = state.actuators[j].position


@lean
def _write_targets(s: Schedule, state: State, terms: Floats) -> None:
    p = len(s.columns) - len(state.actuators)
    for i in range(len(s.columns)):
        row, late = max(s.columns[i], 0), s.whole[i - p] if i >= p else 0
        if np.isnan(state.targets[0, i]):
            for k in range(len(terms)):
                terms[k, row, WEIGHT] = terms[k, row, TARGET] = 0.0
            continue
        weight = s.terms[row, WEIGHT]
        for k in range(len(terms)):
            terms[k, row, WEIGHT], terms[k, row, TARGET] = (
                weight,
                state.targets[max(k - late, 0), i],
            )


@lean
def _write_limits(
    s: Schedule, state: State, sample: Sample, held: Bools, terms: Floats, drivers: Floats
) -> None:
    m = len(state.actuators)
    for j in range(m):
        level, move = terms.shape[1] - 2 * m + j, terms.shape[1] - m + j
        last, reach = state.actuators[j].command, s.terms[move, UPPER]
        given = len(terms) if held[j] else s.whole[j]
        for k in range(given):
            terms[k, level, LOWER], terms[k, level, UPPER] = -np.inf, np.inf
            terms[k, move, LOWER] = terms[k, move, UPPER] = drivers[k + 1, j] - drivers[k, j]
        for k in range(given, len(terms)):
            # Rates count from `last`, which differs from the past where a readback was clipped.
            jump = last - drivers[k, j] if k == given else 0.0
            terms[k, move, LOWER], terms[k, move, UPPER] = jump - reach, jump + reach
            # From outside its limits, an input can only come back at its rate.
            terms[k, level, LOWER] = min(sample.bounds[0, j], last + (k - given + 1) * reach)
            terms[k, level, UPPER] = max(sample.bounds[1, j], last - (k - given + 1) * reach)
        for k in range(max(len(terms) - s.tails[j], given), len(terms)):
            terms[k, level, LOWER], terms[k, level, UPPER] = -np.inf, np.inf
            terms[k, move, LOWER] = terms[k, move, UPPER] = 0.0
