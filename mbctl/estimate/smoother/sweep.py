"""One pass of the smoother: the Kalman filter forward, then its adjoint backward.

The backward pass is the modified Bryson-Frazier form, in Durbin and Koopman's notation: the
smoothed mean is `mean + P r` and its covariance `P - P N P`. It inverts nothing, so a variance may
be zero, and r² and N are also what the likelihood's slope in each variance needs.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mbctl.arrays import Floats, Ints
from mbctl.estimate.kalman import correct, propagate
from mbctl.models.compiled.jit import kernel
from mbctl.models.compiled.machine import Tape, evaluate, new_registers

Singles = NDArray[np.float32]  # halves the memory of what needs few digits
_BLOCK = 500_000  # numbers in the covariances that are kept at once


class Given(NamedTuple):
    """The grid's arrays, and the prior."""

    drivers: Floats
    episode: NDArray[np.int32]  # at each node, the episode that begins there, or -1
    positions: Floats
    values: Floats
    groups: Ints
    origins: Floats  # (episodes, states): a first state is origin + slopes @ drifts + noise
    origin_slopes: Floats
    start: Floats
    walk: Floats
    noise: Floats
    trust: Singles  # divides each reading's variance; 0 leaves it out
    followed: Floats  # (size,) the model is linearised at this share of the estimate


class Found(NamedTuple):
    path: Singles  # (nodes, size) smoothed; only ever a point to linearise at
    outputs: Floats  # (nodes, outputs)
    variances: Singles  # of the outputs
    errors: Singles  # each reading less what all the others predict for it
    doubts: Singles  # the variance of that prediction
    evidence: Floats  # (start or walk, r² or N, size), summed over the log


class _Kept(NamedTuple):
    """What the backward pass needs of a block of nodes. Readings are in the order taken."""

    means: Floats  # before a node's readings, as is all else
    covariances: Floats
    results: Floats  # the tape's, at the mean
    slopes: Floats
    taken: Ints  # node k's readings are taken[k]:taken[k + 1]
    readings: Ints  # (taken, 2): which one, and of which output
    rows: Floats  # (taken, 2, size): its slopes c, and P c
    surprises: Floats  # (taken, 2): its surprise, and c' P c


