"""One pass of the smoother: the Kalman filter forward, then its adjoint backward."""

from itertools import pairwise

import numpy as np

from mbctl.arrays import Floats
from mbctl.estimate.smoother.arrays import Found, Given, Kept
from mbctl.estimate.smoother.backward import Adjoint, backward
from mbctl.estimate.smoother.forward import forward
from mbctl.kernel.machine import Tape, evaluate, new_registers
from mbctl.kernel.matrices import padded

_BLOCK = 500_000  # numbers in the covariances that are kept at once


def sweep(tape: Tape, given: Given, found: Found) -> None:
    """Fill `found`, with the model linearised along `found.path`.

    Memory is bounded by keeping the filter only where each block begins, and running it again.
    """
    nodes, size = found.path.shape
    states, width = given.origins.shape[1], padded(size)
    bounds = np.append(np.arange(0, nodes, max(_BLOCK // (size * width), 100)), nodes)
    outputs = np.split(given.positions, given.groups[1:-1])
    length, readings = bounds[1], np.diff(sum(each.searchsorted(bounds) for each in outputs)).max()
    kept = Kept(
        means=np.empty((length, size)),
        covariances=np.empty((length, size, width)),
        results=np.empty((length, len(tape.results))),
        jacobians=np.empty((length, len(tape.results), size)),
        taken=np.zeros(length + 1, np.int64),
        readings=np.empty((readings, 2), np.int64),
        rows=np.zeros((readings, 2, width)),
        innovations=np.empty((readings, 2)),
    )
    registers, memory = new_registers(tape), np.zeros((2, states, width))

    def filtered(first: int, end: int, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        cursors = given.groups[:-1] + np.array([each.searchsorted(first) for each in outputs], int)
        mean, covariance = mean.copy(), covariance.copy()
        following = np.arange(first + 1, end + 1).clip(max=nodes - 1)
        states = (given.followed * found.path[first:end]).clip(*given.region)
        points = np.hstack([states, given.drivers[first:end], given.drivers[following]])
        evaluate(tape, registers, points, kept.results, kept.jacobians)
        forward(given, first, points, cursors, mean, covariance, kept, memory)
        return mean, covariance

    checkpoints = [(np.zeros(size), np.zeros((size, width)))]
    for first, end in pairwise(bounds[:-1]):
        begun = np.flatnonzero(given.episode[first:end] >= 0).max(initial=0)
        checkpoints.append(filtered(first + begun, end, *checkpoints[-1]))
    adjoint = Adjoint.zero(size, states, len(outputs))
    found.evidence[:] = 0.0
    for block in reversed(range(len(checkpoints))):
        filtered(bounds[block], bounds[block + 1], *checkpoints[block])
        backward(given, bounds[block], bounds[block + 1], kept, adjoint, found)
