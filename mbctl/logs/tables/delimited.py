"""A delimited text as a `Table`. It is read in blocks, and is never in memory as a whole."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa

from mbctl.arrays import Ints
from mbctl.errors import InputError
from mbctl.logs.notes import on_lines
from mbctl.logs.tables.cells import Cells
from mbctl.logs.tables.layout import Layout, find_layout
from mbctl.logs.tables.parsing import Parsed, Parser
from mbctl.logs.tables.table import SAMPLE_ROWS, Loaded, Table

_BLOCK, _PIECES = 2**22, 64  # characters, and the reads that they take
_LONGEST_LINE = 2**20
_MOST_THREADS = 4

Opener = Callable[[], IO[str]]


def text_table(
    opened: Opener, size: int, source: str, asked: Sequence[str], notes: list[str]
) -> Table:
    """`size` is about the length of the text."""
    with opened() as file:
        head = "".join(file.readline(_LONGEST_LINE) for _ in range(SAMPLE_ROWS))
    layout = find_layout(head.lstrip("\ufeff"), asked, source)
    if layout.skipped:
        notes.append(f"skipped {on_lines(layout.skipped)} above the table")
    room = int(1.2 * len(layout.sample[0]) * size / len(head))  # rows
    return Table(
        source=source,
        headers=layout.headers,
        units=layout.units,
        sample=layout.sample,
        load=partial(_load, opened, layout, room, source, notes),
    )


def _load(
    opened: Opener,
    layout: Layout,
    room: int,
    source: str,
    notes: list[str],
    texts: Collection[int],
    numbers: Collection[int],
    comma: bool,
) -> Loaded:
    chunks = {i: list[pa.Array]() for i in texts}
    columns = {i: _Growing(room) for i in numbers}
    lines, garbled, short, above = [], list[int](), list[int](), layout.lines_above
    for block in _blocks(opened, above, Parser(layout, texts, numbers, comma)):
        if block.open_quote:
            raise InputError(f"{source}: a quote on line {above + block.open_quote} is not closed")
        for i, cells in block.loaded.texts.items():
            chunks[i] += cells.chunks
        for i, cells in block.loaded.numbers.items():
            columns[i].add(cells)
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
        texts={i: pa.chunked_array(each) for i, each in chunks.items()},
        numbers={i: column.whole() for i, column in columns.items()},
        lines=np.concatenate(lines),
    )


def _blocks(opened: Opener, above: int, parse: Parser) -> Iterator[Parsed]:
    """In order, with a few being parsed ahead."""
    threads = min(pa.cpu_count(), _MOST_THREADS)
    with opened() as file, ThreadPoolExecutor(threads) as pool:
        for _ in range(above):
            file.readline()
        started = (pool.submit(parse, data) for data in iter(partial(_next_block, file), b""))
        ahead = deque(islice(started, threads))
        while ahead:
            ahead.extend(islice(started, 1))
            yield ahead.popleft().result()


def _next_block(file: IO[str]) -> bytes:
    """Whole lines as UTF-8. Small pieces stay in the cache while they are converted."""
    pieces = [file.read(_BLOCK // _PIECES).encode() for _ in range(_PIECES)]
    return b"".join([*pieces, file.readline().encode()])


class _Growing:
    """A column that is filled in place, so that each block's memory is free for the next."""

    def __init__(self, room: int) -> None:
        self.values, self.rows = np.empty(room), 0
        self.odd, self.texts = list[Ints](), list[pa.Array]()

    def add(self, cells: Cells) -> None:
        start, self.rows = self.rows, self.rows + len(cells.values)
        if self.rows > len(self.values):
            self.values = np.concatenate([self.values[:start], np.empty(self.rows)])
        self.values[start : self.rows] = cells.values
        self.odd.append(start + cells.odd)
        self.texts.append(cells.texts)

    def whole(self) -> Cells:
        odd, texts = np.concatenate(self.odd), pa.concat_arrays(self.texts)
        return Cells(self.values[: self.rows], odd, texts)
