"""Finding the outputs that saturate, as a full tank or a speed limit makes them."""

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.models.timeline import Timeline


def find_limits(timeline: Timeline) -> tuple[tuple[int, float, float], ...]:
    """(output, lower, upper) for each output that runs into an extreme value and stays at it."""
    found = []
    for i, column in enumerate(timeline.outputs.T):
        read = np.flatnonzero(~np.isnan(column))
        values, episode = column[read], np.searchsorted(timeline.edges, read, "right")
        lower = values.min() if _has_floor(values, episode) else -np.inf
        upper = values.max() if _has_floor(-values, episode) else np.inf
        if np.isfinite([lower, upper]).any():
            found.append((i, float(lower), float(upper)))
    return tuple(found)


def _has_floor(values: Floats, episode: Ints) -> bool:
    levels, counts = np.unique(values, return_counts=True)
    # Rounding repeats the neighbouring values too. A start from rest never comes back to its own.
    piles_up = len(counts) > 10 and counts[0] >= max(3, 3 * counts[1:6].max())
    lowest = values == levels[0]
    return bool(piles_up and (lowest[1:] & ~lowest[:-1] & (np.diff(episode) == 0)).any())
