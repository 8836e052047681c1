"""A time column as seconds: dates with clock times, Unix and spreadsheet times, plain numbers."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mbctl.arrays import Bools, Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.cells import distinct, extract, floats
from mbctl.logs.layout import DATE, TIME_NAME
from mbctl.logs.names import split_unit
from mbctl.logs.options import SECONDS_IN, option

DAY = 86400.0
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
_UNITS = {"n": "ns", "u": "us", "µ": "us", "ms": "ms", "mil": "ms", "min": "min"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Stamps:
    """Each row's time as written. NaN is a time that cannot be read."""

    seconds: Floats | None = None  # where the log counts them
    shown: dict[str, Floats] = field(default_factory=dict)  # seconds after 1970, by date order
    utc_offset: Floats | None = None
    dated: bool = True  # or `shown` holds times of day only
    example: str = ""

    def __getitem__(self, rows: Ints | Bools) -> Stamps:
        return Stamps(
            seconds=None if self.seconds is None else self.seconds[rows],
            shown={order: shown[rows] for order, shown in self.shown.items()},
            utc_offset=None if self.utc_offset is None else self.utc_offset[rows],
            dated=self.dated,
            example=self.example,
        )

    @property
    def readable(self) -> Bools:
        times = self.shown.values() if self.seconds is None else [self.seconds]
        return np.logical_and.reduce([np.isfinite(each) for each in times])  # type: ignore[no-any-return]


def from_datetimes(cells: pa.ChunkedArray) -> Stamps:
    utc = _since_1970(cells.to_pandas().dt.tz_convert(None) if cells.type.tz else cells.to_pandas())
    if not cells.type.tz:
        return Stamps(shown={"": utc})
    shown = _since_1970(cells.to_pandas().dt.tz_localize(None))
    return Stamps(shown={"": shown}, utc_offset=shown - utc)


