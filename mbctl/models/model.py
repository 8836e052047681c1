"""`Model`: equations with their numbers. Identification and control meet here."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_kind, require_known
from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.models.bands import ErrorBands
from mbctl.models.compiled.machine import Tape
from mbctl.models.compiled.record import record
from mbctl.models.ensemble import Ensemble
from mbctl.models.fenode import FeNode
from mbctl.models.physical import Physical
from mbctl.models.report import FitReport
from mbctl.models.spread import Spread

if TYPE_CHECKING:
    from mbctl.models.operating_point import Linearisation, SteadyState
    from mbctl.models.sampled import Sampled


def _unset() -> Any:
    return field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """A plant's dynamics in physical units, from `fit`, `load` or `physical_model`.

    Driver j reaches the equations `driver_delays[j]` seconds late, and output i is read
    `output_delays[i]` seconds late. `noise` is each output's standard deviation and `state_noise`
    that of each state's error over one step; both are 0 where unknown. `state_is_measured` says
    that a full row of outputs is the state, with no noise to speak of.
    """

    signals: Signals
    dt: float
    equations: FeNode | Ensemble | Physical
    parameters: Floats
    state_spread: Spread
    driver_spread: Spread
    output_spread: Spread
    driver_delays: Floats = _unset()
    output_delays: Floats = _unset()
    noise: Floats = _unset()
    state_noise: Floats = _unset()
    state_is_measured: bool = False
    error_bands: ErrorBands | None = None
    report: FitReport = field(default_factory=FitReport)

    def __post_init__(self) -> None:
        if not 0 < self.dt < np.inf:
            raise InputError(f"the sample time must be positive, not {self.dt}")
        n, m, p = self.sizes
        for name, size in {
            "driver_delays": m,
            "output_delays": p,
            "noise": p,
            "state_noise": n,
        }.items():
            if not len(getattr(self, name)):
                object.__setattr__(self, name, np.zeros(size))
            _require_numbers(name, getattr(self, name), size)
        _require_numbers("parameters", self.parameters, self.equations.parameter_count)
        for spread, size in (
            (self.state_spread, n),
            (self.driver_spread, m),
            (self.output_spread, p),
        ):
            for name, values in vars(spread).items():
                _require_numbers(name, values, size)

    def __repr__(self) -> str:
        signals = self.signals
        return (
            f"Model({type(self.equations).__name__}, {self.sizes[0]} states, dt={self.dt:g}, "
            f"inputs={signals.inputs}, disturbances={signals.disturbances}, "
            f"outputs={signals.outputs})"
        )

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of states, drivers and outputs."""
        return self.equations.states, len(self.signals.drivers), len(self.signals.outputs)

    @cached_property
    def step_tape(self) -> Tape:
        """(x, u, h) -> the state h seconds later."""
        return record(self.equations.step, (*self.sizes[:2], 1), self.parameters)

    @cached_property
    def output_tape(self) -> Tape:
        """(x, u) -> y."""
        return record(self.equations.output, self.sizes[:2], self.parameters)

    def members(self) -> list[Model]:
        """An ensemble's members as models of their own; any other model is its only member."""
        if not isinstance(self.equations, Ensemble):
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

    @property
    def named_parameters(self) -> dict[str, float]:
        """A physical model's parameters. A learned model's have no names."""
        names = getattr(self.equations, "parameter_names", ())
        return dict(zip(names, self.parameters.tolist(), strict=False))

    def with_parameters(self, **values: float) -> Model:
        """A copy with some named parameters changed."""
        require_known(values, self.named_parameters, "parameter")
        parameters = self.parameters.copy()
        named = {**self.named_parameters, **values}
        parameters[: len(named)] = list(named.values())
        return self.with_numbers(parameters=parameters)

    def with_numbers(self, **fields: Any) -> Model:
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

    def simulate(self, log: Log, *, warmup: int | None = None, solver: str = "rk4") -> Log:
        """Run freely on the drivers of `log`, and return it with predicted outputs.

        The first `warmup` rows of each episode set the state, and no later output is read. The
        default is 1 if the state is measured, else 50 or a quarter of a shorter episode. `solver`
        is "rk4", the fixed step that models are fitted with, or the adaptive "dopri5" or "dopri8".
        """
        from mbctl.models.simulation import simulate

        return simulate(self, log, warmup, solver)

    def bands(self, log: Log, *, warmup: int | None = None, level: float = 0.9) -> tuple[Log, Log]:
        """Lower and upper bounds about `simulate` that hold the share `level` of the readings.

        They come from the fit's held-out errors, so they hold for logs like the one it was given.
        """
        from mbctl.models.simulation import bands

        return bands(self, log, warmup, level)

    def steady_state(
        self,
        at: Mapping[str, float] | None = None,
        *,
        dt: float | None = None,
        explore: bool = False,
    ) -> SteadyState:
        """The steady state in which the signals named in `at` have those values.

        Other disturbances take their usual values, and other inputs what is needed or else usual.
        One outside the range of a learned model's data is refused, unless you `explore`.
        """
        from mbctl.models.operating_point import steady_state

        return steady_state(self._sampled(dt), {} if at is None else at, explore)

    def linearise(
        self,
        at: Mapping[str, float] | SteadyState | None = None,
        *,
        dt: float | None = None,
        explore: bool = False,
    ) -> Linearisation:
        """The discrete linear model about `steady_state(at)`, dead times included."""
        from mbctl.models.operating_point import SteadyState, linearisation

        if isinstance(at, SteadyState):  # it is found again, as its x may be for another dt
            at, explore = at.values, True
        return linearisation(self._sampled(dt), self.steady_state(at, dt=dt, explore=explore))

    def to_casadi(self, *, dt: float | None = None) -> tuple[Any, Any]:
        """CasADi functions step(x, u) -> x after `dt`, or the sample time, and output(x, u) -> y.

        u is the inputs, then the disturbances. Dead times become further states at the end of x.
        """
        return self._sampled(dt).to_casadi()

    def to_torch(self, device: Any = "cpu", *, dt: float | None = None) -> tuple[Any, Any]:
        """The functions of `to_casadi` for float64 tensors, differentiable, with any batch axes."""
        return self._sampled(dt).to_torch(device)

    def to_c(
        self, folder: PathLike, *, name: str = "model", dt: float | None = None
    ) -> tuple[Path, Path]:
        """Write the functions of `to_casadi` and their Jacobians as a C header and source."""
        from mbctl.models.c_code.write import write_c

        return write_c(self._sampled(dt), folder, name)

    def _sampled(self, dt: float | None) -> Sampled:
        from mbctl.models.sampled import Sampled

        return Sampled(self, self.dt if dt is None else dt)

    def save(self, path: PathLike) -> None:
        """Write the model file. A failure leaves an existing file untouched."""
        from mbctl.models.storage import write_document

        write_document(path, "model", self)


def require_model(model: object) -> None:
    require_kind(Model, "a Model (`mbctl.load` reads one from a file)", model=model)


def _require_numbers(name: str, values: Floats, size: int) -> None:
    if values.shape != (size,) or not np.isfinite(values).all():
        raise InputError(f"a model's {name} must be {size} finite numbers")
