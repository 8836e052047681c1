"""Signals on one time axis: sorted, and each time once."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mbctl.arrays import Bools, Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.options import ReadOptions, option

Tally = Counter[str]
"""Counts by the sentence that reports them, in which {} stands for the count."""


@dataclass(frozen=True, eq=False)
class Rows:
    time: Floats
    values: dict[str, Floats]

    def __getitem__(self, rows: Ints | Bools | slice) -> Rows:
        return Rows(self.time[rows], {name: each[rows] for name, each in self.values.items()})


def held_note(name: str) -> str:
    return f"{name}: held its last value over {{}} rows without one"


def in_order(rows: Rows, lines: Ints, source: str, options: ReadOptions, tally: Tally) -> Rows:
    """Rows at the same time become one, if they agree or `options.duplicates` says how."""
    if backward := int(np.sum(np.diff(rows.time) < 0)):
        tally["sorted the rows by time (steps back: {})"] += backward
        order = np.argsort(rows.time, kind="stable")
        if not options.duplicates:
            _require_one_run(rows.time, order, lines, source)
        rows, lines = rows[order], lines[order]
    new = np.diff(rows.time, prepend=-np.inf) > 0
    if new.all():
        return rows
    starts, group = np.flatnonzero(new), np.cumsum(new) - 1
    if options.duplicates == "spread" and len(starts) > 1:
        tally["spread {} rows that shared a time evenly up to the next"] += len(new) - len(starts)
        return Rows(_spread(rows.time, starts, group), rows.values)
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


def _require_one_run(time: Floats, order: Ints, lines: Ints, source: str) -> None:
    """Sorting must not weave a few experiments, each with its own zero, into one."""
    run = np.cumsum(np.diff(time, prepend=time[0]) < 0)
    woven = np.count_nonzero(np.diff(run[order][np.diff(time[order], prepend=-np.inf) > 0]))
    if woven > max(10 * run[-1], len(time) / 2):
        raise InputError(
            f"{source}: the time starts again on line {lines[np.argmax(run > 0)]}: mark the "
            f"experiments with an `episode` column, or set {option('duplicates')} to sort them "
            "into one"
        )


def _spread(time: Floats, starts: Ints, group: Ints) -> Floats:
    """Each group of equal times, which begin at `starts`, spaced evenly up to the next."""
    sizes, places = np.bincount(group), np.arange(len(time)) - starts[group]
    places[group == 0] += max(sizes[1] - sizes[0], 0)  # the first and last may be partial
    sizes[[0, -1]] = np.maximum(sizes[[0, -1]], sizes[[1, -2]])
    return np.asarray(time + places * np.median(np.diff(time[starts])) / sizes[group])


def _remedy(rows_a_time: float, backward: int) -> str:
    if rows_a_time > 1.5 and not backward:
        return f"if the times are too coarse (seconds lost?), set {option('duplicates')} to spread"
    choose = f"set {option('duplicates')} to first, last or mean"
    if rows_a_time > 1.5:
        return f"if the time starts again, add an `episode` column; or {choose}"
    return f"{choose}; or give {option('timezone')} if the clocks went back"
