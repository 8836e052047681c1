"""What a plant still does, at the start of a run, in answer to a past that the log lacks.

That is a sum of a few fading modes with unknown weights. Recursive least squares learns the weights
from the load filter's innovations, and leaves the innovations of both (Friedland, 1969).
"""

from collections.abc import Callable

import numpy as np

from mbctl.arrays import Floats
from mbctl.kernel.jit import lean

_MODES = 3
_OVER = 20.0  # times the time in which the modes fade


class Transient:
    """The weights have this `variance`. `age` is each reading's, and `whiten` the load's filter."""

    def __init__(
        self, age: Floats, variance: float, fading: float, whiten: Callable[[Floats], Floats]
    ) -> None:
        self._rows = rows = np.flatnonzero(age < _OVER * fading)
        time, modes = age[rows, None] / fading, np.zeros((rows[-1] + 1, _MODES))
        modes[rows] = time ** np.arange(_MODES) * np.exp(-time)
        self._modes, self._first = whiten(modes)[rows], age[rows] == 0
        self._gains, covariance = np.empty((len(rows), _MODES + 1)), np.empty((_MODES, _MODES))
        _learn(self._modes, self._first, variance, covariance, self._gains)
        self.logs = float(-2 * np.log(self._gains[:, -1]).sum())
        """What it adds to the sum of the logarithms of the innovations' variances."""

    def __call__(self, whitened: Floats) -> Floats:
        """It overwrites `whitened`."""
        early, weights = whitened[self._rows], np.empty((_MODES, whitened.shape[1]))
        _subtract(self._modes, self._first, self._gains, weights, early)
        whitened[self._rows] = early
        return whitened


@lean
def _learn(
    modes: Floats, first: np.ndarray, variance: float, covariance: Floats, gains: Floats
) -> None:
    """A row of `gains` is the weights' gain, and then the innovation's inverse deviation."""
    for k in range(len(modes)):
        total = 1.0
        for i in range(_MODES):
            gains[k, i] = 0.0
            for j in range(_MODES):
                covariance[i, j] = variance * (i == j) if first[k] else covariance[i, j]
                gains[k, i] += covariance[i, j] * modes[k, j]
            total += gains[k, i] * modes[k, i]
        for i in range(_MODES):
            for j in range(_MODES):
                covariance[i, j] -= gains[k, i] * gains[k, j] / total
        for i in range(_MODES):
            gains[k, i] /= total
        gains[k, _MODES] = 1 / np.sqrt(total)


@lean
def _subtract(
    modes: Floats, first: np.ndarray, gains: Floats, weights: Floats, columns: Floats
) -> None:
    for k in range(len(modes)):
        for j in range(columns.shape[1]):
            innovation = columns[k, j]
            for i in range(_MODES):
                weights[i, j] = 0.0 if first[k] else weights[i, j]
                innovation -= modes[k, i] * weights[i, j]
            for i in range(_MODES):
                weights[i, j] += gains[k, i] * innovation
            columns[k, j] = innovation * gains[k, _MODES]
