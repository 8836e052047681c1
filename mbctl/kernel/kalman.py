"""The Kalman filter's arithmetic on a mean and a covariance P, for the filter and the smoother.

P, the gain and all working memory are padded, as in `matrices`. Zeros in a Jacobian cost little.
"""

from mbctl.arrays import Floats
from mbctl.kernel.jit import lean
from mbctl.kernel.matrices import add_outer, copy, mirror, multiply, multiply_sparse

_SMALL = 24  # states, up to which sums in registers beat skipping the zeros


@lean
def _times(jacobian: Floats, covariance: Floats, out: Floats) -> None:
    if len(covariance) <= _SMALL:
        multiply(jacobian, covariance, out, False)
    else:
        multiply_sparse(jacobian, covariance, out)


@lean
def predict(covariance: Floats, jacobian: Floats, walk: Floats, work: Floats) -> None:
    """P = A P A' + diag(walk). `jacobian` is A's first rows, and the rest are the identity's.

    `work` has as many rows as `jacobian`.
    """
    _times(jacobian, covariance, work)
    for k in range(len(covariance)):
        for i in range(len(work)):
            covariance[k, i] = work[i, k]
    _times(jacobian, covariance, work)
    copy(work, covariance)
    mirror(covariance)
    for i in range(len(walk)):
        covariance[i, i] += walk[i]


@lean
def project(covariance: Floats, row: Floats, gain: Floats) -> float:
    """For a reading whose Jacobian is the one `row` c, set `gain` to c P and return c P c'."""
    _times(row, covariance, gain)
    variance = 0.0
    for i in range(len(covariance)):
        variance += row[0, i] * gain[0, i]
    return max(variance, 0.0)


@lean
def correct(
    mean: Floats, covariance: Floats, gain: Floats, innovation: float, variance: float
) -> None:
    """Take in a reading, given its `gain` from `project` and its innovation's whole `variance`."""
    add_outer(covariance, -1 / variance, gain, gain)
    for i in range(len(mean)):
        mean[i] += innovation / variance * gain[0, i]


@lean
def change(row: Floats, before: Floats, after: Floats) -> float:
    """How far a result with the Jacobian `row` moves from one mean to another."""
    result = 0.0
    for i in range(len(after)):
        result += row[i] * (after[i] - before[i])
    return result
