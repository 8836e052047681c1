"""`read_log`: from exports to a `Log`."""

import difflib
import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_known
from mbctl.logs import episodes
from mbctl.logs.blocks import Block, Contents, read_contents
from mbctl.logs.log import Episode, Log
from mbctl.logs.names import folded
from mbctl.logs.notes import LogWarning
from mbctl.logs.options import ReadOptions, option
from mbctl.logs.roles import guess_roles
from mbctl.logs.rows import Rows, Tally, by_signal, in_order, joined
from mbctl.logs.signals import Signals
from mbctl.logs.table import Source, open_table
from mbctl.logs.times import Times, clock_of, settle
from mbctl.wording import some

_MOST_WARNINGS = 12


def read_log(
    source: Source | Sequence[Source],
    *,
    inputs: Sequence[str] = (),
    disturbances: Sequence[str] = (),
    outputs: Sequence[str] = (),
    to_predict: bool = False,
    **options: Any,
) -> Log:
    """Read the named signals from CSV, TSV, xlsx or Parquet files, or from DataFrames.

    Files with the same signals are separate episodes; files with different ones are joined by
    time. With no names, every signal is read and the roles are guessed. What was changed is in
    `Log.notes`, and is issued as a `LogWarning`. `options` are the fields of `ReadOptions`, such
    as `time=` for a time column that is not evident. A log that is read `to_predict` may lack
    outputs, and keeps the rows that only repeat others.
    """
    settings = ReadOptions(**options)
    roles = [(n,) if isinstance(n, str) else tuple(n) for n in (inputs, disturbances, outputs)]
    signals = Signals(inputs=roles[0], disturbances=roles[1], outputs=roles[2])
    sources = [source] if isinstance(source, str | os.PathLike | pd.DataFrame) else list(source)
    if not sources:
        raise InputError("there is no log to read")
    files, notes = [], list[str]()
    for each in sources:
        own: list[str] = []
        table = open_table(each, signals.names, settings, own)
        files.append(read_contents(table, signals.names, settings, own))
        notes += [f"{Path(table.source).name}: {note}" for note in own] if len(sources) > 1 else own
    groups = _experiments(files, signals, not to_predict, notes)
    signals = signals if signals.names else _guessed(files)
    require_known(settings.units, signals.names, "signal in units")
    signals = msgspec.structs.replace(signals, units=_units(files) | dict(settings.units))

    blocks = [block for file in files for block in file.blocks]
    times = dict(
        zip(blocks, settle([each.stamps for each in blocks], settings, notes), strict=True)
    )
    tally, read = Tally(), []
    for group in groups:
        records = defaultdict(list)
        for block in (block for file in group for block in file.blocks):
            records[block.episode].append(block)
        name = some(file.source for file in group)
        for record in records.values():
            read += _episodes(
                {each: times[each] for each in record}, name, signals, settings, tally, to_predict
            )
    if len({episode.label for episode in read}) < len(read):
        read = [replace(episode, label=i) for i, episode in enumerate(read)]
    notes += [f"{count:,}".join(note.rsplit("{}", 1)) for note, count in tally.items() if count]
    for note in notes[:_MOST_WARNINGS]:
        warnings.warn(note, LogWarning, stacklevel=2)
    if more := notes[_MOST_WARNINGS:]:
        message = f"and {len(more)} more notes, in log.notes and on the page of `mbctl inspect`"
        warnings.warn(message, LogWarning, stacklevel=2)
    return Log(signals=signals, episodes=tuple(read), notes=tuple(notes))


