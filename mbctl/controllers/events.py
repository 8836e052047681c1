"""What a move can say was amiss."""

from enum import IntEnum
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

Kind = Literal[
    "implausible",
    "frozen",
    "unread",
    "not_following",
    "returning",
    "above_limit",
    "below_limit",
    "out_of_reach",
    "mispredicted",
    "beyond_data",
    "edge_of_data",
    "bad_target",
    "bad_forecast",
    "estimator_failed",
    "solver_failed",
    "not_converged",
    "over_budget",
]


class Event(NamedTuple):
    """`kind` is for programs and `text` for people. `signal` is None for the whole controller."""

    kind: Kind
    signal: str | None
    text: str


class Flag(IntEnum):
    """Kernels raise a signal's events as these bits, in an array by `Signals.names`."""

    RETURNING = 1 << 0
    ABOVE = 1 << 1
    BELOW = 1 << 2
    IMPLAUSIBLE = 1 << 3
    FROZEN = 1 << 4
    NOT_FOLLOWING = 1 << 5
    READBACK_FAILED = 1 << 6
    OVERDUE = 1 << 7
    ASSUMED = 1 << 8
    BAD_TARGET = 1 << 9
    BAD_FORECAST = 1 << 10
    OUT_OF_REACH = 1 << 11
    MISPREDICTED = 1 << 12
    BEYOND_DATA = 1 << 13
    AT_EDGE = 1 << 14


_EVENTS: dict[Flag, tuple[Kind, str]] = {
    Flag.RETURNING: ("returning", "{} is outside its limits: returning at the full rate"),
    Flag.ABOVE: ("above_limit", "{} is or will be above its upper limit"),
    Flag.BELOW: ("below_limit", "{} is or will be below its lower limit"),
    Flag.IMPLAUSIBLE: ("implausible", "ignored an implausible reading of {}"),
    Flag.FROZEN: ("frozen", "ignored {}, which seems frozen"),
    Flag.NOT_FOLLOWING: ("not_following", "{} is not following its command"),
    Flag.READBACK_FAILED: ("not_following", "{} seems to act, but its readback is not following"),
    Flag.OVERDUE: ("unread", "{} has not been read for unusually long: running on the model"),
    Flag.ASSUMED: ("unread", "{} has not been read: assuming its usual value"),
    Flag.BAD_TARGET: ("bad_target", "ignored a target of {} that is not finite"),
    Flag.BAD_FORECAST: ("bad_forecast", "ignored an implausible forecast of {}"),
    Flag.OUT_OF_REACH: ("out_of_reach", "the target of {} is out of reach"),
    Flag.MISPREDICTED: ("mispredicted", "{} keeps departing from the model's prediction"),
    Flag.BEYOND_DATA: ("beyond_data", "{} is outside the range of the model's data"),
    Flag.AT_EDGE: ("edge_of_data", "{} is held at the edge of the model's data"),
}


@lru_cache(64)  # most events last for many samples
def raised(flags: bytes, names: tuple[str, ...]) -> tuple[Event, ...]:
    """The events in the bytes of an array of `Flag` bits."""
    return tuple(
        Event(kind, name, words.format(name))
        for name, bits in zip(names, np.frombuffer(flags, np.int64).tolist(), strict=True)
        for flag, (kind, words) in (_EVENTS.items() if bits else ())
        if bits & flag
    )
