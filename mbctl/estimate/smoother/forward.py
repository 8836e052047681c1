"""The Kalman filter over a block of nodes, keeping what the backward pass needs."""

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.estimate.kalman import correct, propagate
from mbctl.estimate.smoother.arrays import Given, Kept, Singles, dot, multiply, start_map
from mbctl.models.compiled.jit import kernel
from mbctl.models.compiled.machine import Tape, evaluate, new_registers


@kernel
def forward(
    tape: Tape,
    given: Given,
    path: Singles,
    nodes: Ints,
    cursors: Ints,
    mean: Floats,
    covariance: Floats,
    kept: Kept,
) -> None:
    """Move `mean` and `covariance` over `nodes`. `cursors` are each output's next reading."""
    size, n, p, m = len(mean), given.origins.shape[1], len(given.noise), given.drivers.shape[1]
    drivers, positions, groups = given.drivers, given.positions, given.groups
    followed, region = given.followed, given.region
    registers, point = new_registers(tape), np.empty((1, tape.arguments))
    results, slopes = np.empty((1, len(tape.results))), np.empty((1, len(tape.results), size))
    transition, away, moved = np.eye(size), np.empty(size), np.empty(len(tape.results))
    row, surprise, variance = np.empty((1, size)), np.empty(1), np.empty(1)
    taken = 0
    for node in range(nodes[0], nodes[1]):
        k, episode = node - nodes[0], given.episode[node]
        if episode >= 0:
            mean[:], covariance[:] = 0.0, 0.0
            for i in range(size):
                mean[i], covariance[i, i] = (
                    given.origins[episode, i] if i < n else 0,
                    given.start[i],
                )
            propagate(covariance, start_map(given.origin_slopes[episode]), np.zeros(size))
        for i in range(size):
            point[0, i] = min(max(followed[i] * path[node, i], region[0, i]), region[1, i])
            away[i], kept.means[k, i] = mean[i] - point[0, i], mean[i]
            for j in range(size):
                kept.covariances[k, i, j] = covariance[i, j]
        for j in range(m):
            point[0, size + j] = drivers[node, j]
            point[0, size + m + j] = drivers[min(node + 1, len(drivers) - 1), j]
        evaluate(tape, registers, point, results, slopes)
        multiply(slopes[0], away, moved)
        for i in range(len(moved)):
            kept.results[k, i] = results[0, i] + moved[i]
            for j in range(size):
                kept.slopes[k, i, j] = slopes[0, i, j]

        for output in range(p):
            while cursors[output] < groups[output + 1] and positions[cursors[output]] < node + 1:
                reading = cursors[output]
                cursors[output] += 1
                part, here = positions[reading] - node, n + output
                there = here + p if part else here
                predicted = (1 - part) * results[0, here] + part * results[0, there]
                for i in range(size):
                    row[0, i] = (1 - part) * slopes[0, here, i] + part * slopes[0, there, i]
                    kept.rows[taken, 0, i] = row[0, i]
                    predicted += row[0, i] * (mean[i] - point[0, i])
                multiply(covariance, row[0], kept.rows[taken, 1])
                surprise[0] = kept.surprises[taken, 0] = given.values[reading] - predicted
                kept.surprises[taken, 1] = max(dot(row[0], kept.rows[taken, 1]), 0.0)
                kept.readings[taken, 0], kept.readings[taken, 1] = reading, output
                taken += 1
                if given.trust[reading] > 0:
                    variance[0] = given.noise[output] / given.trust[reading]
                    correct(mean, covariance, row, surprise, variance)
        kept.taken[k + 1] = taken

        for i in range(size):
            away[i] = mean[i] - point[0, i]
        for i in range(n):
            mean[i] = results[0, i] + dot(slopes[0, i], away)
            for j in range(size):
                transition[i, j] = slopes[0, i, j]
        propagate(covariance, transition, given.walk)
