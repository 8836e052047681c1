"""How far from linear a model is, which says how far a linearisation of it can be trusted."""

from functools import lru_cache

import numpy as np

from mbctl.arrays import Floats
from mbctl.kernel.machine import linearise
from mbctl.system.sampled import Sampled

NUDGE = 0.3  # scales
_POINTS = 32


@lru_cache(4)  # a change of settings makes a new problem on the same model
def bends(sampled: Sampled) -> Floats:
    """(points, states + channels): the share by which the Jacobian changes for a scale of each, at
    random points in the range of the data. It is infinite where the model is not finite.
    """
    model, n = sampled.model, sampled.model.sizes[0]
    spread = model.point_spread
    scale, size = spread.scale, len(spread.scale)
    if model.equations.linear:
        return np.zeros((1, size))
    points = np.random.default_rng(0).uniform(spread.lower, spread.upper, (_POINTS, size))

    def jacobians(at: Floats) -> Floats:
        step = linearise(sampled.advance_tape, at, size)[1] - np.eye(n, size)
        outputs = linearise(model.output_tape, at, size)[1] / model.output_spread.scale[:, None]
        return np.asarray(np.hstack([step / scale[:n, None], outputs]) * scale)

    with np.errstate(all="ignore"):
        here = jacobians(points)
        usual = np.mean(np.nan_to_num(here) ** 2, 0)
        # Against the lesser of its row and its column, so that a weak input counts too.
        sizes = np.sqrt(np.minimum(usual.sum(1, keepdims=True), usual[:n].sum(0))) + 1e-9
        changes = [(jacobians(points + nudge) - here) / sizes for nudge in np.diag(NUDGE * scale)]
        largest = np.abs(changes).max((2, 3)).T / NUDGE
    return np.where(np.isnan(largest), np.inf, largest)
