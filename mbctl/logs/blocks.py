"""A table's readings, as blocks of signals that share their times."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mbctl.arrays import Bools, Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.cells import distinct
from mbctl.logs.columns import Columns, Signal, find_columns, short_names
from mbctl.logs.names import find, folded, split_unit, unescaped
from mbctl.logs.notes import on_lines
from mbctl.logs.numbers import to_numbers
from mbctl.logs.options import ReadOptions, option
from mbctl.logs.quality import flagged_bad, sentinels
from mbctl.logs.stamps import Stamps
from mbctl.logs.table import MOST_COLUMNS, Table, require_within
from mbctl.logs.time_columns import TimeColumns, read_times
from mbctl.wording import counted, some


@dataclass(frozen=True, kw_only=True, eq=False)
class Block:
    stamps: Stamps
    lines: Ints
    values: dict[str, Floats]
    episode: int | str | None = None  # where the table has such a column

    def __getitem__(self, rows: Ints | Bools) -> Block:
        values = {name: each[rows] for name, each in self.values.items()}
        return replace(self, stamps=self.stamps[rows], lines=self.lines[rows], values=values)


@dataclass(kw_only=True, eq=False)
class Contents:
    """What one source holds of the signals asked for."""

    source: str
    offered: list[str]
    blocks: list[Block] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for block in self.blocks for name in block.values))


def read_contents(
    table: Table, asked: Sequence[str], options: ReadOptions, notes: list[str]
) -> Contents:
    columns = find_columns(table, asked, options.time, notes)
    if not columns.signals:
        return Contents(source=table.source, offered=columns.offered)
    reader = _Reader(table, columns, options, notes)
    if columns.tag is None:
        reader.read_wide(asked)
    else:
        reader.read_long(asked)
    return reader.contents


class _Reader:
    def __init__(self, table: Table, columns: Columns, options: ReadOptions, notes: list[str]):
        self.table, self.columns, self.options, self.notes = table, columns, options, notes
        signals, self.decimal = columns.signals.values(), options.decimal or table.decimal
        texts = {columns.tag, columns.unit, columns.episode, *(each.flag for each in signals)}
        texts = texts.union(*(each.time.all for each in signals))
        numbers = {each.column for each in signals}
        if len(numbers) < len(signals):
            raise InputError(f"two of {some(columns.signals, 12)} name the same column")
        loaded = table.load([i for i in texts if i is not None], numbers, self.decimal == ",")
        self.cells, self.numbers, self.lines = loaded.texts, loaded.numbers, loaded.lines
        self.contents = Contents(source=table.source, offered=columns.offered)

    def read_wide(self, asked: Sequence[str]) -> None:
        for time in dict.fromkeys(signal.time for signal in self.columns.signals.values()):
            signals = {name: s for name, s in self.columns.signals.items() if s.time == time}
            written, rows = self._stamps(time, list(signals.values()))
            values = {}
            for name, signal in signals.items():
                with self._left_out_unless(asked):
                    values[name] = self._readings(name, rows, signal.column)
                    self._unflag(signal.flag, rows, [(name, values[name], slice(None))])
            self._add(Block(stamps=written, lines=self.lines[rows], values=values), rows)

    def read_long(self, asked: Sequence[str]) -> None:
        signal = next(iter(self.columns.signals.values()))
        columns = [each.column for each in self.columns.signals.values()]
        written, rows = self._stamps(signal.time, [signal])
        groups = _groups(_at(self.cells[self.columns.tag or 0], rows))
        require_within(len(groups), MOST_COLUMNS, "tags", self.table.source)
        tags = {i: tag for i, tag in enumerate(groups) if tag and not tag.startswith("$RT_")}
        self.contents.offered = list(short_names(tags))
        chosen = {name: find(name, tags, self.table.source) for name in asked} or short_names(tags)
        read = []
        for name, tag in ((name, tags[i]) for name, i in chosen.items() if i is not None):
            with self._left_out_unless(asked):
                own = self._rows_of(tag, groups, written) if asked else groups[tag]
                # Some databases have a column for each type of value.
                column = max(columns, key=lambda i: self.numbers[i].at(rows[own]).numeric.sum())
                read.append((name, self._readings(name, rows[own], column, tag), own))
        self._unflag(signal.flag, rows, read)
        for name, values, own in read:
            block = Block(stamps=written[own], lines=self.lines[rows[own]], values={name: values})
            self._add(block, rows[own])

    def _rows_of(self, tag: str, groups: dict[str, Ints], written: Stamps) -> Ints:
        """With those of its other spellings, which a tag of its own would share times with."""
        own, times = groups[tag], next(iter(written.shown.values()), written.seconds)
        for other, rows in groups.items():
            alike = other != tag and folded(other).rstrip(".") == folded(tag)
            if alike and times is not None and not np.isin(times[rows], times[own]).any():
                self.notes.append(f"took {counted(len(rows), 'row')} of {other!r} for {tag!r}")
                own = np.union1d(own, rows)
        return own

    @contextmanager
    def _left_out_unless(self, asked: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if asked:
                raise
            self.notes.append(f"left out: {error}")

    def _add(self, block: Block, rows: Ints) -> None:
        for name, values in block.values.items():
            marks = [np.inf, -np.inf, *self.options.missing]
            dead = np.isin(values, marks if self.options.as_is else marks + sentinels(values))
            if dead.any():
                found = some(f"{mark:g}" for mark in np.unique(values[dead]))
                self._note_missing(name, f"{counted(dead.sum(), 'sentinel')} of {found}")
                values[dead] = np.nan
            elif len(values) > 1 and np.isnan(values).all():
                self.notes.append(f"{name}: no readings")
        if not block.values:
            return
        if self.columns.episode is None:
            self.contents.blocks.append(block)
            return
        for label, own in _groups(_at(self.cells[self.columns.episode], rows)).items():
            whole = re.fullmatch(r"(0|-?[1-9]\d*)(\.0)?", label)
            episode = int(whole[1]) if whole else label
            self.contents.blocks.append(replace(block[own], episode=episode))

    def _readings(self, name: str, rows: Ints, column: int, tag: str = "") -> Floats:
        numbers = to_numbers(self.numbers[column].at(rows), self.decimal, name)
        self.notes += [f"{name}: {note}" for note in numbers.notes]
        listed = (
            [] if self.columns.unit is None else _groups(_at(self.cells[self.columns.unit], rows))
        )
        if len(units := [unit for unit in listed if unit]) > 1:
            raise InputError(f"{name!r} mixes the units {some(units)}: export it in one")
        units += [split_unit(text)[1] for text in (tag, self.table.headers[column])]
        if unit := next(filter(None, [*units, self.table.units[column], numbers.unit]), "").strip(
            "-"
        ):
            self.contents.units[name] = unit
        return numbers.values

    def _unflag(
        self, flag: int | None, rows: Ints, read: Sequence[tuple[str, Floats, Ints | slice]]
    ) -> None:
        """All tags are judged together, since one of them may have no good reading."""
        if flag is None:
            return
        values = np.full(len(rows), np.nan)
        for _, readings, own in read:
            values[own] = readings
        header = self.table.headers[flag]
        bad, flags = flagged_bad(_at(self.cells[flag], rows), header, values, self.options.good)
        for name, readings, own in read:
            if count := int(np.count_nonzero(bad[own] & ~np.isnan(readings))):
                self._note_missing(name, f"{counted(count, 'reading')} with {header} {some(flags)}")
                readings[bad[own]] = np.nan

    def _note_missing(self, name: str, what: str) -> None:
        self.notes.append(f"{name}: {what} taken as missing")

    def _stamps(self, time: TimeColumns, signals: list[Signal]) -> tuple[Stamps, Ints]:
        """The times that can be read, and their rows. A footer or a stray line may lack one."""
        written = read_times(time, self.table, self.cells, self.options, self.notes)
        readable = written.readable
        if readable.all():
            return written, np.arange(len(readable))
        lost = np.flatnonzero(~readable)
        text = self.cells[time.parts[-1]].take(lost).cast(pa.string()).fill_null("")
        read = np.any([self.numbers[each.column].at(lost).numeric for each in signals], 0)
        self._require_one_order(lost, signals)
        numbered = read | np.array(pc.match_substring_regex(text, r"\d"))
        if not readable.any() or numbered.sum() > max(6, len(readable) // 50):
            where, example = on_lines(self.lines[lost]), text[int(numbered.argmax())].as_py()
            raise InputError(
                f"{self.table.source}: cannot read the time on {where}, such as {example[:40]!r}: "
                f"check {option('time')} and {option('date_order')}"
            )
        filled = read | np.array(pc.match_substring_regex(text, r"\S"))
        if filled.any():
            self.notes.append(f"skipped {on_lines(self.lines[lost[filled]])}: no readable time")
        return written[readable], np.flatnonzero(readable)

    def _require_one_order(self, rows: Ints, signals: list[Signal]) -> None:
        """Exports that were pasted together may repeat their names, but not rearrange them."""
        names = [folded(header) for header in self.table.headers]
        for signal in signals:
            cells, others = (
                self.numbers[signal.column].at(rows),
                {*names} - {names[signal.column], ""},
            )
            for row, text in zip(cells.odd[:1000], cells.texts[:1000].to_pylist(), strict=True):
                if folded(text) in others:
                    raise InputError(
                        f"{self.table.source}: the columns change on line {self.lines[rows[row]]}: "
                        "give the parts as separate files"
                    )


def _at(cells: pa.ChunkedArray, rows: Ints) -> pa.ChunkedArray:
    return cells if len(rows) == len(cells) else pa.chunked_array(cells.take(rows))


def _groups(cells: pa.ChunkedArray) -> dict[str, Ints]:
    """The rows of each text, in order of first appearance."""
    codes, texts = distinct(cells)
    merged, names = texts.str.strip().factorize()
    codes = merged.astype(np.min_scalar_type(len(names)))[codes]  # small integers sort in one pass
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(map(unescaped, names), rows, strict=True))
