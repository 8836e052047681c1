"""Counts, numbers and tables as people read them, in messages, terminals and pages."""

import math
from collections.abc import Iterable, Sequence

Table = Sequence[Sequence[object]]
"""Rows of cells; the first row is the header. None and NaN are empty cells."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Iterable[object], most: int = 3) -> str:
    texts = list(items)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(str, texts[:most])) + more


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.4g} s"


def number(value: float, digits: int = 4, unit: str = "") -> str:
    """To `digits` significant figures, but with no exponent for thousands and millions."""
    text = f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value:.{digits}g}"
    return f"{text} {unit}".rstrip()


def percent(share: float) -> str:
    return number(100 * share, 2, "%")


def columns(table: Table) -> list[list[str]]:
    """The table's columns as text, without those that hold only their heading."""
    texts = ([_text(cell) for cell in column] for column in zip(*table, strict=True))
    return [column for column in texts if any(column[1:])]


def aligned(table: Table, indent: str = "") -> str:
    texts = columns(table)
    widths = [max(map(len, column)) for column in texts]
    rows = zip(*texts, strict=True)
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return "" if math.isnan(cell) else number(cell)
    if isinstance(cell, int):
        return f"{cell:,}"
    return "" if cell is None else str(cell)
