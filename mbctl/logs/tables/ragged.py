"""Lines of a delimited text that do not have the usual number of cells."""

import csv
import io
import re

import numpy as np
import pyarrow as pa

from mbctl.arrays import Ints
from mbctl.logs.tables.layout import Layout, filled_width, padded

_NOISE = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")


def sort_out(
    uneven: dict[int, str], layout: Layout, unfinished: int | None
) -> tuple[dict[int, list[str]], list[int], list[int]]:
    """The rows that only lack or add empty cells at the end; then the garbled, and the short."""
    width = len(layout.headers)
    named = max(filled_width(layout.headers), 1)
    least = width if layout.separator == " " else 2  # blanks do not show which cell is empty
    mended, garbled, short = {}, [], []
    for line, row in uneven.items():
        cells = next(csv.reader([row[:100_000]], delimiter=layout.delimiter), [])
        if not "".join(cells).strip():
            continue
        cut_off = len(cells) < (named if line == unfinished else least)
        if cut_off or _NOISE.search(row) or "".join(cells[width:]).strip():
            garbled.append(line)
            continue
        mended[line] = padded(cells, width)
        if len(cells) < named:
            short.append(line)
    return mended, garbled, short


def with_rows(table: pa.Table, lines: Ints, rows: dict[int, list[str]]) -> tuple[pa.Table, Ints]:
    columns = {name: [row[int(name)] for row in rows.values()] for name in table.column_names}
    lines = np.append(lines, list(rows))
    order = np.argsort(lines)
    return pa.concat_tables([table, pa.table(columns, table.schema)]).take(order), lines[order]


def open_quote(text: str, layout: Layout) -> int | None:
    """A cell may hold a line break, but a stray quote would swallow the rows after it."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=layout.delimiter, strict=True)
    done = 0
    try:
        for _ in reader:
            done = reader.line_num
    except csv.Error:
        return done + 1
    return None
