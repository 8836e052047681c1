"""What only all of a log's times together can settle: the date order and daylight saving."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError
from mbctl.logs.clock import Clock
from mbctl.logs.options import ReadOptions, option
from mbctl.logs.timing.daylight import utc_offsets, zone_of
from mbctl.logs.timing.stamps import CERTAIN, DAY, Stamps

_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Times:
    """Each row's time in evenly running seconds, and what the plant's clock showed."""

    seconds: Floats
    shown: Floats | None = None
    utc_offset: Floats | None = None
    dated: bool = True  # or only the time of day in `shown` is known
    counted: bool = False  # by the log itself, so that zero stays where it is

    def clock(self, time: Floats) -> Clock | None:
        """`time` is `seconds`, from whatever zero the episode has."""
        if self.shown is None or np.isnan(self.shown).any():
            return None
        changes = np.ptp(self.shown - time) > 1
        rows = np.argsort(time) if changes else np.array([time.argmin()])
        offsets = np.full(len(rows), np.nan) if self.utc_offset is None else self.utc_offset[rows]
        return Clock.of(time[rows], self.shown[rows], offsets, dated=self.dated)


def settle(columns: Sequence[Stamps], options: ReadOptions, notes: list[str]) -> list[Times]:
    order, certain = _date_order(columns, notes)
    shown = [each.shown.get(order, each.shown.get(CERTAIN)) for each in columns]
    local = [
        times
        for times, each in zip(shown, columns, strict=True)
        if times is not None and each.dated and each.utc_offset is None and each.seconds is None
    ]
    zone = options.timezone or zone_of(local, notes)

    def settled(written: Stamps, shown: Floats | None) -> Times:
        offset = written.utc_offset
        if written.seconds is not None:
            return Times(seconds=written.seconds, shown=shown, utc_offset=offset, counted=True)
        assert shown is not None
        if not written.dated:
            seconds = _past_midnight(shown)
            return Times(seconds=seconds, shown=seconds if shown.max() < DAY else None, dated=False)
        if offset is not None and np.isnan(offset).any():
            raise InputError("some times have a UTC offset and some have none: export them alike")
        shift = utc_offsets(shown, zone) if offset is None and zone else offset
        return Times(
            seconds=shown if shift is None else shown - shift,
            shown=shown,
            utc_offset=shift if options.timezone else offset,  # a zone that was found is a guess
            dated=certain,
        )

    return [settled(*each) for each in zip(columns, shown, strict=True)]


def _date_order(columns: Sequence[Stamps], notes: list[str]) -> tuple[str, bool]:
    """The order to take, and whether the dates themselves are then certain."""
    unclear = [each for each in columns if each.shown and CERTAIN not in each.shown]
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
    notes.append(f"{question}, so the date is left out; {option('date_order')} keeps it")
    return best[0], False


def _past_midnight(clock: Floats) -> Floats:
    steps = np.diff(clock, prepend=clock[:1])
    direction = -1 if np.median(steps) < 0 else 1
    return clock + direction * DAY * np.cumsum(direction * steps < -DAY / 2)
