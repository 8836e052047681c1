"""Screening a sample's readings, before any estimator sees them."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.controllers.problem import Problem
from mbctl.controllers.readback import Readbacks, applied, has_dropped_out
from mbctl.controllers.status import Flag
from mbctl.errors import require_known
from mbctl.models.compiled.jit import bound, lean
from mbctl.models.spread import Spread

# Distances outside a signal's range and its last value, in widths of that range.
_NEAR = 1.0  # believed at once
_NEAR_INPUT = 0.5  # an input is never believed beyond this, as its command would go there too
_FIRST_INPUT = 1.0  # but for its first reading
_FAR = 10.0  # a disturbance or an output is believed up to here once it persists
_PERSISTS = 3  # readings
_FROZEN = 50  # equal readings, beyond any dead time, while an input moves by half its scale
_SILENT_GAPS, _SILENT_SAMPLES = 10, 20  # an output that is unread for both is named
_FIRST_GAP = 5.0  # samples, taken as usual until an output has been read twice
_SENTINELS = (999.0, 999.9, 9999.0, 99999.0, 999999.0, 32767.0, 32768.0, 65535.0)


class _Screen(NamedTuple):
    """By `Signals.names`, unless said."""

    raw: Floats
    usual: Floats  # (3, names): lowest, highest, width
    believed: Floats  # the last value; for an input, the last command
    seen: Ints  # 0 until it has one
    streak: Ints  # doubtful readings in a row
    repeats: Ints
    inputs_then: Floats  # (outputs, inputs): when each output last changed
    unread: Ints  # by output: samples since it last arrived
    arrivals: Ints  # by output
    gap: Floats  # by output: the usual samples between them
    input_scale: Floats
    readbacks: Readbacks
    patience: int
    history: Floats
    outputs: Floats
    flags: Ints


class Readings:
    """After `take`: `drivers` as they are now, `outputs` (NaN for none), and `history`, which is
    (age, drivers) with row 0 over the last period. The controller writes its commands in `drivers`.
    An input is its readback less any bias, of which `unproven_bias` is still on trial.
    """

    def __init__(self, problem: Problem, flags: Ints) -> None:
        model, taps, m = problem.model, problem.sampled.driver_taps, len(problem.reach)
        self._names, (_, drivers, p) = model.signals.names, model.sizes
        spread = Spread.joined(model.driver_spread, model.output_spread)
        lowest, highest, scale = spread.lower, spread.upper, spread.scale
        order = np.r_[drivers : drivers + p, :m]
        limits = np.where(np.isfinite(problem.limits), problem.limits, np.nan)
        lowest[order] = np.fmin(lowest[order], np.fmin(*limits))
        highest[order] = np.fmax(highest[order], np.fmax(*limits))
        self.history, self.outputs = np.zeros((taps.whole.max() + 2, drivers)), np.zeros(p)
        width = np.maximum(highest - lowest, scale)
        self._screen = screen = _Screen(
            raw=np.zeros(len(flags)),
            usual=np.array([lowest, highest, width]),
            believed=np.zeros(len(flags)),
            seen=np.zeros_like(flags),
            streak=np.zeros_like(flags),
            repeats=np.zeros_like(flags),
            inputs_then=np.zeros((p, m)),
            unread=np.zeros(p, np.int64),
            arrivals=np.zeros(p, np.int64),
            gap=np.zeros(p),
            input_scale=scale[:m],
            readbacks=Readbacks.of(problem.limits[:, p:], width[:m], problem.reach),
            patience=int(_FROZEN + taps.whole.max() + problem.sampled.output_taps.whole.max()),
            history=self.history,
            outputs=self.outputs,
            flags=flags,
        )
        self.drivers, self.seen, self.usual = screen.believed[:drivers], screen.seen, screen.usual
        self.unproven_bias = screen.readbacks.unproven
        self._start = spread.centre
        self._start[:m] = np.clip(self._start[:m], *problem.limits[:, p:])
        self.screen = bound(_screen, screen)
        self._fill = partial(struct.Struct(f"{len(flags)}d").pack_into, screen.raw.data, 0)
        self._missing = [math.nan] * len(flags)

    def reset(self) -> None:
        screen = self._screen
        screen.believed[:], self._unnamed = self._start, set(self._names[len(screen.input_scale) :])
        screen.seen[:] = screen.streak[:] = screen.repeats[:] = 0
        screen.unread[:], screen.arrivals[:], screen.gap[:] = 0, 0, _FIRST_GAP
        screen.readbacks.reset()

    def take(self, reading: Mapping[str, Any]) -> None:
        """Note a reading, for `screen()` to judge."""
        if self._unnamed:  # other tags may come along, unless one could be a misspelling
            self._unnamed.difference_update(reading.keys())
            require_known(reading.keys() if self._unnamed else (), self._names, "signal")
        try:
            self._fill(*map(reading.get, self._names, self._missing))
        except (struct.error, OverflowError):
            self._fill(*map(_number, map(reading.get, self._names)))


def _number(value: Any) -> float:
    try:
        return float(np.asarray(value, float).item())
    except (TypeError, ValueError, OverflowError):  # such as a status word: flagged as implausible
        return math.inf


def plausible(values: Floats, usual: Floats) -> np.ndarray:
    """Which of a signal's `values` could be true, given its column of `Readings.usual`."""
    outside = np.maximum(usual[0] - values, values - usual[1]) / usual[2]
    return np.asarray((outside <= 0) | ((outside <= _FAR) & ~np.isin(np.abs(values), _SENTINELS)))


