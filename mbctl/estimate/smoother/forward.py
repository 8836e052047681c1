"""The Kalman filter over a block of nodes, keeping what the backward pass needs."""

from mbctl.arrays import Floats, Ints
from mbctl.estimate.smoother.arrays import Given, Kept, start_map
from mbctl.kernel.jit import lean
from mbctl.kernel.matrices import add_outer, copy, dot, mirror, multiply, pad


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
    means, covariances, results, slopes, ends, readings, rows, surprises = kept
    taken = 0
    for k in range(len(points)):
        node = first + k
        episode = given.episode[node]
        if episode >= 0:
            for i in range(size):
                mean[i] = given.origins[episode, i] if i < n else 0.0
                for j in range(size):
                    cov[i, j] = given.start[i] if i == j else 0.0
            start_map(given.origin_slopes[episode], step)
            _propagate(cov, step, scratch)
        copy(cov, covariances[k])
        for i in range(size):
            means[k, i] = mean[i]
        for i in range(results.shape[1]):
            results[k, i] += _change(slopes[k, i], points[k], mean)

        for output in range(p):
            while cursors[output] < groups[output + 1] and positions[cursors[output]] < node + 1:
                reading = cursors[output]
                cursors[output] += 1
                part, here = positions[reading] - node, n + output
                there = here + p if part else here
                row, gain = rows[taken, :1], rows[taken, 1:]
                for i in range(size):
                    row[0, i] = (1 - part) * slopes[k, here, i] + part * slopes[k, there, i]
                multiply(row, cov, gain, False)
                predicted = (1 - part) * results[k, here] + part * results[k, there]
                surprise = values[reading] - predicted - _change(rows[taken, 0], means[k], mean)
                own = max(dot(row, 0, gain, 0), 0.0)
                surprises[taken, 0], surprises[taken, 1] = surprise, own
                readings[taken, 0], readings[taken, 1] = reading, output
                taken += 1
                if trust[reading] > 0:
                    precision = 1 / (own + given.noise[output] / trust[reading])
                    add_outer(cov, -precision, gain, gain)
                    for i in range(size):
                        mean[i] += precision * surprise * gain[0, i]
        ends[k + 1] = taken

        pad(slopes[k, :n], step)
        for i in range(n):
            scratch[0, i] = results[k, i] + _change(slopes[k, i], means[k], mean)
        for i in range(n):
            mean[i] = scratch[0, i]
        _propagate(cov, step, scratch)
        for i in range(size):
            cov[i, i] += given.walk[i]


@lean
def _change(slopes: Floats, before: Floats, after: Floats) -> float:
    result = 0.0
    for i in range(len(after)):
        result += slopes[i] * (after[i] - before[i])
    return result


@lean
def _propagate(cov: Floats, step: Floats, scratch: Floats) -> None:
    """P = A P A'. `step` is the states' rows of A; the drifts' rows are the identity's."""
    multiply(step, cov, scratch, False)
    copy(scratch, cov)
    for i in range(len(step)):
        for j in range(i, len(step)):
            cov[i, j] = dot(scratch, i, step, j)
    mirror(cov)
