"""A first guess at a path: the lag and the dead time whose response best explains what is left."""

from collections.abc import Iterator

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from mbctl.arrays import Floats
from mbctl.identify.objectives.whitening import OUTLIER
from mbctl.identify.paths.response import DEAD, GAIN, LAG, LEAD, NONE, respond
from mbctl.identify.paths.row import ABSENT, Row, RowFit

_EARLIER = np.arange(1, 9) / 10  # shares of the lag


def scanned(fit: RowFit, row: Row, driver: int) -> Iterator[Row]:
    """`row` with the best first-order path from `driver` in place of any that it has.

    A cross-correlation finds each lag's dead time. Regression beside the other paths picks the lag.
    """
    row, rows = row.with_path(driver, ABSENT), len(fit.timeline)
    lower, upper = fit.allowed.lower[driver], fit.allowed.upper[driver]
    whitening = fit.noise.whitening(row.noise)
    others = np.linalg.qr(whitening(fit.jacobian(row, fit.free(row) & (np.arange(5) == GAIN))))[0]
    left = whitening(-fit.errors(row)[:, None])[:, 0]
    left -= others @ (left @ others)
    weighted, size = np.zeros(rows), next_fast_len(rows + int(upper[DEAD]) + 2, real=True)
    weighted[fit.read] = whitening.evidence(left)[0][:, OUTLIER]
    spectrum = rfft(weighted, size)

    guesses = []
    for lag in np.unique(np.clip(np.arange(-0.5, np.log(rows) - 1, 0.8), lower[LAG], upper[LAG])):
        path = np.array([1.0, 0.0, lag, NONE, np.clip(0, lower[DEAD], upper[DEAD])])
        response = respond(fit.drivers[driver], path, row.integrates)[:, GAIN]
        match = irfft(spectrum * rfft(response - response[0], size).conj(), size)
        match = match[: int(upper[DEAD] - path[DEAD]) + 1]
        # The strongest match may have the wrong sign, in a plant that swings or under feedback.
        guesses += [path + np.eye(5)[DEAD] * k for k in {match.argmin(), match.argmax(), 0}]
    columns: Floats = whitening(
        np.column_stack([fit.columns(driver, path, row)[:, GAIN] for path in guesses])
    )
    columns -= others @ (others.T @ columns)
    norms, matches = (columns**2).sum(0) + 1e-300, left @ columns
    gains = np.clip(matches / norms, lower[GAIN], upper[GAIN])
    best = int((gains * (2 * matches - gains * norms)).argmax())
    path = guesses[best]
    path[GAIN] = gains[best] or np.clip([1e-9, -1e-9], lower[GAIN], upper[GAIN]).sum() or 1e-9
    path[DEAD] = max(path[DEAD], 0.3)  # it starts free; a later move tries it at zero
    yield row.with_path(driver, path)


def with_earlier_dip(fit: RowFit, row: Row, driver: int) -> Row:
    """A second-order path as an inverse response, which begins where that fits best."""
    path, whitening = row.paths[driver], fit.noise.whitening(row.noise)
    left = whitening(-fit.errors(row.with_path(driver, ABSENT))[:, None])[:, 0]
    best, least = path, np.inf
    for dead in np.unique(np.maximum(path[DEAD] - np.exp(path[LAG]) * _EARLIER, 0.3)):
        guess = np.r_[path[:DEAD], dead]
        columns = whitening(fit.columns(driver, guess, row)[:, : LEAD + 1])
        guess[: LEAD + 1] = np.linalg.lstsq(columns, left)[0]
        if (misfit := np.sum((left - columns @ guess[: LEAD + 1]) ** 2)) < least:
            best, least = guess, misfit
    return row.with_path(driver, best)
