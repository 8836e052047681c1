"""Dates and clock times that are written as text."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mbctl.arrays import Floats, Ints
from mbctl.logs.tables.cells import distinct, extract, floats
from mbctl.logs.tables.kinds import DATE
from mbctl.logs.timing.stamps import CERTAIN, DAY, Stamps, since_1970

_FORMATS = {"dmy": ("%d-%m-%Y", "%d-%m-%y"), "mdy": ("%m-%d-%Y", "%m-%d-%y"), "ymd": ("%y-%m-%d",)}
_BEFORE_COLON = r"^[\s\"'=]*(?:(?P<day>.*?)[-T_,@\s]+)?(?P<hour>\d+)$"
_AFTER_COLON = (
    r"(?i)^(?P<minute>[0-5]?\d)(?::(?P<second>[0-6]?\d)(?:[.,:](?P<fraction>\d+))?)?"
    r"[\s\pZ]*(?:(?P<half>[ap])\.?m\.?)?\s*(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?:\s*[a-z]{1,3}[tz]\b| \w+/[\w/]+)?"
    r"(?:,?\s+(?P<day>.*\d))?[\s\"]*$"
)
_WITHOUT_COLONS = (
    (r"[ T_](\d\d?)[-.](\d\d)[-.](\d\d)", r" \1:\2:\3"),
    (r"^(\d{8})[ T_-]?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"^(\d{8})[ T_-]?(\d\d)(\d\d)$", r"\1 \2:\3"),
    (r"^([^:]*[^:\s])\s*$", r"\1 0:00"),
    (r"^[^:]*$", ":"),
)
_MONTHS = {"märz?|mrz": "mar", "mai": "may", "okt": "oct", "dez": "dec"}


def from_text(cells: pa.ChunkedArray, date_order: str | None) -> Stamps:
    """Cut at the first colon, where both halves repeat, so that few distinct texts are parsed.

    `before` and `after` hold the parts of each distinct half; `left` and `right` pick a row's.
    """
    halves = [_halves(chunk) for chunk in cells.cast(pa.string()).fill_null("").chunks]
    left, lefts = distinct(pa.chunked_array([half for half, _ in halves]))
    right, rights = distinct(pa.chunked_array([half for _, half in halves]))
    before, after = extract(lefts, _BEFORE_COLON), extract(rights, _AFTER_COLON)
    clock = _time_of_day(before, left, after, right)

    # The date stands before the clock time, after it, or on both sides (Mar 14 09:50 2026).
    first, firsts = distinct(pa.array(before["day"]))
    last, lasts = distinct(pa.array(after["day"]))
    day, pairs = pd.factorize((first * len(lasts))[left] + last[right])
    days = firsts.array[pairs // len(lasts)] + " " + lasts.array[pairs % len(lasts)]  # type: ignore[operator]
    days = pd.Series(days).str.strip()
    rows_by_day = np.bincount(day[np.isfinite(clock)], minlength=len(days))
    example = days[rows_by_day.argmax()]
    if not example:
        undated = (days == "").to_numpy(bool)[day]
        return Stamps(shown={CERTAIN: np.where(undated, clock, np.nan)}, dated=False)
    midnights, offsets = _midnights(days, rows_by_day, date_order), _utc_offsets(after)
    return Stamps(
        shown={order: each[day] + clock for order, each in midnights.items()},
        utc_offset=None if np.isnan(offsets).all() else offsets[right],
        example=example,
    )


def _halves(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    pieces = pc.split_pattern(text, ":", max_splits=1).flatten()
    if len(pieces) < 2 * len(text):
        bare = pc.invert(pc.match_substring(text, ":"))
        rewritten = text.filter(bare)
        for pattern, replacement in _WITHOUT_COLONS:
            rewritten = pc.replace_substring_regex(rewritten, pattern, replacement)
        return _halves(pc.replace_with_mask(text, bare, rewritten))
    rows = np.arange(0, len(pieces), 2)
    return pieces.take(rows), pieces.take(rows + 1)


def _time_of_day(before: pd.DataFrame, left: Ints, after: pd.DataFrame, right: Ints) -> Floats:
    hour, half = _number(before["hour"]), after["half"].fillna("").str.lower()
    seconds = _number(after["second"]) + _number("0." + after["fraction"])
    seconds += 60 * _number(after["minute"]) + DAY / 2 * (half == "p").to_numpy(bool)
    clock: Floats = (3600 * hour)[left] + seconds[right]
    if (twelve_hours := (half != "").to_numpy(bool)).any():  # 12 AM is midnight
        clock -= DAY / 2 * (twelve_hours[right] & (hour >= 12)[left])
    return clock


def _utc_offsets(after: pd.DataFrame) -> Floats:
    """In seconds; NaN where there is none."""
    size = 3600 * _number(after["hours"]) + 60 * _number(after["minutes"])
    zoned = ((after["sign"] + after["utc"]).fillna("") != "").to_numpy(bool)
    return np.where(zoned, np.where(after["sign"].fillna("") == "-", -size, size), np.nan)


def _midnights(days: pd.Series[str], rows: Ints, date_order: str | None) -> dict[str, Floats]:
    """Each day's start, under every date order that reads as many `rows` as any other."""
    days = days.where(days.str.match(f"(?i:{DATE})$"), "")
    days = days.str.replace(r"^[A-Za-z]+[.,]? +(\d+[-./]\d+[-./])", r"\1", regex=True)  # weekday
    for german, english in _MONTHS.items():
        days = days.str.replace(f"(?i){german}", english, regex=True)
    days = days.str.replace(r"[-./年月日 ]+", "-", regex=True).str.strip("-")
    unclear = days.str.fullmatch(r"\d\d?-\d\d?-\d+")
    clear = _parsed(days.mask(unclear, ""), "mixed")
    if not unclear.any():
        return {CERTAIN: clear}
    by_order = {
        order: np.fmax.reduce([clear, *(_parsed(days, form) for form in forms)])
        for order, forms in _FORMATS.items()
        if date_order in (None, order)
    }
    read = {order: rows[~np.isnan(starts)].sum() for order, starts in by_order.items()}
    return {order: by_order[order] for order in read if read[order] == max(read.values())}


def _parsed(days: pd.Series[str], form: str) -> Floats:
    return since_1970(pd.to_datetime(days, format=form, errors="coerce"))


def _number(digits: pd.Series[str]) -> Floats:
    """An empty text is 0, and NA is NaN."""
    return floats(pa.array("0" + digits))
