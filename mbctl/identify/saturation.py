"""Finding the outputs that saturate, as a full tank or a speed limit makes them."""

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.logs.signals import Signals
from mbctl.models.timeline import Timeline


def find_limits(timeline: Timeline, signals: Signals) -> tuple[tuple[int, float, float], ...]:
    """(output, lower, upper) for each output that the log or its declared bounds show to stop."""
    found = []
    for i, column in enumerate(timeline.outputs.T):
        read = np.flatnonzero(~np.isnan(column))
        values, episode = column[read], np.searchsorted(timeline.edges, read, "right")
        low, high = signals.bounds.get(signals.outputs[i], (-np.inf, np.inf))
        lower, upper = _floor(values, episode, low), -_floor(-values, episode, -high)
        if np.isfinite([lower, upper]).any():
            found.append((i, float(lower), float(upper)))
    return tuple(found)


def _floor(values: Floats, episode: Ints, declared: float) -> float:
    levels, counts = np.unique(values, return_counts=True)
    # Rounding repeats the neighbouring values too. A start from rest never comes back to its own.
    piles_up = len(counts) > 10 and counts[0] >= max(3, 3 * counts[1:6].max())
    lowest = values == levels[0]
    arrives = (lowest[1:] & ~lowest[:-1] & (np.diff(episode) == 0)).any()
    # A smooth peak, such as a cosine's, is approached in ever smaller steps and is no limit.
    near = levels[min(5, len(levels) - 1)] - levels[0] < 1e-5 * np.ptp(levels)
    if arrives and not near and (piles_up or levels[0] == declared):
        return float(levels[0])
    within_reach = 0 < levels[0] - declared < np.ptp(levels) / 2
    return declared if within_reach and levels[0] - declared > 0.01 * np.ptp(levels) else -np.inf
