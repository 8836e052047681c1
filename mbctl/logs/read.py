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

from mbctl.errors import InputError, require_known
from mbctl.logs.contents.blocks import Block, Contents
from mbctl.logs.contents.read import read_contents
from mbctl.logs.contents.roles import guess_roles
from mbctl.logs.log import Episode, Log
from mbctl.logs.names import folded
from mbctl.logs.notes import LogWarning
from mbctl.logs.options import ReadOptions
from mbctl.logs.signals import Signals
from mbctl.logs.tables.numbers import is_binary
from mbctl.logs.tables.sources import Source, open_table
from mbctl.logs.tidy.assemble import Assembler
from mbctl.logs.timing.settle import Times, settle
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
    outputs, and keeps the rows that only repeat others. An input that is logged as on and
    off, or as booleans, gets the `levels` 0 and 1.
    """
    settings = ReadOptions(**options)
    roles = [(n,) if isinstance(n, str) else tuple(n) for n in (inputs, disturbances, outputs)]
    signals = Signals(inputs=roles[0], disturbances=roles[1], outputs=roles[2])
    sources = [source] if isinstance(source, str | os.PathLike | pd.DataFrame) else list(source)
    if not sources:
        raise InputError("there is no log to read")
    notes: list[str] = []
    files = _read_each(sources, signals.names, settings, notes)
    experiments = _experiments(files, signals, not to_predict, notes)
    signals = signals if signals.names else _guessed(files)
    require_known(settings.units, signals.names, "signal in units")
    signals = msgspec.structs.replace(signals, units=_units(files) | dict(settings.units))
    assembler = Assembler(signals=signals, options=settings, keep_rows=to_predict)
    episodes = _episodes(experiments, assembler, notes)
    for note in notes[:_MOST_WARNINGS]:
        warnings.warn(note, LogWarning, stacklevel=2)
    if more := notes[_MOST_WARNINGS:]:
        message = f"and {len(more)} more notes, in log.notes and on the page of `mbctl inspect`"
        warnings.warn(message, LogWarning, stacklevel=2)
    log = Log(signals=signals, episodes=tuple(episodes), notes=tuple(notes))
    # Another file may show that a signal which was only "off" in this one takes any value.
    worded = {name for file in files for name in file.switches}
    switches = frozenset(name for name in worded if is_binary(log.column(name)))
    return replace(log, switches=switches).with_roles(signals)


def _read_each(
    sources: list[Source], asked: Sequence[str], options: ReadOptions, notes: list[str]
) -> list[Contents]:
    files = []
    for source in sources:
        own: list[str] = []
        table = open_table(source, asked, options, own)
        files.append(read_contents(table, asked, options, own))
        notes += [f"{Path(table.source).name}: {note}" for note in own] if len(sources) > 1 else own
    return files


def _episodes(
    experiments: list[list[Contents]], assembler: Assembler, notes: list[str]
) -> list[Episode]:
    blocks = [block for files in experiments for file in files for block in file.blocks]
    settled = settle([block.stamps for block in blocks], assembler.options, notes)
    times, episodes = dict(zip(blocks, settled, strict=True)), []
    for files in experiments:
        by_label: dict[object, dict[Block, Times]] = defaultdict(dict)
        for block in (block for file in files for block in file.blocks):
            by_label[block.episode][block] = times[block]
        for own in by_label.values():
            episodes += assembler.episodes(own, some(file.source for file in files))
    for sentence, count in assembler.tally.items():
        if count:
            notes.append(f"{count:,}".join(sentence.rsplit("{}", 1)))  # a name may hold braces
    if len({episode.label for episode in episodes}) < len(episodes):
        return [replace(episode, label=i) for i, episode in enumerate(episodes)]
    return episodes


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
