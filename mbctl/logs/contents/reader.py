"""The steps that reading a wide and a long table share."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.contents.blocks import Block, Contents
from mbctl.logs.contents.columns import Columns
from mbctl.logs.contents.quality import flagged_bad
from mbctl.logs.names import folded, split_unit, unescaped
from mbctl.logs.notes import on_lines
from mbctl.logs.options import ReadOptions, option
from mbctl.logs.sentinels import sentinels_in
from mbctl.logs.tables.cells import distinct
from mbctl.logs.tables.numbers import to_numbers
from mbctl.logs.tables.table import Table
from mbctl.logs.timing.columns import TimeColumns
from mbctl.logs.timing.read import TimeReader
from mbctl.logs.timing.stamps import Stamps
from mbctl.wording import counted, some


class Reader:
    """Loads the columns that are wanted, and gathers `contents`. `rows` are the table's, rising."""

    def __init__(self, table: Table, columns: Columns, options: ReadOptions, notes: list[str]):
        self.table, self.columns, self.options, self.notes = table, columns, options, notes
        signals, self.decimal = columns.signals.values(), options.decimal or table.decimal
        texts = {columns.tag, columns.unit, columns.episode, *(each.flag for each in signals)}
        texts = texts.union(*(each.time.all for each in signals))
        numbers = {each.column for each in signals}
        if len(numbers) < len(signals):
            raise InputError(f"two of {some(columns.signals, 12)} name the same column")
        loaded = table.load([i for i in texts if i is not None], numbers, self.decimal == ",")
        self.texts, self.numbers, self.lines = loaded.texts, loaded.numbers, loaded.lines
        self.contents = Contents(source=table.source, offered=columns.offered)

    def stamps(self, time: TimeColumns, columns: list[int]) -> tuple[Stamps, Ints]:
        """The times of `columns` that can be read, and their rows. A footer may lack one."""
        written = TimeReader(
            table=self.table,
            cells=self.texts,
            options=self.options,
            notes=self.notes,
            repeating=self.columns.tag is not None,
        ).read(time)
        readable = written.readable
        if readable.all():
            return written, np.arange(len(readable))
        lost = np.flatnonzero(~readable)
        self._require_one_order(lost, columns)
        text = self.texts[time.parts[-1]].take(lost).cast(pa.string()).fill_null("")
        with_readings = np.any([self.numbers[i].at(lost).numeric for i in columns], 0)
        with_figures = with_readings | np.array(pc.match_substring_regex(text, r"\d"))
        if not readable.any() or with_figures.sum() > max(6, len(readable) // 50):
            where, example = on_lines(self.lines[lost]), text[int(with_figures.argmax())].as_py()
            raise InputError(
                f"{self.table.source}: cannot read the time on {where}, such as {example[:40]!r}: "
                f"check {option('time')} and {option('date_order')}"
            )
        filled = with_readings | np.array(pc.match_substring_regex(text, r"\S"))
        if filled.any():
            self.notes.append(f"skipped {on_lines(self.lines[lost[filled]])}: no readable time")
        return written[readable], np.flatnonzero(readable)

    def groups(self, column: int, rows: Ints) -> dict[str, Ints]:
        """The places in `rows` of each of the column's texts, in order of first appearance."""
        codes, texts = distinct(self._texts_at(column, rows))
        merged, names = texts.str.strip().factorize()
        codes = merged.astype(np.min_scalar_type(len(names)))[codes]  # small integers sort at once
        places = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return dict(zip(map(unescaped, names), places, strict=True))

    def fullest(self, columns: list[int], rows: Ints) -> int:
        """Some databases have a column for each type of value."""
        if len(columns) == 1:
            return columns[0]
        return max(columns, key=lambda i: self.numbers[i].at(rows).numeric.sum())

    def readings(self, name: str, rows: Ints, column: int, tag: str = "") -> Floats:
        """It also notes their unit, and whether they were written as on and off."""
        numbers = to_numbers(self.numbers[column].at(rows), self.decimal, name)
        self.notes += [f"{name}: {note}" for note in numbers.notes]
        listed = () if self.columns.unit is None else self.groups(self.columns.unit, rows)
        if len(units := [unit for unit in listed if unit]) > 1:
            raise InputError(f"{name!r} mixes the units {some(units)}: export it in one")
        units += [split_unit(tag)[1], split_unit(self.table.headers[column])[1]]
        units += [self.table.units[column], numbers.unit]
        if unit := next(filter(None, units), "").strip("-"):
            self.contents.units[name] = unit
        if numbers.switched:
            self.contents.switches.add(name)
        return numbers.values

    def drop_flagged(
        self, flag: int | None, rows: Ints, read: Sequence[tuple[str, Floats, Ints | slice]]
    ) -> None:
        """`read` has each signal's name, readings and places in `rows`.

        All are judged together, since one of them may have no good reading.
        """
        if flag is None:
            return
        values = np.full(len(rows), np.nan)
        for _, readings, own in read:
            values[own] = readings
        header = self.table.headers[flag]
        bad, flags = flagged_bad(self._texts_at(flag, rows), header, values, self.options.good)
        for name, readings, own in read:
            if count := int(np.count_nonzero(bad[own] & ~np.isnan(readings))):
                self._note_missing(name, f"{counted(count, 'reading')} with {header} {some(flags)}")
                readings[bad[own]] = np.nan

    def add(self, block: Block, rows: Ints) -> None:
        """Without its sentinels, and as one block for each episode."""
        if not block.values:
            return
        for name, values in block.values.items():
            self._drop_sentinels(name, values)
        if self.columns.episode is None:
            self.contents.blocks.append(block)
            return
        for label, own in self.groups(self.columns.episode, rows).items():
            whole = re.fullmatch(r"(0|-?[1-9]\d*)(\.0)?", label)
            episode = int(whole[1]) if whole else label
            self.contents.blocks.append(replace(block[own], episode=episode))

    def _drop_sentinels(self, name: str, values: Floats) -> None:
        marks = [np.inf, -np.inf, *self.options.missing]
        dead = np.isin(values, marks if self.options.as_is else marks + sentinels_in(values))
        if dead.any():
            found = some(f"{mark:g}" for mark in np.unique(values[dead]))
            self._note_missing(name, f"{counted(dead.sum(), 'sentinel')} of {found}")
            values[dead] = np.nan
        elif len(values) > 1 and np.isnan(values).all():
            self.notes.append(f"{name}: no readings")

    def _note_missing(self, name: str, what: str) -> None:
        self.notes.append(f"{name}: {what} taken as missing")

    def _texts_at(self, column: int, rows: Ints) -> pa.ChunkedArray:
        cells = self.texts[column]
        return cells if len(rows) == len(cells) else pa.chunked_array(cells.take(rows))

    def _require_one_order(self, rows: Ints, columns: list[int]) -> None:
        """Exports that were pasted together may repeat their names, but not rearrange them."""
        names = [folded(header) for header in self.table.headers]
        for column in columns:
            cells, others = self.numbers[column].at(rows), {*names} - {names[column], ""}
            for row, text in zip(cells.odd[:1000], cells.texts[:1000].to_pylist(), strict=True):
                if folded(text) in others:
                    raise InputError(
                        f"{self.table.source}: the columns change on line {self.lines[rows[row]]}: "
                        "give the parts as separate files"
                    )
