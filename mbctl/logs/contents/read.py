"""A wide or a long table's signals, as blocks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mbctl.arrays import Ints
from mbctl.errors import InputError
from mbctl.logs.contents.blocks import Block, Contents
from mbctl.logs.contents.columns import find_columns, short_names
from mbctl.logs.contents.reader import Reader
from mbctl.logs.limits import MOST_COLUMNS, require_within
from mbctl.logs.names import find, folded
from mbctl.logs.options import ReadOptions
from mbctl.logs.tables.table import Table
from mbctl.logs.timing.stamps import Stamps
from mbctl.wording import counted

_BOOKKEEPING = "$RT_"  # begins the tags that WinCC writes about itself


def read_contents(
    table: Table, asked: Sequence[str], options: ReadOptions, notes: list[str]
) -> Contents:
    columns = find_columns(table, asked, options.time, notes)
    if not columns.signals:
        return Contents(source=table.source, offered=columns.offered)
    reader = Reader(table, columns, options, notes)
    if columns.tag is None:
        _read_wide(reader, asked)
    else:
        _read_long(reader, columns.tag, asked)
    return reader.contents


def _read_wide(reader: Reader, asked: Sequence[str]) -> None:
    every = reader.columns.signals
    for time in dict.fromkeys(signal.time for signal in every.values()):
        signals = {name: signal for name, signal in every.items() if signal.time == time}
        written, rows = reader.stamps(time, [signal.column for signal in signals.values()])
        values = {}
        for name, signal in signals.items():
            with _left_out_unless(asked, reader.notes):
                values[name] = reader.readings(name, rows, signal.column)
                reader.drop_flagged(signal.flag, rows, [(name, values[name], slice(None))])
        reader.add(Block(stamps=written, lines=reader.lines[rows], values=values), rows)


def _read_long(reader: Reader, tag_column: int, asked: Sequence[str]) -> None:
    source, signals = reader.table.source, list(reader.columns.signals.values())
    written, rows = reader.stamps(signals[0].time, [signals[0].column])
    groups = reader.groups(tag_column, rows)
    require_within(len(groups), MOST_COLUMNS, "tags", source)
    tags = {i: tag for i, tag in enumerate(groups) if tag and not tag.startswith(_BOOKKEEPING)}
    reader.contents.offered = list(short_names(tags))
    chosen = {name: find(name, tags, source) for name in asked} or short_names(tags)
    read = []
    for name, tag in ((name, tags[i]) for name, i in chosen.items() if i is not None):
        with _left_out_unless(asked, reader.notes):
            own = (
                _with_other_spellings(tag, groups, written, reader.notes) if asked else groups[tag]
            )
            column = reader.fullest([signal.column for signal in signals], rows[own])
            read.append((name, reader.readings(name, rows[own], column, tag), own))
    reader.drop_flagged(signals[0].flag, rows, read)
    for name, values, own in read:
        block = Block(stamps=written[own], lines=reader.lines[rows[own]], values={name: values})
        reader.add(block, rows[own])


def _with_other_spellings(
    tag: str, groups: dict[str, Ints], written: Stamps, notes: list[str]
) -> Ints:
    """A tag's rows. A like name that shares times with it is a tag of its own."""
    own, times = groups[tag], next(iter(written.shown.values()), written.seconds)
    for other, rows in groups.items():
        alike = other != tag and folded(other).rstrip(".") == folded(tag)
        if alike and times is not None and not np.isin(times[rows], times[own]).any():
            notes.append(f"took {counted(len(rows), 'row')} of {other!r} for {tag!r}")
            own = np.union1d(own, rows)
    return own


@contextmanager
def _left_out_unless(asked: Sequence[str], notes: list[str]) -> Iterator[None]:
    """A column that cannot be read is an error only if somebody wants it."""
    try:
        yield
    except InputError as error:
        if asked:
            raise
        notes.append(f"left out: {error}")
