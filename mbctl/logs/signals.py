"""The names and roles of a plant's signals."""

from collections import Counter

import msgspec

from mbctl.errors import InputError
from mbctl.logs.names import with_unit

RESERVED = ("time", "episode")


class Signals(msgspec.Struct, frozen=True, kw_only=True):
    """We choose the `inputs`; `disturbances` are measured but not ours; `outputs` respond.

    `bounds` are limits that a signal cannot pass, and `levels` are the only values that a
    discrete input takes. Both hold only what the plant declares, or a log by writing on and off.
    """

    inputs: tuple[str, ...] = ()
    disturbances: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    units: dict[str, str] = {}
    bounds: dict[str, tuple[float, float]] = {}
    levels: dict[str, tuple[float, ...]] = {}

    def __post_init__(self) -> None:
        for name, count in Counter(self.names).items():
            if count > 1:
                raise InputError(f"signal {name!r} is named twice; each signal has one role")
            if name in RESERVED:
                raise InputError(f"{name!r} is a column of every log and cannot name a signal")

    @property
    def drivers(self) -> tuple[str, ...]:
        """Inputs, then disturbances: the order of a model's `u`."""
        return (*self.inputs, *self.disturbances)

    @property
    def names(self) -> tuple[str, ...]:
        """Drivers, then outputs: the order of a log's columns."""
        return (*self.drivers, *self.outputs)

    def label(self, name: str) -> str:
        """The name with its unit, for an axis or a table."""
        return with_unit(name, self.units.get(name))
