"""Daylight saving: finding it in local clock times, and taking it out."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mbctl.arrays import Bools, Floats
from mbctl.errors import InputError
from mbctl.logs.options import option

_HOUR = 3600.0
# One for each set of rules: zones that share a set change at the same clock time.
_ZONES = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Athens",
    "America/New_York",
    "Australia/Sydney",
    "Pacific/Auckland",
)


def _index(shown: Floats) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.floor(shown).astype("datetime64[s]"))


def _twice(shown: Floats, zone: str) -> Bools:
    return np.asarray(_index(shown).tz_localize(zone, "NaT", "shift_forward").isna())


def zone_of(columns: list[Floats], notes: list[str]) -> str | None:
    """A zone whose clocks change just where these times skip an hour or run through one twice."""
    for shown in columns:
        for zone, before in _changes(shown):
            if not any(_skipped(each, zone).any() for each in columns):
                notes.append(
                    f"took the jump after {before} for a daylight-saving change; "
                    f"{option('timezone')} overrides"
                )
                return zone
    return None


def _changes(shown: Floats) -> Iterator[tuple[str, pd.Timestamp]]:
    steps = np.diff(shown)
    if 2 * np.count_nonzero(steps < 0) > len(steps):
        shown, steps = shown[::-1], -steps[::-1]
    if not ((steps < 0) | (steps > _HOUR)).any() or np.mean(steps < 0) > 0.05:
        return
    usual = np.median(np.abs(steps))
    skips = np.flatnonzero((steps > max(_HOUR, 1.5 * usual)) & (steps <= _HOUR + 2 * usual))
    returns = np.flatnonzero((steps < 0) & (steps >= -_HOUR))
    for zone in _ZONES:
        forward = skips[_skipped(shown[skips] + steps[skips] / 2, zone)]
        back = returns[_twice(shown[returns], zone) & _twice(shown[returns + 1], zone)]
        if rows := [*forward, *back]:
            yield zone, _index(shown[rows])[0]


def _skipped(shown: Floats, zone: str) -> Bools:
    return np.asarray(_index(shown).tz_localize(zone, True, "NaT").isna())


def utc_offsets(shown: Floats, zone: str) -> Floats:
    """In the hour that comes twice, the order of the rows tells the first pass from the second."""
    if len(shown) > 1 and np.median(np.diff(shown)) < 0:
        return utc_offsets(shown[::-1], zone)[::-1]
    local = _index(shown)
    summer = np.ones(len(shown), bool)
    twice = np.flatnonzero(_twice(shown, zone))
    if len(twice) and np.mean(np.diff(shown) < 0) > 0.2:
        raise InputError(f"{local[twice[0]]} comes twice in {zone}, and the rows are not in order")
    summer[twice[1:]] = shown[twice[1:]] > np.maximum.accumulate(shown[twice])[:-1]
    zoned = local.tz_localize(zone, summer, "NaT")
    if zoned.hasnans:
        raise InputError(
            f"{local[zoned.isna()][0]} is no time in {zone}: check {option('timezone')}"
        )
    return np.asarray((local - zoned.tz_convert(None)).total_seconds(), np.float64)
