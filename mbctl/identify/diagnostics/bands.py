"""A model's error bands and noise levels, from the errors that it makes."""

import numpy as np
from scipy.optimize import isotonic_regression

from mbctl.identify.select.scoring import Errors
from mbctl.models.bands import LEVELS, ErrorBands

_FURTHEST = 1e6  # times the held-out runs' length, over which an integrator's band still widens


def error_bands(errors: Errors, step: float, memory: float) -> ErrorBands | None:
    """Sizes never fall with time. Past the held-out runs they grow until the plant's `memory`."""
    scored = errors.age >= 0
    values, age = np.abs(errors.values[scored]), errors.age[scored] + 1
    if not len(age):
        return None
    octave = np.unique(np.log2(age).astype(int), return_inverse=True)[1]
    times = np.bincount(octave, age) / np.bincount(octave)
    sizes, factors = [], []
    for column in values.T:
        read = np.isfinite(column)
        if not read.any():  # an output of a physical model that the log lacks
            sizes.append(np.full(len(times), np.nan))
            factors.append(np.ones(len(LEVELS)))
            continue
        counts = np.bincount(octave[read], minlength=len(times))
        seen = counts > 0
        means = np.bincount(octave[read], column[read], len(times))[seen] / counts[seen]
        rising = isotonic_regression(means, weights=counts[seen]).x
        size = np.interp(times, times[seen], rising) + 1e-300
        sizes.append(size)
        factors.append(np.quantile(column[read] / np.interp(age[read], times, size), LEVELS))
    table = np.transpose(sizes)
    if (growth := min(memory / step / times[-1], _FURTHEST)) > 1:
        # Only what has piled up since the warm-up goes on growing; the sensor's noise does not.
        times = np.append(times, growth * times[-1])
        table = np.vstack([table, table[0] + growth * (table[-1] - table[0])])
    return ErrorBands(times=times * step, sizes=table, factors=np.transpose(factors))
