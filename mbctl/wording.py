"""Counts, numbers and tables as people read them, in messages, terminals and pages."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Table = Sequence[Sequence[object]]
"""Rows of cells; the first row is the header. None and NaN are empty cells."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Iterable[object], most: int = 3) -> str:
    texts = list(items)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(str, texts[:most])) + more


def in_groups(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    """Groups of about equal length, of at most `size` items: as many as fit a figure or a table."""
    size = math.ceil(len(items) / math.ceil(len(items) / size)) if items else size
    return [items[i : i + size] for i in range(0, len(items), size)]


def time_unit(seconds: float) -> tuple[str, int]:
    """The unit in which a span of `seconds` reads best, and its length in seconds."""
    units = (("d", 86400), ("h", 3600), ("min", 60))
    return next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))


def duration(seconds: float) -> str:
    unit, size = time_unit(seconds)
    return f"{seconds / size:.{4 if size == 1 else 3}g} {unit}"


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
