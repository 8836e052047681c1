"""The filter's adjoint over a block of nodes, in the modified Bryson-Frazier form.

In Durbin and Koopman's notation, the smoothed mean is `mean + P r` and its covariance `P - P N P`.
Nothing is inverted, so a variance may be zero. r² and N (here `information`) are also what the
likelihood's slope in each variance needs.
"""

import numpy as np

from mbctl.arrays import Floats
from mbctl.estimate.covariance import propagate
from mbctl.estimate.smoother.arrays import Found, Given, Kept, start_map
from mbctl.models.compiled.jit import kernel, lean


@kernel
def backward(
    given: Given, first: int, end: int, kept: Kept, r: Floats, information: Floats, found: Found
) -> None:
    """Move `r` and `information` from node `end` back to `first`, and fill `found` on the way."""
    size, n, p = len(r), given.origins.shape[1], len(given.noise)
    means, covariances, results, slopes, ends, readings, rows, surprises = kept
    path, outputs, variances, errors, doubts, evidence = found
    episodes, noise, trust = given.episode, given.noise, given.trust
    transposed, zeros, on_walks = np.eye(size), np.zeros(size), evidence[1]
    shift, spread, pulled = np.empty(size), np.empty(size), np.empty(size)
    for node in range(end - 1, first - 1, -1):
        k = node - first
        _note(r, information, on_walks)
        for i in range(size):
            for j in range(n):
                transposed[i, j] = slopes[k, j, i]
        _pull_back(r, information, transposed, zeros, pulled)

        for taken in range(ends[k + 1] - 1, ends[k] - 1, -1):
            reading, own, error = readings[taken, 0], surprises[taken, 1], surprises[taken, 0]
            for i in range(size):
                spread[i] = rows[taken, 1, i]
                error -= spread[i] * r[i]
            later = _quadratic(information, spread, pulled)
            weight = trust[reading] / (noise[readings[taken, 1]] + trust[reading] * own)
            others = 1 / (1 + weight * later)  # takes this reading's own pull out
            errors[reading], doubts[reading] = error * others, max(own - later * others, 0.0)
            for i in range(size):
                spread[i] = rows[taken, 0, i]
                r[i] += spread[i] * weight * error
                pulled[i] = weight * (spread[i] / (2 * others) - pulled[i])
            for i in range(size):
                if spread[i] != 0.0:
                    for j in range(size):
                        information[i, j] += spread[i] * pulled[j]
                        information[j, i] += spread[i] * pulled[j]

        for i in range(size):
            total = 0.0
            for j in range(size):
                total += covariances[k, i, j] * r[j]
            shift[i] = total
            path[node, i] += given.stride * (means[k, i] + total - path[node, i])
        for output in range(p):
            value, variance = results[k, n + output], 0.0
            spread[:] = 0.0
            for i in range(size):
                slope = slopes[k, n + output, i]
                if slope != 0.0:
                    value += slope * shift[i]
                    for j in range(size):
                        spread[j] += slope * covariances[k, i, j]
            for i in range(size):
                variance += slopes[k, n + output, i] * spread[i]
            outputs[node, output] = value
            variances[node, output] = max(variance - _quadratic(information, spread, pulled), 0.0)
        if episodes[node] >= 0:
            matrix = start_map(given.origin_slopes[episodes[node]])
            _pull_back(r, information, matrix.T.copy(), zeros, pulled)
            _note(r, information, evidence[0])
            r[:], information[:] = 0.0, 0.0


@lean
def _quadratic(matrix: Floats, vector: Floats, product: Floats) -> float:
    """v' M v. It leaves M v in `product`."""
    result = 0.0
    for i in range(len(vector)):
        total = 0.0
        for j in range(len(vector)):
            total += matrix[i, j] * vector[j]
        product[i] = total
        result += total * vector[i]
    return result


@kernel
def _pull_back(
    r: Floats, information: Floats, transposed: Floats, zeros: Floats, scratch: Floats
) -> None:
    """r = A' r and N = A' N A."""
    _quadratic(transposed, r, scratch)
    for i in range(len(r)):
        r[i] = scratch[i]
    propagate(information, transposed, zeros)


@lean
def _note(r: Floats, information: Floats, evidence: Floats) -> None:
    for i in range(len(r)):
        evidence[0, i] += r[i] ** 2
        evidence[1, i] += information[i, i]