def sweep(tape: Tape, given: Given, found: Found, *, on_path: bool) -> None:
    """Fill `found`. Linearise at `found.path` if `on_path`, else at the filter's own estimate.

    Memory is bounded by keeping the filter only where each block begins, and running it again.
    """
    nodes, size = found.path.shape
    bounds = np.append(np.arange(0, nodes, max(_BLOCK // size**2, 100)), nodes)
    outputs = np.split(given.positions, given.groups[1:-1])
    length, readings = bounds[1], np.diff(sum(each.searchsorted(bounds) for each in outputs)).max()
    kept = _Kept(
        means=np.empty((length, size)),
        covariances=np.empty((length, size, size)),
        results=np.empty((length, len(tape.results))),
        slopes=np.empty((length, len(tape.results), size)),
        taken=np.zeros(length + 1, np.int64),
        readings=np.empty((readings, 2), np.int64),
        rows=np.empty((readings, 2, size)),
        surprises=np.empty((readings, 2)),
    )
    path = found.path if on_path else found.path[:0]

    def filtered(first: int, end: int, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        cursors = given.groups[:-1] + np.array([each.searchsorted(first) for each in outputs], int)
        mean, covariance = mean.copy(), covariance.copy()
        _forward(tape, given, path, np.array([first, end]), cursors, mean, covariance, kept)
        return mean, covariance

    checkpoints = [(np.zeros(size), np.zeros((size, size)))]
    for first, end in pairwise(bounds[:-1]):
        begun = np.flatnonzero(given.episode[first:end] >= 0).max(initial=0)
        checkpoints.append(filtered(first + begun, end, *checkpoints[-1]))
    r, information = np.zeros(size), np.zeros((size, size))
    found.evidence[:] = 0.0
    for block in reversed(range(len(checkpoints))):
        filtered(bounds[block], bounds[block + 1], *checkpoints[block])
        _backward(given, bounds[block : block + 2], kept, r, information, found)


@kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _multiply(matrix: Floats, vector: Floats, out: Floats) -> None:
    for i in range(len(out)):
        total = 0.0
        for j in range(len(vector)):
            total += matrix[i, j] * vector[j]
        out[i] = total


@kernel
def _start_map(slopes: Floats) -> Floats:
    """From (the first state's distance from steady, drifts) to z."""
    n, drifts = slopes.shape
    matrix = np.eye(n + drifts)
    for i in range(n):
        for j in range(drifts):
            matrix[i, n + j] = slopes[i, j]
    return matrix


@kernel
def _forward(
    tape: Tape,
    given: Given,
    path: Singles,
    nodes: Ints,
    cursors: Ints,
    mean: Floats,
    covariance: Floats,
    kept: _Kept,
) -> None:
    size, n, p, m = len(mean), given.origins.shape[1], len(given.noise), given.drivers.shape[1]
    drivers, positions, groups, followed = (
        given.drivers,
        given.positions,
        given.groups,
        given.followed,
    )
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
            propagate(covariance, _start_map(given.origin_slopes[episode]), np.zeros(size))
        for i in range(size):
            point[0, i] = followed[i] * (path[node, i] if len(path) else mean[i])
            away[i], kept.means[k, i] = mean[i] - point[0, i], mean[i]
            for j in range(size):
                kept.covariances[k, i, j] = covariance[i, j]
        for j in range(m):
            point[0, size + j] = drivers[node, j]
            point[0, size + m + j] = drivers[min(node + 1, len(drivers) - 1), j]
        evaluate(tape, registers, point, results, slopes)
        _multiply(slopes[0], away, moved)
        for i in range(len(moved)):
            kept.results[k, i] = results[0, i] + moved[i]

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
                _multiply(covariance, row[0], kept.rows[taken, 1])
                surprise[0] = kept.surprises[taken, 0] = given.values[reading] - predicted
                kept.surprises[taken, 1] = max(_dot(row[0], kept.rows[taken, 1]), 0.0)
                kept.readings[taken, 0], kept.readings[taken, 1] = reading, output
                taken += 1
                if given.trust[reading] > 0:
                    variance[0] = given.noise[output] / given.trust[reading]
                    correct(mean, covariance, row, surprise, variance)
        kept.taken[k + 1] = taken

        for i in range(len(moved)):
            for j in range(size):
                kept.slopes[k, i, j] = slopes[0, i, j]
        if not len(path) and taken > kept.taken[k]:  # the readings gave a better point
            for i in range(size):
                point[0, i] = followed[i] * mean[i]
            evaluate(tape, registers, point, results, slopes)
        for i in range(size):
            away[i] = mean[i] - point[0, i]
        for i in range(n):
            mean[i] = results[0, i] + _dot(slopes[0, i], away)
            for j in range(size):
                transition[i, j] = kept.slopes[k, i, j] = slopes[0, i, j]
        propagate(covariance, transition, given.walk)


@kernel
def _pull_back(r: Floats, information: Floats, transposed: Floats, zeros: Floats) -> None:
    """r = A' r and N = A' N A."""
    _multiply(transposed, r.copy(), r)
    propagate(information, transposed, zeros)


@kernel
def _note(r: Floats, information: Floats, evidence: Floats) -> None:
    for i in range(len(r)):
        evidence[0, i] += r[i] ** 2
        evidence[1, i] += information[i, i]


@kernel
def _backward(
    given: Given, nodes: Ints, kept: _Kept, r: Floats, information: Floats, found: Found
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
            _multiply(information, gain, pulled)
            error, later = kept.surprises[taken, 0] - _dot(gain, r), _dot(gain, pulled)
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

        _multiply(covariance, r, shift)
        for i in range(size):
            found.path[node, i] = kept.means[k, i] + shift[i]
        for output in range(p):
            row = slopes[n + output]
            found.outputs[node, output] = kept.results[k, n + output] + _dot(row, shift)
            _multiply(covariance, row, spread)
            _multiply(information, spread, pulled)
            found.variances[node, output] = max(_dot(row, spread) - _dot(spread, pulled), 0.0)
        if given.episode[node] >= 0:
            start_map = _start_map(given.origin_slopes[given.episode[node]])
            _pull_back(r, information, start_map.T.copy(), zeros)
            _note(r, information, found.evidence[0])
            r[:], information[:] = 0.0, 0.0
