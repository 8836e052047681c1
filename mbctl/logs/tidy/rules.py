"""The rules for sorted rows: repeats undone, flat stretches flagged, outages cut, inputs held."""

from itertools import pairwise

import numpy as np
import pandas as pd

from mbctl.arrays import Floats, Ints
from mbctl.logs.flat import changes, flat_stretches, fresh_rows
from mbctl.logs.options import option
from mbctl.logs.signals import Signals
from mbctl.logs.tidy.rows import Rows, Tally, held_note
from mbctl.wording import duration

_OUTAGE = 100  # samples


def without_repeats(rows: Rows, signals: Signals, tally: Tally, keep_rows: bool) -> Rows:
    """A repeated value would pass for a reading, and make the plant look late and abrupt."""
    fresh = {name: fresh_rows(rows.time, rows.values[name]) for name in signals.outputs}
    slow = {name: own for name, own in fresh.items() if own is not None}
    if not slow:
        return rows
    moves = {name: np.flatnonzero(changes(values)) + 1 for name, values in rows.values.items()}
    beat = max(slow.values(), key=len)
    if all(np.isin(each, beat).all() for each in moves.values()):
        period = duration(np.median(np.diff(rows.time[beat])))
        found = f"the values change only every {period}"
        repeats = len(rows.time) - len(beat)
        if not keep_rows:
            tally[f"{found}: dropped {{}} rows that repeat them"] += repeats
            return without_repeats(rows[beat], signals, tally, keep_rows)
        tally[f"{found}, so the outputs of {{}} rows are taken as missing"] += repeats
        on_beat = np.isin(np.arange(len(rows.time)), beat)
        blanked = {name: np.where(on_beat, rows.values[name], np.nan) for name in signals.outputs}
        return Rows(rows.time, rows.values | blanked)
    values = dict(rows.values)
    for name, own in slow.items():
        if any(_in_step(moves[name], moves[driver]) for driver in signals.drivers):
            continue  # it follows a driver without dynamics
        values[name] = np.full(len(rows.time), np.nan)
        values[name][own] = rows.values[name][own]
        period = duration(np.median(np.diff(rows.time[own])))
        note = f"{name}: changes only every {period}, so {{}} repeats are taken as missing"
        tally[note] += np.isnan(values[name]).sum() - np.isnan(rows.values[name]).sum()
    return Rows(rows.time, values)


def _in_step(output: Ints, driver: Ints) -> bool:
    if abs(len(output) - len(driver)) > 2 or not len(driver):
        return False
    return bool(np.isin(output - (output[0] - driver[0]), driver).mean() > 0.95)


def flag_flats(rows: Rows, signals: Signals, drop_frozen: bool, tally: Tally) -> None:
    drivers = [rows.values[name] for name in signals.drivers]
    for name in signals.outputs:
        for flat in flat_stretches(rows.values[name], drivers):
            if flat.saturated:
                note = f"sits at its limit of {flat.value:g} for {{}} rows, which are kept"
            elif drop_frozen:
                note = "looks frozen for {} rows, which are taken as missing"
                rows.values[name][flat.start + 1 : flat.stop] = np.nan
            else:
                note = f"looks frozen for {{}} rows, which are kept without {option('drop_frozen')}"
            tally[f"{name}: {note}"] += flat.stop - flat.start


def split_at_outages(rows: Rows, signals: Signals, tally: Tally) -> list[Rows]:
    """Nobody knows what the inputs did meanwhile, so no run should cross one."""
    alive = np.arange(len(rows.time))
    # Where the drivers are mostly there, a row with no reading at all is part of an outage.
    if any(2 * np.count_nonzero(np.isnan(rows.values[n])) < len(alive) for n in signals.drivers):
        dead = alive
        for values in rows.values.values():
            dead = dead[np.isnan(values[dead])]
        alive = np.delete(alive, dead)
    steps = np.diff(rows.time[alive])
    if len(steps) < 3:
        return [rows]
    usual, long = np.quantile(steps, [0.5, 0.9], method="lower")
    cuts = alive[1:][steps > max(_OUTAGE * usual, 10 * long)]
    note = f"began a new episode after each outage of over {_OUTAGE} samples (outages: {{}})"
    tally[note] += len(cuts)
    parts = [rows[start:stop] for start, stop in pairwise([0, *cuts, len(rows.time)])]
    for name in signals.drivers if len(cuts) else ():
        latest = _held(rows.values[name])
        for part, cut in zip(parts[1:], cuts, strict=True):
            if np.isnan(part.values[name]).all():
                part.values[name][:] = latest[cut]
                tally[held_note(name)] += len(part.time) * int(not np.isnan(latest[cut]))
    return parts


def hold_on_change(rows: Rows, signals: Signals, tally: Tally) -> None:
    """Fill in a driver that is written only when it changes. A mere gap stays a gap."""
    for name in signals.drivers:
        missing = np.isnan(rows.values[name])
        if not len(missing) / 4 < missing[:-1].sum() or missing.all():
            continue
        readings = rows.values[name][~missing]
        if 2 * changes(readings).sum() >= len(readings) - 1:
            rows.values[name] = _held(rows.values[name])
            tally[held_note(name)] += missing.sum() - np.isnan(rows.values[name]).sum()


def _held(values: Floats) -> Floats:
    return np.array(pd.Series(values).ffill())
