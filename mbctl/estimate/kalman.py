"""The extended Kalman filter: the default estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_by_name
from mbctl.estimate.kalman_step import Belief, Filter, Function, update
from mbctl.estimate.system import System, sensor_noise
from mbctl.kernel.jit import bound
from mbctl.memory import Remembers
from mbctl.system.sampled import Sampled

NEGLIGIBLE = 0.02  # output scales of error, however clean the sensor
_GATE_SCALES = 0.5  # no smaller innovation is doubted: a clean model's filter is too sure of itself
_KEPT = 0.1  # scales that the estimate may move before its covariance needs a new Jacobian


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


class KalmanTracker(Remembers):
    """A reading far from its prediction is left out, and marked in `belief.doubted`. When such
    readings persist on one side, the state has jumped, and the filter follows it.
    """

    remembered = ("belief", "_running")

    def __init__(self, system: System) -> None:
        self.system, model = system, system.sampled.model
        size, taps = len(system.process_variance), system.sampled.driver_taps
        linear = np.full(size - model.sizes[0], np.inf)  # past outputs and drifts bend nothing
        constants = Filter(
            transition=Function.of(system.transition, 0),
            measurement=Function.of(system.measurement, size),
            process_variance=system.process_variance,
            noise_variance=system.noise**2,
            directions=np.ascontiguousarray(system.directions),
            channels=taps.source,
            whole=taps.whole,
            fraction=taps.fraction,
            tolerance=_KEPT
            * np.r_[model.state_spread.scale, linear, model.driver_spread.scale[taps.source]],
            scale=model.state_spread.scale,
            gate=_GATE_SCALES * model.output_spread.scale,
            work=np.zeros((size + 1, size)),
            negligible=NEGLIGIBLE * model.output_spread.scale,
        )
        self.belief, self._running = self.new_belief(), False
        strided = np.zeros(4)[::2]  # so that the kernel takes a vector of any layout
        self.absorb = bound(update, constants, then=(self.belief, True, strided, strided, strided))

    @property
    def filter(self) -> "KalmanTracker":
        return self

    def new_belief(self) -> Belief:
        system = self.system
        size, whole = len(system.process_variance), system.sampled.driver_taps.whole
        n, m, p = system.sampled.model.sizes
        return Belief(
            mean=np.zeros(size),
            covariance=np.zeros((size, size)),
            history=np.zeros((whole.max(initial=0) + 3, m)),
            jacobian=np.zeros((1, size, size)),
            anchor=np.full(system.transition.arguments, np.nan),
            jump=np.zeros((size, size)),
            streak=np.zeros(p, np.int64),
            last_jump=np.zeros(p, np.int64),
            estimate=np.zeros((2, n)),
            innovations=np.full(p, np.nan),
            doubted=np.zeros(p, bool),
            variances=np.ones(p),
            latest=np.zeros(p),
            bias=np.zeros(p),
            misfit=np.zeros(p),
        )

    def at_rest(self, drivers: Floats, outputs: Floats, rest: Floats) -> Belief | None:
        """After a first sample, what to believe instead if the outputs have long been at `rest`."""
        if not (prior := self.system.at_rest(self.belief.estimate[0], drivers, rest)):
            return None
        belief = self.new_belief()
        (belief.mean[:], belief.covariance[:]), belief.history[:] = prior, drivers
        belief.jump[:] = self.belief.jump
        return belief if self.absorb(belief, False, drivers, drivers, outputs) else None

    def restart(self) -> None:
        """The next sample is taken as the first."""
        self._running = False

    def update(self, previous: Floats, drivers: Floats, outputs: Floats) -> Floats:
        belief = self.belief
        sample = np.asarray(previous, float), np.asarray(drivers, float), np.asarray(outputs, float)
        if not (self._running and self.absorb(belief, True, *sample)):
            belief.mean[:], belief.covariance[:] = self.system.prior(previous)
            moving = len(belief.mean) - self.system.directions.shape[1]
            belief.jump[:moving, :moving] = belief.covariance[:moving, :moving]
            belief.history[:], belief.streak[:] = previous, 0
            self._running = self.absorb(belief, False, *sample)
        return belief.estimate