def from_text(cells: pa.ChunkedArray, date_order: str | None) -> Stamps:
    """Cut at the first colon, where both halves repeat, so that few distinct texts are parsed."""
    chunks = [_halves(chunk) for chunk in cells.cast(pa.string()).fill_null("").chunks]
    (left, lefts), (right, rights) = (
        distinct(pa.chunked_array(h)) for h in zip(*chunks, strict=True)
    )
    before, after = extract(lefts, _BEFORE_COLON), extract(rights, _AFTER_COLON)

    hour, half = _number(before["hour"]), after["half"].fillna("").str.lower()
    seconds = _number(after["second"]) + _number("0." + after["fraction"])
    seconds += 60 * _number(after["minute"]) + DAY / 2 * (half == "p").to_numpy(bool)
    clock = (3600 * hour)[left] + seconds[right]
    if (halved := (half != "").to_numpy(bool)).any():
        clock -= DAY / 2 * (halved[right] & (hour >= 12)[left])

    (first, firsts), (last, lasts) = (distinct(pa.array(part["day"])) for part in (before, after))
    day, pairs = pd.factorize((first * len(lasts))[left] + last[right])
    days = firsts.array[pairs // len(lasts)] + " " + lasts.array[pairs % len(lasts)]  # type: ignore[operator]
    days = pd.Series(days).str.strip()
    timed = np.bincount(day[np.isfinite(clock)], minlength=len(days))
    example = days[timed.argmax()]
    if not example:
        return Stamps(
            shown={"": np.where((days == "").to_numpy(bool)[day], clock, np.nan)}, dated=False
        )
    offset = 3600 * _number(after["hours"]) + 60 * _number(after["minutes"])
    offset *= np.where(after["sign"].fillna("") == "-", -1, 1)
    zoned = ((after["sign"] + after["utc"]).fillna("") != "").to_numpy(bool)
    return Stamps(
        shown={order: each[day] + clock for order, each in _days(days, timed, date_order).items()},
        utc_offset=np.where(zoned, offset, np.nan)[right] if zoned.any() else None,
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


def _days(texts: pd.Series[str], rows: Ints, date_order: str | None) -> dict[str, Floats]:
    """Each day's start, under every date order that reads as many rows as any other."""
    texts = texts.where(texts.str.match(f"(?i:{DATE})$"), "")
    digits = texts.str.replace(r"^[A-Za-z]+[.,]? +(\d+[-./]\d+[-./])", r"\1", regex=True)
    for german, english in _MONTHS.items():
        digits = digits.str.replace(f"(?i){german}", english, regex=True)
    digits = digits.str.replace(r"[-./年月日 ]+", "-", regex=True).str.strip("-")
    short = digits.str.fullmatch(r"\d\d?-\d\d?-\d+")
    plain = _since_1970(pd.to_datetime(digits.mask(short, ""), format="mixed", errors="coerce"))
    if not short.any():
        return {"": plain}
    days = {
        order: np.fmax.reduce(
            [
                plain,
                *(_since_1970(pd.to_datetime(digits, format=f, errors="coerce")) for f in forms),
            ]
        )
        for order, forms in _FORMATS.items()
        if date_order in (None, order)
    }
    read = {order: rows[~np.isnan(starts)].sum() for order, starts in days.items()}
    return {order: starts for order, starts in days.items() if read[order] == max(read.values())}


def from_numbers(
    values: Floats, header: str, unit: str, given: str | None, notes: list[str]
) -> Stamps:
    """`unit` is what the file says, and `given` what the user says."""
    known = values[np.isfinite(values)]
    middle = float(np.median(known[:1000])) if len(known) else 0.0
    unit = given or _time_unit(header, unit)
    for name in [unit] if unit else ["s", "ms", "us", "ns"]:
        if name in ("s", "ms", "us", "ns") and 6e8 < middle * SECONDS_IN[name] < 3e9:
            shown = values / round(1 / SECONDS_IN[name])
            return Stamps(shown={"": shown}, utc_offset=np.zeros(len(values)))
    if 32000 < middle < 60000 and (unit == "d" or (not unit and _counts_days(known))):
        notes.append(f"read {header!r} as a spreadsheet's days; {option('time_unit')} overrides")
        shown = (values - 25569) * DAY
        whole = np.nanmax(np.abs(shown - np.round(shown))) < 0.1 and _step(known) * DAY > 0.9
        return Stamps(shown={"": np.round(shown, 0 if whole else 3)})
    if unit in ("", "s"):
        return Stamps(seconds=values)
    notes.append(f"converted {header!r} from {unit} to seconds")
    return Stamps(seconds=np.round(values * SECONDS_IN[unit], 9))


def _time_unit(header: str, unit: str) -> str:
    name, bracketed = split_unit(header)
    written = (bracketed or unit).lower().replace("μ", "µ")
    parts = TIME_NAME.fullmatch(f"t {written}" if written else name)
    if written and not parts and written not in ("-", "milliseconds"):
        raise InputError(f"unknown unit {written!r} of {header!r}: give {option('time_unit')}")
    spelled = ((parts["unit"] or parts["bare"] or "") if parts else written.strip("-")).lower()
    return next((u for start, u in _UNITS.items() if spelled.startswith(start)), spelled[:1])


def _counts_days(values: Floats) -> bool:
    """Steps of 0.000694 are minutes counted in days; steps of 0.001 are seconds."""
    step = _step(values)
    seconds, thousandths = step * DAY, step * 1000
    whole = round(seconds) > 0 and abs(seconds - round(seconds)) < 0.1
    even = np.isclose(np.abs(np.diff(values[:1000])), step, rtol=0.1).mean() > 0.2
    return bool(0 < step < 0.05 and whole and even and abs(thousandths - round(thousandths)) > 1e-3)


def _step(values: Floats) -> float:
    return float(np.median(np.diff(np.unique(values)))) if np.ptp(values) else 0.0


def _number(digits: pd.Series[str]) -> Floats:
    """An empty text is 0, and NA is NaN."""
    return floats(pa.array("0" + digits))


def _since_1970(times: pd.Series[pd.Timestamp]) -> Floats:
    return np.asarray(
        (times.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    )
