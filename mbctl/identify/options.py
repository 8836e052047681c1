"""What a user may fix instead of leaving it to the search."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from numbers import Integral, Real

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_by_name, require_kind, require_known, require_seed
from mbctl.identify.known import Known, check_known
from mbctl.logs.signals import Signals
from mbctl.models.fenode import feature_count

MOST_PARAMETERS = 6000  # Levenberg-Marquardt factorises a matrix of this size at each step
MOST_ADAM_PARAMETERS = 2_000_000
MOST_STATES = 64
HIGHEST_DEGREE = 16
HIGHEST_ADAM_DEGREE = 8
MOST_MEMBERS = 32
DECAYS = (1.0, 3e-1, 1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 1e-4)


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a choice to the search. `fit` says what each means."""

    seed: int = 0
    degree: int | None = None
    hidden: tuple[int, ...] | None = None
    states: int | None = None
    method: str = "levenberg-marquardt"
    epochs: int | None = None
    loss: str | None = None
    device: str | None = None
    dead_time: Mapping[str, float] | None = None
    regularisation: float | None = None
    members: int | None = None
    estimate: tuple[str, ...] | None = None
    feedthrough: bool | None = None
    between_samples: str | None = None
    tolerance: float | None = None
    known: Known = field(default_factory=dict)
    integrating: tuple[str, ...] = ()
    jobs: int = -1

    def check(self, signals: Signals) -> None:
        self._check_counts(len(signals.outputs))
        require_known([self.between_samples or "held"], ("held", "linear"), "between_samples")
        require_by_name(dead_time=self.dead_time or {})
        require_known(self.dead_time or (), signals.names, "signal for a dead time")
        check_known(self.known, signals)
        require_known(self.integrating, signals.outputs, "output that integrates:")
        amounts = {"regularisation": self.regularisation, "tolerance": self.tolerance}
        amounts |= {f"the dead time of {k!r}": v for k, v in (self.dead_time or {}).items()}
        for name, amount in amounts.items():
            if amount is not None and not (isinstance(amount, Real) and 0 <= amount < np.inf):
                raise InputError(f"{name} must be a number, 0 or more, not {amount}")
        require_known([self.method], ("levenberg-marquardt", "adam"), "method")
        if self.method == "adam":
            if self.rules_out_measured_states or self.regularisation or self.tolerance:
                raise InputError(
                    "the method 'adam' takes only degree, hidden, epochs, loss and device"
                )
            return  # it checks those, and its size
        for name in ("epochs", "loss", "device"):
            if getattr(self, name) is not None:
                raise InputError(f"{name} is an option of the method 'adam' only")
        self._check_size(self.states or len(signals.outputs), len(signals.drivers))

    def _check_counts(self, outputs: int) -> None:
        for name in ("degree", "states", "epochs", "members", "jobs"):
            if (count := getattr(self, name)) is not None:
                require_kind(Integral, "a whole number", **{name: count})
        require_kind(Integral, "a whole number", seed=self.seed)
        require_seed(self.seed)
        if self.states is not None and not outputs <= self.states <= MOST_STATES:
            raise InputError(
                f"states counts the {outputs} outputs too, so it must be {outputs} to "
                f"{MOST_STATES}, not {self.states}"
            )
        if self.degree is not None and self.degree < 1:
            raise InputError(f"degree must be 1 or more, not {self.degree}")
        for units in self.hidden or ():
            require_kind(Integral, "a whole number or a list of them", hidden=units)
            if units < 1:
                raise InputError(f"hidden must be 0, or 1 or more units in each layer, not {units}")
        if self.jobs == 0:
            raise InputError("jobs must be 1 or more, or -1 for every core")
        if self.members is not None and not 1 <= self.members <= MOST_MEMBERS:
            raise InputError(f"members must be 1 to {MOST_MEMBERS}, not {self.members}")

    def _check_size(self, states: int, drivers: int) -> None:
        degree, hidden, variables = self.degree or 1, self.hidden or (), states + drivers
        features = feature_count(variables, degree)
        readout = states * (features + sum(hidden[-1:]))
        size = readout + sum(a * b for a, b in pairwise((variables + 1, *hidden)))
        if size > MOST_PARAMETERS:
            raise InputError(
                f"degree {degree} in {variables} variables gives {features:,} features, and "
                f"the model {size:,} parameters; the limit is {MOST_PARAMETERS:,}, and "
                f"{MOST_ADAM_PARAMETERS:,} with the method 'adam'"
            )
        if degree > HIGHEST_DEGREE:
            raise InputError(f"degree must be 1 to {HIGHEST_DEGREE}, not {degree}")

    @property
    def is_linear(self) -> bool:
        return self.degree == 1 and self.hidden == ()

    @property
    def demands_nonlinear(self) -> bool:
        return bool((self.degree or 1) > 1 or self.hidden)

    @property
    def allows_paths(self) -> bool:
        """Whether linear paths, which choose their own states, are such a model as is asked for."""
        shaped = self.states or self.feedthrough or (self.members or 1) > 1
        return not (shaped or self.demands_nonlinear)

    @property
    def decays(self) -> tuple[float, ...]:
        """The weight decays to try, falling."""
        return DECAYS if self.regularisation is None else (self.regularisation,)

    @property
    def structure_is_given(self) -> bool:
        return None not in (self.degree, self.hidden, self.states)

    @property
    def rules_out_measured_states(self) -> bool:
        """Whether some choice is one that a fit of the outputs as the whole state cannot honour."""
        delayed = any((self.dead_time or {}).values()) or self.between_samples == "linear"
        told = self.known or self.integrating
        return bool(delayed or told or self.feedthrough or (self.members or 1) > 1)

    def given_delays(self, signals: Signals, dt: float) -> tuple[Floats, Floats]:
        """Of the drivers and of the outputs. A driver that is not held runs half a sample early."""
        given = self.dead_time or {}
        drivers, outputs = (
            np.array([given.get(name, 0.0) for name in names], float)
            for names in (signals.drivers, signals.outputs)
        )
        return drivers - dt / 2 * (self.between_samples == "linear"), outputs
