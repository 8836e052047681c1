"""Times that are numbers: Unix times, a spreadsheet's days, and counts in some unit."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError
from mbctl.logs.names import split_unit
from mbctl.logs.options import SECONDS_IN, option
from mbctl.logs.tables.kinds import TIME_NAME
from mbctl.logs.timing.stamps import CERTAIN, DAY, Stamps

_UNIX_UNITS = "s", "ms", "us", "ns"
_UNIX_YEARS = 6e8, 3e9  # seconds: 1989 to 2065
_SHEET_YEARS, _SHEET_1970 = (32000, 60000), 25569  # days: 1987 to 2064
_SPELLINGS = {"n": "ns", "u": "us", "µ": "us", "ms": "ms", "mil": "ms", "min": "min"}


def from_numbers(
    values: Floats, header: str, unit: str, given: str | None, notes: list[str]
) -> Stamps:
    """`unit` is what the file says, and `given` what the user says."""
    known = values[np.isfinite(values)]
    middle = float(np.median(known[:1000])) if len(known) else 0.0
    unit = given or _time_unit(header, unit)
    for name in _UNIX_UNITS:
        if unit in ("", name) and _UNIX_YEARS[0] < middle * SECONDS_IN[name] < _UNIX_YEARS[1]:
            shown = values / round(1 / SECONDS_IN[name])
            return Stamps(shown={CERTAIN: shown}, utc_offset=np.zeros(len(values)))
    recent = _SHEET_YEARS[0] < middle < _SHEET_YEARS[1]
    if recent and (unit == "d" or (not unit and _counts_days(known))):
        notes.append(f"read {header!r} as a spreadsheet's days; {option('time_unit')} overrides")
        shown = (values - _SHEET_1970) * DAY
        whole = np.nanmax(np.abs(shown - np.round(shown))) < 0.1 and _step(known) * DAY > 0.9
        return Stamps(shown={CERTAIN: np.round(shown, 0 if whole else 3)})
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
    return next((u for start, u in _SPELLINGS.items() if spelled.startswith(start)), spelled[:1])


def _counts_days(values: Floats) -> bool:
    """Steps of 0.000694 are minutes counted in days; steps of 0.001 are seconds."""
    step = _step(values)
    seconds, thousandths = step * DAY, step * 1000
    whole = round(seconds) > 0 and abs(seconds - round(seconds)) < 0.1
    even = np.isclose(np.abs(np.diff(values[:1000])), step, rtol=0.1).mean() > 0.2
    return bool(0 < step < 0.05 and whole and even and abs(thousandths - round(thousandths)) > 1e-3)


def _step(values: Floats) -> float:
    return float(np.median(np.diff(np.unique(values)))) if np.ptp(values) else 0.0
