"""The Kalman filter's arithmetic on a mean and a covariance."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.models.compiled.jit import kernel, lean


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
def _absorb(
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
        _absorb(moved, covariance, gain, surprise, variance)
    for i in range(size):
        mean[i] += moved[i]
