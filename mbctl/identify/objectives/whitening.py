"""Prediction errors: the part of a free run's errors that their own past does not foretell.

An output's error is a load (`system/loads.py`) plus sensor noise. The Kalman filter of that load
turns the errors into independent innovations, and does the same to their Jacobian. Least squares on
both is the prediction-error method with a Box-Jenkins model (Ljung, System Identification, ch. 7).
Variances are relative to the sensor's, which the likelihood then gives in closed form.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.identify.objectives.transient import Transient
from mbctl.kernel.jit import lean
from mbctl.system.loads import transition

INTENSITY, PACE, LAG, OFFSET, START, FADING = range(6)
"""The logarithms that describe one output's errors, with times in samples.

After the load's own three: the variance of the level at which a run begins, and that of a transient
from before the run, with the time in which it fades.
"""
UPSET, OUTLIER = range(2)
"""The rare shocks: a step in the load just before a reading, and a reading that is wrong."""


class Times(NamedTuple):
    """When one output was read, in samples."""

    gap: Floats  # since the reading before; infinite for a run's first
    age: Floats  # since the run began

    @classmethod
    def of(cls, time: Floats, run: Ints) -> Times:
        first = np.diff(run, prepend=-1) != 0
        began = time[first][first.cumsum() - 1]
        return cls(np.where(first, np.inf, np.diff(time, prepend=0.0)), time - began)


class Whitening:
    """The filter for a `noise` as above, and for `shocks`, as (readings, 2) variances."""

    def __init__(self, times: Times, noise: Floats, shocks: Floats) -> None:
        self.steps = np.empty((len(times.gap), 7))
        logs, self._transient = _filter(times.gap, np.exp(noise), shocks, self.steps), None
        if np.isfinite(noise[START]):
            transient = Transient(times.age, np.exp(noise[START]), np.exp(noise[FADING]), self)
            logs, self._transient = logs + transient.logs, transient
        self.volume = float(np.exp(logs / len(times.gap) / 2))
        """The innovations' geometric mean deviation. With this factor, least squares is ML."""

    def __call__(self, columns: Floats, first: int = 0, memory: Floats | None = None) -> Floats:
        """Standardised innovations of `columns` (readings, columns).

        To go through the readings in blocks, give each block's `first` and the same `memory`. That
        does not allow for a transient, so the runs must have first states of their own.
        """
        memory = np.zeros((2, columns.shape[1])) if memory is None else memory
        whitened = np.empty(columns.shape)
        _whiten(self.steps[first:], np.ascontiguousarray(columns), memory, whitened)
        return self._transient(whitened) if self._transient else whitened

    def evidence(self, innovations: Floats) -> tuple[Floats, Floats]:
        """For each reading's two shocks, the score and its variance (de Jong and Penzer, 1998)."""
        scores, information = np.empty((2, len(innovations), 2))
        _smooth(self.steps, np.ascontiguousarray(innovations), scores, information)
        return scores, information

    def forecast_errors(self, errors: Floats, ahead: int) -> Floats:
        """Each error less the load as it was foreseen `ahead` readings before."""
        left = errors.copy()
        _forecast(self.steps, errors, ahead, left)
        return left


