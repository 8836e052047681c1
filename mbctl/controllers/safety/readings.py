"""Screening a sample's readings, before any estimator sees them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.controllers.events import Flag
from mbctl.controllers.problem import Problem
from mbctl.controllers.safety.actuators import PLAY
from mbctl.controllers.state import ACTING, Sample, State
from mbctl.kernel.jit import lean
from mbctl.logs.sentinels import SENTINELS, is_sentinel
from mbctl.system.spread import Spread

# Distances outside a signal's range and its last value, in widths of that range.
_NEAR = 1.0  # believed at once
_FAR = 10.0  # believed once it persists, or as a first reading that passes no hard limit
_PERSISTS = 3  # readings
_FROZEN = 50  # equal readings, beyond any dead time, while an input moves by half its scale
_OVERDUE_GAPS, _OVERDUE_SAMPLES = 10, 20  # a signal that is unread for both is named


class Screen(NamedTuple):
    """By `Signals.names`. A signal's range is that of the model's data and its limits together."""

    lowest: Floats
    highest: Floats
    width: Floats
    scale: Floats
    hard_limits: Floats  # (2, inputs)
    sensed: Bools  # by output: the log that the model was fitted to had readings of it
    patience: int  # equal readings that make a frozen sensor

    @classmethod
    def of(cls, problem: Problem) -> Screen:
        sampled, (_, drivers, p) = problem.sampled, problem.model.sizes
        spread = Spread.joined(problem.model.driver_spread, problem.model.output_spread)
        lowest, highest = spread.lower, spread.upper
        order = np.r_[drivers : drivers + p, : len(problem.reach)]
        limits = np.where(np.isfinite(problem.limits), problem.limits, np.nan)
        lowest[order] = np.fmin(lowest[order], np.fmin(*limits))
        highest[order] = np.fmax(highest[order], np.fmax(*limits))
        dead_time = sampled.driver_taps.whole.max() + sampled.output_taps.whole.max()
        return cls(
            lowest=lowest,
            highest=highest,
            width=np.maximum(highest - lowest, spread.scale),
            scale=spread.scale,
            hard_limits=problem.limits[:, p:].copy(),
            sensed=problem.model.noise > 0,
            patience=int(_FROZEN + dead_time),
        )

    def plausible(self, values: Floats, i: int) -> Bools:
        """Which of `values` could be true of signal i."""
        outside = np.maximum(self.lowest[i] - values, values - self.highest[i]) / self.width[i]
        return np.asarray((outside <= 0) | ((outside <= _FAR) & ~is_sentinel(values)))


@lean
def screen(s: Screen, state: State, sample: Sample) -> bool:
    """Replace each value that is not believed by NaN. Returns whether to start the estimator."""
    m, drivers, clock = len(state.actuators), len(sample.drivers), state.clock[0]
    for i in range(len(sample.values)):
        sensor, value, flags = state.sensors[i], sample.values[i], 0
        if _is_overdue(state, i, not np.isnan(value)) and i >= m:  # a readback is optional
            flags = Flag.OVERDUE.value
        if not np.isnan(value) and _is_implausible(s, state, i, value):
            value, flags = np.nan, Flag.IMPLAUSIBLE.value
        if not np.isnan(value) and i >= drivers and _is_frozen(s, state, sample, i):
            value, flags = np.nan, Flag.FROZEN.value
        if not np.isnan(value):
            sensor.last = value
        elif m <= i < drivers and np.isnan(sensor.last):
            flags = flags & ~Flag.OVERDUE.value | Flag.ASSUMED.value
        sample.values[i] = value
        sample.flags[i] |= flags

        # A disturbance's first reading is no step. An output's tells the load by itself, however
        # late it comes. But an output that may have no sensor must not stay at a guess.
        gives_up = flags == Flag.OVERDUE.value and i >= drivers and not s.sensed[i - drivers]
        if sensor.assumed and (gives_up or not np.isnan(value)):
            sensor.assumed = False
            clock.restart |= gives_up or i < drivers
    return bool(clock.restart)


@lean
def _is_overdue(state: State, i: int, arrived: bool) -> bool:
    sensor = state.sensors[i]
    sensor.unread += 1
    if arrived:
        if sensor.arrivals:
            sensor.gap += (sensor.unread - sensor.gap) / min(sensor.arrivals, 10)
        sensor.unread, sensor.arrivals = 0, sensor.arrivals + 1
    return bool(sensor.unread > max(_OVERDUE_GAPS * sensor.gap, _OVERDUE_SAMPLES))


@lean
def _is_implausible(s: Screen, state: State, i: int, value: float) -> bool:
    sensor, is_input = state.sensors[i], i < len(state.actuators)
    lowest, highest = np.fmin(s.lowest[i], sensor.last), np.fmax(s.highest[i], sensor.last)
    outside = max(lowest - value, value - highest) / s.width[i]
    if outside > 0.1:
        for sentinel in SENTINELS:
            if np.float32(value) == sentinel:
                return True
    sensor.streak = sensor.streak + 1 if _NEAR < outside <= _FAR else 0
    past_limit = is_input and not s.hard_limits[0, i] <= value <= s.hard_limits[1, i]
    believed_far = sensor.streak >= _PERSISTS or (np.isnan(sensor.last) and not past_limit)
    return bool(outside > (_FAR if believed_far else _NEAR))


@lean
def _is_frozen(s: Screen, state: State, sample: Sample, i: int) -> bool:
    sensor, then = state.sensors[i], state.inputs_then[i - len(sample.drivers)]
    sensor.repeats = sensor.repeats + 1 if sample.values[i] == sensor.last else 0
    for j in range(len(then)):
        now = state.history[0, j]
        # An input that may be stuck would explain an output that stands still.
        away = abs(sample.values[j] - now) > PLAY * s.scale[j]
        if not sensor.repeats or np.isnan(then[j]):
            then[j] = now
        elif away and state.actuators[j].verdict != ACTING and np.isfinite(then[j]):
            continue
        elif abs(now - then[j]) > s.scale[j] / 2:
            then[j] = np.inf  # and so it stays, should the input come back
            return bool(sensor.repeats > s.patience)
    return False
