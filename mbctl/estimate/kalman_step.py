"""One sample of the Kalman filter, compiled. `KalmanTracker` sets up the arrays."""

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Bools, Floats, Ints
from mbctl.kernel.jit import lean
from mbctl.kernel.kalman import change, correct, predict, project
from mbctl.kernel.machine import Tape, evaluate, new_registers
from mbctl.system.delays import Taps, read_taps

_GATE_DEVIATIONS = 6.0  # a reading is doubted when it is off by more than this and its `gate`
_PERSISTS = 3  # doubtful readings that make a jump
# The filter starts again after this many, or once a state is this uncertain.
_LOST_READINGS = 50
_LOST_SCALES = 1e4
# The readings that `bias` and `misfit` average over, and the most deviations that one counts for.
_BIAS_MEMORY, _MISFIT_MEMORY, _WORST = 8, 50, 3.0


class Function(NamedTuple):
    """The arguments of `evaluate`, for one point."""

    tape: Tape
    registers: Floats
    point: Floats
    values: Floats
    jacobian: Floats

    @classmethod
    def of(cls, tape: Tape, size: int) -> "Function":
        point, values = np.zeros((1, tape.arguments)), np.zeros((1, len(tape.results)))
        return cls(tape, new_registers(tape), point, values, np.zeros((*values.shape, size)))


class Filter(NamedTuple):
    """Constants and working memory. Nothing in it carries over from one sample to the next."""

    transition: Function
    measurement: Function
    walk: Floats
    noise_variance: Floats
    directions: Floats
    taps: Taps  # of the channels
    tolerance: Floats  # how far from its anchor a Jacobian serves
    scale: Floats  # of the states
    gate: Floats  # the least innovation in each output that is doubted
    negligible: Floats  # an innovation in each output that says nothing against the model
    work: Floats  # (states and past outputs, size), padded
    gain: Floats  # (1, size), padded


class Belief(NamedTuple):
    """All that the filter remembers, and what it made of the last sample."""

    mean: Floats
    covariance: Floats  # padded
    history: Floats  # (age, driver)
    jacobian: Floats  # (1, states and past outputs, size), of the transition
    anchor: Floats  # where that was taken
    jump: Floats  # the covariance that a confirmed jump adds
    streak: Ints  # by output: doubtful readings in a row, negative where they were low
    last_jump: Ints  # by output: the streak that last made one
    estimate: Floats  # as `Tracker.update` returns it
    innovations: Floats  # by output: the reading less its prediction, or NaN
    doubted: Bools  # by output: the reading was left out
    variances: Floats  # of the innovations
    # These are of each output's standardised innovations.
    latest: Floats
    bias: Floats  # their recent mean
    misfit: Floats  # the mean product of each with the one before, which noise of any size leaves 0


@lean
def _place(f: Filter, b: Belief, point: Floats, age: int) -> None:
    """The mean, and the channels that arrive in the period that began `age` samples ago."""
    size = len(b.mean)
    for i in range(size):
        point[0, i] = b.mean[i]
    read_taps(f.taps, b.history, age, point[:, size:])


@lean
def _weigh(f: Filter, b: Belief, output: int) -> None:
    """Take in an innovation: count the output's `streak`, and decide whether it is `doubted`."""
    row, size, innovation = f.measurement.jacobian[0, output], len(b.mean), b.innovations[output]
    variance = f.noise_variance[output]
    for i in range(size):
        for j in range(size if row[i] else 0):
            variance += row[i] * b.covariance[i, j] * row[j]
    squared = innovation**2 / variance
    b.variances[output] = variance
    standardised = min(
        max(innovation / max(np.sqrt(variance), f.negligible[output]), -_WORST), _WORST
    )
    b.bias[output] += (standardised - b.bias[output]) / _BIAS_MEMORY
    b.misfit[output] += (standardised * b.latest[output] - b.misfit[output]) / _MISFIT_MEMORY
    b.latest[output] = standardised
    if abs(innovation) <= f.gate[output] or squared <= _GATE_DEVIATIONS**2:
        b.streak[output] = 0
    else:
        side = 1 if innovation > 0 else -1
        b.streak[output] = side + (b.streak[output] if b.streak[output] * side > 0 else 0)
        b.doubted[output] = abs(b.streak[output]) < _PERSISTS


@lean
def update(
    f: Filter, b: Belief, advance: bool, previous: Floats, now: Floats, outputs: Floats
) -> bool:
    """Take one sample into `b`. Returns False if the estimate is lost."""
    size, drivers, (states, drifts) = len(b.mean), len(now), f.directions.shape
    for j in range(drivers):
        for age in range(len(b.history) - 1, 1, -1):
            b.history[age, j] = b.history[age - 1, j]
        b.history[1, j], b.history[0, j] = previous[j], now[j]
    if advance:
        _place(f, b, f.transition.point, 1)
        tape, registers, point, values, no_jacobian = f.transition
        moved = False  # far enough from the anchor to need a new Jacobian
        for i in range(len(b.anchor)):
            moved |= not abs(point[0, i] - b.anchor[i]) <= f.tolerance[i]
        for i in range(len(b.anchor) if moved else 0):
            b.anchor[i] = point[0, i]
        evaluate(tape, registers, point, values, b.jacobian if moved else no_jacobian)
        predict(b.covariance, b.jacobian[0], f.walk, f.work)
        for i in range(values.shape[1]):
            b.mean[i] = values[0, i]

    _place(f, b, f.measurement.point, 0)
    evaluate(*f.measurement)
    used, jumped, again, lost = f.measurement.values[0], False, False, False
    for i in range(len(used)):
        b.innovations[i], b.doubted[i] = outputs[i] - used[i], False
        if np.isfinite(b.innovations[i]):
            _weigh(f, b, i)
            if abs(b.streak[i]) == _PERSISTS:
                jumped, again = True, again or b.last_jump[i] == b.streak[i]
                b.last_jump[i] = b.streak[i]
            lost |= abs(b.streak[i]) > _LOST_READINGS
        used[i] = np.nan if b.doubted[i] else b.innovations[i]
    for i in range(size if jumped else 0):
        for j in range(size):
            b.covariance[i, j] += b.jump[i, j]
        if again and i >= size - drifts:  # jump after jump to one side is a load that is wrong
            b.covariance[i, i] += b.mean[i] ** 2
    for i in range(len(used)):
        if np.isfinite(used[i]):
            row = f.measurement.jacobian[0, i : i + 1]
            variance = project(b.covariance, row, f.gain) + f.noise_variance[i]
            innovation = used[i] - change(row[0], f.measurement.point[0], b.mean)
            correct(b.mean, b.covariance, f.gain, innovation, variance)

    for i in range(states):
        b.estimate[0, i], b.estimate[1, i] = b.mean[i], 0.0
        for j in range(drifts):
            b.estimate[1, i] += f.directions[i, j] * b.mean[size - drifts + j]
        lost |= not np.isfinite(b.estimate[0, i] + b.estimate[1, i])
        lost |= not abs(b.covariance[i, i]) < (_LOST_SCALES * f.scale[i]) ** 2
    return not lost