@lean
def _filter(gap: Floats, noise: Floats, shocks: Floats, steps: Floats) -> float:
    """Write each reading's transition, gain and precision. Returns the sum of log variances."""
    pace, lag = noise[PACE], noise[LAG]
    steady_w, steady_v = noise[INTENSITY] * pace / 2, noise[INTENSITY] * lag / 2
    ww = wv = vv = a = b = c = d = add_ww = add_wv = add_vv = logs = 0.0
    last, product = -1.0, 1.0
    for k in range(len(gap)):
        if gap[k] == np.inf:
            a = b = c = d = wv = 0.0
            ww, vv, last = noise[OFFSET] or steady_w, steady_v, -1.0
        else:
            if abs(gap[k] - last) > 1e-7:
                (a, b, c, d), last = transition(pace, lag, gap[k]), gap[k]
                add_ww = max(steady_w * (1 - a * a) - steady_v * b * b, 0.0)
                add_wv = -steady_w * a * c - steady_v * b * d
                add_vv = steady_v * (1 - d * d) - steady_w * c * c
            vv += shocks[k, UPSET]
            top, middle = a * ww + b * wv, a * wv + b * vv
            vv = c * (c * ww + d * wv) + d * (c * wv + d * vv) + add_vv
            ww, wv = top * a + middle * b + add_ww, top * c + middle * d + add_wv
        sensor = 1 + shocks[k, OUTLIER]
        precision = 1 / (ww + sensor)
        steps[k, 0], steps[k, 1], steps[k, 2], steps[k, 3] = a, b, c, d
        steps[k, 4], steps[k, 5], steps[k, 6] = ww * precision, wv * precision, np.sqrt(precision)
        ww, wv, vv = ww * sensor * precision, wv * sensor * precision, vv - wv * wv * precision
        product *= precision
        if not product > 1e-200:
            logs, product = logs - np.log(product), 1.0
    return float(logs - np.log(product))


@lean
def _whiten(steps: Floats, columns: Floats, memory: Floats, whitened: Floats) -> None:
    w, v = memory[0], memory[1]
    for k in range(len(columns)):
        a, b, c, d = steps[k, 0], steps[k, 1], steps[k, 2], steps[k, 3]
        gain_w, gain_v, scale = steps[k, 4], steps[k, 5], steps[k, 6]
        for j in range(columns.shape[1]):
            # The tiny constant keeps what has long faded from becoming a slow denormal.
            predicted = a * w[j] + b * v[j] + 1e-100
            innovation = columns[k, j] - predicted
            v[j] = c * w[j] + d * v[j] + gain_v * innovation
            w[j] = predicted + gain_w * innovation
            whitened[k, j] = innovation * scale


@lean
def _smooth(steps: Floats, innovations: Floats, scores: Floats, information: Floats) -> None:
    rw = rv = ww = wv = vv = 0.0
    for k in range(len(innovations) - 1, -1, -1):
        a, b, c, d = steps[k, 0], steps[k, 1], steps[k, 2], steps[k, 3]
        gain_w, gain_v, scale = steps[k, 4], steps[k, 5], steps[k, 6]
        pull_w, pull_v = ww * gain_w + wv * gain_v, wv * gain_w + vv * gain_v
        score = innovations[k] * scale - gain_w * rw - gain_v * rv
        own = scale * scale + gain_w * pull_w + gain_v * pull_v
        rw, ww, wv = rw + score, ww - 2 * pull_w + own, wv - pull_v
        rw, rv = a * rw + c * rv, b * rw + d * rv
        top, middle = a * ww + c * wv, a * wv + c * vv
        vv = b * (b * ww + d * wv) + d * (b * wv + d * vv)
        ww, wv = top * a + middle * c, top * b + middle * d
        scores[k, OUTLIER], information[k, OUTLIER] = score, own
        scores[k, UPSET], information[k, UPSET] = rv, vv


@lean
def _forecast(steps: Floats, errors: Floats, ahead: int, left: Floats) -> None:
    w = v = 0.0
    for k in range(len(errors)):
        predicted = steps[k, 0] * w + steps[k, 1] * v
        v = steps[k, 2] * w + steps[k, 3] * v + steps[k, 5] * (errors[k] - predicted)
        w = predicted + steps[k, 4] * (errors[k] - predicted)
        later_w, later_v = w, v
        for i in range(k + 1, min(k + ahead + 1, len(errors))):
            later_w, later_v = (
                steps[i, 0] * later_w + steps[i, 1] * later_v,
                steps[i, 2] * later_w + steps[i, 3] * later_v,
            )
            if i == k + ahead or steps[k, 0] == 0:
                left[i] = errors[i] - later_w
