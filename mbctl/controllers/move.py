"""What every controller takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from mbctl.arrays import Floats
from mbctl.controllers.events import Event
from mbctl.logs.signals import Signals


class Details(NamedTuple):
    plan: dict[str, Floats]
    errors: dict[str, float]
    binding: dict[str, str]


@dataclass(eq=False)
class Move:
    """The inputs to apply now, and an event for each thing that is amiss."""

    inputs: dict[str, float]
    events: tuple[Event, ...] = ()
    # Most callers never ask for the details, and naming them takes as long as a step.
    _name_details: Callable[[], Details] = field(default=lambda: Details({}, {}, {}), repr=False)

    @property
    def ok(self) -> bool:
        return not self.events

    @property
    def status(self) -> str:
        """The events' texts, or "ok"."""
        return "; ".join(event.text for event in self.events) or "ok"

    @property
    def plan(self) -> dict[str, Floats]:
        """By name, over the horizon: inputs from now on, and outputs from the next sample on."""
        return self._details.plan

    @property
    def errors(self) -> dict[str, float]:
        """For each output that was read at this sample, the reading less its prediction."""
        return self._details.errors

    @property
    def binding(self) -> dict[str, str]:
        """For each signal that a limit holds back, which one: "lower", "upper" or "rate"."""
        return self._details.binding

    @cached_property
    def _details(self) -> Details:
        return self._name_details()


class Controller(Protocol):
    @property
    def signals(self) -> Signals: ...

    @property
    def dt(self) -> float:
        """Seconds between calls of `step`."""

    def step(self, reading: Mapping[str, float], *, targets: Mapping[str, Any] | None) -> Move:
        """A controller is also given `forecast=`, but only by a task that offers one."""

    def reset(self) -> None: ...
