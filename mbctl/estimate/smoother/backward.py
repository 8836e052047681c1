"""The filter's adjoint over a block of nodes, in the modified Bryson-Frazier form.

In Durbin and Koopman's notation, the smoothed mean is `mean + P r` and its covariance `P - P N P`.
Nothing is inverted, so a variance may be zero. r² and N (here `information`) are also what the
likelihood's slope in each variance needs.
"""

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats
from mbctl.estimate.smoother.arrays import Found, Given, Kept, start_map
from mbctl.kernel.jit import lean
from mbctl.kernel.matrices import add_outer, copy, dot, mirror, multiply, pad, padded


class Adjoint(NamedTuple):
    """r and N, then working memory. All but `transposed` are padded."""

    r: Floats
    information: Floats
    step: Floats  # the states' rows of A; the drifts' rows are the identity's
    transposed: Floats
    square: Floats
    vector: Floats
    by_output: Floats  # (3, outputs, size): their Jacobian C, C P, and C P N

    @classmethod
    def zero(cls, size: int, states: int, outputs: int) -> "Adjoint":
        width = padded(size)
        return cls(
            r=np.zeros((1, width)),
            information=np.zeros((size, width)),
            step=np.zeros((states, width)),
            transposed=np.zeros((size, states)),
            square=np.zeros((size, width)),
            vector=np.zeros((1, width)),
            by_output=np.zeros((3, outputs, width)),
        )


@lean
def backward(given: Given, first: int, end: int, kept: Kept, at: Adjoint, found: Found) -> None:
    """Move the adjoint from node `end` back to `first`, and fill `found` on the way."""
    size, n, p = len(at.information), len(at.step), len(given.noise)
    r, information, pulled = at.r, at.information, at.vector
    seen, spread, narrowed = at.by_output[0], at.by_output[1], at.by_output[2]
    for node in range(end - 1, first - 1, -1):
        k = node - first
        _note(r, information, found.evidence[1])
        pad(kept.jacobians[k, :n], at.step)
        _pull_back(at)

        for taken in range(kept.taken[k + 1] - 1, kept.taken[k] - 1, -1):
            reading, output = kept.readings[taken, 0], kept.readings[taken, 1]
            row, gain = kept.rows[taken, :1], kept.rows[taken, 1:]
            error, own = kept.innovations[taken, 0] - dot(gain, 0, r, 0), kept.innovations[taken, 1]
            multiply(gain, information, pulled, False)
            later, trust = dot(pulled, 0, gain, 0), given.trust[reading]
            weight = trust / (given.noise[output] + trust * own)
            others = 1 / (1 + weight * later)  # takes this reading's own pull out
            found.errors[reading] = error * others
            found.doubts[reading] = max(own - later * others, 0.0)
            for i in range(size):
                r[0, i] += row[0, i] * weight * error
                pulled[0, i] = row[0, i] / (2 * others) - pulled[0, i]
            add_outer(information, weight, row, pulled)
            add_outer(information, weight, pulled, row)

        covariance, shift, path = kept.covariances[k], at.vector, found.path
        multiply(r, covariance, shift, False)
        for i in range(size):
            path[node, i] += given.stride * (kept.means[k, i] + shift[0, i] - path[node, i])
        pad(kept.jacobians[k, n : n + p], seen)
        multiply(seen, covariance, spread, False)
        multiply(spread, information, narrowed, False)
        for i in range(p):
            found.outputs[node, i] = kept.results[k, n + i] + dot(seen, i, shift, 0)
            variance = dot(spread, i, seen, i) - dot(spread, i, narrowed, i)
            found.variances[node, i] = max(variance, 0.0)

        episode = given.episode[node]
        if episode >= 0:
            start_map(given.origin_jacobians[episode], at.step)
            _pull_back(at)
            _note(r, information, found.evidence[0])
            r[:], information[:] = 0.0, 0.0


@lean
def _pull_back(at: Adjoint) -> None:
    """r = r A and N = A' N A."""
    n = len(at.step)
    _times_step(at.r, at.step, at.vector)
    copy(at.vector, at.r)
    _times_step(at.information, at.step, at.square)
    copy(at.square, at.information)
    at.information[:n] = 0.0
    for i in range(len(at.transposed)):
        for j in range(n):
            at.transposed[i, j] = at.step[j, i]
    multiply(at.transposed, at.square[:n], at.information, True)
    mirror(at.information)


@lean
def _times_step(matrix: Floats, step: Floats, out: Floats) -> None:
    """out = matrix A."""
    copy(matrix, out)
    for i in range(len(out)):
        for j in range(len(step)):
            out[i, j] = 0.0
    multiply(matrix, step, out, True)


@lean
def _note(r: Floats, information: Floats, evidence: Floats) -> None:
    for i in range(len(information)):
        evidence[0, i] += r[0, i] ** 2
        evidence[1, i] += information[i, i]
