"""Cells as numbers: decimal commas, thousands, glued units, on/off and status words."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from mbctl.arrays import Floats
from mbctl.errors import InputError
from mbctl.logs.names import is_unit
from mbctl.logs.options import option
from mbctl.logs.tables.cells import Cells, distinct, extract, floats
from mbctl.wording import counted, some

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
    switched: bool = False  # They were written as one of two states, such as on and off.


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells prove: 1,5 and 0,125 and 1.234,5 do, but 1,234 does not."""
    text = "\n".join(cells)
    points, commas = _proofs(text, ".", ","), _proofs(text, ",", ".")
    return None if points == commas == 0 else "." if points >= commas else ","


def _proofs(text: str, mark: str, other: str) -> int:
    """How many lines hold a number in which `mark` cannot be counting thousands."""
    by_its_left = rf"(?:0|\d{{4,}}|\d+(?:[{other}'\xa0\u202f]\d{{3}})+)?[{mark}]\d+"
    by_its_right = rf"\d+[{mark}](?:\d\d?|\d{{4,}})"
    exponent, unit = r"(?:[eE][-+]?\d+)?", r"(?: ?[^\d.,:\n][^:\n]*)?"
    return len(re.findall(rf"(?m)^[-+]?(?:{by_its_left}|{by_its_right}){exponent}{unit}$", text))


def to_numbers(cells: Cells, decimal: str | None, name: str) -> Numbers:
    """NaN where a cell holds no number. `decimal` is None if the file has not shown its mark."""
    values, odd = np.require(cells.values, requirements="W"), cells.odd
    if not len(odd):
        return Numbers(values, switched=cells.boolean)
    codes, texts = distinct(cells.texts)
    texts = texts.str.normalize("NFKC").str.replace("\u2212", "-").str.strip(' \t"\x00')
    counts, numeric = np.bincount(codes), texts.str.match(r"[-+]?[.,]?\d").to_numpy(bool)
    read, unit, notes = np.full(len(texts), np.nan), "", list[str]()
    if numeric.any():
        decimal = decimal or _proven_mark(texts, values, name)
        shares = counts[numeric] / (len(odd) + np.count_nonzero(~np.isnan(values)))
        read[numeric], unit = _spelled(texts[numeric], shares, decimal, name, notes)
    states = np.array([_STATES.get(text.lower(), np.nan) for text in texts])
    switched = not np.isnan(states).all() and is_binary(np.append(values, read))
    if switched:
        notes.append(f"read {some(texts[~np.isnan(states)])} as 1 for on and 0 for off")
        read = np.fmax(read, states)
    values[odd] = read[codes]
    if (words := np.isnan(read) & (texts != "").to_numpy(bool)).any():
        listed = some(repr(word[:30]) for word in dict.fromkeys(texts[words]))
        if counts[words & numeric].sum() > np.count_nonzero(~np.isnan(values)):
            raise InputError(f"cannot read {name!r} as numbers: it holds {listed}")
        notes.append(f"{counted(counts[words].sum(), 'cell')} of {listed} taken as missing")
    return Numbers(values, unit, notes, switched)


def is_binary(values: Floats) -> bool:
    """Whether each value is 0, 1 or missing."""
    return bool(np.isin(np.nan_to_num(values), (0, 1)).all())


def _spelled(
    texts: "pd.Series[str]", shares: Floats, decimal: str, name: str, notes: list[str]
) -> tuple[Floats, str]:
    """Numbers with thousands marks or a unit, and that unit."""
    pointed = texts.str.translate(str.maketrans(",.", ".,")) if decimal == "," else texts
    parts = extract(pointed, _CELL)
    unit = _glued_unit(parts["unit"], shares, name)
    numbers = parts["number"].where(parts["unit"].isin(["", unit]))
    commas = numbers.str.contains(",", na=False)
    if (commas & ~numbers.str.fullmatch(_GROUPED, na=False)).any():  # decimal marks after all
        numbers = numbers.str.replace(r"^([^.,]*),(\d+(?:[eE].*)?)$", r"\1.\2", regex=True)
    elif commas.any():
        notes.append(f"read {texts.iloc[commas.argmax()]} and the like as thousands")
    numbers = numbers.str.replace(r"[,' ]|^\+", "", regex=True)
    return floats(pa.array(numbers, pa.string())), unit


def _proven_mark(texts: "pd.Series[str]", plain: Floats, name: str) -> str:
    unclear = texts[texts.str.match(r"[-+]?\d+,\d")]
    mark = decimal_mark(unclear[:1000]) or ("." if (plain % 1 > 0).any() else None)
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
