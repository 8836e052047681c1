"""A model's error bands and noise levels, from the errors that it makes."""

import numpy as np
from scipy.optimize import isotonic_regression

from mbctl.arrays import Floats
from mbctl.identify.scoring import Errors, correlation_time
from mbctl.kernel.machine import linearise
from mbctl.models.bands import LEVELS, ErrorBands
from mbctl.models.model import Model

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


def noise_levels(model: Model, residuals: Floats) -> tuple[Floats, Floats]:
    """Sensor noise and state noise, from a free run's `residuals` (rows, outputs).

    What changes from one reading to the next is the sensor's. The rest wanders slowly: it is
    taken as noise on the states that the output sees, strong enough to wander as far.
    """
    sensor, wander = np.zeros((2, residuals.shape[1]))
    for i, column in enumerate(residuals.T):
        errors = column[np.isfinite(column)]
        if len(errors) < 3:
            continue
        errors = np.clip(errors, *np.quantile(errors, [0.002, 0.998]))
        white = min(np.mean(np.diff(errors, 2) ** 2) / 6, np.mean(errors**2))
        steps = correlation_time(errors) * len(column) / len(errors)
        sensor[i], wander[i] = white**0.5, (2 * (np.mean(errors**2) - white) / steps) ** 0.5
    point = np.concatenate([model.state_spread.centre, model.driver_spread.centre])[None]
    scale = model.state_spread.scale
    seen = np.nan_to_num(linearise(model.output_tape, point, len(scale))[1][0]) * scale
    length = np.maximum((seen**2).sum(1), 1e-300)
    return sensor, scale * np.sqrt((seen**2).T @ (wander / length) ** 2 * (seen**2).any(0))
