"""Quality flags, and the readings that they mark as bad."""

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
