"""The optimal control problem that every solver is given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_known
from mbctl.models.sampled import Sampled

LONGEST_HORIZON = 1000
_MOVE_WEIGHT = 1.0  # on a move of one input scale, against 1 on an error of one output scale
_SOFT_WEIGHT = 1e3  # on passing a soft limit, against the weights of all targets together


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """Minimise, over stages k = 0 .. stages - 1 and with s[k] = (y[k + 1], v[k]),

        sum  weights (s - targets)² + move_weights (v[k] - v[k - 1])² + soft_weights excess(y)²

    subject to lower <= v <= upper and |v[k] - v[k - 1]| <= reach. `excess` is how far an output is
    outside its own lower and upper. Arrays over signals hold the outputs, then the inputs.

    Dead time adds no state. v[k] is the command that *arrives* at stage k, so for an input that is
    d samples late the first d stages are given and the move to make now is v[d].
    """

    sampled: Sampled
    horizon: int
    weights: Floats
    move_weights: Floats
    soft_weights: Floats
    lower: Floats
    upper: Floats
    reach: Floats

    @classmethod
    def of(
        cls,
        sampled: Sampled,
        *,
        horizon: int,
        weights: Mapping[str, float],
        move_weights: Mapping[str, float],
        limits: Mapping[str, tuple[float | None, float | None]],
        rate_limits: Mapping[str, float],
    ) -> Problem:
        model = sampled.model
        inputs, outputs = model.signals.inputs, model.signals.outputs
        if not inputs:
            raise InputError("the model has no input to control with")
        if horizon not in range(1, LONGEST_HORIZON + 1):
            raise InputError(f"horizon must be 1 to {LONGEST_HORIZON} steps, not {horizon}")
        p = len(outputs)
        scale = np.concatenate(
            [model.output_spread.scale, model.driver_spread.scale[: len(inputs)]]
        )
        weight = _by_name(weights, outputs + inputs, scale**-2, "weight")
        lower, upper = _limits(limits, outputs + inputs, model.signals.bounds, inputs)
        return cls(
            sampled=sampled,
            horizon=int(horizon),
            weights=weight,
            move_weights=_by_name(
                move_weights, inputs, _MOVE_WEIGHT / scale[p:] ** 2, "move weight"
            ),
            soft_weights=_SOFT_WEIGHT * max((weight * scale**2).max(), 1.0) / scale[:p] ** 2,
            lower=lower,
            upper=upper,
            reach=_by_name(rate_limits, inputs, np.full(len(inputs), np.inf), "rate limit")
            * sampled.dt,
        )

    @property
    def names(self) -> tuple[str, ...]:
        signals = self.sampled.model.signals
        return signals.outputs + signals.inputs

    @property
    def stages(self) -> int:
        """The horizon, counted from when the latest input arrives."""
        return self.horizon + int(self.sampled.driver_taps.whole[: len(self.reach)].max())


@dataclass(frozen=True, kw_only=True, eq=False)
class Situation:
    """What changes from sample to sample. The controller writes these arrays in place."""

    estimate: Floats  # (2, states): the state, and the drift that each step adds
    history: Floats  # (age, drivers): row 0 acted over the last period
    forecast: Floats  # (stages, disturbances): from now on
    targets: Floats  # (stages, outputs + inputs): NaN for none


class Solver(Protocol):
    """Built from a `Problem` and its `Situation`."""

    def solve(self) -> Floats | None:
        """The plan s (stages, outputs + inputs) for the situation now, or None on failure."""

    def reset(self) -> None:
        """Forget the last plan."""


def _by_name(
    given: Mapping[str, float], names: tuple[str, ...], default: Floats, what: str
) -> Floats:
    require_known(given, names, f"signal for a {what}")
    for name, value in given.items():
        if not (value >= 0 and (value < np.inf or what == "rate limit")):
            raise InputError(f"the {what} of {name!r} must be a number, 0 or more, not {value}")
    return np.array(
        [given.get(name, value) for name, value in zip(names, default, strict=True)], float
    )


def _limits(
    given: Mapping[str, Any],
    names: tuple[str, ...],
    bounds: Mapping[str, tuple[float, float]],
    inputs: tuple[str, ...],
) -> tuple[Floats, Floats]:
    require_known(given, names, "signal for a limit")
    lower, upper = np.full(len(names), -np.inf), np.full(len(names), np.inf)
    for i, name in enumerate(names):
        pair = given.get(name, bounds.get(name) if name in inputs else None)
        if pair is None:
            continue
        if np.shape(pair) != (2,):
            raise InputError(f"the limits of {name!r} must be (lower, upper), not {pair}")
        lower[i] = -np.inf if pair[0] is None else pair[0]
        upper[i] = np.inf if pair[1] is None else pair[1]
        if not lower[i] <= upper[i]:
            raise InputError(
                f"the limits of {name!r} are crossed: lower {pair[0]}, upper {pair[1]}"
            )
    return lower, upper
