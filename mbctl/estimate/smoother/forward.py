"""The Kalman filter over a block of nodes, keeping what the backward pass needs."""

from mbctl.arrays import Floats, Ints
from mbctl.estimate.smoother.arrays import Given, Kept, start_map
from mbctl.kernel.jit import lean
from mbctl.kernel.kalman import change, correct, predict, project
from mbctl.kernel.matrices import copy


@lean
def forward(
    given: Given,
    first: int,
    points: Floats,
    cursors: Ints,
    mean: Floats,
    cov: Floats,
    kept: Kept,
    memory: Floats,
) -> None:
    """Move `mean` and `cov` over the nodes from `first`, at whose `points` `kept` is linearised.

    `cursors` are each output's next reading. `memory` is (2, states, padded size), and begins as 0.
    """
    step, scratch = memory[0], memory[1]
    size, n, p = len(mean), len(step), len(given.noise)
    positions, values, groups, trust = given.positions, given.values, given.groups, given.trust
    means, covariances, results, jacobians, ends, readings, rows, innovations = kept
    taken = 0
    for k in range(len(points)):
        node = first + k
        episode = given.episode[node]
        if episode >= 0:
            for i in range(size):
                mean[i] = given.origins[episode, i] if i < n else 0.0
                for j in range(size):
                    cov[i, j] = given.start[i] if i == j else 0.0
            start_map(given.origin_jacobians[episode], step)
            predict(cov, step, given.walk[:0], scratch)
        copy(cov, covariances[k])
        for i in range(size):
            means[k, i] = mean[i]
        for i in range(results.shape[1]):
            results[k, i] += change(jacobians[k, i], points[k], mean)

        for output in range(p):
            while cursors[output] < groups[output + 1] and positions[cursors[output]] < node + 1:
                reading = cursors[output]
                cursors[output] += 1
                part, here = positions[reading] - node, n + output
                there = here + p if part else here
                row, gain = rows[taken, :1], rows[taken, 1:]
                for i in range(size):
                    row[0, i] = (1 - part) * jacobians[k, here, i] + part * jacobians[k, there, i]
                predicted = (1 - part) * results[k, here] + part * results[k, there]
                innovation = values[reading] - predicted - change(row[0], means[k], mean)
                own = project(cov, row, gain)
                innovations[taken, 0], innovations[taken, 1] = innovation, own
                readings[taken, 0], readings[taken, 1] = reading, output
                taken += 1
                if trust[reading] > 0:
                    correct(mean, cov, gain, innovation, own + given.noise[output] / trust[reading])
        ends[k + 1] = taken

        for i in range(n):
            scratch[0, i] = results[k, i] + change(jacobians[k, i], means[k], mean)
        for i in range(n):
            mean[i] = scratch[0, i]
        predict(cov, jacobians[k, :n], given.walk, scratch)
