"""One sample of the Kalman filter, compiled. `KalmanTracker` sets up the arrays."""

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.estimate.covariance import correct, propagate
from mbctl.models.compiled.jit import lean
from mbctl.models.compiled.machine import Tape, evaluate, new_registers

_GATE_DEVIATIONS = 6.0  # a reading is doubted when it is off by more than this and its `gate`
_PERSISTS = 3  # doubtful readings that make a jump
# The filter starts again after this many, or once a state is this uncertain.
_LOST_READINGS = 50
_LOST_SCALES = 1e4


class Function(NamedTuple):
    """The arguments of `evaluate`, for one point."""

    tape: Tape
    registers: Floats
    point: Floats
    values: Floats
    slopes: Floats

    @classmethod
    def of(cls, tape: Tape, size: int) -> "Function":
        point, values = np.zeros((1, tape.arguments)), np.zeros((1, len(tape.results)))
        return cls(tape, new_registers(tape), point, values, np.zeros((*values.shape, size)))


class Filter(NamedTuple):
    transition: Function
    measurement: Function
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


@lean
def _place(f: Filter, point: Floats, age: int) -> None:
    """The mean, and the drivers that arrive in the period that began `age` samples ago."""
    size = len(f.mean)
    for i in range(size):
        point[0, i] = f.mean[i]
    for j in range(len(f.whole)):
        newer, older = f.history[age + f.whole[j], j], f.history[age + f.whole[j] + 1, j]
        point[0, size + j] = newer + f.fraction[j] * (older - newer)


@lean
def _doubts(f: Filter, output: int, surprise: float) -> bool:
    """Whether to leave this reading out. It also counts the output's `streak`."""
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
def update(f: Filter, advance: bool, previous: Floats, now: Floats, outputs: Floats) -> int:
    """One sample. Returns how many readings were doubted, or -1 if the estimate is lost."""
    size, drivers = len(f.mean), len(f.whole)
    for j in range(drivers):
        for age in range(len(f.history) - 1, 1, -1):
            f.history[age, j] = f.history[age - 1, j]
        f.history[1, j], f.history[0, j] = previous[j], now[j]
    if advance:
        _place(f, f.transition.point, 1)
        tape, registers, point, values, slopes = f.transition
        moved = False  # far enough from the anchor to need new slopes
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
