"""How far to trust each reading."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.estimate.smoother.arrays import Singles

_NEIGHBOURS = 7  # so a run of four far readings is believed
_FAR = 3.8  # standard deviations at which a reading counts half
MEDIAN_TO_DEVIATION = 1.4826


def _local_median(values: Floats) -> Floats:
    from scipy.ndimage import median_filter  # slow to import, and `load` comes by here

    return np.asarray(median_filter(values, _NEIGHBOURS, mode="mirror"))


def _falling(distances: Floats) -> Floats:
    """Flat up to 3, so that Gaussian noise loses nothing, and 0 beyond 6."""
    trust = 1 / (1 + np.minimum(distances / _FAR, 10) ** 16)
    return np.where(trust > 1e-3, trust, 0.0)


def first_trust(values: Floats, scale: float) -> Floats:
    """Before there is an estimate, only what is far off the signal's `scale` is left out."""
    distances = np.abs(values - _local_median(values))
    return _falling(distances / max(scale, MEDIAN_TO_DEVIATION * float(np.median(distances))))


def trust(errors: Singles, variances: Floats) -> Floats:
    """From each reading's distance to what all the others predict, and the variance of that.

    Where most of its neighbours are far off too, it is the model that is wrong.
    """
    distances = np.abs(errors) / np.sqrt(variances)
    # Outliers that are still trusted inflate the variance; the median sees through that.
    typical = MEDIAN_TO_DEVIATION * float(np.median(distances))
    unsure = 1 + 3 / np.sqrt(len(errors))  # a few readings give a poor median
    return _falling(distances / np.maximum(_local_median(distances), max(typical * unsure, 0.5)))
