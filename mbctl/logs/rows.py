"""Signals on one time axis: sorted, each time once, and tags with their own times lined up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mbctl.arrays import Bools, Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.options import ReadOptions, option
from mbctl.logs.table import MOST_CELLS, require_within

Tally = Counter[str]
"""Counts by the sentence that reports them, in which {} stands for the count."""


@dataclass(frozen=True, eq=False)
class Rows:
    time: Floats
    values: dict[str, Floats]

    def __getitem__(self, rows: Ints | Bools | slice) -> Rows:
        return Rows(self.time[rows], {name: each[rows] for name, each in self.values.items()})


def in_order(rows: Rows, lines: Ints, source: str, options: ReadOptions, tally: Tally) -> Rows:
    """Rows at the same time become one, if they agree or `options.duplicates` says how."""
    if backward := int(np.sum(np.diff(rows.time) < 0)):
        tally["sorted the rows by time (steps back: {})"] += backward
        order = np.argsort(rows.time, kind="stable")
        runs = np.cumsum(np.diff(rows.time, prepend=np.inf) < 0)
        rows, lines, line = rows[order], lines[order], lines[np.argmax(runs > 1)]
        woven = np.count_nonzero(np.diff(runs[order][np.diff(rows.time, prepend=-np.inf) > 0]))
        if woven > max(10 * backward, len(lines) / 2) and not options.duplicates:
            raise InputError(
                f"{source}: the time starts again on line {line}: mark the experiments with an "
                f"`episode` column, or set {option('duplicates')} to sort them into one"
            )
    new = np.diff(rows.time, prepend=-np.inf) > 0
    if new.all():
        return rows
    starts, group = np.flatnonzero(new), np.cumsum(new) - 1
    if options.duplicates == "spread" and len(starts) > 1:
        tally["spread {} rows that shared a time evenly up to the next"] += len(new) - len(starts)
        sizes, steps = np.bincount(group), np.diff(rows.time[starts])
        places = np.arange(len(new)) - starts[group]
        places[group == 0] += max(sizes[1] - sizes[0], 0)  # the first and last may be partial
        sizes[[0, -1]] = np.maximum(sizes[[0, -1]], sizes[[1, -2]])
        return Rows(rows.time + places * np.median(steps) / sizes[group], rows.values)
    merged, clashes = {}, np.zeros(len(starts), bool)
    for name, values in rows.values.items():
        low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        merged[name] = low
        if not (clash := low < high).any():
            continue
        if options.duplicates in (None, "spread"):
            first = clash.argmax()
            where = [lines[(group == first) & (values == each[first])][0] for each in (low, high)]
            remedy = _remedy(len(new) / len(starts), backward)
            raise InputError(
                f"{source}: {name!r} has two values at one time, {low[first]:g} on line {where[0]} "
                f"and {high[first]:g} on line {where[1]}: {remedy}"
            )
        merged[name] = np.array(pd.Series(values).groupby(group).agg(options.duplicates))
        clashes |= clash
    tally["merged rows of the same time (rows fewer: {})"] += len(new) - len(starts)
    tally[f"took the {options.duplicates} of differing values at {{}} times"] += clashes.sum()
    return Rows(rows.time[starts], merged)


def _remedy(rows_a_time: float, backward: int) -> str:
    if rows_a_time > 1.5 and not backward:
        return f"if the times are too coarse (seconds lost?), set {option('duplicates')} to spread"
    choose = f"set {option('duplicates')} to first, last or mean"
    if rows_a_time > 1.5:
        return f"if the time starts again, add an `episode` column; or {choose}"
    return f"{choose}; or give {option('timezone')} if the clocks went back"


def is_regular(time: Floats) -> bool:
    steps = np.diff(time)
    return len(steps) > 4 and bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.2) > 0.6)


def by_signal(rows: Rows) -> list[Rows]:
    """A wide table in which each tag fills rows of its own, taken apart. Any other stays whole."""
    if any(np.isnan(each).mean() < 0.4 for each in rows.values.values()) or is_regular(rows.time):
        return [rows]
    read = {name: ~np.isnan(values) for name, values in rows.values.items()}
    if not any(each.any() for each in read.values()):
        return [rows]
    return [Rows(rows.time[own], {name: rows.values[name][own]}) for name, own in read.items()]


def joined(parts: Sequence[Rows], held: Collection[str], as_is: bool, tally: Tally) -> Rows:
    """A row for every time. Where a signal has no entry it is missing, or `held` at its last."""
    if len(parts) == 1:
        return parts[0]
    scan = max(parts, key=lambda part: len(part.time)).time
    times = [part.time if as_is else _on_scan(part.time, scan, tally) for part in parts]
    time = np.unique(np.concatenate(times))
    cells = len(time) * sum(len(part.values) for part in parts)
    require_within(cells, MOST_CELLS, "cells once its tags share their times", "the log")
    values = {}
    for own, part in zip(times, parts, strict=True):
        last = np.searchsorted(own, time, "right") - 1
        fresh = np.append(own, np.nan)[last] == time
        for name, readings in part.values.items():
            latest = np.append(readings, np.nan)[last]
            values[name] = latest if name in held else np.where(fresh, latest, np.nan)
            if name in held:
                tally[held_note(name)] += int(np.sum(~fresh & ~np.isnan(latest)))
    return Rows(time, values)


def held_note(name: str) -> str:
    return f"{name}: held its last value over {{}} rows without one"


def _on_scan(time: Floats, scan: Floats, tally: Tally) -> Floats:
    """Tags that are polled in turn belong in one row, or the sample time would be their stagger.

    A tag that is logged on change keeps its own times, unless they all but meet a row.
    """
    if time is scan or len(scan) < 2:
        return time
    regular = is_regular(scan)
    step = np.quantile(np.diff(scan), 0.5 if regular else 0.1)
    after = np.clip(np.searchsorted(scan, time), 1, len(scan) - 1)
    nearest = scan[after - (time - scan[after - 1] <= scan[after] - time)]
    rows = np.round(nearest + np.round((time - nearest) / step) * step, 9)
    rows = np.where(np.abs(time - nearest) <= step / 2, nearest, rows)
    moved = (
        rows
        if regular and is_regular(time)
        else np.where(np.abs(rows - time) < step / 20, rows, time)
    )
    moved = np.maximum.accumulate(moved)
    shifted = int(np.sum(np.abs(moved - time) > 1e-6))
    tally["moved {} readings, by under half a sample, into the rows of the fastest tag"] += shifted
    tally["kept the last of the readings that then shared a row, dropping {}"] += int(
        np.sum(np.diff(moved) == 0)
    )
    return moved
