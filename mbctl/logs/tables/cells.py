"""Whole columns of text at Arrow's speed. Slow work is left for the few distinct odd cells."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mbctl.arrays import Bools, Floats, Ints

_SWAP = bytes.maketrans(b",.", b".,")


@dataclass(frozen=True, eq=False)
class Cells:
    """A column of numbers: the plain ones, and the text of the odd cells that hold more or less."""

    values: Floats  # NaN where a cell is empty or odd
    odd: Ints  # rows, rising
    texts: pa.Array
    boolean: bool = False

    @classmethod
    def of(cls, column: pa.ChunkedArray, comma: bool) -> Cells:
        if not is_text(column):
            boolean = pa.types.is_boolean(column.type)
            return cls(floats(column), np.zeros(0, np.int64), pa.array([], pa.string()), boolean)
        text = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        values, odd = _plain(text, comma)
        return cls(values, np.flatnonzero(odd), text.filter(odd))

    @property
    def numeric(self) -> Bools:
        """Which cells hold a number, plain or not."""
        found = np.isfinite(self.values)
        found[self.odd] = pc.match_substring_regex(self.texts, r"^\W*\d")
        return found

    def at(self, rows: Ints) -> Cells:
        """`rows` rise."""
        if len(rows) == len(self.values):
            return self
        if not len(self.odd):
            return Cells(self.values[rows], self.odd, self.texts, self.boolean)
        places = np.searchsorted(self.odd, rows)
        kept = np.append(self.odd, -1)[places] == rows
        return Cells(self.values[rows], np.flatnonzero(kept), self.texts.take(places[kept]))


def is_text(cells: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(cells.type))


def floats(cells: pa.Array | pa.ChunkedArray) -> Floats:
    """NaN for an empty cell. The memory may be Arrow's own, and read-only."""
    return np.asarray(cells.cast(pa.float64(), safe=False))


def distinct(cells: pa.Array | pa.ChunkedArray) -> tuple[Ints, pd.Series[str]]:
    """Which of the distinct texts each cell holds, and those texts."""
    text = pa.chunked_array(cells.cast(pa.string()).fill_null(""))
    encoded = text.dictionary_encode().combine_chunks()
    texts = pd.Series(pd.arrays.ArrowStringArray(encoded.dictionary))
    return encoded.indices.to_numpy().astype(np.int64), texts


def extract(texts: pd.Series[str], pattern: str) -> pd.DataFrame:
    """A column for each named group: empty if it is not used, and NA if the text does not match."""
    groups = pc.extract_regex(pa.array(texts), pattern)
    columns = (pd.arrays.ArrowStringArray(column) for column in groups.flatten())
    return pd.DataFrame(dict(zip((each.name for each in groups.type), columns, strict=True)))


def _plain(text: pa.Array, comma: bool) -> tuple[Floats, Bools]:
    """Works on the column's bytes: a regular expression on every cell takes five times as long."""
    _, offsets, data = text.buffers()
    edges = np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1]
    filled = edges[1:] > edges[:-1]
    if not filled.any():
        return np.full(len(text), np.nan), filled
    if data[int(edges[0])] == ord(" "):
        return _plain(pc.ascii_trim(text, " "), comma)
    data = pa.py_buffer(data.to_pybytes().translate(_SWAP)) if comma else data

    def only(rows: Bools) -> pa.Array:
        present = pa.py_buffer(np.packbits(rows, bitorder="little"))
        return pa.Array.from_buffers(text.type, len(text), [present, pa.py_buffer(edges), data])

    last = np.frombuffer(data, np.uint8).take(edges[1:] - 1)
    plain = filled & (last >= ord("0")) & (last <= ord("9"))
    with suppress(pa.ArrowInvalid):  # as a rule, what ends in a digit is a number
        return floats(only(plain)), filled & ~plain
    exact = pc.match_substring_regex(only(plain), r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$")
    plain = np.asarray(exact.fill_null(False))
    return floats(only(plain)), filled & ~plain
