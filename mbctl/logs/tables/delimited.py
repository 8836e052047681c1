"""A delimited text as a `Table`. It is read in blocks, and is never in memory as a whole."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa

from mbctl.errors import InputError
from mbctl.logs.notes import on_lines
from mbctl.logs.tables.cells import Cells
from mbctl.logs.tables.layout import Layout, find_layout
from mbctl.logs.tables.parsing import Parsed, Parser
from mbctl.logs.tables.table import SAMPLE_ROWS, Loaded, Table

_BLOCK = 2**22  # characters
_LONGEST_LINE = 2**20
_MOST_THREADS = 4

Opener = Callable[[], IO[str]]


def text_table(opened: Opener, source: str, asked: Sequence[str], notes: list[str]) -> Table:
    with opened() as file:
        head = "".join(file.readline(_LONGEST_LINE) for _ in range(SAMPLE_ROWS))
    layout = find_layout(head.lstrip("\ufeff"), asked, source)
    if layout.skipped:
        notes.append(f"skipped {on_lines(layout.skipped)} above the table")
    return Table(
        source=source,
        headers=layout.headers,
        units=layout.units,
        sample=layout.sample,
        load=partial(_load, opened, layout, source, notes),
    )


def _load(
    opened: Opener,
    layout: Layout,
    source: str,
    notes: list[str],
    texts: Collection[int],
    numbers: Collection[int],
    comma: bool,
) -> Loaded:
    chunks = {i: list[pa.Array]() for i in texts}
    columns = {i: _Growing() for i in numbers}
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
        texts = iter(lambda: file.read(_BLOCK) + file.readline(), "")
        started = (pool.submit(parse, text) for text in texts)
        ahead = deque(islice(started, threads))
        while ahead:
            ahead.extend(islice(started, 1))
            yield ahead.popleft().result()


class _Growing:
    """A column that grows in place, so that each block's memory is free for the next."""

    def __init__(self) -> None:
        self.values, self.rows = bytearray(), 0
        self.odd, self.texts = list[np.ndarray](), list[pa.Array]()

    def add(self, cells: Cells) -> None:
        self.values += cells.values.data
        self.odd.append(self.rows + cells.odd)
        self.texts.append(cells.texts)
        self.rows += len(cells.values)

    def whole(self) -> Cells:
        return Cells(
            np.frombuffer(self.values), np.concatenate(self.odd), pa.concat_arrays(self.texts)
        )
