"""Readings that stay the same: repeated by an export, frozen, saturated, or simply steady."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Bools, Floats, Ints

_FEWEST_CHANGES = 12
_FLAT_READINGS = 20


def changes(values: Floats) -> Bools:
    """Whether each row after the first differs from the one before; NaN counts as a value."""
    missing = np.isnan(values)
    return np.asarray((values[1:] != values[:-1]) & ~(missing[1:] & missing[:-1]))


def fresh_rows(time: Floats, values: Floats) -> Ints | None:
    """The rows that hold new readings, if a slower sensor's values were repeated between them.

    Such a signal changes only at multiples of one period. One that is merely quantised changes at
    any time or, on a ramp, always by one step.
    """
    if np.count_nonzero(values[1:] == values[:-1]) < 0.2 * len(values):
        return None
    changed = changes(values)
    if not _FEWEST_CHANGES <= np.count_nonzero(changed) <= 0.55 * len(values):
        return None
    rows = np.flatnonzero(changed) + 1
    waits = np.diff(time[rows])
    period = np.median(waits[waits < 1.5 * np.quantile(waits, 0.1)])
    multiples = np.round(waits / period)
    on_beat = np.mean((np.abs(waits / period - multiples) < 0.15) & (multiples > 0))
    if period < 1.9 * np.median(np.diff(time)) or np.mean(multiples == 1) < 0.2:
        return None
    jumps = np.abs(values[rows] - values[rows - 1])
    jumps = jumps[~np.isnan(jumps)]
    varied = len(jumps) > 0 and np.mean(jumps > 1.5 * jumps.min()) > 0.2
    # Steps of one size may be a quantised ramp, so they must show the beat beyond doubt.
    beyond_doubt = on_beat > 0.98 and np.mean(multiples == 1) < 0.8 and len(jumps) > 30
    if not (on_beat > 0.9 if varied else beyond_doubt):
        return None
    return np.union1d(_beats(time, time[rows], period), rows)


def _beats(time: Floats, changed: Floats, period: float) -> Ints:
    """The rows at each period around the times `changed`: an equal reading is new all the same."""
    before = np.floor((changed[0] - time[0]) / period + 0.01)
    between = np.maximum(np.round(np.diff(changed) / period), 1)
    after = (time[-1] - changed[-1]) // period + 1
    counts = np.minimum([before, *between, after], len(time)).astype(np.int64)
    anchors = np.append(changed[0] - before * period, changed)
    since_anchor = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    rows = np.searchsorted(time, anchors.repeat(counts) + period * since_anchor - 0.01 * period)
    return np.asarray(rows[rows < len(time)])


@dataclass(frozen=True)
class Flat:
    """Rows `start:stop` of a signal that otherwise changes from one reading to the next."""

    start: int
    stop: int
    value: float
    saturated: bool  # at the signal's least or greatest value; or else frozen


def flat_stretches(values: Floats, drivers: Sequence[Floats]) -> list[Flat]:
    """A set-point is flat most of the time, and a steady plant has steady drivers and no noise."""
    present = ~np.isnan(values)
    readings = values if present.all() else values[present]
    probes = readings[:: _FLAT_READINGS // 4]
    same = probes[1:] == probes[:-1]
    if not (same[:-2] & same[1:-1] & same[2:]).any():  # as nearly always, and quickly seen
        return []
    read = np.flatnonzero(present)
    edges = np.flatnonzero(np.diff(readings, prepend=np.nan, append=np.nan) != 0)
    lengths = np.diff(edges)
    if len(lengths) < _FEWEST_CHANGES or (lively := np.mean(lengths == 1)) < 0.5:
        return []
    # Longer than chance would make it, for a signal that repeats a reading this often.
    least = max(_FLAT_READINGS, 3 * np.log(len(lengths)) / -np.log(max(1 - lively, 1e-9)))
    runs, flats = np.flatnonzero(lengths >= least), []
    if not len(runs):
        return []
    steps = np.diff(readings[edges[:-1]])
    noisy = np.mean(steps[1:] * steps[:-1] < 0) > 0.3
    limits, quantum = (readings.min(), readings.max()), np.abs(steps).min()
    for run in runs:
        start, stop, value = read[edges[run]], read[edges[run + 1] - 1] + 1, readings[edges[run]]
        driven = any(changes(each[start : (start + stop) // 2]).any() for each in drivers)
        abrupt = np.abs(steps[max(run - 3, 0) : run + 1]).max() > 2.5 * quantum
        if abrupt and (noisy or driven):
            flats.append(Flat(int(start), int(stop), float(value), value in limits))
    return flats
