"""`Dynamics`: equations with their numbers and dead times."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.kernel.machine import Tape
from mbctl.kernel.record import record
from mbctl.logs.signals import Signals
from mbctl.system.equations import Equations
from mbctl.system.loads import Loads
from mbctl.system.spread import Spread


def _unset() -> Any:
    return field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Dynamics:
    """All that it takes to run a plant's model, in physical units.

    The equations' u is a vector of channels. Channel c carries driver `channels[c]`, which arrives
    `driver_delays[c]` seconds late. By default each driver has one, in order, but a driver may have
    several or none. Output i is read `output_delays[i]` seconds late.

    `play` is the gap that each driver crosses before it acts, in a run over a log. A controller and
    the exports leave it out, because inside the gap nothing has a derivative.

    `noise` is each output's standard deviation and `state_noise` that of each state's error over
    one step; both are 0 where unknown. `state_is_measured` says that a full row of outputs is the
    state, with no noise to speak of. `loads` are the unmeasured ones that a fit found.
    """

    signals: Signals
    dt: float
    equations: Equations
    parameters: Floats
    state_spread: Spread
    driver_spread: Spread
    output_spread: Spread
    channels: Ints = _unset()
    driver_delays: Floats = _unset()
    output_delays: Floats = _unset()
    play: Floats = _unset()
    noise: Floats = _unset()
    state_noise: Floats = _unset()
    state_is_measured: bool = False
    loads: Loads | None = None

    def __post_init__(self) -> None:
        if not 0 < self.dt < np.inf:
            raise InputError(f"the sample time must be positive, not {self.dt}")
        n, m, p = self.sizes
        channels = np.asarray(self.channels) if len(self.channels) else np.arange(m)
        if channels.ndim != 1 or not np.isin(channels, np.arange(m)).all():
            raise InputError(f"each of a model's channels must be one of its {m} drivers")
        object.__setattr__(self, "channels", channels.astype(np.int64))
        for name, size in {
            "driver_delays": len(channels),
            "output_delays": p,
            "play": m,
            "noise": p,
            "state_noise": n,
        }.items():
            if not len(getattr(self, name)):
                object.__setattr__(self, name, np.zeros(size))
            _require_numbers(name, getattr(self, name), size)
        _require_numbers("parameters", self.parameters, self.equations.parameter_count)
        for part, size in (
            (self.state_spread, n),
            (self.driver_spread, m),
            (self.output_spread, p),
            (self.loads, p),
        ):
            for name, values in vars(part).items() if part else ():
                _require_numbers(name, values, size)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of states, drivers and outputs."""
        return self.equations.states, len(self.signals.drivers), len(self.signals.outputs)

    @property
    def point_sizes(self) -> tuple[int, int]:
        """The sizes of the equations' x and u: the numbers of states and channels."""
        return self.equations.states, len(self.channels)

    @property
    def point_spread(self) -> Spread:
        """Where the equations' x and u usually lie, end to end."""
        return Spread.joined(self.state_spread, self.driver_spread[self.channels])

    @cached_property
    def step_tape(self) -> Tape:
        """(x, u, h) -> the state h seconds later."""
        return record(self.equations.step, (*self.point_sizes, 1), self.parameters)

    @cached_property
    def output_tape(self) -> Tape:
        """(x, u) -> y."""
        return record(self.equations.output, self.point_sizes, self.parameters)

    def members(self) -> list[Self]:
        """An ensemble's members as models of their own; any other model is its only member."""
        if self.equations.members == (self.equations,):
            return [self]
        found, state, offset = [], 0, 0
        for member in self.equations.members:
            states = slice(state, state := state + member.states)
            weights = slice(offset, offset := offset + member.parameter_count)
            found.append(
                replace(
                    self,
                    equations=member,
                    parameters=self.parameters[weights],
                    state_spread=self.state_spread[states],
                    state_noise=self.state_noise[states],
                )
            )
        return found

    def with_numbers(self, **fields: Any) -> Self:
        """A copy with the same equations and other `fields`, which spares recording them again."""
        for name, values in fields.items():
            if isinstance(values, np.ndarray):
                _require_numbers(name, values, len(getattr(self, name)))
        theta = fields.get("parameters", self.parameters)
        tapes = {
            k: getattr(self, k)._replace(parameters=theta) for k in ("step_tape", "output_tape")
        }
        model = copy.copy(self)  # a fit does this at every step, and checking all anew is slow
        vars(model).update(fields | tapes)
        return model


def _require_numbers(name: str, values: Floats, size: int) -> None:
    if values.shape != (size,) or not np.isfinite(values).all():
        raise InputError(f"a model's {name} must be {size} finite numbers")