def _experiments(
    files: list[Contents], signals: Signals, outputs_too: bool, notes: list[str]
) -> list[list[Contents]]:
    """Each file alone, or all together if each holds other signals."""
    needed = signals.names if outputs_too else signals.drivers
    kinds = {frozenset(file.names) for file in files if file.names}
    apart = len(kinds) > 1 and sum(map(len, kinds)) == len(frozenset().union(*kinds))
    groups = [files] if apart else [[file] for file in files]
    for group in groups:
        found = {name for file in group for name in file.names}
        offered = [name for file in group for name in file.offered]
        try:
            require_known((name for name in needed if name not in found), offered, "signal")
        except InputError as error:
            raise InputError(f"{some(file.source for file in group)}: {error}") from None
        for name in (name for name in signals.outputs if name not in found):
            if near := difflib.get_close_matches(name, {*offered} - found, 1, 0.75):
                notes.append(f"{name!r} is not in the log, which has {near[0]!r}")
        if not found:
            raise InputError(
                f"{group[0].source} has no signal to read; it has {some(offered) or 'none'}"
            )
    if unused := [file.source for file in files if not file.names]:
        notes.append(f"none of the signals is in {some(unused)}")
    return groups


def _guessed(files: list[Contents]) -> Signals:
    pieces = defaultdict(list)
    for block in (block for file in files for block in file.blocks):
        for name, values in block.values.items():
            pieces[name].append(values)
    return guess_roles({name: np.concatenate(each) for name, each in pieces.items()})


def _units(files: list[Contents]) -> dict[str, str]:
    units: dict[str, str] = {}
    for file in files:
        for name, unit in file.units.items():
            if folded(units.setdefault(name, unit)) != folded(unit):
                raise InputError(
                    f"{name!r} is in {unit} in {file.source}, but in {units[name]} before"
                )
    return units


def _episodes(
    record: dict[Block, Times],
    source: str,
    signals: Signals,
    options: ReadOptions,
    tally: Tally,
    keep_rows: bool,
) -> list[Episode]:
    """One experiment. Where the file itself marks the episodes, it is taken at its word."""
    if len({(each.counted, each.utc_offset is None) for each in record.values()}) > 1:
        raise InputError(
            f"the times of {source} cannot be lined up: all must count seconds or all show a "
            f"clock, and local clock times beside UTC need {option('timezone')}"
        )
    longest = max(record.values(), key=lambda each: len(each.seconds))
    zero = 0.0 if longest.counted else min(each.seconds.min() for each in record.values())

    def elapsed(seconds: Floats) -> Floats:
        return seconds if longest.counted else np.asarray(np.round(seconds - zero, 6), np.float64)

    alike = defaultdict(list)
    for block in record:
        alike[frozenset(block.values)].append(block)
    parts = []
    for blocks in alike.values():
        time = elapsed(_chained([record[block].seconds for block in blocks]))
        values = {name: _chained([b.values[name] for b in blocks]) for name in blocks[0].values}
        lines = np.concatenate([block.lines for block in blocks])
        parts.append(in_order(Rows(time, values), lines, source, options, tally))
    label = next(iter(record)).episode
    tidy = label is None and not options.as_is
    if tidy and len(parts) == 1 and not longest.counted:
        parts = by_signal(parts[0])
    rows = joined(parts, signals.drivers, options.as_is, tally)
    rows.values.update(
        {n: np.full(len(rows.time), np.nan) for n in signals.names if n not in rows.values}
    )
    if not options.as_is:
        rows = episodes.without_repeats(rows, signals, tally, keep_rows)
    episodes.flag_flats(rows, signals, options.drop_frozen, tally)
    pieces = episodes.split_at_outages(rows, signals, tally) if tidy else [rows]
    for piece in pieces if tidy else ():
        episodes.hold_on_change(piece, signals, tally)
    clock = clock_of(elapsed(longest.seconds), longest.shown, longest.utc_offset)
    return [
        Episode(
            time=piece.time,
            drivers=_side_by_side(piece, signals.drivers),
            outputs=_side_by_side(piece, signals.outputs),
            label=0 if label is None else label,
            clock=clock,
        )
        for piece in pieces
    ]


def _chained(arrays: list[Floats]) -> Floats:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _side_by_side(rows: Rows, names: Sequence[str]) -> Floats:
    matrix = np.empty((len(rows.time), len(names)))
    for start in range(0, len(matrix) if names else 0, 2048):  # in pieces that stay in the cache
        piece = np.array([rows.values[name][start : start + 2048] for name in names])
        matrix[start : start + 2048] = piece.T
    return matrix
