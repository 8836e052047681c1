"""A model with its noise and its disturbance states: what filtering and smoothing work on."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_known
from mbctl.estimate.drift import Drift
from mbctl.models.compiled.machine import Tape, linearise
from mbctl.models.compiled.record import record
from mbctl.models.model import Model
from mbctl.models.ops import Ops, Vector
from mbctl.models.sampled import Sampled
from mbctl.models.steady import steady_states

_UNKNOWN_NOISE = 0.03  # output scales, for a model that was not fitted
_LEAST_NOISE = 1e-5  # output scales; the covariance loses its digits below this
_MEASURED_GAIN = 0.15  # the share of a step's error that is taken for drift
_FIRST_DRIFT = 3.0  # noise units: how far off a model may be when a run begins


def sensor_noise(model: Model, given: Mapping[str, float]) -> Floats:
    """Each output's standard deviation: as `given`, else as fitted, else a share of its spread."""
    names, scale = model.signals.outputs, model.output_spread.scale
    require_known(given, names, "output")
    if not all(0 <= value < np.inf for value in given.values()):
        raise InputError(f"noise levels must be 0 or more, not {dict(given)}")
    own = np.where(model.noise > 0, model.noise, _UNKNOWN_NOISE * scale)
    noise = [given.get(name, value) for name, value in zip(names, own, strict=True)]
    return np.maximum(noise, _LEAST_NOISE * scale)


class System:
    """z = (model's state, past outputs that are still on their way to a sensor, drifts).

    z+ = transition(z, u) + w and y = measurement(z, u) + v, where u is after its dead time. Each
    drift is a random walk that covers `drift` noise units in the plant's response time. A log with
    no drift cannot reveal that figure, so it is tied to the noise, which fixes the filter's speed.
    """

    def __init__(self, sampled: Sampled, noise: Floats, drift: float) -> None:
        self.sampled, self.noise = sampled, noise
        model = sampled.model
        drifts = Drift.of(sampled, noise)
        response = drifts.response if drift else np.zeros(0)
        self.directions = drifts.directions[:, : len(response)]
        self._sizes = model.sizes[0], sampled.output_taps.size, len(response)
        speed, state_noise = 1 / response, model.state_noise
        if model.state_is_measured:
            # Readings outweigh even an exact model, and it is the model's error that hides a drift.
            state_noise = np.maximum(state_noise, 10 * _LEAST_NOISE * model.state_spread.scale)
            hidden = np.sum((self.directions / state_noise[:, None]) ** 2, 0)
            speed = np.maximum(speed, _MEASURED_GAIN**2 * sampled.dt / model.dt / hidden)
        self.process_variance = np.concatenate(
            [
                state_noise**2 * sampled.dt / model.dt,
                np.zeros(sampled.output_taps.size),
                drift**2 * speed,
            ]
        )

    @cached_property
    def transition(self) -> Tape:
        sampled, model = self.sampled, self.sampled.model

        def function(ops: Ops, z: Vector, u: Vector, theta: Vector) -> Vector:
            x, past, drifts = self._parts(ops, z)
            push = ops.product(theta, len(model.parameters), self._sizes[0], drifts)
            past = sampled.output_taps.shifted(ops, model.equations.output(ops, x, u, theta), past)
            return ops.concat([sampled.advance(ops, x, u, theta) + push, past, drifts])

        theta = np.concatenate([model.parameters, self.directions.ravel()])
        return record(function, (sum(self._sizes), model.sizes[1]), theta)

    @cached_property
    def measurement(self) -> Tape:
        model = self.sampled.model

        def function(ops: Ops, z: Vector, u: Vector, theta: Vector) -> Vector:
            x, past, _ = self._parts(ops, z)
            y = model.equations.output(ops, x, u, theta)
            return self.sampled.output_taps.delayed(ops, y, past)

        return record(function, (sum(self._sizes), model.sizes[1]), model.parameters)

    def prior(self, drivers: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance of z before any reading: anywhere near the steady state."""
        model = self.sampled.model
        n, past, drifts = self._sizes
        x = steady_states(model, drivers[None])[0]
        y, slopes = linearise(model.output_tape, np.concatenate([x, drivers])[None], n)
        lengths = self.sampled.output_taps.lengths
        root = np.zeros((n + past + drifts, n + drifts))
        root[: n + past, :n] = np.vstack([np.eye(n), slopes[0].repeat(lengths, 0)])
        root[:, :n] *= model.state_spread.scale
        root[n + past :, n:] = _FIRST_DRIFT * np.eye(drifts)
        return np.concatenate([x, y[0].repeat(lengths), np.zeros(drifts)]), root @ root.T

    def _parts(self, ops: Ops, z: Vector) -> list[Vector]:
        parts = np.split(np.arange(sum(self._sizes)), np.cumsum(self._sizes)[:-1])
        return [ops.take(z, part) for part in parts]
