"""A model with its noise and its disturbance states: what filtering and smoothing work on."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_known
from mbctl.estimate.drift import Drift
from mbctl.kernel.machine import Tape, linearise
from mbctl.kernel.ops import Ops, Vector
from mbctl.kernel.record import record
from mbctl.system.dynamics import Dynamics
from mbctl.system.sampled import Sampled
from mbctl.system.steady import steady_states

_UNKNOWN_NOISE = 0.03  # output scales, for a model that was not fitted
_LEAST_NOISE = 1e-5  # output scales; the covariance loses its digits below this
_MEASURED_GAIN = 0.15  # the share of a step's error that is taken for drift
_FIRST_DRIFT = 3.0  # noise units: how far off a model may be when a run begins
_STILL = 1e6  # how much less a plant at rest moves than its state and its load are in doubt


def sensor_noise(model: Dynamics, given: Mapping[str, float]) -> Floats:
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

    z+ = transition(z, u) + w and y = measurement(z, u) + v, where u is the channels. Each
    drift is a random walk that covers `drift` noise units in the plant's response time. A log with
    no drift cannot reveal that figure, so it is tied to the noise, which fixes the filter's speed.
    """

    def __init__(self, sampled: Sampled, noise: Floats, drift: float) -> None:
        self.sampled, self.noise = sampled, noise
        model = sampled.model
        drifts = Drift.of(sampled, noise)
        self._response = response = drifts.response if drift else np.zeros(0)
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
            push = ops.product(theta, len(sampled.parameters), self._sizes[0], drifts)
            past = sampled.output_taps.shifted(ops, model.equations.output(ops, x, u, theta), past)
            return ops.concat([sampled.advance(ops, x, u, theta) + push, past, drifts])

        theta = np.concatenate([sampled.parameters, self.directions.ravel()])
        return record(function, (sum(self._sizes), len(model.channels)), theta)

    @cached_property
    def measurement(self) -> Tape:
        model = self.sampled.model

        def function(ops: Ops, z: Vector, u: Vector, theta: Vector) -> Vector:
            x, past, _ = self._parts(ops, z)
            y = model.equations.output(ops, x, u, theta)
            return self.sampled.output_taps.delayed(ops, y, past)

        return record(function, (sum(self._sizes), len(model.channels)), model.parameters)

    def prior(self, drivers: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance of z before any reading: anywhere near the steady state."""
        model, drifts = self.sampled.model, self._sizes[2]
        mean = np.r_[steady_states(model, drivers[None])[0], np.zeros(drifts)]
        deviations = np.r_[model.state_spread.scale, np.full(drifts, _FIRST_DRIFT)]
        return self._with_past(mean, np.diag(deviations), drivers)

    def at_rest(
        self, near: Floats, drivers: Floats, outputs: Floats
    ) -> tuple[Floats, Floats] | None:
        """The mean and covariance of z on a plant that is at rest under an unknown load.

        The mean is found from the state `near`, and gives `outputs` where they are not NaN. The
        covariance lies along the steady states, so that a reading moves the load with the state.
        Returns None if the system has no drifts, or the model is not finite on the way.
        """
        model, (n, _, drifts) = self.sampled.model, self._sizes
        if not drifts:
            return None
        scale, output_scale = model.state_spread.scale, model.output_spread.scale
        # A unit of load moves the state by about one scale in the plant's response time.
        pushes = np.linalg.norm(self.directions / scale[:, None], axis=0)
        units, read = np.r_[scale, 1 / (pushes * self._response)], ~np.isnan(outputs)
        mean = np.r_[near, np.zeros(drifts)]
        for iteration in range(20):
            point = np.r_[mean[:n], drivers[model.channels]][None]
            (after,), (a,) = linearise(self.sampled.advance_tape, point, n)
            (y,), (c,) = linearise(model.output_tape, point, n)
            if not np.isfinite(after.sum() + a.sum() + y.sum() + c.sum()):
                return None
            motion = np.hstack([a - np.eye(n), self.directions]) * units / scale[:, None]
            seen = np.hstack([c, np.zeros((len(c), drifts))]) * units / output_scale[:, None]
            errors = np.r_[
                (after + self.directions @ mean[n:] - mean[:n]) / scale,
                ((y - outputs) / output_scale)[read],
            ]
            step = np.linalg.lstsq(np.vstack([motion, seen[read]]), errors, rcond=1e-8)[0]
            longest = np.abs(step).max()
            mean -= units * step / max(longest / 2**iteration, 1.0)
            if longest < 1e-9:
                break
        _, speeds, axes = np.linalg.svd(motion)
        deviations = 1 / np.hypot(1, _STILL * np.r_[speeds, np.zeros(drifts)])
        return self._with_past(mean, units[:, None] * axes.T * deviations, drivers)

    def _with_past(self, mean: Floats, root: Floats, drivers: Floats) -> tuple[Floats, Floats]:
        """From the mean of (state, drifts) and a root of their covariance, to those of z."""
        model, n, lengths = self.sampled.model, self._sizes[0], self.sampled.output_taps.lengths
        point = np.r_[mean[:n], drivers[model.channels]][None]
        (y,), (slopes,) = linearise(model.output_tape, point, n)
        root = np.vstack([root[:n], (slopes @ root[:n]).repeat(lengths, 0), root[n:]])
        return np.r_[mean[:n], y.repeat(lengths), mean[n:]], root @ root.T

    def _parts(self, ops: Ops, z: Vector) -> list[Vector]:
        parts = np.split(np.arange(sum(self._sizes)), np.cumsum(self._sizes)[:-1])
        return [ops.take(z, part) for part in parts]
