"""What the bands owe to stretches without readings.

Readings show how well a model does while they last. They say nothing of what happened in an
outage, and sensors often fail when something does happen.
"""

import numpy as np

from mbctl.arrays import Floats
from mbctl.estimate.grid import Grid

_PATIENCE = 5.0  # median gaps from the nearest reading; random sampling seldom gets further
_LEAST_GROWTH = 0.03  # output scales in a median gap
_FEWEST_GAPS = 3  # to tell what is usual; with fewer, it is one step


def outage_variance(grid: Grid, readings: slice, noise: float, scale: float) -> Floats:
    """At each node, for one output: a random walk of its noise a gap, up to its usual `scale`."""
    positions, variance = grid.positions[readings], np.full(len(grid), scale**2)
    episode = grid.edges.searchsorted(positions, "right") - 1
    gaps = np.diff(positions)[np.diff(episode) == 0]
    gap = max(float(np.median(gaps)), 1.0) if len(gaps) >= _FEWEST_GAPS else 1.0
    growth = max(noise, _LEAST_GROWTH * scale) ** 2
    bounds = positions.searchsorted(grid.edges)
    for e in np.unique(episode):
        nodes, own = np.arange(*grid.edges[e : e + 2]), positions[bounds[e] : bounds[e + 1]]
        after = own.searchsorted(nodes)
        neighbours = own[np.minimum(after, len(own) - 1)], own[np.maximum(after - 1, 0)]
        distances = np.minimum(*(np.abs(nodes - each) for each in neighbours))
        variance[nodes] = np.minimum(growth * np.maximum(distances / gap - _PATIENCE, 0), scale**2)
    return variance
