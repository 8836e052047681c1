"""Finding the table in the first lines of a text: its separator, names, units and first row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mbctl.errors import InputError
from mbctl.logs.names import folded, is_unit, split_unit, unescaped
from mbctl.logs.tables.kinds import is_time_name, kind

_TIMES = "stamp", "date", "clock"


@dataclass(frozen=True, kw_only=True)
class Layout:
    separator: str  # a space stands for any run of blanks
    lines_above: int  # before the first row of readings
    skipped: list[int]  # those of them that hold neither the names nor the units
    headers: list[str]
    units: list[str]
    sample: list[list[str]]  # a list for each column

    @property
    def delimiter(self) -> str:
        return self.separator.replace(" ", "\t")


def tabbed(text: str) -> str:
    """Columns that are lined up with blanks, separated by tabs."""
    return re.sub(r"[ \t]+", "\t", re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text))


def find_layout(text: str, asked: Sequence[str], source: str) -> Layout:
    separator, by_line = _split(re.sub(r"(?m)^[#%] +", "", text), source)  # names behind a mark
    lines, rows = list(by_line), list(by_line.values())
    start, key = _first_readings(rows)
    body = rows[start:]
    width = _usual_width(body)
    top = max(range(start), key=lambda i: _as_names(rows[i], key, asked), default=None)
    headers = [f"column{i + 1}" for i in range(width)] if top is None else list(rows[top])
    unit_row = next((i for i in range((top or 0) + 1, start) if _holds_units(rows[i], key)), None)
    units = [] if unit_row is None else [cell.strip("[]() ") for cell in rows[unit_row]]
    if 2 * sum(any(row[len(headers) :]) for row in body) > len(body):
        one_name_for_both = [*map(kind, body[0][:2])] == ["date", "clock"]
        if len(headers) + 1 != width or not one_name_for_both:
            raise InputError(
                f"{source} has {len(headers)} names and then rows of {width} cells (line "
                f"{lines[start] + 1}): is the separator also the decimal mark, or inside a name?"
            )
        headers, units = ["date", *headers], ["", *units]
    if separator == " " and len(headers) != width:
        raise InputError(f"{source} is lined up with blanks, so its names may hold none")
    width = max(width, filled_width(headers))
    return Layout(
        separator=separator,
        lines_above=lines[start],
        skipped=[lines[i] + 1 for i in range(start) if i not in (top, unit_row)],
        headers=[unescaped(name) for name in padded(headers, width)],
        units=padded(units, width),
        sample=_columns(body, width),
    )


def padded(row: Sequence[str], width: int) -> list[str]:
    return [*row[:width], *[""] * (width - len(row))]


def filled_width(row: Sequence[str]) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


def _usual_width(rows: list[list[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _columns(rows: list[list[str]], width: int) -> list[list[str]]:
    return [list(cells) for cells in zip(*(padded(row, width) for row in rows), strict=True)]


def _split(text: str, source: str) -> tuple[str, dict[int, list[str]]]:
    """The separator that gives the most numbers and times, and the rows that it gives."""
    tables = {each: _rows(text, each) if each in text else {} for each in "\t;|, "}
    separator = max(tables, key=lambda s: _values_in(tables[s]) * (0.6 if s == " " else 1))
    if not _values_in(tables[separator]):
        wrapped = len(re.findall(r'(?m)^"[^"]*[,;\t][^"]*"\s*$', text)) > 2
        cause = ": each line is one quoted cell, so split it into columns" if wrapped else ""
        raise InputError(f"{source} has no rows of times and readings{cause}")
    return separator, tables[separator]


def _rows(text: str, separator: str) -> dict[int, list[str]]:
    """The first rows that are not blank, by the number of lines above each."""
    if separator == " ":
        text, separator = tabbed(text), "\t"
    rows, above = {}, 0
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[above] = cells
            above = reader.line_num
    except csv.Error:  # a cell of absurd length: not this separator
        pass
    return rows


def _values_in(rows: dict[int, list[str]]) -> int:
    last = [row for row in list(rows.values())[-25:] if len(row) > 1]
    return sum(kind(cell) not in ("blank", "text") for row in last for cell in row[:50])


def _first_readings(rows: list[list[str]]) -> tuple[int, int]:
    """The first row of readings, and the column that tells such rows from those above."""
    last = rows[len(rows) // 2 :][-40:]
    key, wanted = _key_column(rows, last)
    readings = [len(row) > max(key, 1) and kind(row[key]) in wanted for row in rows]
    headed = False  # until then, a few rows that look like readings may be the export's details
    for i, row in enumerate(rows):
        ahead = readings[i : i + 6]
        if readings[i] and (2 * sum(ahead) > len(ahead) if headed else all(readings[i : i + 30])):
            return i, key
        headed |= not readings[i] and 2 * sum(map(bool, row)) > filled_width(last[0])
    return (readings.index(True) if any(readings) else 0), key


def _key_column(rows: list[list[str]], last: list[list[str]]) -> tuple[int, Sequence[str]]:
    """The column that is surest to be filled in the `last` rows, and the kinds that it holds."""
    kinds = [[*map(kind, cells)] for cells in _columns(last, _usual_width(last))]
    times = [sum(each in _TIMES for each in column) for column in kinds]
    if 4 * max(times) > len(last):
        return times.index(max(times)), _TIMES
    filled = [count or column.count("number") for count, column in zip(times, kinds, strict=True)]
    named = (i for row in rows for i, cell in enumerate(row[: len(kinds)]) if is_time_name(cell))
    fullest = filled.index(max(filled))
    return next((i for i in named if filled[i] == max(filled)), fullest), ("number",)


def _as_names(row: list[str], key: int, asked: Sequence[str]) -> tuple[int, bool, int]:
    """How much a row looks like the columns' names."""
    names = {split_unit(unescaped(cell))[0] for cell in row if cell}
    words = sum(kind(name) == "text" and (len(name) < 2 or not is_unit(name)) for name in names)
    timed = words > 1 and any(map(is_time_name, row[key : key + 1]))
    return len({*map(folded, names)} & {*map(folded, asked)}), timed, words


def _holds_units(row: list[str], key: int) -> bool:
    cells = [cell for i, cell in enumerate(row) if cell and i != key]
    labelled = folded(row[0]).rstrip(":") in ("unit", "units", "einheit", "engunits", "uom")
    return labelled or 3 * sum(map(is_unit, cells or row)) >= max(len(cells), 1)
