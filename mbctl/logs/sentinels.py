"""The numbers that dead sensors write, in a log and in a controller's readings alike."""

import numpy as np

from mbctl.arrays import Bools, Floats

_HUGE = 1e29  # This and more is the largest number of some type, or an instrument's overload.
_MOST_MARKS = 12
# A real reading is hardly ever one of the first kind, but may be one of the second.
_SURE = [-99999.9, -9999.99, -9999.9, -999.99, -999.9, -999.25, -999, -88.8, 888.8, 999.9, 9999.9]
_SURE += [sign * (10**digits - 1) for digits in range(4, 11) for sign in (1, -1)] + [-_HUGE, _HUGE]
_LIKELY = [-65535, -32768, -32767, -7999, -6999, -3276.8, -327.68, -127, -99.99, -99.9, -99, 327.67]
_LIKELY += [999, 999.99, 3276.7, 6553.5, 6999, 7999, 32767, 32768, 65535, 2**31 - 1, 2**32 - 1]

SENTINELS = np.array(_SURE + _LIKELY, np.float32)
"""They are compared to the precision of the 32-bit numbers that many loggers keep."""


def is_sentinel(values: Floats) -> Bools:
    return np.isin(_single(values), SENTINELS)


def _single(values: Floats) -> Floats:
    return np.asarray(np.clip(values, -_HUGE, _HUGE), np.float32)


def sentinels_in(values: Floats) -> list[float]:
    """Well-known marks of a dead sensor, where they lie far from the signal's other readings."""
    found, others = list[float](), values
    while True:  # from both ends inwards
        low, high = ends = np.array([f.reduce(others, initial=np.nan) for f in (np.fmin, np.fmax)])
        suspect = is_sentinel(ends)
        if not suspect.any() or len(found) > _MOST_MARKS:
            break
        found += ends[suspect].tolist()
        others = others[~np.isin(others, ends[suspect])]
    marks = np.array(found)
    sure = np.isin(_single(marks), np.array(_SURE, np.float32))
    if found and not np.isnan(low):
        gaps = np.maximum(low - marks, marks - high)
        shares = gaps / np.minimum(np.abs(marks), _HUGE)
        varied = ((others > low) & (others < high)).any()
        likely = varied & (shares > 0.5) & (gaps > 2 * (high - low))
        sure = likely | (sure & (shares > 0.1) & ((shares > 0.5) | (gaps > high - low)))
    return list(marks[sure])
