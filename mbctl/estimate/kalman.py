"""The extended Kalman filter: the default estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_by_name
from mbctl.estimate.kalman_start import anywhere, at_rest
from mbctl.estimate.kalman_step import Belief, Filter, Function, update
from mbctl.kernel.jit import bound
from mbctl.kernel.matrices import padded
from mbctl.memory import Remembers
from mbctl.system.pushes import Pushes
from mbctl.system.sampled import Sampled
from mbctl.system.stochastic import LEAST_NOISE, StochasticSystem, Variances, sensor_noise

NEGLIGIBLE = 0.02  # output scales of error, however clean the sensor
_GATE_SCALES = 0.5  # no smaller innovation is doubted: a clean model's filter is too sure of itself
_LEAST_DRIFT = 0.7  # noise units; it keeps integral action for upsets that the log did not show
_FIRST_DRIFT = 3.0  # noise units: how far off a model may be when a run begins
_MEASURED_GAIN = 0.15  # the share of a step's error that is taken for drift
_KEPT = 0.1  # scales that the estimate may move before its covariance needs a new Jacobian


@dataclass(frozen=True, kw_only=True)
class KalmanFilter:
    """An extended Kalman filter with disturbance states, which takes whichever readings arrive.

    `noise` overrides outputs' standard deviations. Each disturbance state is a random walk that
    covers `drift` units of that noise in the plant's response time. A higher `drift` follows
    unmeasured disturbances faster and passes on more noise; 0 leaves the disturbance states out.
    By default they walk as far as the loads that `fit` learned, and at least 0.7.
    """

    noise: Mapping[str, float] = field(default_factory=dict)
    drift: float | None = None

    def __post_init__(self) -> None:
        require_by_name(noise=self.noise)
        if self.drift is not None and not 0 <= self.drift < np.inf:
            raise InputError(f"drift must be 0 or more, not {self.drift}")

    def start(self, sampled: Sampled) -> "KalmanTracker":
        model, noise = sampled.model, sensor_noise(sampled.model, self.noise)
        drift = _LEAST_DRIFT if self.drift is None else self.drift
        pushes = Pushes.of(sampled, noise) if drift else Pushes.none(model.sizes[0], noise)
        speed, least = 1 / pushes.response, np.zeros(model.sizes[0])
        if model.state_is_measured:
            # Readings outweigh even an exact model, and it is the model's error that hides a drift.
            least = 10 * LEAST_NOISE * model.state_spread.scale
            errors = np.maximum(model.state_noise, least)
            hidden = np.sum((pushes.directions / errors[:, None]) ** 2, 0)
            speed = np.maximum(speed, _MEASURED_GAIN**2 * sampled.dt / model.dt / hidden)
        system = StochasticSystem(sampled, pushes)
        variances = system.variances(
            noise, least, _FIRST_DRIFT**2, drift**2 * speed, learned=self.drift is None
        )
        return KalmanTracker(system, variances)


class KalmanTracker(Remembers):
    """A reading far from its prediction is left out, and marked in `belief.doubted`. When such
    readings persist on one side, the state has jumped, and the filter follows it.
    """

    remembered = ("belief", "_running")

    def __init__(self, system: StochasticSystem, variances: Variances) -> None:
        self.system, self.variances, model = system, variances, system.sampled.model
        size, taps = system.size, system.sampled.driver_taps
        linear = np.full(size - model.sizes[0], np.inf)  # past outputs and drifts bend nothing
        scales = np.r_[model.state_spread.scale, linear, model.driver_spread.scale[taps.source]]
        constants = Filter(
            transition=Function.of(system.transition, 0),
            measurement=Function.of(system.measurement, size),
            walk=variances.walk,
            noise_variance=variances.noise,
            directions=np.ascontiguousarray(system.pushes.directions),
            taps=taps,
            tolerance=(np.inf if model.equations.linear else _KEPT) * scales,
            scale=model.state_spread.scale,
            gate=_GATE_SCALES * model.output_spread.scale,
            work=np.zeros((system.layout.past.stop, padded(size))),
            gain=np.zeros((1, padded(size))),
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
        size, whole = system.size, system.sampled.driver_taps.whole
        n, m, p = system.sampled.model.sizes
        return Belief(
            mean=np.zeros(size),
            covariance=np.zeros((size, padded(size))),
            history=np.zeros((whole.max(initial=0) + 3, m)),
            jacobian=np.zeros((1, system.layout.past.stop, size)),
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
        if not (prior := at_rest(self.system, self.belief.estimate[0], drivers, rest)):
            return None
        belief = self.new_belief()
        (belief.mean[:], belief.covariance[:, : self.system.size]), belief.history[:] = (
            prior,
            drivers,
        )
        belief.jump[:] = self.belief.jump
        return belief if self.absorb(belief, False, drivers, drivers, outputs) else None

    def restart(self) -> None:
        """The next sample is taken as the first."""
        self._running = False

    def update(self, previous: Floats, drivers: Floats, outputs: Floats) -> Floats:
        belief = self.belief
        sample = np.asarray(previous, float), np.asarray(drivers, float), np.asarray(outputs, float)
        if not (self._running and self.absorb(belief, True, *sample)):
            belief.mean[:], belief.covariance[:, : self.system.size] = anywhere(
                self.system, self.variances, previous
            )
            moving = self.system.layout.past.stop
            belief.jump[:moving, :moving] = belief.covariance[:moving, :moving]
            belief.history[:], belief.streak[:] = previous, 0
            self._running = self.absorb(belief, False, *sample)
        return belief.estimate
