"""What happens to the furnace in an episode, and how it is measured."""

from __future__ import annotations

from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_known
from mbctl.models.furnace import furnace

QUALITY = ("air_demand", "heating_value")  # of the coal: the twin's constants that drift

Points = Annotated[tuple[tuple[float, float], ...], Meta(min_length=1)]
"""(second, value) pairs in order of time."""


class Sensor(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    variance: Annotated[float, Meta(ge=0)] = 0.0  # of the noise, in the signal's units
    arrival: Annotated[float, Meta(ge=0, le=1)] = 1.0  # the chance of a reading in each second
    dead_time: Annotated[float, Meta(ge=0)] = 0.0  # seconds


ANALYSER = Sensor(variance=5e-3, arrival=0.2, dead_time=10.0)


class Scenario(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults are the full control scenario. An episode starts steady, on target.

    `coal` ramps between its points; the others step at theirs. `air_demand` and `heating_value`
    are the coal's quality, as factors on the nominal values. The controller is told the coal and
    the target for the next `preview` seconds.
    """

    duration: Annotated[int, Meta(gt=0, le=10_000_000)] = 1800
    coal: Points = ((200, 74.5), (260, 62), (700, 62), (760, 78), (1200, 78), (1260, 68))
    target: Points = ((0, 3.2), (450, 3.5), (1000, 2.9), (1400, 3.2))
    air_demand: Points = ((0, 1.0), (900, 1.02), (1600, 0.99))
    heating_value: Points = ((0, 1.0),)
    preview: Annotated[int, Meta(ge=0)] = 0
    sensors: dict[str, Sensor] = msgspec.field(default_factory=lambda: {"o2": ANALYSER})

    def __post_init__(self) -> None:
        require_known(self.sensors, furnace().signals.outputs, "sensor")
        for name in ("coal", "target", *QUALITY):
            points = np.array(getattr(self, name))
            if not np.isfinite(points).all() or (np.diff(points[:, 0]) <= 0).any():
                raise InputError(f"the points of {name!r} must be finite and in order of time")

    def with_dead_time(self, seconds: float) -> Scenario:
        """The same scenario with another dead time in the oxygen analyser."""
        if not seconds >= 0:
            raise InputError(f"a dead time cannot be {seconds}")
        analyser = msgspec.structs.replace(self.sensors["o2"], dead_time=seconds)
        return msgspec.structs.replace(self, sensors={**self.sensors, "o2": analyser})

    def explored(self, rng: np.random.Generator) -> Scenario:
        """The same sensors under a random load and nominal coal, for identification."""
        ramps = self.duration // 60 + 1
        times = np.cumsum(rng.uniform((20, 10), (100, 60), (ramps, 2)))  # hold, ramp, hold, ...
        levels = [rng.uniform(60, 79)]
        for _ in range(ramps):
            levels.append(rng.uniform(max(levels[-1] - 9, 59), min(levels[-1] + 9, 80)))
        coal = tuple(zip(times.tolist(), np.repeat(levels, 2)[1:-1].tolist(), strict=True))
        return msgspec.structs.replace(
            self, coal=coal, air_demand=((0, 1.0),), heating_value=((0, 1.0),)
        )

    def series(self, name: str) -> Floats:
        """The value of a schedule at each second, the last included."""
        times, values = np.array(getattr(self, name), float).T
        seconds = np.arange(self.duration + 1)
        if name == "coal":
            return np.asarray(np.interp(seconds, times, values))
        return np.asarray(values[np.maximum(np.searchsorted(times, seconds, "right") - 1, 0)])
