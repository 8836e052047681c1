"""Which columns hold the time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mbctl.errors import InputError, require_known
from mbctl.logs.names import find, folded, split_unit
from mbctl.logs.options import option
from mbctl.logs.tables.cells import Cells
from mbctl.logs.tables.kinds import is_time_name
from mbctl.logs.tables.table import Table
from mbctl.wording import some

_MILLISECONDS = ("millitm", "ms", "msec", "millis", "millisecond", "milliseconds")
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_MIDNIGHT = re.compile(r" 00:00:00[.0]*$|^$")


@dataclass(frozen=True, kw_only=True)
class TimeColumns:
    parts: tuple[int, ...]  # one column, a date and a clock, or those of `_CALENDAR`
    milliseconds: int | None = None
    clock: int | None = None  # beside a column of seconds, as in our own files

    @property
    def all(self) -> set[int]:
        return {i for i in (*self.parts, self.milliseconds, self.clock) if i is not None}


@dataclass(frozen=True, kw_only=True)
class _Candidates:
    """The spare columns that could hold the time, or a part of it."""

    stamps: list[int]  # a date with a clock time
    dates: list[int]
    clocks: list[int]
    counts: list[int]  # numbers that are named like a time
    pair: tuple[int, ...]  # the first date and the first clock time or hour, as far as there are
    milliseconds: int | None
    by_name: dict[str, int]

    @classmethod
    def of(cls, table: Table, spare: Mapping[int, str]) -> "_Candidates":
        stamps, dates, clocks, numbers = (
            [i for i in spare if table.kinds[i] == kind]
            for kind in ("stamp", "date", "clock", "number")
        )
        if clocks:  # a date may then come as a spreadsheet's midnight, or as 20260314
            midnights = [i for i in stamps if all(map(_MIDNIGHT.search, table.sample[i]))]
            dates += midnights + [i for i in numbers if folded(spare[i]) in ("date", "datum")]
            stamps = [i for i in stamps if i not in midnights]
        hours = [i for i in numbers if folded(spare[i]) == "hour"] if dates else []
        by_name = {folded(header): i for i, header in spare.items()}
        fractions = (by_name[name] for name in _MILLISECONDS if name in by_name)
        return cls(
            stamps=stamps,
            dates=dates,
            clocks=clocks,
            counts=[i for i in numbers if _counts_time(spare[i], table.sample[i])],
            pair=(*dates[:1], *(clocks or hours)[:1]),
            milliseconds=next((i for i in fractions if i - 1 in stamps + clocks), None),
            by_name=by_name,
        )


def find_time_columns(
    table: Table, spare: Mapping[int, str], time: str | None, notes: list[str]
) -> list[TimeColumns]:
    """One for the table, or one for each signal where times and values alternate."""
    found = _Candidates.of(table, spare)
    if time is not None:
        parts = _named(time, spare, table.source)
        parts = found.pair if {*parts} <= {*found.pair} else parts
        return [TimeColumns(parts=parts, milliseconds=found.milliseconds)]
    alike = len({re.sub(r"[\W\d_]", "", spare[i]) for i in found.counts}) == 1
    for columns in (found.stamps, found.counts if alike else []):
        for spacing in (2, 3):  # time and value, or time, value and quality
            if len(columns) > 1 and columns == [*range(0, len(table.headers) - 1, spacing)]:
                return [TimeColumns(parts=(i,)) for i in columns]
    return [_evident(table, spare, found, notes)]


def _evident(
    table: Table, spare: Mapping[int, str], found: _Candidates, notes: list[str]
) -> TimeColumns:
    by_name, stamps, pair = found.by_name, found.stamps, found.pair
    if by_name.get("time") in found.counts and by_name.get("timestamp") in stamps:
        return TimeColumns(parts=(by_name["time"],), clock=by_name["timestamp"])
    if len(pair) == 2 and (not stamps or pair[0] < stamps[0]):
        return TimeColumns(parts=pair, milliseconds=found.milliseconds)
    if stamps:
        varying = [i for i in stamps if len({*table.sample[i]}) > 1]  # not the start of the query
        first = (varying or stamps)[0]
        if len(stamps) > 1:
            notes.append(f"took the time from {spare[first]!r}; {option('time')} chooses another")
        return TimeColumns(parts=(first,), milliseconds=found.milliseconds)
    if all(name in by_name for name in _CALENDAR[:4]):
        return TimeColumns(parts=tuple(by_name[name] for name in _CALENDAR if name in by_name))
    plain = [i for i in found.counts if folded(spare[i]) == "time"]
    named = [i for i in spare if is_time_name(spare[i]) and table.kinds[i] != "number"]
    likeliest = plain or found.counts or found.clocks or found.dates or named
    if len(likeliest) != 1:
        raise InputError(
            f"the time column of {table.source} is not evident among "
            f"{some(map(repr, table.headers), 8)}: name it with {option('time')}"
        )
    return TimeColumns(parts=(likeliest[0],))


def _counts_time(header: str, sample: list[str]) -> bool:
    """T, Ts and Tmin may as well be temperatures, unless they rise."""
    if not is_time_name(header):
        return False
    if not re.fullmatch(r"t(s|h|d|min)?", folded(split_unit(header)[0])):
        return True
    values = Cells.of(pa.chunked_array([sample]), "," in "".join(sample)).values
    return not re.search(r"°|deg|\bK\b", header) and (np.diff(values) < 0).sum() <= len(values) / 10


def _named(time: str, spare: Mapping[int, str], source: str) -> tuple[int, ...]:
    for names in ([time], time.split(",")):
        columns = [find(name.strip(), spare, source) for name in names]
        if None not in columns:
            return tuple(i for i in columns if i is not None)
    require_known([time], spare.values(), "time column")
    raise AssertionError("a known name is found")
