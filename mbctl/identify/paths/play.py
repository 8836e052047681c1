"""Finding play in the actuators.

A network learns play as a plant that is unstable near rest, and a controller then cycles. Play that
is known for what it is leaves a linear plant, which a controller can simply push through the gap.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from mbctl.identify.objectives.noise import PRICE
from mbctl.identify.paths.fit import PathsFit
from mbctl.system.play import past_the_play

_ITERATIONS = 6
_PROBES, _WIDEST = (0.1, 0.5), 1.5  # gaps, in standard deviations of the input


def with_play(paths: PathsFit) -> PathsFit:
    """The paths searched anew behind each input's best gap, if any input has one."""
    if not any(row.noise.is_loaded for row in paths.rows):  # play would have passed for a load
        return paths
    calm = paths.calm()
    gaps, scale = paths.data.play.copy(), paths.data.driver_spread.scale

    def criterion(gap: float, driver: int) -> float:
        tried = np.where(np.arange(len(gaps)) == driver, gap * scale, gaps)
        stems = past_the_play(paths.data.timeline, tried)
        return calm.on(replace(paths.data, timeline=stems), _ITERATIONS).criterion

    for j in np.flatnonzero(paths.data.moved[: len(paths.data.signals.inputs)]).tolist():
        without = criterion(0.0, j)
        if min(criterion(gap, j) for gap in _PROBES) < without - PRICE:
            within = {"bounds": (0.0, _WIDEST), "options": {"xatol": 0.002}}
            best = minimize_scalar(criterion, args=(j,), **within)
            gaps[j] = best.x * scale[j] * (best.fun < without - 3 * PRICE)
    if not gaps.any():
        return paths
    return PathsFit.searched(paths.data.with_play(gaps), paths.options, paths.feedback)
