"""PI control with optional feed-forward: the baseline that MPC has to beat."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mbctl.controllers.move import Move
from mbctl.logs.signals import Signals


@dataclass(kw_only=True)
class PI:
    """input = feed_forward(reading, target) + gain (error + ∫ error dt / integral_time).

    It drives the first input from the last reading of the first output. The first reading must
    hold the input, from which it starts without a bump.
    """

    signals: Signals
    dt: float
    target: float
    gain: float
    integral_time: float
    limits: tuple[float, float]
    rate_limit: float = math.inf  # per second
    feed_forward: Callable[[Mapping[str, float], float], float] = lambda reading, target: 0.0

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._last: dict[str, float] = {}
        self._target, self._integral = self.target, math.nan

    def step(
        self, reading: Mapping[str, float], *, targets: Mapping[str, Any] | None = None
    ) -> Move:
        name, output = self.signals.inputs[0], self.signals.outputs[0]
        self._last |= {key: value for key, value in reading.items() if math.isfinite(value)}
        self._target = (targets or {}).get(output, self._target)
        applied, forward = self._last[name], self.feed_forward(self._last, self._target)
        if math.isnan(self._integral):
            self._integral = applied - forward
        proportional = self.gain * (self._target - self._last.get(output, self._target))
        wanted = forward + proportional + self._integral
        reach = self.rate_limit * self.dt
        value = min(max(wanted, applied - reach, self.limits[0]), applied + reach, self.limits[1])
        if (wanted - value) * proportional <= 0:  # no winding up against a limit
            self._integral += proportional * self.dt / self.integral_time
        self._last[name] = value
        return Move({name: value})
