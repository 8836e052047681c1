"""Steady states."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.kernel.machine import linearise
from mbctl.system.dynamics import Dynamics

_FURTHEST = 10.0  # state scales from the centre; beyond it a model has seen nothing


def steady_states(model: Dynamics, drivers: Floats, iterations: int = 30) -> Floats:
    """The state that each row of `drivers` holds still."""
    return steady_under(model, drivers[:, model.channels], iterations)


def steady_under(model: Dynamics, u: Floats, iterations: int = 30) -> Floats:
    """The state that each row of channels `u` holds still, by Newton's method from the usual state.

    A state that integrates stays near its usual value. Where the search fails, all of them do.
    """
    n = model.sizes[0]
    centre, scale = model.state_spread.centre, model.state_spread.scale
    points = np.column_stack([np.tile(centre, (len(u), 1)), u, np.full(len(u), model.dt)])
    x = points[:, :n]
    for _ in range(iterations):
        after, slopes = linearise(model.step_tape, points, n)
        lost = ~np.isfinite(slopes.sum((1, 2)) + after.sum(1))
        after[lost], slopes[lost] = np.inf, 0.0
        matrix = (slopes - np.eye(n)) * scale / scale[:, None]
        drift = np.where(lost[:, None], 0.0, (after - x) / scale)
        normal = matrix.mT @ matrix + 1e-12 * np.eye(n)
        change = np.linalg.solve(normal, matrix.mT @ drift[..., None])[..., 0]
        longest = np.abs(change).max(1, keepdims=True)
        x -= scale * change / np.maximum(longest, 1.0)
        if longest.max() < 1e-13:
            break
    found = ~lost & (longest[:, 0] < 1e-3) & (np.abs(x - centre) < _FURTHEST * scale).all(1)
    return np.where(found[:, None], x, centre)
