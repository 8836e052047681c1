"""The Kalman filter's arithmetic on a mean and a covariance."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.kernel.jit import lean


@lean
def propagate(
    covariance: Floats, slopes: Floats, process_variance: Floats, product: Floats
) -> None:
    """P = A P A' + Q, in place. `product` is working memory."""
    moving, size = slopes.shape
    for i in range(moving):
        for j in range(size):
            product[i, j] = 0.0
        for k in range(size):
            if slopes[i, k] != 0.0:
                for j in range(size):
                    product[i, j] += slopes[i, k] * covariance[k, j]
    for i in range(moving):
        for j in range(i + 1):
            total = 0.0
            for k in range(size):
                total += product[i, k] * slopes[j, k]
            covariance[i, j] = covariance[j, i] = total
        for j in range(moving, size):
            covariance[i, j] = covariance[j, i] = product[i, j]
    for i in range(size):
        covariance[i, i] += process_variance[i]


@lean
def _absorb(
    mean: Floats, covariance: Floats, gain: Floats, innovation: float, variance: float
) -> None:
    """Take in one reading with slopes c, given `gain` = P c and the variance of its innovation."""
    precision = 1 / variance
    for i in range(len(mean)):
        mean[i] += gain[i] * innovation * precision
        for j in range(len(mean)):
            covariance[i, j] -= gain[i] * gain[j] * precision


@lean
def correct(
    mean: Floats,
    covariance: Floats,
    slopes: Floats,
    innovations: Floats,
    noise_variance: Floats,
    work: Floats,
) -> None:
    """Take in each finite innovation (reading less prediction at `mean`) in turn, in place."""
    size = len(mean)
    moved, gain = work[0], work[1]
    for i in range(size):
        moved[i] = 0.0
    for output in range(len(innovations)):
        innovation, variance = innovations[output], noise_variance[output]
        if not np.isfinite(innovation):
            continue
        for i in range(size):
            gain[i] = 0.0
            for j in range(size):
                gain[i] += covariance[i, j] * slopes[output, j]
            variance += slopes[output, i] * gain[i]
            innovation -= slopes[output, i] * moved[i]
        _absorb(moved, covariance, gain, innovation, variance)
    for i in range(size):
        mean[i] += moved[i]
