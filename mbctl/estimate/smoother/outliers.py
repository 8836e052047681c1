"""How far to trust each reading."""

import numpy as np

from mbctl.arrays import Floats

_NEIGHBOURS = 7  # most of these must agree before a far reading is believed
_FAR = 3.8  # standard deviations at which a reading counts half
_MEDIAN_TO_DEVIATION = 1.4826


def _from_neighbours(values: Floats) -> Floats:
    from scipy.ndimage import median_filter  # slow to import, and `load` comes by here

    return np.asarray(np.abs(values - median_filter(values, _NEIGHBOURS, mode="mirror")))


def _falling(distances: Floats) -> Floats:
    """Flat up to 3, so that Gaussian noise loses nothing, and 0 beyond 6."""
    trust = 1 / (1 + np.minimum(distances / _FAR, 10) ** 16)
    return np.where(trust > 1e-3, trust, 0.0)


def first_trust(values: Floats, scale: float) -> Floats:
    """Before there is an estimate, only what is far off the signal's `scale` is left out."""
    distances = _from_neighbours(values)
    return _falling(distances / max(scale, _MEDIAN_TO_DEVIATION * float(np.median(distances))))


def trust(errors: Floats, variances: Floats) -> Floats:
    """From each reading's distance to what all the others predict, and the variance of that.

    A run of readings that are all off in the same way is the plant's doing, and is believed.
    """
    distances = np.minimum(np.abs(errors), _from_neighbours(errors)) / np.sqrt(variances)
    # Outliers that are still trusted inflate the variance; the median sees through that.
    typical = _MEDIAN_TO_DEVIATION * float(np.median(np.abs(errors) / np.sqrt(variances)))
    unsure = 1 + 3 / np.sqrt(len(errors))  # a few readings give a poor median
    return _falling(distances / max(typical * unsure, 0.5))
