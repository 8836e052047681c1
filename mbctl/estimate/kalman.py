"""The extended Kalman filter: the default estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError, require_by_name
from mbctl.estimate.system import System, sensor_noise
from mbctl.models.compiled.jit import bound, kernel, lean
from mbctl.models.compiled.machine import Tape, evaluate, new_registers
from mbctl.models.sampled import Sampled

# A reading is doubted when it is off by more than both of these: a clean model's filter is too
# sure of itself for the first alone.
_GATE_DEVIATIONS = 6.0
_GATE_SCALES = 0.5
_PERSISTS = 3  # doubtful readings that make a jump
# The filter starts again after this many, or once a state is this uncertain.
_LOST_READINGS = 50
_LOST_SCALES = 1e4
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


class _Function(NamedTuple):
    """The arguments of `evaluate`, for one point."""

    tape: Tape
    registers: Floats
    point: Floats
    values: Floats
    slopes: Floats

    @classmethod
    def of(cls, tape: Tape, size: int) -> "_Function":
        point, values = np.zeros((1, tape.arguments)), np.zeros((1, len(tape.results)))
        return cls(tape, new_registers(tape), point, values, np.zeros((*values.shape, size)))


class _Filter(NamedTuple):
    transition: _Function
    measurement: _Function
    process_variance: Floats
    noise_variance: Floats
    directions: Floats
    whole: Ints  # the drivers' dead times, as in `Taps`
    fraction: Floats
    history: Floats  # (age, driver)
    mean: Floats
    covariance: Floats
    estimate: Floats
    anchor: Floats  # where the transition's slopes were taken
    tolerance: Floats  # how far from there they serve
    no_slopes: Floats
    scale: Floats  # of the states
    gate: Floats  # the least surprise in each output that is doubted
    streak: Ints  # doubtful readings in a row, negative where they were low
    jump: Floats  # the covariance that a confirmed jump adds


class KalmanTracker:
    """A reading far from its prediction is left out and listed in `doubted`. When such readings
    persist on one side, the state has jumped, and the filter follows it.
    """

    def __init__(self, system: System) -> None:
        self.system, model = system, system.sampled.model
        size, taps = len(system.process_variance), system.sampled.driver_taps
        self.mean, self.covariance = np.zeros(size), np.zeros((size, size))
        linear = np.full(size - model.sizes[0], np.inf)  # past outputs and drifts bend nothing
        self._filter = f = _Filter(
            transition=_Function.of(system.transition, size),
            measurement=_Function.of(system.measurement, size),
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
        self._update = bound(_update, f, then=(True, strided, strided, strided))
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


@lean
def absorb(
    mean: Floats, covariance: Floats, gain: Floats, surprise: float, variance: float
) -> None:
    """Take in one reading with slopes c, given `gain` = P c and the variance of its surprise."""
    precision = 1 / variance
    for i in range(len(mean)):
        mean[i] += gain[i] * surprise * precision
        for j in range(len(mean)):
            covariance[i, j] -= gain[i] * gain[j] * precision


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
        absorb(moved, covariance, gain, surprise, variance)
    for i in range(size):
        mean[i] += moved[i]


@lean
def _place(f: _Filter, point: Floats, age: int) -> None:
    """The mean, and the drivers that arrive in the period that began `age` samples ago."""
    size = len(f.mean)
    for i in range(size):
        point[0, i] = f.mean[i]
    for j in range(len(f.whole)):
        newer, older = f.history[age + f.whole[j], j], f.history[age + f.whole[j] + 1, j]
        point[0, size + j] = newer + f.fraction[j] * (older - newer)


@lean
def _doubts(f: _Filter, output: int, surprise: float) -> bool:
    slopes, size = f.measurement.slopes[0, output], len(f.mean)
    variance = f.noise_variance[output]
    for i in range(size if abs(surprise) > f.gate[output] else 0):
        for j in range(size):
            variance += slopes[i] * f.covariance[i, j] * slopes[j]
    if abs(surprise) <= f.gate[output] or surprise**2 <= _GATE_DEVIATIONS**2 * variance:
        f.streak[output] = 0
        return False
    side = 1 if surprise > 0 else -1
    f.streak[output] = side + (f.streak[output] if f.streak[output] * side > 0 else 0)
    return bool(abs(f.streak[output]) < _PERSISTS)


@lean
def _update(f: _Filter, advance: bool, previous: Floats, now: Floats, outputs: Floats) -> int:
    """One sample. Returns how many readings were doubted, or -1 if the estimate is lost."""
    size, drivers = len(f.mean), len(f.whole)
    for j in range(drivers):
        for age in range(len(f.history) - 1, 1, -1):
            f.history[age, j] = f.history[age - 1, j]
        f.history[1, j], f.history[0, j] = previous[j], now[j]
    if advance:
        _place(f, f.transition.point, 1)
        tape, registers, point, values, slopes = f.transition
        moved = False
        for i in range(len(f.anchor)):
            moved |= not abs(point[0, i] - f.anchor[i]) <= f.tolerance[i]
        for i in range(len(f.anchor) if moved else 0):
            f.anchor[i] = point[0, i]
        evaluate(tape, registers, point, values, slopes if moved else f.no_slopes)
        propagate(f.covariance, f.transition.slopes[0], f.process_variance)
        for i in range(size):
            f.mean[i] = f.transition.values[0, i]
    _place(f, f.measurement.point, 0)
    evaluate(*f.measurement)
    surprises, doubts, jumped, lost = f.measurement.values[0], 0, False, False
    for i in range(len(surprises)):
        surprises[i] = outputs[i] - surprises[i]
        if np.isfinite(surprises[i]):
            if _doubts(f, i, surprises[i]):
                surprises[i], doubts = np.nan, doubts + 1
            jumped |= abs(f.streak[i]) == _PERSISTS
            lost |= abs(f.streak[i]) > _LOST_READINGS
    for i in range(size if jumped else 0):
        for j in range(size):
            f.covariance[i, j] += f.jump[i, j]
    correct(f.mean, f.covariance, f.measurement.slopes[0], surprises, f.noise_variance)

    states, drifts = f.directions.shape
    for i in range(states):
        f.estimate[0, i], f.estimate[1, i] = f.mean[i], 0.0
        for j in range(drifts):
            f.estimate[1, i] += f.directions[i, j] * f.mean[size - drifts + j]
        lost |= not np.isfinite(f.estimate[0, i] + f.estimate[1, i])
        lost |= not abs(f.covariance[i, i]) < (_LOST_SCALES * f.scale[i]) ** 2
    return -1 if lost else doubts
