"""Whole columns of text at Arrow's speed. Slow work is left for the few distinct odd cells."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mbctl.arrays import Bools, Floats, Ints

_SWAP = bytes.maketrans(b",.", b".,")


def is_text(cells: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(cells.type))


def floats(cells: pa.Array | pa.ChunkedArray) -> Floats:
    """NaN for an empty cell. The memory may be Arrow's own, and read-only."""
    return np.asarray(cells.cast(pa.float64(), safe=False))


def distinct(cells: pa.Array | pa.ChunkedArray) -> tuple[Ints, "pd.Series[str]"]:
    """Which of the distinct texts each cell holds, and those texts."""
    text = pa.chunked_array(cells.cast(pa.string()).fill_null(""))
    encoded = text.dictionary_encode().combine_chunks()
    texts = pd.Series(pd.arrays.ArrowStringArray(encoded.dictionary))
    return encoded.indices.to_numpy().astype(np.int64), texts


def extract(texts: "pd.Series[str]", pattern: str) -> pd.DataFrame:
    """A column for each named group: empty if it is not used, and NA if the text does not match."""
    groups = pc.extract_regex(pa.array(texts), pattern)
    columns = (pd.arrays.ArrowStringArray(column) for column in groups.flatten())
    return pd.DataFrame(dict(zip((each.name for each in groups.type), columns, strict=True)))


def plain_numbers(cells: pa.ChunkedArray, comma: bool) -> tuple[Floats, Ints, pa.ChunkedArray]:
    """The cells that are plain numbers; then the rows and the cells that hold something else."""
    values, rows, others, start = np.empty(len(cells)), [np.zeros(0, np.int64)], [], 0
    for chunk in cells.chunks:  # each fits the cache
        values[start : start + len(chunk)], odd = _plain(chunk, comma)
        if len(found := np.flatnonzero(odd)):
            rows.append(start + found)
            others.append(chunk.take(found))
        start += len(chunk)
    return values, np.concatenate(rows), pa.chunked_array(others, cells.type)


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

    plain = filled & (np.frombuffer(data, np.uint8).take(edges[1:] - 1) - ord("0") < 10)
    with suppress(pa.ArrowInvalid):  # as a rule, what ends in a digit is a number
        return floats(only(plain)), filled & ~plain
    exact = pc.match_substring_regex(only(plain), r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$")
    plain = np.asarray(exact.fill_null(False))
    return floats(only(plain)), filled & ~plain
