"""Reading a table's time columns."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mbctl.errors import InputError
from mbctl.logs.options import ReadOptions, option
from mbctl.logs.tables.cells import Cells, distinct, is_text
from mbctl.logs.tables.numbers import to_numbers
from mbctl.logs.tables.table import Table
from mbctl.logs.timing.columns import TimeColumns
from mbctl.logs.timing.counts import from_numbers
from mbctl.logs.timing.stamps import CERTAIN, DAY, Stamps, from_datetimes
from mbctl.logs.timing.texts import from_text

_COMPACT = r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})"  # 20260314095000


@dataclass(frozen=True, kw_only=True)
class TimeReader:
    table: Table
    cells: Mapping[int, pa.ChunkedArray]
    options: ReadOptions
    notes: list[str]
    repeating: bool  # as in a long table, where each time is then parsed only once

    def read(self, time: TimeColumns) -> Stamps:
        written = self._one(time.parts[0]) if len(time.parts) == 1 else self._several(time.parts)
        if time.milliseconds is not None:
            written = _with_milliseconds(written, self.cells[time.milliseconds])
        if time.clock is not None and written.seconds is not None:
            clock = self._one(time.clock)
            return replace(clock, seconds=written.seconds) if _agree(clock, written) else clock
        return written

    def _one(self, column: int) -> Stamps:
        cells, sample, kind = (
            self.cells[column],
            self.table.sample[column],
            self.table.kinds[column],
        )
        if pa.types.is_timestamp(cells.type):
            return from_datetimes(cells)
        if (kind == "number" or not is_text(cells)) and not re.fullmatch(_COMPACT, sample[0]):
            return self._counted(column)
        written = self._from_text(cells)
        if kind == "clock" and not written.dated and all(cell.count(":") < 2 for cell in sample):
            return _two_fields(written, sample[0], self.options.time_unit, self.notes)
        return written

    def _several(self, columns: tuple[int, ...]) -> Stamps:
        text = _joined([self.cells[i] for i in columns])
        if self.table.kinds[columns[-1]] == "number" and len(columns) in (2, 4):  # ends in an hour
            text = pc.binary_join_element_wise(text, "00", ":")
        return self._from_text(text)

    def _from_text(self, cells: pa.ChunkedArray) -> Stamps:
        if not self.repeating:
            return from_text(cells, self.options.date_order)
        rows, texts = distinct(cells)
        return from_text(pa.chunked_array(pa.array(texts)), self.options.date_order)[rows]

    def _counted(self, column: int) -> Stamps:
        header, decimal = self.table.headers[column], self.options.decimal or self.table.decimal
        numbers = to_numbers(Cells.of(self.cells[column], decimal == ","), decimal, header)
        self.notes.extend(f"{header}: {note}" for note in numbers.notes if "missing" not in note)
        unit = self.table.units[column] or numbers.unit
        return from_numbers(numbers.values, header, unit, self.options.time_unit, self.notes)


def _with_milliseconds(written: Stamps, cells: pa.ChunkedArray) -> Stamps:
    """Unless the times have fractions already, or the column counts more than those."""
    extra = Cells.of(cells, False).values / 1000
    if np.any(extra >= 1) or any(np.any(each % 1 > 0) for each in written.shown.values()):
        return written
    return replace(written, shown={order: each + extra for order, each in written.shown.items()})


def _agree(clock: Stamps, counted: Stamps) -> bool:
    """Whether the count runs in the clock's seconds, and not in ticks."""
    if CERTAIN not in clock.shown or counted.seconds is None:
        return False
    slips = np.abs(np.diff(clock.shown[CERTAIN]) - np.diff(counted.seconds)) > 0.01
    return bool(2 * slips.sum() <= len(slips))


def _two_fields(written: Stamps, first: str, unit: str | None, notes: list[str]) -> Stamps:
    """09:50 is a time of day, but a stopwatch starts at 00:00 and runs past 24:00."""
    seconds = written.shown[CERTAIN]
    if unit == "s":
        return Stamps(seconds=seconds / 60)
    if not unit and (seconds[0] == 0 or (seconds > DAY).any()):
        raise InputError(
            f"times such as {first} may end in minutes or in seconds: give {option('time_unit')} "
            "as min or s"
        )
    notes.append(f"read {first} as hours and minutes")
    return written


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    text, *others = (part.cast(pa.string()) for part in parts)
    # Some reports write the date on each day's first row only.
    codes, days = distinct(pc.fill_null_forward(_or_null(text)))
    text = pa.array(days.str.replace(r" 00:00:00[.0]*$", "", regex=True))
    text = text.cast(pa.string()).take(codes)
    for joint, other in zip(" " if len(others) == 1 else "-- ::", others, strict=False):
        text = pc.binary_join_element_wise(text, _or_null(other), joint)
    return text


def _or_null(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.equal(pc.utf8_trim_whitespace(text), ""), None, text)
