"""Finding the table in the first lines of a text: its separator, names, units and first row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from mbctl.errors import InputError
from mbctl.logs.names import folded, is_unit, split_unit, unescaped

SAMPLE_ROWS = 400
_MONTH = r"(?:jan|feb|m[aä]r|mrz|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
DATE = (
    r"(?:[a-z]{2,9}[.,]? +)?(?:\d{1,4}[-./年] ?\d\d?[-./月] ?\d{1,4}[.日]?|(?:19|20)\d{6}"
    rf"|\d{{1,4}}[-./ ]*{_MONTH}[-./, ]*\d{{2,4}}|{_MONTH}[-./ ]+\d\d?[-./, ]+\d{{2,4}})"
)
_CLOCK = r"\d+:\d\d?(?::\d\d?)?(?:[.,:]\d+)?(?:\s?[ap]\.?m\.?)?(?: ?[a-z/_]{0,30}(?:[+-][\d:]+)?)"
_KINDS = re.compile(
    r"(?P<number>[-+\u2212]?(?:\d[\d.,'\xa0\u202f]*|[.,]\d+)(?:e[-+]?\d+)?"
    r"(?: ?[%°][a-z]?|m?s|min|h| [a-z][a-z/\d³]{0,5})?)"
    rf"|(?P<clock>{_CLOCK})"
    rf"|(?P<stamp>{DATE}[-T_,@: ]+(?:{_CLOCK}|\d\d?[-.]\d\d[-.]\d\d|\d{{6}}Z?)|{_CLOCK},? {DATE}"
    rf"|(?:[a-z]+ )?{_MONTH} +\d\d? {_CLOCK} \d{{4}})",
    re.IGNORECASE,
)
TIME_NAME = re.compile(
    r"#?(?:t|ts|x[ _]?value|date[ _/&]*time|(?:time|t)[ _]?stamp|(?:elapsed|unix|epoch|rel|run)"
    r"(?:[ _]?time)?|time|(?:uhr)?zeit|temps|tiempo|tempo|tijd|date|datum)"
    r"(?:[ _/,]*(?:in )?(?P<unit>[nuµm]?s|m?sec(?:ond)?s?|min(?:ute)?s?|h(?:ou)?r?s?|d(?:ays?)?))?"
    r"|(?P<bare>sec(?:ond)?s?|minutes|hours|millis)",
    re.IGNORECASE,
)

Kind = Literal["blank", "number", "date", "clock", "stamp", "text"]


@lru_cache(maxsize=2**14)
def kind(cell: str) -> Kind:
    """A stamp is a date with a clock time."""
    if not cell or len(cell) > 60:
        return "text" if cell else "blank"
    cell = cell.strip("='\"")  # as spreadsheets mark text
    if not cell.isdigit() and re.fullmatch(DATE, cell, re.IGNORECASE):
        return "date"
    match = _KINDS.fullmatch(cell)
    return match.lastgroup if match else "text"  # type: ignore[return-value]


def usual_kind(cells: Sequence[str]) -> Kind:
    """Of a column, going by the cells that hold a value if there are enough."""
    counts = Counter(map(kind, cells))
    counts["stamp"] += counts.pop("date", 0) if counts["stamp"] else 0  # midnight has no clock
    counts["blank"], words = 0, counts.pop("text", 0)
    usual, count = counts.most_common(1)[0]
    return usual if 2 * count > words else "text" if words else "blank"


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
    text = re.sub(r"(?m)^[#%] +", "", text)  # names behind a comment mark
    tables = {each: _rows(text, each) if each in text else {} for each in "\t;|, "}
    separator = max(tables, key=lambda s: _values_in(tables[s]) * (0.6 if s == " " else 1))
    if not _values_in(tables[separator]):
        wrapped = len(re.findall(r'(?m)^"[^"]*[,;\t][^"]*"\s*$', text)) > 2
        cause = ": each line is one quoted cell, so split it into columns" if wrapped else ""
        raise InputError(f"{source} has no rows of times and readings{cause}")
    lines, rows = list(tables[separator]), list(tables[separator].values())
    start, key = _first_readings(rows)
    body = rows[start:]
    width = Counter(map(len, body)).most_common(1)[0][0]
    top = max(range(start), key=lambda i: _as_names(rows[i], key, asked), default=None)
    headers = [f"column{i + 1}" for i in range(width)] if top is None else list(rows[top])
    unit_row = next((i for i in range((top or 0) + 1, start) if _holds_units(rows[i], key)), None)
    units = [] if unit_row is None else [cell.strip("[]() ") for cell in rows[unit_row]]
    if 2 * sum(any(row[len(headers) :]) for row in body) > len(body):
        if len(headers) + 1 != width or [*map(kind, body[0][:2])] != ["date", "clock"]:
            raise InputError(
                f"{source} has {len(headers)} names and then rows of {width} cells (line "
                f"{lines[start] + 1}): is the separator also the decimal mark, or inside a name?"
            )
        headers, units = ["date", *headers], ["", *units]
    if separator == " " and len(headers) != width:
        raise InputError(f"{source} is lined up with blanks, so its names may hold none")
    width = max(width, _filled_width(headers))
    return Layout(
        separator=separator,
        lines_above=lines[start],
        skipped=[lines[i] + 1 for i in range(start) if i not in (top, unit_row)],
        headers=[unescaped(name) for name in padded(headers, width)],
        units=padded(units, width),
        sample=[list(cells) for cells in zip(*(padded(row, width) for row in body), strict=True)],
    )


def padded(row: Sequence[str], width: int) -> list[str]:
    return [*row[:width], *[""] * (width - len(row))]


def _filled_width(row: Sequence[str]) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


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
    width = Counter(map(len, last)).most_common(1)[0][0]
    columns = list(zip(*(padded(row, width) for row in last), strict=True))

    def telling(column: int) -> tuple[bool, int]:
        kinds = [kind(cell) for cell in columns[column]]
        times = sum(each in ("stamp", "date", "clock") for each in kinds)
        return 4 * times > len(kinds), times or kinds.count("number")

    key = max(range(width), key=telling)
    wanted = ("stamp", "date", "clock") if telling(key)[0] else ("number",)
    if wanted == ("number",):  # the time column, if it is named, has no gaps
        named = (i for row in rows for i, cell in enumerate(row[:width]) if is_time_name(cell))
        key = next((i for i in named if telling(i)[1] >= telling(key)[1]), key)
    readings = [len(row) > max(key, 1) and kind(row[key]) in wanted for row in rows]
    headed = False
    for i, row in enumerate(rows):
        ahead = readings[i : i + 6]
        if readings[i] and (2 * sum(ahead) > len(ahead) if headed else all(readings[i : i + 30])):
            return i, key
        headed |= not readings[i] and 2 * sum(map(bool, row)) > _filled_width(last[0])
    return (readings.index(True) if any(readings) else 0), key


def is_time_name(header: str) -> bool:
    return bool(TIME_NAME.fullmatch(split_unit(header)[0]))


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
