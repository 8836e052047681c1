"""The Kalman filter over a block of nodes, keeping what the backward pass needs."""

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.estimate.covariance import absorb, propagate
from mbctl.estimate.smoother.arrays import Given, Kept, start_map
from mbctl.models.compiled.jit import kernel


@kernel
def forward(
    given: Given, first: int, points: Floats, cursors: Ints, mean: Floats, cov: Floats, kept: Kept
) -> None:
    """Move `mean` and `cov` over the nodes from `first`, at whose `points` `kept` is linearised.

    `cursors` are each output's next reading. Taking a row of an array would cost more than the
    arithmetic on it, so the loops index whole arrays.
    """
    size, n, p = len(mean), given.origins.shape[1], len(given.noise)
    positions, values, groups, trust = given.positions, given.values, given.groups, given.trust
    means, covariances, results, slopes, ends, readings, rows, surprises = kept
    episodes, noise, walk = given.episode, given.noise, given.walk
    transition, away, gain = np.eye(size), np.empty(size), np.empty(size)
    taken = 0
    for k in range(len(points)):
        node = first + k
        if episodes[node] >= 0:
            _begin(given, episodes[node], mean, cov)
        for i in range(size):
            away[i], means[k, i] = mean[i] - points[k, i], mean[i]
            for j in range(size):
                covariances[k, i, j] = cov[i, j]
        for i in range(results.shape[1]):
            total = 0.0
            for j in range(size):
                total += slopes[k, i, j] * away[j]
            results[k, i] += total

        for output in range(p):
            while cursors[output] < groups[output + 1] and positions[cursors[output]] < node + 1:
                reading = cursors[output]
                cursors[output] += 1
                part, here = positions[reading] - node, n + output
                there = here + p if part else here
                predicted = (1 - part) * results[k, here] + part * results[k, there]
                own, gain[:] = 0.0, 0.0
                for i in range(size):
                    slope = (1 - part) * slopes[k, here, i] + part * slopes[k, there, i]
                    rows[taken, 0, i] = slope
                    if slope != 0.0:
                        predicted += slope * (mean[i] - means[k, i])
                        for j in range(size):
                            gain[j] += slope * cov[i, j]
                for i in range(size):
                    rows[taken, 1, i] = gain[i]
                    own += rows[taken, 0, i] * gain[i]
                surprise, own = values[reading] - predicted, max(own, 0.0)
                surprises[taken, 0], surprises[taken, 1] = surprise, own
                readings[taken, 0], readings[taken, 1] = reading, output
                taken += 1
                if trust[reading] > 0:
                    absorb(mean, cov, gain, surprise, own + noise[output] / trust[reading])
        ends[k + 1] = taken

        for i in range(size):
            away[i] = mean[i] - means[k, i]
        for i in range(n):
            total = results[k, i]
            for j in range(size):
                transition[i, j] = slopes[k, i, j]
                total += slopes[k, i, j] * away[j]
            mean[i] = total
        propagate(cov, transition, walk)


@kernel
def _begin(given: Given, episode: int, mean: Floats, cov: Floats) -> None:
    mean[:], cov[:] = 0.0, 0.0
    for i in range(len(mean)):
        cov[i, i] = given.start[i]
    for i in range(given.origins.shape[1]):
        mean[i] = given.origins[episode, i]
    propagate(cov, start_map(given.origin_slopes[episode]), np.zeros(len(mean)))
