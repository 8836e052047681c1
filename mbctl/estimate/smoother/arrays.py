"""What the two halves of a pass share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mbctl.arrays import Floats, Ints
from mbctl.kernel.jit import lean

Singles = NDArray[np.float32]  # halves the memory of what needs few digits


class Given(NamedTuple):
    """The grid's arrays, and the prior."""

    drivers: Floats
    episode: NDArray[np.int32]  # at each node, the episode that begins there, or -1
    positions: Floats
    values: Floats
    groups: Ints
    origins: Floats  # (episodes, states): a first state is origin + jacobians @ drifts + noise
    origin_jacobians: Floats
    start: Floats
    walk: Floats
    noise: Floats
    trust: Singles  # divides each reading's variance; 0 leaves it out
    followed: Floats  # (size,) the model is linearised at this share of the path
    region: Floats  # (lower or upper, size), and within these bounds
    stride: float  # how far the path moves to the new estimate


class Found(NamedTuple):
    path: Singles  # (nodes, size) smoothed; only ever a point to linearise at
    outputs: Floats  # (nodes, outputs)
    variances: Singles  # of the outputs
    errors: Singles  # each reading less what all the others predict for it
    doubts: Singles  # the variance of that prediction
    evidence: Floats  # (start or walk, r² or N, size), summed over the log


class Kept(NamedTuple):
    """What the backward pass needs of a block of nodes. Readings are in the order taken."""

    means: Floats  # before a node's readings, as is all else
    covariances: Floats  # padded, as `rows` are
    results: Floats  # the tape's; `forward` moves them from the path to the mean
    jacobians: Floats
    taken: Ints  # node k's readings are taken[k]:taken[k + 1]
    readings: Ints  # (taken, 2): which one, and of which output
    rows: Floats  # (taken, 2, size): its Jacobian c, and P c
    innovations: Floats  # (taken, 2): its innovation, and c' P c


@lean
def start_map(origin_jacobians: Floats, step: Floats) -> None:
    """Fill `step` with the rows that take (the first state's distance from steady, drifts) to x."""
    n, drifts = origin_jacobians.shape
    for i in range(n):
        for j in range(n + drifts):
            step[i, j] = origin_jacobians[i, j - n] if j >= n else i == j