@lean
def _is_wild(s: _Screen, i: int) -> bool:
    value, last = s.raw[i], s.believed[i]
    outside = (
        max(min(s.usual[0, i], last) - value, value - max(s.usual[1, i], last)) / s.usual[2, i]
    )
    for sentinel in _SENTINELS:
        if abs(value) == sentinel and outside > 0.1:
            return True
    if i < len(s.input_scale):
        if not s.seen[i]:
            return bool(outside > _FIRST_INPUT)
        return bool(outside > _NEAR_INPUT or has_dropped_out(s.readbacks, i, value, last))
    s.streak[i] = s.streak[i] + 1 if _NEAR < outside <= _FAR else 0
    return bool(outside > (_FAR if s.streak[i] >= _PERSISTS or not s.seen[i] else _NEAR))


@lean
def _is_frozen(s: _Screen, i: int, output: int) -> bool:
    s.repeats[i] = s.repeats[i] + 1 if s.raw[i] == s.believed[i] and s.seen[i] else 0
    for j in range(len(s.input_scale)):
        if not s.repeats[i]:
            s.inputs_then[output, j] = s.believed[j]
        elif abs(s.believed[j] - s.inputs_then[output, j]) > s.input_scale[j] / 2:
            s.inputs_then[output, j] = np.inf  # and so it stays, should the input come back
            return bool(s.repeats[i] > s.patience)
    return False


@lean
def _is_silent(s: _Screen, output: int, arrived: bool) -> bool:
    s.unread[output] += 1
    if arrived:
        if s.arrivals[output]:
            s.gap[output] += (s.unread[output] - s.gap[output]) / min(s.arrivals[output], 10)
        s.unread[output], s.arrivals[output] = 0, s.arrivals[output] + 1
    return bool(s.unread[output] > max(_SILENT_GAPS * s.gap[output], _SILENT_SAMPLES))


@lean
def _screen(s: _Screen) -> None:
    ages, drivers = s.history.shape
    for j in range(drivers):
        for age in range(ages - 1, 0, -1):
            s.history[age, j] = s.history[age - 1, j]
        s.history[0, j] = s.believed[j]
    for i in range(len(s.raw)):
        usable, s.flags[i] = not np.isnan(s.raw[i]), 0
        if i >= drivers and _is_silent(s, i - drivers, usable):
            s.flags[i] = Flag.SILENT.value
        if usable and _is_wild(s, i):
            usable, s.flags[i] = False, Flag.WILD.value
        if usable and i >= drivers and _is_frozen(s, i, i - drivers):
            usable, s.flags[i] = False, Flag.FROZEN.value
        if usable and i < len(s.input_scale):
            s.raw[i], s.flags[i] = applied(s.readbacks, i, s.raw[i], s.believed[i])
        if usable:
            s.believed[i], s.seen[i] = s.raw[i], 1
        if i >= drivers:
            s.outputs[i - drivers] = s.raw[i] if usable else np.nan
        elif i < len(s.input_scale):
            s.history[0, i] = s.believed[i]
        elif not s.seen[i]:
            s.flags[i] |= Flag.UNREAD.value
