"""The cells of a delimited text, as text. Arrow parses; rows of another width are judged here."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mbctl.arrays import Ints
from mbctl.errors import InputError
from mbctl.logs.layout import Layout, padded, tabbed
from mbctl.logs.notes import on_lines

_BLOCK = 2**22  # characters
_NOISE = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")


def read_columns(
    opened: Callable[[], TextIO],
    layout: Layout,
    source: str,
    notes: list[str],
    wanted: Sequence[int],
) -> tuple[dict[int, pa.ChunkedArray], Ints]:
    """The wanted columns, and the line of each row."""
    parts, lines, above = [], [], layout.lines_above
    odd: dict[str, list[int]] = {"garbled": [], "short": []}
    with opened() as file:
        for _ in range(above):
            file.readline()
        while text := file.read(_BLOCK) + file.readline():
            text = tabbed(text) if layout.separator == " " else text
            part, rows, count = _block(text, layout, wanted, above, odd)
            if '"' in text and count < text.count("\n"):
                _require_closed_quotes(text, layout, above, source)
            parts.append(part)
            lines.append(rows)
            above += count
    if odd["garbled"]:
        where = on_lines(np.array(odd["garbled"]))
        if len(odd["garbled"]) > max(10, above // 20):
            raise InputError(f"{source}: {where} do not have {len(layout.headers)} cells")
        notes.append(f"skipped {where}: garbled or cut off")
    if not any(map(len, lines)):
        raise InputError(f"{source} has no rows of times and readings")
    if odd["short"]:
        notes.append(
            f"took the last cells of the short {on_lines(np.array(odd['short']))} as empty"
        )
    return dict(zip(wanted, pa.concat_tables(parts).columns, strict=True)), np.concatenate(lines)


def _separator(layout: Layout) -> str:
    return layout.separator.replace(" ", "\t")


def _block(
    text: str, layout: Layout, wanted: Sequence[int], above: int, odd: dict[str, list[int]]
) -> tuple[pa.Table, Ints, int]:
    """The rows that can be used, their lines, and the number of rows in all."""
    width, data = len(layout.headers), text.encode()
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[above + row.number] = row.text
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=[str(i) for i in range(width)], use_threads=False, block_size=len(data) + 1
        ),
        pyarrow.csv.ParseOptions(
            delimiter=_separator(layout), ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=[str(i) for i in wanted],
            column_types={str(i): pa.string() for i in wanted},
            strings_can_be_null=True,
            null_values=[""],
            check_utf8=False,
        ),
    )
    count = len(table) + len(uneven)
    lines = np.delete(above + 1 + np.arange(count), [line - above - 1 for line in uneven])
    if not uneven:
        return table, lines, count
    named = max(i + 1 for i, name in enumerate(layout.headers) if name or not i)
    mended = {}
    for line, row in uneven.items():
        cells = next(csv.reader([row[:100_000]], delimiter=_separator(layout)), [])
        if not "".join(cells).strip():
            continue
        cut_off = line == above + count and not text.endswith(("\n", "\r")) and len(cells) < named
        least = width if layout.separator == " " else 2  # blanks do not show which cell is empty
        if cut_off or len(cells) < least or _NOISE.search(row) or "".join(cells[width:]).strip():
            odd["garbled"].append(line)
            continue
        mended[line] = padded(cells, width)
        if len(cells) < named:
            odd["short"].append(line)
    columns = {str(i): [row[i] or None for row in mended.values()] for i in wanted}
    lines = np.append(lines, np.array(list(mended), np.int64))
    order = np.argsort(lines)
    return (
        pa.concat_tables([table, pa.table(columns, table.schema)]).take(order),
        lines[order],
        count,
    )


def _require_closed_quotes(text: str, layout: Layout, above: int, source: str) -> None:
    """A cell may hold a line break, but a stray quote would swallow the rows after it."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=_separator(layout), strict=True)
    done = 0
    try:
        for _ in reader:
            done = reader.line_num
    except csv.Error as error:
        raise InputError(f"{source}: a quote on line {above + done + 1} is not closed") from error
