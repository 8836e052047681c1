"""`Model`: equations with their numbers. Identification and control meet here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mbctl.errors import InputError, require_kind, require_known
from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.models.bands import ErrorBands
from mbctl.models.ensemble import Ensemble
from mbctl.models.fenode import FeNode
from mbctl.models.operating_point import Linearisation, SteadyState, linearisation, steady_state
from mbctl.models.paths import Paths
from mbctl.models.physical import Physical
from mbctl.models.report import FitReport
from mbctl.models.simulation import bands, simulate
from mbctl.models.storage import write_document
from mbctl.system.dynamics import Dynamics
from mbctl.system.sampled import Sampled


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model(Dynamics):
    """A plant's dynamics, from `fit`, `load`, `linear_model` or `physical_model`."""

    equations: FeNode | Ensemble | Paths | Physical
    error_bands: ErrorBands | None = None
    report: FitReport = field(default_factory=FitReport)

    def __repr__(self) -> str:
        signals = self.signals
        return (
            f"Model({type(self.equations).__name__}, {self.sizes[0]} states, dt={self.dt:g}, "
            f"inputs={signals.inputs}, disturbances={signals.disturbances}, "
            f"outputs={signals.outputs})"
        )

    @property
    def named_parameters(self) -> dict[str, float]:
        """A physical model's parameters. A learned model's have no names."""
        names = self.equations.parameter_names
        return dict(zip(names, self.parameters.tolist(), strict=False))

    def with_parameters(self, **values: float) -> Model:
        """A copy with some named parameters changed."""
        require_known(values, self.named_parameters, "parameter")
        parameters = self.parameters.copy()
        named = {**self.named_parameters, **values}
        parameters[: len(named)] = list(named.values())
        return self.with_numbers(parameters=parameters)

    def simulate(self, log: Log, *, warmup: int | None = None, solver: str = "rk4") -> Log:
        """Run freely on the drivers of `log`, and return it with predicted outputs.

        The first `warmup` rows of each episode set the state, and no later output is read. The
        default is 1 if the state is measured, else 50 or a quarter of a shorter episode. `solver`
        is "rk4", the fixed step that models are fitted with, or the adaptive "dopri5" or "dopri8".
        """
        return simulate(self, log, warmup, solver)

    def bands(self, log: Log, *, warmup: int | None = None, level: float = 0.9) -> tuple[Log, Log]:
        """Lower and upper bounds about `simulate` that hold the share `level` of the readings.

        They come from the fit's held-out errors, so they hold for logs like the one it was given.
        """
        if self.error_bands is None:
            raise InputError("this model has no error bands: they come from `fit`")
        return bands(self, self.error_bands, log, warmup, level)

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
        return steady_state(self._sampled(dt), {} if at is None else at, explore)

    def linearise(
        self,
        at: Mapping[str, float] | SteadyState | None = None,
        *,
        dt: float | None = None,
        explore: bool = False,
    ) -> Linearisation:
        """The discrete linear model about `steady_state(at)`, dead times included."""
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
        from mbctl.models.c_code.write import write_c  # It loads CasADi, which is slow.

        return write_c(self._sampled(dt), folder, name)

    def _sampled(self, dt: float | None) -> Sampled:
        return Sampled(self, self.dt if dt is None else dt)

    def save(self, path: PathLike) -> None:
        """Write the model file. A failure leaves an existing file untouched."""
        write_document(path, "model", self)


def require_model(model: object) -> None:
    require_kind(Model, "a Model (`mbctl.load` reads one from a file)", model=model)
