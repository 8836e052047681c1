"""Readings that are none: those flagged as bad, and the numbers that a dead sensor writes."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from mbctl.arrays import Bools, Floats
from mbctl.logs.names import folded
from mbctl.logs.tables.cells import distinct

_GOOD = r"(?:good|ok|gut|valid|true|yes|wahr)"
_BAD = (
    r"bad|uncertain|invalid|fail|error|fault|questionable|doubt|suspect|stale|false|schlecht"
    r"|timeout|no ?data|offline|not ?(?:ok|good|connected)|^(?:e|u|b|no)$"
)
_OPC_GOOD = (192, 219)
_OPC_USABLE = (128, 256)
_INITIAL_VALUE = 133  # Wonderware's flag for the first row of a query, which is good
# Sentinels. A real reading is hardly ever one of the first kind, but may be one of the second.
_SURE = [-99999.9, -9999.99, -9999.9, -999.99, -999.9, -999.25, -999, -88.8, 888.8, 999.9, 9999.9]
_SURE += [sign * (10**digits - 1) for digits in range(4, 11) for sign in (1, -1)]
_LIKELY = [-32768, -32767, -7999, -6999, -3276.8, -327.68, -127, -99.99, -99.9, -99]
_LIKELY += [327.67, 999, 999.99, 3276.7, 6553.5, 6999, 7999, 32767, 65535, 2**31 - 1, 2**32 - 1]
_MOST_MARKS = 12
_HUGE = 1e29  # and beyond: the largest number of some type, or an instrument's overload


def looks_like_flags(name: str, sample: Sequence[str]) -> bool:
    cells = {cell.lower().removesuffix(".0") for cell in sample if cell}
    if "192" in cells or any(re.match(r"good|bad|ok$|gut$", cell) for cell in cells):
        return len(cells) < 12
    return (
        bool(cells)
        and cells <= {"0", "1", "true", "false"}
        and bool(re.search("valid|question", name))
    )


def flagged_bad(
    flags: pa.ChunkedArray, header: str, values: Floats, good: Sequence[str]
) -> tuple[Bools, list[str]]:
    """Which readings are bad, and the flags that say so. An empty flag says nothing."""
    rows, texts = distinct(flags)
    texts = texts.str.strip().str.replace(r"[.,]0$", "", regex=True)
    words = texts.str.lower()
    codes = np.array([_code(word) for word in words])
    if good:
        bad = ~words.isin([str(flag).lower() for flag in good]).to_numpy(bool)
    elif "questionable" in folded(header):
        bad = words.isin(["true", "1", "yes"]).to_numpy(bool)
    elif np.isnan(codes).all():
        praised = words.str.match(_GOOD).to_numpy(bool)
        bad = ~praised if praised.any() else words.str.contains(_BAD).to_numpy(bool)
    elif ((codes >= _OPC_GOOD[0]) & (codes <= _OPC_GOOD[1])).any():
        bad = ~((codes >= _OPC_USABLE[0]) & (codes < _OPC_USABLE[1]))
    elif re.search("valid|good", folded(header)):
        bad = codes != 1
    else:  # 0 is good in some systems and bad in others, but only good readings vary
        variety = pd.Series(values).groupby(rows).nunique().to_numpy()
        liveliest = codes[np.where(np.isnan(codes), -1, variety).argmax()]
        bad = (codes != liveliest) & (codes != _INITIAL_VALUE)
    bad = bad & (words != "").to_numpy(bool)
    return bad[rows], texts[bad].tolist()


def _code(word: str) -> float:
    try:
        return float.fromhex(word) if word.startswith("0x") else float(word.replace(",", "."))
    except ValueError:
        return np.nan


def sentinels(values: Floats) -> list[float]:
    """Well-known marks of a dead sensor, where they lie far from the signal's other readings."""
    found, others = list[float](), values
    while True:  # from both ends inwards
        low, high = ends = np.array([f.reduce(others, initial=np.nan) for f in (np.fmin, np.fmax)])
        suspect = _among(ends, _SURE + _LIKELY)
        if not suspect.any() or len(found) > _MOST_MARKS:
            break
        found += ends[suspect].tolist()
        others = others[~np.isin(others, ends[suspect])]
    marks = np.array(found)
    sure = _among(marks, _SURE)
    if found and not np.isnan(low):
        gaps = np.maximum(low - marks, marks - high)
        shares = gaps / np.minimum(np.abs(marks), _HUGE)
        varied = ((others > low) & (others < high)).any()
        likely = varied & (shares > 0.5) & (gaps > 2 * (high - low))
        sure = likely | (sure & (shares > 0.1) & ((shares > 0.5) | (gaps > high - low)))
    return list(marks[sure])


def _among(values: Floats, marks: Sequence[float]) -> Bools:
    """To the precision of the 32-bit numbers that many loggers keep."""
    single = np.clip(values, -_HUGE, _HUGE).astype(np.float32)
    return np.isin(single, np.array([*marks, -_HUGE, _HUGE], np.float32))
