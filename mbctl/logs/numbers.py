"""Cells as numbers: decimal commas, thousands, glued units, on/off and status words."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.names import is_unit
from mbctl.logs.notes import counted, some
from mbctl.logs.options import option

_SWAP = bytes.maketrans(b",.", b".,")
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:[,' ]\d{3})+(?:\.\d*)?"
_CELL = (
    rf"^(?P<number>{_GROUPED}|[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)"
    r" ?(?P<unit>[^\d.,:/+\-].*)?$"
)
_ON = ("true", "on", "yes", "open", "opened", "running", "run", "active", "ein", "wahr")
_OFF = ("false", "off", "no", "closed", "close", "stopped", "stop", "inactive", "aus", "falsch")
_STATES = dict.fromkeys(_ON, 1.0) | dict.fromkeys(_OFF, 0.0)


@dataclass(frozen=True)
class Numbers:
    values: Floats
    unit: str = ""  # that was glued to them
    notes: list[str] = field(default_factory=list)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells prove: 1,5 and 0,125 and 1.234,5 do, but 1,234 does not."""
    text = "\n".join(cells)
    points, commas = (
        len(re.findall(rf"(?m)^[-+]?(?:{proof})(?:[eE][-+]?\d+)?(?: ?[^\d.,:\n][^:\n]*)?$", text))
        for proof in (
            rf"(?:0|\d{{4,}}|\d+(?:[{other}'\xa0\u202f]\d{{3}})+)?[{mark}]\d+"
            rf"|\d+[{mark}](?:\d\d?|\d{{4,}})"
            for mark, other in (".,", ",.")
        )
    )
    return None if points == commas == 0 else "." if points >= commas else ","


def to_numbers(cells: pa.ChunkedArray, decimal: str | None, name: str) -> Numbers:
    """NaN where a cell holds no number. `decimal` is None if the file has not shown its mark."""
    if not is_text(cells):
        return Numbers(_floats(cells))
    text = cells.cast(pa.large_string()).combine_chunks()
    values, odd = _plain(_swapped(text) if decimal == "," else text)
    if not len(odd):
        return Numbers(values)
    codes, spellings = distinct(text.take(odd))
    spellings = spellings.str.normalize("NFKC").str.replace("\u2212", "-").str.strip(' \t"\x00')
    decimal = decimal or _proven_mark(spellings, text, name)
    parts = extract(
        spellings.str.translate(str.maketrans(",.", ".,")) if decimal == "," else spellings, _CELL
    )
    counts, notes = np.bincount(codes), list[str]()
    unit = _glued_unit(parts["unit"], counts / (len(text) - text.null_count), name)
    numbers = parts["number"].where(parts["unit"].isin(["", unit]))
    grouped = numbers.str.fullmatch(_GROUPED, na=False) & numbers.str.contains(",", na=False)
    if (numbers.str.contains(",", na=False) & ~grouped).any():  # the other mark, as a decimal one
        numbers = numbers.where(
            numbers.str.contains(".", regex=False), numbers.str.replace(",", ".")
        )
    elif grouped.any():
        notes.append(f"read {spellings[grouped].iloc[0]} and the like as thousands")
    read = _floats(pa.array(numbers.str.replace(r"[,' ]|^\+", "", regex=True), pa.string()))
    states = spellings.str.lower().map(_STATES).to_numpy(float, na_value=np.nan)
    if (
        not np.isnan(states).all()
        and np.isin(np.nan_to_num([*np.unique(values), *read]), (0, 1)).all()
    ):
        notes.append(f"read {some(spellings[~np.isnan(states)])} as 1 for on and 0 for off")
        read = np.fmax(read, states)
    values[odd] = read[codes]
    words = np.isnan(read) & (spellings != "").to_numpy(bool)
    if words.any():
        listed = some(repr(word[:30]) for word in spellings[words].drop_duplicates())
        unread = counts[words & spellings.str.match(r"[-+]?\d").to_numpy(bool)].sum()
        if unread > np.count_nonzero(~np.isnan(values)):
            raise InputError(f"cannot read {name!r} as numbers: it holds {listed}")
        notes.append(f"{counted(counts[words].sum(), 'cell')} of {listed} taken as missing")
    return Numbers(values, unit, notes)


