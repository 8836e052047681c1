"""Finding the outputs that saturate, as a full tank or a speed limit makes them."""

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.logs.signals import Signals
from mbctl.system.timeline import Timeline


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
    if levels[min(5, len(levels) - 1)] - levels[0] < 1e-5 * np.ptp(levels):
        return -np.inf  # a smooth peak, such as a cosine's, is approached in ever smaller steps
    if 0 <= levels[0] - declared < np.ptp(levels) / 2:
        return declared
    # Rounding repeats the neighbouring values too. A start from rest never comes back to its own.
    piles_up = len(counts) > 10 and counts[0] >= max(3, 3 * counts[1:6].max())
    lowest = values == levels[0]
    arrives = (lowest[1:] & ~lowest[:-1] & (np.diff(episode) == 0)).any()
    return float(levels[0]) if piles_up and arrives else -np.inf
