"""The stochastic system that the filter and the smoother both work on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.errors import InputError, require_known
from mbctl.kernel.machine import Tape
from mbctl.kernel.ops import Ops, Vector
from mbctl.kernel.record import record
from mbctl.system.dynamics import Dynamics
from mbctl.system.pushes import Pushes
from mbctl.system.sampled import Sampled

LEAST_NOISE = 1e-5  # output scales; a covariance loses its digits below this
_UNKNOWN_NOISE = 0.03  # output scales, for a model that was not fitted
_FACTOR_UNIT = 0.05  # a drift of 1 changes a parameter or a pace by 5 %


def sensor_noise(model: Dynamics, given: Mapping[str, float]) -> Floats:
    """Each output's standard deviation: as `given`, else as fitted, else a share of its spread."""
    names, scale = model.signals.outputs, model.output_spread.scale
    require_known(given, names, "output")
    if not all(0 <= value < np.inf for value in given.values()):
        raise InputError(f"noise levels must be 0 or more, not {dict(given)}")
    own = np.where(model.noise > 0, model.noise, _UNKNOWN_NOISE * scale)
    noise = [given.get(name, value) for name, value in zip(names, own, strict=True)]
    return np.maximum(noise, LEAST_NOISE * scale)


@dataclass(frozen=True, kw_only=True, eq=False)
class Variances:
    start: Floats  # of each entry of z about its steady value, as a run begins
    walk: Floats  # of what is added to each at a step
    noise: Floats  # of each output


class Layout(NamedTuple):
    """Where each part of z is."""

    state: slice
    past: slice
    factors: slice
    pushes: slice
    offsets: slice


class _Parts(NamedTuple):
    """z, with its factors applied to the parameters or taken as the states' paces."""

    x: Vector
    past: Vector
    pushes: Vector
    offsets: Vector
    theta: Vector
    paces: Vector = None


@dataclass(frozen=True, eq=False)
class StochasticSystem:
    """z+ = transition(z, u) + w and y = measurement(z, u) + v, where u is the channels.

    z is the model's state, the past outputs that are still on their way to a sensor, and the
    drifts. A drift is a random walk, and stands for one way in which the model may be wrong:

    - a factor on a named parameter or, where there are no names, on a state's pace;
    - a push on the states, which is an unmeasured load;
    - an offset on an output.
    """

    sampled: Sampled
    pushes: Pushes
    delayed: bool = True  # False leaves out the outputs' dead times, and so the past outputs
    factors: Bools | None = None  # which parameters or paces have one; one may serve all paces
    offsets: Floats | None = None  # the unit of each output's

    @cached_property
    def layout(self) -> Layout:
        sizes = [
            self.sampled.model.sizes[0],
            self.sampled.output_taps.size if self.delayed else 0,
            0 if self.factors is None else int(self.factors.sum()),
            len(self.pushes.response),
            0 if self.offsets is None else len(self.offsets),
        ]
        ends = np.cumsum(sizes).tolist()
        return Layout(*map(slice, [0, *ends], ends))

    @property
    def size(self) -> int:
        """The length of z."""
        return int(self.layout.offsets.stop)

    def variances(
        self,
        noise: Floats,
        least_state_noise: Floats | float,
        drift_start: float,
        drift_walk: Floats | float,
        *,
        learned: bool = True,
    ) -> Variances:
        """From standard deviations of the sensors and states, and variances of the drifts.

        If `learned`, each push starts and walks at least as far as the model's loads do.
        """
        model, (state, past, _, pushes, _) = self.sampled.model, self.layout
        start, walk = np.zeros((2, self.size))
        start[state] = model.state_spread.scale**2
        walk[state] = np.maximum(model.state_noise, least_state_noise) ** 2
        walk[state] *= self.sampled.dt / model.dt
        start[past.stop :], walk[past.stop :] = drift_start, drift_walk
        if learned and model.loads:
            reach = self.pushes.reach(model.loads, self.sampled.dt) ** 2
            start[pushes] = np.maximum(start[pushes], reach)
            walk[pushes] = np.maximum(walk[pushes], reach / self.pushes.response)
        return Variances(start=start, walk=walk, noise=noise**2)

    @cached_property
    def transition(self) -> Tape:
        """(z, u) -> the next z without its drifts, which stay as they are."""

        def function(ops: Ops, z: Vector, u: Vector, theta: Vector) -> Vector:
            now = self._parts(ops, z, theta)
            after = self._advanced(ops, now, u, theta)
            return ops.concat([after.x, after.past])

        return self._recorded(function, 1)

    @cached_property
    def measurement(self) -> Tape:
        """(z, u) -> y."""
        return self._recorded(
            lambda ops, z, u, theta: self._read(ops, self._parts(ops, z, theta), u), 1
        )

    def joint(self, *, between: bool) -> Tape:
        """(z, u, next u) -> the results of both, and then the next y if readings lie `between`."""

        def function(ops: Ops, z: Vector, u: Vector, next_u: Vector, theta: Vector) -> Vector:
            now = self._parts(ops, z, theta)
            after = self._advanced(ops, now, u, theta)
            later = [self._read(ops, after, next_u)] if between else []
            return ops.concat([after.x, after.past, self._read(ops, now, u), *later])

        return self._recorded(function, 2)

    @cached_property
    def undelayed(self) -> Tape:
        """The `joint` tape without the past outputs, which add nothing to a plant at rest."""
        return replace(self, delayed=False).joint(between=False)

    def _recorded(self, function: Callable[..., Vector], periods: int) -> Tape:
        theta = np.concatenate([self.sampled.parameters, self.pushes.directions.ravel()])
        return record(function, [self.size] + periods * [len(self.sampled.model.channels)], theta)

    def _parts(self, ops: Ops, z: Vector, theta: Vector) -> _Parts:
        x, past, kept, pushes, offsets = (ops.take(z, range(self.size)[at]) for at in self.layout)
        parts = _Parts(x, past, pushes, offsets, theta)
        if self.factors is None:
            return parts
        places = np.where(self.factors, self.factors.cumsum(), 0)
        factors = ops.take(ops.concat([ops.constant(1.0), _factor(ops, kept)]), places)
        if named := len(self.sampled.model.equations.parameter_names):
            return parts._replace(theta=ops.take(theta, range(named)) * factors)
        return parts._replace(paces=factors)

    def _advanced(self, ops: Ops, now: _Parts, u: Vector, theta: Vector) -> _Parts:
        sampled, past = self.sampled, now.past
        x = sampled.advance(ops, now.x, u, now.theta)
        if now.paces is not None:
            x = now.x + now.paces * (x - now.x)
        x = x + ops.product(theta, len(sampled.parameters), sampled.model.sizes[0], now.pushes)
        if self.delayed and sampled.output_taps.size:
            y = sampled.model.equations.output(ops, now.x, u, now.theta)
            past = sampled.output_taps.shifted(ops, y, past)
        return now._replace(x=x, past=past)

    def _read(self, ops: Ops, now: _Parts, u: Vector) -> Vector:
        y = self.sampled.model.equations.output(ops, now.x, u, now.theta)
        y = self.sampled.output_taps.delayed(ops, y, now.past) if self.delayed else y
        return y if self.offsets is None else y + now.offsets * ops.constant(self.offsets)


def _factor(ops: Ops, drift: Vector) -> Vector:
    """Like an exponential, it stays positive; unlike one, it vectorises."""
    d = drift * _FACTOR_UNIT
    return d + ops.apply("sqrt", 1 + d * d)
