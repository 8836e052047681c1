"""Tags with their own times, lined up in shared rows."""

from collections.abc import Collection, Sequence

import numpy as np

from mbctl.arrays import Floats
from mbctl.logs.limits import MOST_CELLS, require_within
from mbctl.logs.tidy.rows import Rows, Tally, held_note


def _is_regular(time: Floats) -> bool:
    steps = np.diff(time)
    return len(steps) > 4 and bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.2) > 0.6)


def by_signal(rows: Rows) -> list[Rows]:
    """A wide table in which each tag fills rows of its own, taken apart. Any other stays whole."""
    if any(np.isnan(each).mean() < 0.4 for each in rows.values.values()) or _is_regular(rows.time):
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
    if all(np.array_equal(part.time, scan) for part in parts):
        return Rows(scan, {name: each for part in parts for name, each in part.values.items()})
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


def _on_scan(time: Floats, scan: Floats, tally: Tally) -> Floats:
    """Tags that are polled in turn belong in one row, or the sample time would be their stagger.

    A tag that is logged on change keeps its own times, unless they all but meet a row.
    """
    if np.array_equal(time, scan) or len(scan) < 2:
        return time
    regular = _is_regular(scan)
    step = np.quantile(np.diff(scan), 0.5 if regular else 0.1)
    after = np.clip(np.searchsorted(scan, time), 1, len(scan) - 1)
    nearest = scan[after - (time - scan[after - 1] <= scan[after] - time)]
    rows = np.round(nearest + np.round((time - nearest) / step) * step, 9)
    rows = np.where(np.abs(time - nearest) <= step / 2, nearest, rows)
    if not (regular and _is_regular(time)):
        rows = np.where(np.abs(rows - time) < step / 20, rows, time)
    rows = np.maximum.accumulate(rows)
    moved, merged = int(np.sum(np.abs(rows - time) > 1e-6)), int(np.sum(np.diff(rows) == 0))
    tally["moved {} readings, by under half a sample, into the rows of the fastest tag"] += moved
    tally["kept the last of the readings that then shared a row, dropping {}"] += merged
    return np.asarray(rows)
