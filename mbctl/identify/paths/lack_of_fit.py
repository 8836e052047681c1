"""Whether linear paths leave anything that the log's own past could explain."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.linalg import orth

from mbctl.arrays import Floats
from mbctl.identify.diagnostics.excitation import unexplained
from mbctl.identify.objectives.noise import FLOOR
from mbctl.identify.paths.response import DEAD, GAIN, NONE, respond
from mbctl.identify.paths.row import Row, RowFit
from mbctl.system.timeline import held

_DOMINANT = 2.5  # one step's variance, against the sensor's
_RARE = 0.99
_MOST_PRODUCTS = 6  # of the drivers, which come in pairs


def lacks_something(fit: RowFit, row: Row) -> bool:
    """A score test on the innovations: of each of some further terms, and of all together.

    Right paths fail it about once in a thousand times. Shocks can hide a gain that changes from
    step to step, so a row that has some is tested without them too. True upsets then make any
    score large, and the yardstick is the score with the innovations shifted in time.
    """
    if fit.noise.whitening(replace(row.noise, shocks=0 * row.noise.shocks)).volume ** 2 > _DOMINANT:
        return True  # such a load could hide a wrong model from any test
    each, together, count = _scores(fit, row, _history_terms(fit))
    by_chance = np.array([2 * np.log(1000 * count), count + 5 * np.sqrt(2 * count)])
    if (lacks := bool(([each[0], together[0]] > by_chance).any())) or not row.noise.shocks.any():
        return lacks
    calm = fit.calm(row)
    scores = np.array(_scores(fit, calm, np.zeros((len(fit.read), 0)))[:2])
    shifted = np.quantile(scores, _RARE, axis=1)
    return bool((scores[:, 0] > np.maximum(by_chance, shifted)).any())


def _scores(fit: RowFit, row: Row, history: Floats) -> tuple[Floats, Floats, int]:
    """For each circular shift, the best term's score and that of all; and the number of terms."""
    innovations, whitening = fit.innovations(row), fit.noise.whitening(row.noise)
    known = whitening(fit.jacobian(row, fit.free(row)))
    terms = np.hstack([whitening(_plant_terms(fit, row)), history])
    left = unexplained(known, np.c_[innovations, terms[:, : len(terms) // 4]])
    spectrum = np.fft.rfft(left[:, :1] / np.sqrt(np.mean(left[:, 0] ** 2) + FLOOR), axis=0)
    terms = left[:, 1:] / (np.linalg.norm(left[:, 1:], axis=0) + 1e-6)
    each, together = (
        np.fft.irfft(spectrum * np.fft.rfft(columns, axis=0).conj(), len(left), axis=0) ** 2
        for columns in (terms, orth(terms, 1e-6))
    )
    return each.max(1), together.sum(1), terms.shape[1]


def _plant_terms(fit: RowFit, row: Row) -> Floats:
    """Powers and products of the drivers and of the free run, which act through the plant's lag."""
    u = fit.timeline.arrived(row.paths[:, DEAD].copy())[0]
    run = np.interp(np.arange(len(u)), fit.read, fit.errors(row) + fit.readings)
    moved = np.flatnonzero(fit.allowed.possible)
    strongest = moved[np.argsort(-np.abs(row.paths[moved, GAIN]))][:_MOST_PRODUCTS]
    bends = [run**2, run**3, np.abs(run)]
    bends += [term for j in moved for term in (u[:, j] ** 2, u[:, j] ** 3, run * u[:, j])]
    bends += [u[:, j] * u[:, k] for j, k in combinations(strongest, 2)]
    lag = np.array([1.0, 0.0, np.log(row.typical_lag), NONE, 0.0])
    shape = row.paths[strongest[0]] * [1, 1, 1, 1, 0] if row.present.any() else lag

    def through(signal: Floats, path: Floats) -> Floats:
        driver = replace(fit.timeline, drivers=signal[:, None].copy())
        return respond(driver, path, row.integrates)[:, GAIN]

    other_lags = [lag + np.array([0, 0, change, 0, 0]) for change in (-2.0, -1.0, 1.0)]
    terms = [run**2, run**3, *(through(term, shape) for term in bends)]
    terms += [through(u[:, j], other) for j in moved for other in other_lags]
    return np.column_stack(terms)[fit.read]


def _history_terms(fit: RowFit) -> Floats:
    """Products of the last readings, for a plant of which no linear model sees anything."""
    y = np.nan_to_num(held(fit.timeline.outputs))
    last, before = y[np.maximum(fit.read - 1, 0)], y[np.maximum(fit.read - 2, 0)]
    terms = np.hstack([last**2, last**3, last * (last - before)])
    return np.asarray(terms * (fit.timeline.age[fit.read] > 1)[:, None])
