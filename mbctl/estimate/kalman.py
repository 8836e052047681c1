"""The extended Kalman filter: the default estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_by_name
from mbctl.estimate.kalman_step import Filter, Function, update
from mbctl.estimate.system import System, sensor_noise
from mbctl.models.compiled.jit import bound
from mbctl.models.sampled import Sampled

_GATE_SCALES = 0.5  # no smaller surprise is doubted: a clean model's filter is too sure of itself
_KEPT = 0.1  # scales that the estimate may move before its covariance needs new slopes


@dataclass(frozen=True, kw_only=True)
class KalmanFilter:
    """An extended Kalman filter with disturbance states, which takes whichever readings arrive.

    `noise` overrides outputs' standard deviations. A higher `drift` follows unmeasured
    disturbances faster and passes on more noise; 0 leaves the disturbance states out.
    """

    noise: Mapping[str, float] = field(default_factory=dict)
    drift: float = 0.7

    def __post_init__(self) -> None:
        require_by_name(noise=self.noise)
        if not 0 <= self.drift < np.inf:
            raise InputError(f"drift must be 0 or more, not {self.drift}")

    def start(self, sampled: Sampled) -> "KalmanTracker":
        return KalmanTracker(System(sampled, sensor_noise(sampled.model, self.noise), self.drift))


class KalmanTracker:
    """A reading far from its prediction is left out and listed in `doubted`. When such readings
    persist on one side, the state has jumped, and the filter follows it.
    """

    def __init__(self, system: System) -> None:
        self.system, model = system, system.sampled.model
        size, taps = len(system.process_variance), system.sampled.driver_taps
        self.mean, self.covariance = np.zeros(size), np.zeros((size, size))
        linear = np.full(size - model.sizes[0], np.inf)  # past outputs and drifts bend nothing
        self._filter = f = Filter(
            transition=Function.of(system.transition, size),
            measurement=Function.of(system.measurement, size),
            process_variance=system.process_variance,
            noise_variance=system.noise**2,
            directions=np.ascontiguousarray(system.directions),
            whole=taps.whole,
            fraction=taps.fraction,
            history=np.zeros((taps.whole.max(initial=0) + 3, len(taps.whole))),
            mean=self.mean,
            covariance=self.covariance,
            estimate=np.zeros((2, len(system.directions))),
            anchor=np.full(system.transition.arguments, np.nan),
            tolerance=_KEPT * np.r_[model.state_spread.scale, linear, model.driver_spread.scale],
            no_slopes=np.zeros((0, 0, 0)),
            scale=model.state_spread.scale,
            gate=_GATE_SCALES * model.output_spread.scale,
            streak=np.zeros(len(system.noise), np.int64),
            jump=np.zeros((size, size)),
        )
        strided = np.zeros(4)[::2]  # so that the kernel takes a vector of any layout
        self._update = bound(update, f, then=(True, strided, strided, strided))
        self._running, self.doubted = False, list[int]()

    def update(self, previous: Floats, drivers: Floats, outputs: Floats) -> Floats:
        f = self._filter
        sample = np.asarray(previous, float), np.asarray(drivers, float), np.asarray(outputs, float)
        doubts = self._update(True, *sample) if self._running else -1
        if doubts < 0:  # the first sample, or the estimate is lost
            self.mean[:], self.covariance[:] = self.system.prior(previous)
            moving = len(self.mean) - f.directions.shape[1]
            f.jump[:moving, :moving] = self.covariance[:moving, :moving]
            f.history[:], f.streak[:] = previous, 0
            doubts = self._update(False, *sample)
        self._running = doubts >= 0
        self.doubted = []
        if doubts > 0:
            left_out = np.isnan(f.measurement.values[0]) & ~np.isnan(outputs)
            self.doubted = np.flatnonzero(left_out).tolist()
        return f.estimate
