"""What every controller takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from mbctl.arrays import Floats
from mbctl.logs.signals import Signals


@dataclass(eq=False)
class Move:
    """The inputs to apply now. `status` is "ok", or says what went wrong and what was done."""

    inputs: dict[str, float]
    status: str = "ok"
    _plan: Callable[[], dict[str, Floats]] = field(default=dict, repr=False)

    @cached_property
    def plan(self) -> dict[str, Floats]:
        """By name, over the horizon: inputs from now on, and outputs from the next sample on."""
        return self._plan()


class Controller(Protocol):
    @property
    def signals(self) -> Signals: ...

    @property
    def dt(self) -> float:
        """Seconds between calls of `step`."""

    def step(self, reading: Mapping[str, float], *, targets: Mapping[str, Any] | None) -> Move:
        """A controller is also given `forecast=`, but only by a task that offers one."""

    def reset(self) -> None: ...
