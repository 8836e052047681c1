"""What only all of a log's times together can settle: the date order and daylight saving."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mbctl.arrays import Bools, Floats
from mbctl.errors import InputError
from mbctl.logs.clock import Clock
from mbctl.logs.options import ReadOptions, option
from mbctl.logs.stamps import DAY, Stamps

_HOUR = 3600.0
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
# One for each set of rules: zones that share a set change at the same clock time.
_ZONES = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Athens",
    "America/New_York",
    "Australia/Sydney",
    "Pacific/Auckland",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Times:
    """Each row's time in evenly running seconds, and what the plant's clock showed."""

    seconds: Floats
    shown: Floats | None = None
    utc_offset: Floats | None = None
    counted: bool = False  # by the log itself, so that zero stays where it is


def settle(columns: Sequence[Stamps], options: ReadOptions, notes: list[str]) -> list[Times]:
    order, certain = _date_order(columns, notes)
    shown = [each.shown.get(order, each.shown.get("")) for each in columns]
    local = [
        times
        for times, each in zip(shown, columns, strict=True)
        if times is not None and each.dated and each.utc_offset is None and each.seconds is None
    ]
    zone = options.timezone or _zone_of(local, notes)
    settled = []
    for each, times in zip(columns, shown, strict=True):
        offset = each.utc_offset
        if each.seconds is not None or times is None:
            assert each.seconds is not None
            settled.append(
                Times(seconds=each.seconds, shown=times, utc_offset=offset, counted=True)
            )
        elif not each.dated:
            settled.append(Times(seconds=_past_midnight(times)))
        else:
            if offset is not None and np.isnan(offset).any():
                raise InputError(
                    "some times have a UTC offset and some have none: export them alike"
                )
            shift = offset if offset is not None else _utc_offsets(times, zone) if zone else 0.0
            if offset is None and options.timezone:
                offset = np.asarray(shift)
            settled.append(
                Times(seconds=times - shift, shown=times if certain else None, utc_offset=offset)
            )
    return settled


def clock_of(time: Floats, shown: Floats | None, utc_offset: Floats | None) -> Clock | None:
    if shown is None or np.isnan(shown).any():
        return None
    order = np.argsort(time) if np.ptp(shown - time) > 1 else np.array([time.argmin()])
    offsets = np.full(len(time), np.nan) if utc_offset is None else utc_offset
    return Clock.of(time[order], shown[order], offsets[order])


def _date_order(columns: Sequence[Stamps], notes: list[str]) -> tuple[str, bool]:
    """The order to take, and whether the dates themselves are then certain."""
    unclear = [each for each in columns if each.shown and "" not in each.shown]
    orders = [order for order in _ORDERS if all(order in each.shown for each in unclear)]
    if not orders:
        raise InputError("some files put the day first and some the month: export them alike")
    if not unclear or len(orders) == 1:
        return orders[0], True
    example = unclear[0].example
    times = {o: np.unique(np.concatenate([each.shown[o] for each in unclear])) for o in orders}
    steps = {order: np.diff(each) for order, each in times.items()}
    usual = min((np.median(each) for each in steps.values() if len(each)), default=0.0)
    seamless = {order: np.count_nonzero(each <= 3 * usual) for order, each in steps.items()}
    best = [order for order in orders if seamless[order] == max(seamless.values())]
    if len(best) == 1:
        notes.append(f"read {example} {_ORDERS[best[0]]}: only that keeps the sampling continuous")
        return best[0], True
    best = [order for order in best if order != "ymd"]  # few write 26/03/14 for 2026
    if "." in example or all(np.array_equal(times[best[0]], times[order]) for order in best):
        return best[0], True  # and nobody puts the month first with points
    question = f"{example} may have the day or the month first"
    if np.ptp(times[best[0]] // DAY) or len(unclear) < len(columns):
        raise InputError(f"{question}: give {option('date_order')} as dmy or mdy")
    notes.append(f"{question}, so clock times are left out; {option('date_order')} keeps them")
    return best[0], False


def _past_midnight(clock: Floats) -> Floats:
    steps = np.diff(clock, prepend=clock[:1])
    direction = -1 if np.median(steps) < 0 else 1
    return clock + direction * DAY * np.cumsum(direction * steps < -DAY / 2)


def _index(shown: Floats) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.floor(shown).astype("datetime64[s]"))


def _twice(shown: Floats, zone: str) -> Bools:
    return np.asarray(_index(shown).tz_localize(zone, "NaT", "shift_forward").isna())


def _zone_of(columns: list[Floats], notes: list[str]) -> str | None:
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


def _utc_offsets(shown: Floats, zone: str) -> Floats:
    """In the hour that comes twice, the order of the rows tells the first pass from the second."""
    if len(shown) > 1 and np.median(np.diff(shown)) < 0:
        return _utc_offsets(shown[::-1], zone)[::-1]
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
