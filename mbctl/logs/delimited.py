"""The cells of a delimited text. Arrow parses; rows of another width are judged here."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mbctl.arrays import Ints
from mbctl.errors import InputError
from mbctl.logs.cells import Cells, Loaded
from mbctl.logs.layout import Layout, padded, tabbed
from mbctl.logs.notes import on_lines

_BLOCK = 2**22  # characters
_MOST_THREADS = 4
_NOISE = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")


@dataclass(frozen=True, kw_only=True)
class _Block:
    """Lines are counted from the block's own first, which is 1."""

    loaded: Loaded
    length: int
    garbled: list[int]
    short: list[int]
    open_quote: int | None


def read_columns(
    opened: Callable[[], TextIO],
    layout: Layout,
    source: str,
    notes: list[str],
    texts: Collection[int],
    numbers: Collection[int],
    comma: bool,
) -> Loaded:
    parts, garbled, short, above = [], list[int](), list[int](), layout.lines_above
    lines = [np.zeros(0, np.int64)]
    shown = {i: "".join(layout.sample[i]) for i in numbers if i not in texts}
    plain = {i: pa.float64() for i in shown if re.fullmatch(r"[-+\d.,eE]*", shown[i])}
    parse = partial(_block, layout, texts, numbers, plain, comma)
    for block in _blocks(opened, above, parse):
        if block.open_quote:
            raise InputError(f"{source}: a quote on line {above + block.open_quote} is not closed")
        parts.append(block.loaded)
        lines.append(above + block.loaded.lines)
        garbled += [above + line for line in block.garbled]
        short += [above + line for line in block.short]
        above += block.length
    if len(garbled) > max(10, above // 20):
        raise InputError(f"{source}: {on_lines(garbled)} do not have {len(layout.headers)} cells")
    if not any(map(len, lines)):
        raise InputError(f"{source} has no rows of times and readings")
    if garbled:
        notes.append(f"skipped {on_lines(garbled)}: garbled or cut off")
    if short:
        notes.append(f"took the last cells of the short {on_lines(short)} as empty")
    return Loaded(
        texts={i: pa.chunked_array([c for p in parts for c in p.texts[i].chunks]) for i in texts},
        numbers={i: Cells.chained([part.numbers.pop(i) for part in parts]) for i in numbers},
        lines=np.concatenate(lines),
    )


def _blocks(
    opened: Callable[[], TextIO], above: int, parse: Callable[[str], _Block]
) -> Iterator[_Block]:
    """A few at a time, so that the file's text is never in memory as a whole."""
    threads = min(pa.cpu_count(), _MOST_THREADS)
    with opened() as file, ThreadPoolExecutor(threads) as pool:
        for _ in range(above):
            file.readline()
        texts = iter(lambda: file.read(_BLOCK) + file.readline(), "")
        ahead = [pool.submit(parse, text) for text in islice(texts, threads)]
        while ahead:
            ahead += [pool.submit(parse, text) for text in islice(texts, 1)]
            yield ahead.pop(0).result()


def _block(
    layout: Layout,
    texts: Collection[int],
    numbers: Collection[int],
    plain: dict[int, pa.DataType],
    comma: bool,
    text: str,
) -> _Block:
    """Arrow converts the `plain` columns itself, which is quickest, until one holds a word."""
    text = tabbed(text) if layout.separator == " " else text
    as_text = dict.fromkeys(sorted({*texts, *numbers}), pa.string())
    types, table = as_text | plain, None
    with suppress(pa.ArrowInvalid):
        table, uneven = _parsed(text, layout, types, comma)
    if table is None or (uneven and types != as_text):
        plain.clear()
        table, uneven = _parsed(text, layout, as_text, comma)
    length = len(table) + len(uneven)
    lines = np.delete(np.arange(1, length + 1), [line - 1 for line in uneven])
    unfinished = None if text.endswith(("\n", "\r")) else length
    mended, garbled, short = _judged(uneven, layout, unfinished)
    if mended:
        table, lines = _with_rows(table, lines, mended)
    return _Block(
        loaded=Loaded(
            texts={i: table[str(i)] for i in texts},
            numbers={i: Cells.of(table[str(i)], comma) for i in numbers},
            lines=lines,
        ),
        length=length,
        garbled=garbled,
        short=short,
        open_quote=_open_quote(text, layout) if '"' in text and length < text.count("\n") else None,
    )


def _parsed(
    text: str, layout: Layout, types: dict[int, pa.DataType], comma: bool
) -> tuple[pa.Table, dict[int, str]]:
    """The rows of the usual width, and the text of the others by line."""
    data, uneven = text.encode() or b"\n", {}

    def set_aside(row: Any) -> str:
        uneven[row.number] = row.text
        return "skip"

    names = [str(i) for i in range(len(layout.headers))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=[names[i] for i in types],
            column_types={names[i]: each for i, each in types.items()},
            decimal_point="," if comma else ".",
            null_values=[""],
            check_utf8=False,
        ),
    )
    return table, uneven


def _judged(
    uneven: dict[int, str], layout: Layout, unfinished: int | None
) -> tuple[dict[int, list[str]], list[int], list[int]]:
    """The rows that only lack or add empty cells at the end; then the garbled, and the short."""
    width = len(layout.headers)
    named = max(i + 1 for i, name in enumerate(layout.headers) if name or not i)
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


def _with_rows(table: pa.Table, lines: Ints, rows: dict[int, list[str]]) -> tuple[pa.Table, Ints]:
    columns = {name: [row[int(name)] for row in rows.values()] for name in table.column_names}
    lines = np.append(lines, list(rows))
    order = np.argsort(lines)
    return pa.concat_tables([table, pa.table(columns, table.schema)]).take(order), lines[order]


def _open_quote(text: str, layout: Layout) -> int | None:
    """A cell may hold a line break, but a stray quote would swallow the rows after it."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=layout.delimiter, strict=True)
    done = 0
    try:
        for _ in reader:
            done = reader.line_num
    except csv.Error:
        return done + 1
    return None
