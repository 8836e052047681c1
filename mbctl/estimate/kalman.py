"""The extended Kalman filter: the default estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.estimate.system import System, sensor_noise
from mbctl.models.compiled.jit import kernel
from mbctl.models.compiled.machine import Tape, evaluate, new_registers
from mbctl.models.sampled import Sampled


@dataclass(frozen=True, kw_only=True)
class KalmanFilter:
    """An extended Kalman filter with disturbance states, which takes whichever readings arrive.

    `noise` overrides outputs' standard deviations. A higher `drift` follows unmeasured
    disturbances faster and passes on more noise; 0 leaves the disturbance states out.
    """

    noise: Mapping[str, float] = field(default_factory=dict)
    drift: float = 0.7

    def __post_init__(self) -> None:
        if not 0 <= self.drift < np.inf:
            raise InputError(f"drift must be 0 or more, not {self.drift}")

    def start(self, sampled: Sampled) -> "KalmanTracker":
        return KalmanTracker(System(sampled, sensor_noise(sampled.model, self.noise), self.drift))


class _Filter(NamedTuple):
    transition: Tape
    measurement: Tape
    transition_registers: Floats
    measurement_registers: Floats
    process_variance: Floats
    noise_variance: Floats
    directions: Floats
    whole: Ints  # the drivers' dead times, as in `Taps`
    fraction: Floats
    history: Floats  # (age, driver)
    mean: Floats
    covariance: Floats
    estimate: Floats


class KalmanTracker:
    def __init__(self, system: System) -> None:
        self.system = system
        size, taps = len(system.process_variance), system.sampled.driver_taps
        self.mean, self.covariance = np.zeros(size), np.zeros((size, size))
        self._filter = _Filter(
            transition=system.transition,
            measurement=system.measurement,
            transition_registers=new_registers(system.transition),
            measurement_registers=new_registers(system.measurement),
            process_variance=system.process_variance,
            noise_variance=system.noise**2,
            directions=np.ascontiguousarray(system.directions),
            whole=taps.whole,
            fraction=taps.fraction,
            history=np.zeros((taps.whole.max(initial=0) + 3, len(taps.whole))),
            mean=self.mean,
            covariance=self.covariance,
            estimate=np.zeros((2, len(system.directions))),
        )
        self._running = False

    def update(self, previous: Floats, drivers: Floats, outputs: Floats) -> Floats:
        if self._running:
            self._running = _update(self._filter, previous, drivers, outputs, True)
        if not self._running:  # the first sample, or the estimate is lost
            self.mean[:], self.covariance[:] = self.system.prior(previous)
            self._filter.history[:] = previous
            self._running = _update(self._filter, previous, drivers, outputs, False)
        return self._filter.estimate


@kernel
def propagate(covariance: Floats, slopes: Floats, process_variance: Floats) -> None:
    """P = A P A' + Q, in place."""
    size = len(covariance)
    product = np.zeros((size, size))
    for i in range(size):
        for k in range(size):
            if slopes[i, k] != 0.0:
                for j in range(size):
                    product[i, j] += slopes[i, k] * covariance[k, j]
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(size):
                total += product[i, k] * slopes[j, k]
            covariance[i, j] = covariance[j, i] = total
        covariance[i, i] += process_variance[i]


@kernel
def correct(
    mean: Floats, covariance: Floats, slopes: Floats, surprises: Floats, noise_variance: Floats
) -> None:
    """Take in each finite surprise (reading less prediction at `mean`) in turn, in place."""
    size = len(mean)
    moved, gain = np.zeros(size), np.empty(size)
    for output in range(len(surprises)):
        surprise, variance = surprises[output], noise_variance[output]
        if not np.isfinite(surprise):
            continue
        for i in range(size):
            gain[i] = 0.0
            for j in range(size):
                gain[i] += covariance[i, j] * slopes[output, j]
            variance += slopes[output, i] * gain[i]
            surprise -= slopes[output, i] * moved[i]
        for i in range(size):
            moved[i] += gain[i] * surprise / variance
            for j in range(size):
                covariance[i, j] -= gain[i] * gain[j] / variance
    for i in range(size):
        mean[i] += moved[i]


@kernel
def _linearised(f: _Filter, tape: Tape, registers: Floats, age: int) -> tuple[Floats, Floats]:
    """`tape` at the mean and the drivers that arrive in the period that began `age` samples ago."""
    size = len(f.mean)
    point = np.empty((1, tape.arguments))
    for i in range(size):
        point[0, i] = f.mean[i]
    for j in range(len(f.whole)):
        newer, older = f.history[age + f.whole[j], j], f.history[age + f.whole[j] + 1, j]
        point[0, size + j] = newer + f.fraction[j] * (older - newer)
    values, slopes = np.empty((1, len(tape.results))), np.empty((1, len(tape.results), size))
    evaluate(tape, registers, point, values, slopes)
    return values[0], slopes[0]


@kernel
def _update(f: _Filter, previous: Floats, drivers: Floats, outputs: Floats, advance: bool) -> bool:
    """One sample. Returns whether the estimate is still finite."""
    for j in range(len(drivers)):
        for age in range(len(f.history) - 1, 1, -1):
            f.history[age, j] = f.history[age - 1, j]
        f.history[1, j], f.history[0, j] = previous[j], drivers[j]
    if advance:
        after, slopes = _linearised(f, f.transition, f.transition_registers, 1)
        propagate(f.covariance, slopes, f.process_variance)
        for i in range(len(after)):
            f.mean[i] = after[i]
    surprises, slopes = _linearised(f, f.measurement, f.measurement_registers, 0)
    for i in range(len(outputs)):
        surprises[i] = outputs[i] - surprises[i]
    correct(f.mean, f.covariance, slopes, surprises, f.noise_variance)

    states, drifts = f.directions.shape
    total = 0.0
    for i in range(states):
        f.estimate[0, i], f.estimate[1, i] = f.mean[i], 0.0
        for j in range(drifts):
            f.estimate[1, i] += f.directions[i, j] * f.mean[len(f.mean) - drifts + j]
        total += f.estimate[0, i] + f.estimate[1, i] + f.covariance[i, i]
    return bool(np.isfinite(total))
