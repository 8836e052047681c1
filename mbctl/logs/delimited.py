"""The cells of a delimited text. Arrow parses it, a block at a time."""

import io
import re
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mbctl.errors import InputError
from mbctl.logs import ragged
from mbctl.logs.cells import Cells, Loaded
from mbctl.logs.layout import Layout, tabbed
from mbctl.logs.notes import on_lines

_BLOCK = 2**22  # bytes
_MOST_THREADS = 4


@dataclass(frozen=True, kw_only=True)
class _Block:
    """Lines are counted from the block's own first, which is 1."""

    loaded: Loaded
    length: int
    garbled: list[int]
    short: list[int]
    open_quote: int | None


def read_columns(
    opened: Callable[[], BinaryIO],
    encoding: str,
    layout: Layout,
    source: str,
    notes: list[str],
    texts: Collection[int],
    numbers: Collection[int],
    comma: bool,
) -> Loaded:
    shown = {i: "".join(layout.sample[i]) for i in numbers if i not in texts}
    plain = {i: pa.float64() for i in shown if re.fullmatch(r"[-+\d.,eE]*", shown[i])}
    parse = partial(_block, layout, texts, numbers, plain, comma)
    parts, lines, garbled, short = [], [], list[int](), list[int]()
    values, rows, above = np.empty((len(numbers), 0)), 0, layout.lines_above
    for block, share in _blocks(opened, encoding, above, parse):
        if block.open_quote:
            raise InputError(f"{source}: a quote on line {above + block.open_quote} is not closed")
        parts.append(block.loaded)
        start, rows = rows, rows + len(block.loaded.lines)
        if rows > values.shape[1]:  # room for the whole file, so that each block's memory is reused
            values, earlier = np.empty((len(numbers), int(1.2 * rows / share))), values[:, :start]
            values[:, :start] = earlier
        for column, i in zip(values, numbers, strict=True):
            cells = block.loaded.numbers[i]
            column[start:rows] = cells.values
            block.loaded.numbers[i] = replace(
                cells, values=column[:0].copy(), odd=cells.odd + start
            )
        lines.append(above + block.loaded.lines)
        garbled += [above + line for line in block.garbled]
        short += [above + line for line in block.short]
        above += block.length
    if len(garbled) > max(10, above // 20):
        raise InputError(f"{source}: {on_lines(garbled)} do not have {len(layout.headers)} cells")
    if not rows:
        raise InputError(f"{source} has no rows of times and readings")
    if garbled:
        notes.append(f"skipped {on_lines(garbled)}: garbled or cut off")
    if short:
        notes.append(f"took the last cells of the short {on_lines(short)} as empty")
    return Loaded(
        texts={i: pa.chunked_array([c for p in parts for c in p.texts[i].chunks]) for i in texts},
        numbers={
            i: Cells(
                column[:rows],
                np.concatenate([part.numbers[i].odd for part in parts]),
                pa.concat_arrays([part.numbers[i].texts for part in parts]),
            )
            for column, i in zip(values, numbers, strict=True)
        },
        lines=np.concatenate(lines),
    )


def _blocks(
    opened: Callable[[], BinaryIO], encoding: str, above: int, parse: Callable[[bytes], _Block]
) -> Iterator[tuple[_Block, float]]:
    """A few at a time, so that the file's text is never in memory as a whole.

    Each comes with the share of the file that is done.
    """
    threads = min(pa.cpu_count(), _MOST_THREADS)
    with opened() as file, ThreadPoolExecutor(threads) as pool:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        head = b"".join(islice(file, above))
        file.seek(sum(map(len, head.splitlines(keepends=True)[:above])))
        raw = iter(lambda: file.read(_BLOCK) + file.readline(), b"")
        texts = (
            each if each.isascii() else each.decode(encoding, "replace").encode() for each in raw
        )
        started = ((pool.submit(parse, text), file.tell() / size) for text in texts)
        ahead = list(islice(started, threads))
        while ahead:
            ahead += islice(started, 1)
            future, share = ahead.pop(0)
            yield future.result(), share


def _block(
    layout: Layout,
    texts: Collection[int],
    numbers: Collection[int],
    plain: dict[int, pa.DataType],
    comma: bool,
    text: bytes,
) -> _Block:
    """Arrow converts the `plain` columns itself, which is quickest, until one holds a word."""
    text = tabbed(text.decode()).encode() if layout.separator == " " else text
    as_text = dict.fromkeys(sorted({*texts, *numbers}), pa.string())
    types, table = as_text | plain, None
    with suppress(pa.ArrowInvalid):
        table, uneven = _parsed(text, layout, types, comma)
    if table is None or (uneven and types != as_text):
        plain.clear()
        table, uneven = _parsed(text, layout, as_text, comma)
    length = len(table) + len(uneven)
    lines = np.delete(np.arange(1, length + 1), [line - 1 for line in uneven])
    unfinished = None if text.endswith((b"\n", b"\r")) else length
    mended, garbled, short = ragged.judged(uneven, layout, unfinished)
    if mended:
        table, lines = ragged.with_rows(table, lines, mended)
    swallowed = b'"' in text and length < text.count(b"\n")
    return _Block(
        loaded=Loaded(
            texts={i: table[str(i)] for i in texts},
            numbers={i: Cells.of(table[str(i)], comma) for i in numbers},
            lines=lines,
        ),
        length=length,
        garbled=garbled,
        short=short,
        open_quote=ragged.open_quote(text.decode(), layout) if swallowed else None,
    )


def _parsed(
    text: bytes, layout: Layout, types: dict[int, pa.DataType], comma: bool
) -> tuple[pa.Table, dict[int, str]]:
    """The rows of the usual width, and the text of the others by line."""
    data, uneven = text or b"\n", {}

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