def is_text(cells: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def distinct(cells: pa.Array | pa.ChunkedArray) -> tuple[Ints, "pd.Series[str]"]:
    """Which of the distinct texts each cell holds, and those texts. Slow work is done on them."""
    text = cells.cast(pa.large_string()).fill_null("")
    encoded = (text if isinstance(text, pa.Array) else text.combine_chunks()).dictionary_encode()
    texts = pd.Series(pd.arrays.ArrowStringArray(encoded.dictionary))
    return encoded.indices.to_numpy().astype(np.int64), texts


def extract(texts: "pd.Series[str]", pattern: str) -> pd.DataFrame:
    """A column for each named group: empty if it is not used, and NA if the text does not match."""
    groups = pc.extract_regex(pa.array(texts), pattern)
    columns = (pd.arrays.ArrowStringArray(column) for column in groups.flatten())
    return pd.DataFrame(dict(zip((each.name for each in groups.type), columns, strict=True)))


def _floats(cells: pa.Array | pa.ChunkedArray) -> Floats:
    return np.require(
        cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), requirements="W"
    )


def _swapped(text: pa.Array) -> pa.Array:
    """Points for commas and the reverse, in one pass over the column's bytes."""
    present, offsets, data = text.buffers()
    buffers = [present, offsets, pa.py_buffer(data.to_pybytes().translate(_SWAP))]
    return pa.Array.from_buffers(text.type, len(text), buffers, offset=text.offset)


def _plain(text: pa.Array) -> tuple[Floats, Ints]:
    """The cells that are plain numbers, quickly, and the rows of the rest."""
    _, offsets, data = text.buffers()
    edges = np.frombuffer(offsets, np.int64)[text.offset :][: len(text) + 1]
    filled = np.diff(edges) > 0
    if filled.any():
        characters = np.frombuffer(data, np.uint8)
        if (characters[edges[:-1][filled][:100]] == ord(" ")).any():
            return _plain(pc.ascii_ltrim(text, " "))
        plain = filled & (characters[edges[1:] - 1] - ord("0") < 10)  # ends in a digit
        with suppress(pa.ArrowInvalid):
            mask = pa.py_buffer(np.packbits(plain, bitorder="little"))
            masked = pa.Array.from_buffers(text.type, len(text), [mask, pa.py_buffer(edges), data])
            return _floats(masked), np.flatnonzero(filled & ~plain)
    exact = pc.match_substring_regex(text, r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$").fill_null(False)
    return _floats(pc.if_else(exact, text, None)), np.flatnonzero(filled & ~np.array(exact))


def _proven_mark(spellings: "pd.Series[str]", text: pa.Array, name: str) -> str:
    unclear = spellings[spellings.str.match(r"[-+]?\d+,\d")]
    mark = decimal_mark(unclear[:1000]) or decimal_mark(text.drop_null()[:1000].to_pylist())
    if len(unclear) and not mark:
        raise InputError(
            f"{unclear.iloc[0]} in {name!r} may have a decimal comma or count thousands: give the "
            f"decimal mark with {option('decimal')}"
        )
    return mark or "."


def _glued_unit(endings: "pd.Series[str]", shares: Floats, name: str) -> str:
    """What follows the numbers, if it is a unit. A number with any other ending is no reading."""
    by_ending = pd.Series(shares).groupby(endings.fillna("").to_numpy()).sum()
    units = [str(e) for e, share in by_ending.items() if e and (share > 0.5 or is_unit(str(e)))]
    if len(units) > 1:
        raise InputError(f"{name!r} mixes the units {some(units)}: export it in one")
    return units[0] if units else ""
