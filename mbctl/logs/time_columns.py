"""Which columns hold the time, and reading them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mbctl.errors import InputError, require_known
from mbctl.logs import stamps
from mbctl.logs.cells import Cells, distinct, is_text
from mbctl.logs.layout import is_time_name
from mbctl.logs.names import find, folded, split_unit
from mbctl.logs.numbers import to_numbers
from mbctl.logs.options import ReadOptions, option
from mbctl.logs.table import Table
from mbctl.wording import some

_MILLISECONDS = ("millitm", "ms", "msec", "millis", "millisecond", "milliseconds")
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_COMPACT = r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})"  # 20260314095000


@dataclass(frozen=True, kw_only=True)
class TimeColumns:
    parts: tuple[int, ...]  # one column, a date and a clock, or those of `_CALENDAR`
    milliseconds: int | None = None
    clock: int | None = None  # beside a column of seconds, as in our own files

    @property
    def all(self) -> set[int]:
        return {i for i in (*self.parts, self.milliseconds, self.clock) if i is not None}


def find_time_columns(
    table: Table, spare: Mapping[int, str], time: str | None, notes: list[str]
) -> list[TimeColumns]:
    """One for the table, or one for each signal where times and values alternate."""
    full, dates, clocks, numbers = (
        [i for i in spare if table.kinds[i] == kind]
        for kind in ("stamp", "date", "clock", "number")
    )
    by_name = {folded(header): i for i, header in spare.items()}
    midnights = [
        i for i in full if all(re.search(r" 00:00:00[.0]*$|^$", c) for c in table.sample[i])
    ]
    if clocks:  # a date may then come as a spreadsheet's midnight, or as 20260314
        dates += midnights + [i for i in numbers if folded(spare[i]) in ("date", "datum")]
        full = [i for i in full if i not in midnights]
    hours = [i for i in numbers if folded(spare[i]) == "hour"] if dates else []
    pair = (*dates[:1], *(clocks or hours)[:1])
    milliseconds = next(
        (i for n in _MILLISECONDS if (i := by_name.get(n, 0)) - 1 in full + clocks), None
    )
    if time is not None:
        parts = _named(time, spare, table.source)
        return [
            TimeColumns(parts=pair if {*parts} <= {*pair} else parts, milliseconds=milliseconds)
        ]
    counts = [i for i in numbers if _counts_time(spare[i], table.sample[i])]
    alike = len({re.sub(r"[\W\d_]", "", spare[i]) for i in counts}) == 1
    for found in (full, counts if alike else []):
        for spacing in (2, 3):
            if len(found) > 1 and found == [*range(0, len(table.headers) - 1, spacing)]:
                return [TimeColumns(parts=(i,)) for i in found]
    if by_name.get("time") in counts and by_name.get("timestamp") in full:
        return [TimeColumns(parts=(by_name["time"],), clock=by_name["timestamp"])]
    if len(pair) == 2 and (not full or pair[0] < full[0]):
        return [TimeColumns(parts=pair, milliseconds=milliseconds)]
    full.sort(key=lambda i: len({*table.sample[i]}) < 2)  # not the start of the query
    if len(full) > 1:
        notes.append(f"took the time from {spare[full[0]]!r}; {option('time')} chooses another")
    if full:
        return [TimeColumns(parts=(full[0],), milliseconds=milliseconds)]
    if all(name in by_name for name in _CALENDAR[:4]):
        return [TimeColumns(parts=tuple(by_name[name] for name in _CALENDAR if name in by_name))]
    plain = [i for i in counts if folded(spare[i]) == "time"]
    named = [i for i in spare if is_time_name(spare[i]) and i not in numbers]
    found = plain or counts or clocks or dates or named
    if len(found) != 1:
        raise InputError(
            f"the time column of {table.source} is not evident among "
            f"{some(map(repr, table.headers), 8)}: name it with {option('time')}"
        )
    return [TimeColumns(parts=(found[0],))]


def _counts_time(header: str, sample: list[str]) -> bool:
    """T, Ts and Tmin may as well be temperatures, unless they rise."""
    if not is_time_name(header) or not re.fullmatch(
        r"t(s|h|d|min)?", folded(split_unit(header)[0])
    ):
        return is_time_name(header)
    values = Cells.of(pa.chunked_array([sample]), "," in "".join(sample)).values
    return not re.search(r"°|deg|\bK\b", header) and (np.diff(values) < 0).sum() <= len(values) / 10


def _named(time: str, spare: Mapping[int, str], source: str) -> tuple[int, ...]:
    for names in ([time], time.split(",")):
        columns = [find(name.strip(), spare, source) for name in names]
        if None not in columns:
            return tuple(i for i in columns if i is not None)
    require_known([time], spare.values(), "time column")
    raise AssertionError("a known name is found")


def read_times(
    time: TimeColumns,
    table: Table,
    cells: Mapping[int, pa.ChunkedArray],
    options: ReadOptions,
    notes: list[str],
) -> stamps.Stamps:
    column = time.parts[0]
    header, sample = table.headers[column], table.sample[column]
    if len(time.parts) > 1:
        hourly = table.kinds[time.parts[-1]] == "number" and len(time.parts) in (2, 4)
        text = _joined([cells[i] for i in time.parts])
        text = pc.binary_join_element_wise(text, "00", ":") if hourly else text
        written = stamps.from_text(text, options.date_order)
    elif pa.types.is_timestamp(cells[column].type):
        written = stamps.from_datetimes(cells[column])
    elif re.fullmatch(_COMPACT, sample[0]) or (
        is_text(cells[column]) and table.kinds[column] != "number"
    ):
        written = stamps.from_text(cells[column], options.date_order)
        if (
            table.kinds[column] == "clock"
            and all(cell.count(":") < 2 for cell in sample)
            and not written.dated
        ):
            written = _two_fields(written, sample[0], options.time_unit, notes)
    else:
        decimal = options.decimal or table.decimal
        numbers = to_numbers(Cells.of(cells[column], decimal == ","), decimal, header)
        notes += [f"{header}: {note}" for note in numbers.notes if "missing" not in note]
        unit = table.units[column] or numbers.unit
        written = stamps.from_numbers(numbers.values, header, unit, options.time_unit, notes)
    if time.milliseconds is not None and not any(np.any(t % 1 > 0) for t in written.shown.values()):
        extra = Cells.of(cells[time.milliseconds], False).values / 1000
        if np.nanmax(extra, initial=0) < 1:
            written = replace(written, shown={o: t + extra for o, t in written.shown.items()})
    if time.clock is not None and written.seconds is not None:
        clock = read_times(TimeColumns(parts=(time.clock,)), table, cells, options, notes)
        steps = np.diff(clock.shown.get("", np.nan * written.seconds)), np.diff(written.seconds)
        agree = (
            "" in clock.shown and (np.abs(steps[0] - steps[1]) > 0.01).sum() <= len(steps[0]) / 2
        )
        return replace(clock, seconds=written.seconds) if agree else clock
    return written


def _two_fields(
    written: stamps.Stamps, first: str, unit: str | None, notes: list[str]
) -> stamps.Stamps:
    """09:50 is a time of day, but a stopwatch starts at 00:00 and runs past 24:00."""
    seconds = written.shown[""]
    if unit == "s":
        return stamps.Stamps(seconds=seconds / 60)
    if not unit and (seconds[0] == 0 or (seconds > stamps.DAY).any()):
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
