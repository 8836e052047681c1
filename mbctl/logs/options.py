"""What a user can say about a file where the file does not say it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from zoneinfo import ZoneInfo

from mbctl.errors import InputError, require_by_name, require_known

SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_CHOICES = {
    "time_unit": tuple(SECONDS_IN),
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": (".", ","),
    "duplicates": ("first", "last", "mean", "spread"),
}


def _option(text: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each is a keyword of `read_log`, and an option of every command that reads a log."""

    time: str | None = _option("The time column, where it is not evident.")
    time_unit: str | None = _option("Of a time column of numbers: ns, us, ms, s, min, h or d.")
    date_order: str | None = _option("How to read 01/02/03: dmy, mdy or ymd.")
    timezone: str | None = _option("Of local clock times, such as Europe/Berlin or UTC.")
    decimal: str | None = _option("The decimal mark: . or ,")
    encoding: str | None = _option("Where it is none of UTF-8, UTF-16 and Windows-1252.")
    sheet: str | None = _option("The worksheet that holds the log.")
    duplicates: str | None = _option("For two values at one time: first, last, mean or spread.")
    units: Mapping[str, str] = field(
        default_factory=dict, metadata={"help": "By signal, as in air=m3/s,o2=%."}
    )
    missing: Sequence[float] = _option("A number that stands for no reading. Repeatable.", ())
    good: Sequence[str] = _option("A quality flag that marks a good reading. Repeatable.", ())
    drop_frozen: bool = _option("Make the readings of a frozen sensor missing.", False)
    as_is: bool = _option("Keep sentinels, repeated values, outages and each tag's times.", False)

    def __post_init__(self) -> None:
        require_by_name(units=self.units)
        for name, choices in _CHOICES.items():
            if getattr(self, name) is not None:
                require_known([getattr(self, name)], choices, name)
        for name, look_up in (("encoding", "".encode), ("timezone", ZoneInfo)):
            try:
                if getattr(self, name) is not None:
                    look_up(getattr(self, name))
            except (LookupError, ValueError, OSError) as error:
                raise InputError(f"unknown {name} {getattr(self, name)!r}") from error


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def option(name: str) -> str:
    """An option as a message names it, for Python and for the command line."""
    return f"{name}= ({flag(name)})"
