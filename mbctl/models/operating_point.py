"""A steady state chosen by signal name, and the linear model about it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_by_name, require_known
from mbctl.kernel.machine import linearise
from mbctl.kernel.ops import Ops, Vector
from mbctl.kernel.record import record
from mbctl.system.dynamics import Dynamics
from mbctl.system.sampled import Sampled
from mbctl.system.spread import Spread
from mbctl.system.steady import Balance

# Against 1 on a state that moves. They decide only what the named values leave open.
_NAMED_OUTPUT, _USUAL_INPUT, _USUAL_STATE = 10.0, 1e-5, 1e-10
_TOLERANCE = 0.02  # in the signals' scales; an ensemble's members never quite agree on a balance


@dataclass(frozen=True, eq=False)
class SteadyState:
    """`x` and `u` are as the exported functions take them. `values` has every signal by name."""

    x: Floats
    u: Floats
    values: dict[str, float]


@dataclass(frozen=True, eq=False)
class Linearisation:
    """x[k + 1] = A x[k] + B u[k] and y[k] = C x[k] + D u[k], in deviations from `at`.

    It unpacks as A, B, C, D, dt, which is what `control.ss` takes.
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    dt: float
    inputs: tuple[str, ...]  # the model's inputs, then its disturbances
    outputs: tuple[str, ...]
    at: SteadyState

    def __iter__(self) -> Iterator[Any]:
        return iter((self.A, self.B, self.C, self.D, self.dt))

    def to_control(self) -> Any:
        """A `control.StateSpace` with named signals. It allows no dot in a name: each becomes _."""
        import control

        def named(names: tuple[str, ...]) -> list[str]:
            return [name.replace(".", "_") for name in names]

        return control.ss(*self, inputs=named(self.inputs), outputs=named(self.outputs))


def linearisation(sampled: Sampled, steady: SteadyState) -> Linearisation:
    model = sampled.model
    point, matrices = np.r_[steady.x, steady.u][None], []
    for function in (sampled.step, sampled.output):
        tape = record(function, (sampled.states, len(steady.u)), model.parameters)
        matrices += np.hsplit(linearise(tape, point, point.size)[1][0], [sampled.states])
    a, b, c, d = matrices
    signals = model.signals
    return Linearisation(a, b, c, d, sampled.dt, signals.drivers, signals.outputs, steady)


def steady_state(sampled: Sampled, at: Mapping[str, float], explore: bool) -> SteadyState:
    steady, miss = nearest_steady_state(sampled, at)
    if not miss <= _TOLERANCE:
        named = ", ".join(f"{name} = {value:g}" for name, value in at.items())
        raise InputError(
            f"found no steady state with {named or 'the usual disturbances'}: name fewer signals, "
            "or values that the plant can hold"
        )
    if not (explore or sampled.model.equations.written):
        _require_within_data(sampled.model, steady)
    return steady


def _require_within_data(model: Dynamics, steady: SteadyState) -> None:
    seen = Spread.joined(model.driver_spread, model.output_spread)
    lowest, highest = seen.widened()
    for i, (name, value) in enumerate(steady.values.items()):
        if not lowest[i] <= value <= highest[i]:
            raise InputError(
                f"that steady state has {name} = {value:.4g}, and the model knows only "
                f"{seen.lower[i]:.4g} to {seen.upper[i]:.4g}: pass explore=True to extrapolate"
            )


def nearest_steady_state(sampled: Sampled, at: Mapping[str, float]) -> tuple[SteadyState, float]:
    """Also returns by how many of their scales the signals miss it."""
    from scipy.optimize import least_squares  # It is slow to import.

    model, signals = sampled.model, sampled.model.signals
    require_by_name(at=at)
    require_known(at, signals.names, "signal")
    for name, value in at.items():
        if not (isinstance(value, Real) and np.isfinite(value)):
            raise InputError(f"the steady value of {name!r} must be a finite number, not {value!r}")
    n, drivers, _ = model.sizes
    given = np.array([np.nan] * n + [at.get(name, np.nan) for name in signals.names], float)
    usual = Spread.joined(model.state_spread, model.driver_spread)
    start = np.where(np.isnan(given[: n + drivers]), usual.centre, given[: n + drivers])
    free = np.flatnonzero(np.isnan(given[: n + len(signals.inputs)]))

    def step_and_output(ops: Ops, x: Vector, drivers: Vector, theta: Vector) -> Vector:
        u = ops.take(drivers, model.channels)
        return ops.concat(
            [sampled.advance(ops, x, u, theta), model.equations.output(ops, x, u, theta)]
        )

    tape = record(step_and_output, (n, drivers), model.parameters)
    balance = Balance(tape, model, usual.scale, given[n + drivers :])

    def moved(change: Floats) -> Floats:
        point = start.copy()
        point[free] += usual.scale[free] * change
        return point

    def errors(point: Floats) -> tuple[Floats, Floats]:
        (values,), (jacobian,) = balance.errors(point[None])
        return values, jacobian

    first, jacobian = errors(start)
    if not np.isfinite(first.sum() + jacobian.sum()):
        return _at_rest(sampled, start), np.inf
    # A state's motion counts by the change that would stop it, however slow the plant is.
    units = np.r_[np.maximum(np.linalg.norm(jacobian[:n], axis=1), 1e-9), np.ones(len(first) - n)]
    weights = np.where(np.arange(len(first)) < n, 1.0, _NAMED_OUTPUT) / units
    prior = np.diag(np.where(free < n, _USUAL_STATE, _USUAL_INPUT))
    solution = least_squares(
        lambda change: np.r_[weights * errors(moved(change))[0], prior @ change],
        np.zeros(len(free)),
        lambda change: np.vstack([weights[:, None] * errors(moved(change))[1][:, free], prior]),
        ftol=1e-14,
        xtol=1e-14,
        gtol=None,
        max_nfev=200,
    )
    point = moved(solution.x)
    return _at_rest(sampled, point), float(np.abs(errors(point)[0] / units).max())


def _at_rest(sampled: Sampled, point: Floats) -> SteadyState:
    """With every dead time filled with its signal's present value."""
    model = sampled.model
    x, u = np.split(point, [model.sizes[0]])
    y = linearise(model.output_tape, np.r_[x, u[model.channels]][None])[0][0]
    past = np.repeat(np.r_[u, y], np.r_[sampled.driver_taps.lengths, sampled.output_taps.lengths])
    values = dict(zip(model.signals.names, np.r_[u, y].tolist(), strict=True))
    return SteadyState(np.r_[x, past], u, values)
