"""The filter's adjoint over a block of nodes, in the modified Bryson-Frazier form.

In Durbin and Koopman's notation, the smoothed mean is `mean + P r` and its covariance `P - P N P`.
Nothing is inverted, so a variance may be zero. r² and N (here `information`) are also what the
likelihood's slope in each variance needs.
"""

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.estimate.kalman import propagate
from mbctl.estimate.smoother.arrays import Found, Given, Kept, dot, multiply, start_map
from mbctl.models.compiled.jit import kernel


@kernel
def _pull_back(r: Floats, information: Floats, transposed: Floats, zeros: Floats) -> None:
    """r = A' r and N = A' N A."""
    multiply(transposed, r.copy(), r)
    propagate(information, transposed, zeros)


@kernel
def _note(r: Floats, information: Floats, evidence: Floats) -> None:
    for i in range(len(r)):
        evidence[0, i] += r[i] ** 2
        evidence[1, i] += information[i, i]


@kernel
def backward(
    given: Given, nodes: Ints, kept: Kept, r: Floats, information: Floats, found: Found
) -> None:
    size, n, p = len(r), given.origins.shape[1], len(given.noise)
    transposed, zeros = np.eye(size), np.zeros(size)
    shift, spread, pulled = np.empty(size), np.empty(size), np.empty(size)
    for node in range(nodes[1] - 1, nodes[0] - 1, -1):
        k = node - nodes[0]
        slopes, covariance = kept.slopes[k], kept.covariances[k]
        _note(r, information, found.evidence[1])
        for i in range(size):
            for j in range(n):
                transposed[i, j] = slopes[j, i]
        _pull_back(r, information, transposed, zeros)

        for taken in range(kept.taken[k + 1] - 1, kept.taken[k] - 1, -1):
            reading, output = kept.readings[taken, 0], kept.readings[taken, 1]
            row, gain, own = kept.rows[taken, 0], kept.rows[taken, 1], kept.surprises[taken, 1]
            multiply(information, gain, pulled)
            error, later = kept.surprises[taken, 0] - dot(gain, r), dot(gain, pulled)
            weight = given.trust[reading] / (given.noise[output] + given.trust[reading] * own)
            others = 1 / (1 + weight * later)  # takes this reading's own pull out
            found.errors[reading] = error * others
            found.doubts[reading] = max(own - later * others, 0.0)
            for i in range(size):
                r[i] += row[i] * weight * error
                pulled[i] = weight * (row[i] / (2 * others) - pulled[i])
            for i in range(size):
                for j in range(size):
                    information[i, j] += row[i] * pulled[j] + pulled[i] * row[j]

        multiply(covariance, r, shift)
        for i in range(size):
            found.path[node, i] += given.stride * (
                kept.means[k, i] + shift[i] - found.path[node, i]
            )
        for output in range(p):
            row = slopes[n + output]
            found.outputs[node, output] = kept.results[k, n + output] + dot(row, shift)
            multiply(covariance, row, spread)
            multiply(information, spread, pulled)
            found.variances[node, output] = max(dot(row, spread) - dot(spread, pulled), 0.0)
        if given.episode[node] >= 0:
            matrix = start_map(given.origin_slopes[given.episode[node]])
            _pull_back(r, information, matrix.T.copy(), zeros)
            _note(r, information, found.evidence[0])
            r[:], information[:] = 0.0, 0.0
