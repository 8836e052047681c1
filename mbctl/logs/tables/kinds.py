"""What a cell looks like: a number, a date, a clock time, or the name of a time column."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from mbctl.logs.names import split_unit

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


def is_time_name(header: str) -> bool:
    return bool(TIME_NAME.fullmatch(split_unit(header)[0]))
