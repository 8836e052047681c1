"""A source's columns, which are loaded only when they are wanted."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import pyarrow as pa

from mbctl.arrays import Ints
from mbctl.logs.limits import MOST_COLUMNS, require_within
from mbctl.logs.tables.cells import Cells
from mbctl.logs.tables.kinds import Kind, usual_kind
from mbctl.logs.tables.numbers import decimal_mark

SAMPLE_ROWS = 400


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """Some of a table's columns, by position."""

    texts: dict[int, pa.ChunkedArray]  # or of whatever type a DataFrame gave them
    numbers: dict[int, Cells]
    lines: Ints  # of each row


class Loader(Protocol):
    def __call__(self, texts: Collection[int], numbers: Collection[int], comma: bool) -> Loaded:
        """Columns by position. `comma` says that it is the decimal mark."""


@dataclass(frozen=True, kw_only=True)
class Table:
    source: str  # for messages
    headers: list[str]
    units: list[str]
    sample: list[list[str]]  # the first cells of each column, as text
    load: Loader

    def __post_init__(self) -> None:
        require_within(len(self.headers), MOST_COLUMNS, "columns", self.source)

    @cached_property
    def kinds(self) -> list[Kind]:
        return [usual_kind(cells[:40] + cells[40::10]) for cells in self.sample]

    @cached_property
    def decimal(self) -> str | None:
        return decimal_mark(
            cell for cells in self.sample[:200] for cell in [*dict.fromkeys(cells)][:50]
        )
