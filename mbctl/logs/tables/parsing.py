"""One block of a delimited text, parsed by Arrow."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mbctl.logs.tables import ragged
from mbctl.logs.tables.cells import Cells
from mbctl.logs.tables.layout import Layout, tabbed
from mbctl.logs.tables.table import Loaded


@dataclass(frozen=True, kw_only=True)
class Parsed:
    """Lines are counted from the block's own first, which is 1."""

    loaded: Loaded
    length: int
    garbled: list[int]
    short: list[int]
    open_quote: int | None


class Parser:
    """Arrow converts columns of plain numbers itself, which is quickest, until one holds a word."""

    def __init__(
        self, layout: Layout, texts: Collection[int], numbers: Collection[int], comma: bool
    ) -> None:
        self.layout, self.texts, self.numbers, self.comma = layout, texts, numbers, comma
        self.plain = {
            i
            for i in {*numbers} - {*texts}
            if re.fullmatch(r"[-+\d.,eE]*", "".join(layout.sample[i]))
        }

    def __call__(self, data: bytes) -> Parsed:
        data = tabbed(data.decode()).encode() if self.layout.separator == " " else data
        table, uneven = self._table(data)
        length = len(table) + len(uneven)
        lines = np.delete(np.arange(1, length + 1), [line - 1 for line in uneven])
        unfinished = None if data.endswith((b"\n", b"\r")) else length
        mended, garbled, short = ragged.sort_out(uneven, self.layout, unfinished)
        if mended:
            table, lines = ragged.with_rows(table, lines, mended)
        swallowed = b'"' in data and length < data.count(b"\n")
        return Parsed(
            loaded=Loaded(
                texts={i: table[str(i)] for i in self.texts},
                numbers={i: Cells.of(table[str(i)], self.comma) for i in self.numbers},
                lines=lines,
            ),
            length=length,
            garbled=garbled,
            short=short,
            open_quote=ragged.open_quote(data.decode(), self.layout) if swallowed else None,
        )

    def _table(self, data: bytes) -> tuple[pa.Table, dict[int, str]]:
        """The rows of the usual width, and the text of the others by line."""
        if self.plain:
            with suppress(pa.ArrowInvalid):
                table, uneven = self._read(data, self.plain)
                if not uneven:  # those that can be mended join the table as text
                    return table, uneven
            self.plain = set()
        return self._read(data, ())

    def _read(self, data: bytes, as_numbers: Collection[int]) -> tuple[pa.Table, dict[int, str]]:
        uneven = {}

        def set_aside(row: Any) -> str:
            uneven[row.number] = row.text
            return "skip"

        names = [str(i) for i in range(len(self.layout.headers))]
        types = {
            names[i]: pa.float64() if i in as_numbers else pa.string()
            for i in sorted({*self.texts, *self.numbers})
        }
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data or b"\n"),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + 2
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.layout.delimiter,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=list(types),
                column_types=types,
                decimal_point="," if self.comma else ".",
                null_values=[""],
                check_utf8=False,
            ),
        )
        return table, uneven
