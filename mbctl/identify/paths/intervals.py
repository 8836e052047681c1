"""How far one output's step responses may be off."""

from dataclasses import replace

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify.diagnostics.intervals import WIDE, beyond_feedback, covariance_root
from mbctl.identify.objectives.noise import FLOOR
from mbctl.identify.paths.response import DEAD, GAIN, LAG, LEAD, NONE, respond
from mbctl.identify.paths.row import Row, RowFit
from mbctl.system.timeline import Timeline


def row_deviations(fit: RowFit, row: Row, surprises: Floats, samples: Floats) -> Floats:
    """(samples, drivers), in scaled signals. `surprises` are every output's innovations.

    The paths that were found to be zero count too, since the log may only have failed to show them.
    """
    rich, free = _with_every_path(fit, row), fit.free(row)
    free[:, DEAD] |= row.present & (fit.allowed.lower < fit.allowed.upper)[:, DEAD]
    free[:, GAIN] |= rich.present & ~row.present
    innovations = fit.innovations(row)
    variance = innovations @ innovations / max(len(innovations) - free.sum(), 1) + FLOOR
    whitened = fit.noise.whitening(row.noise)(fit.jacobian(rich, free))
    jacobian = beyond_feedback(whitened, surprises, fit.read)
    pull = np.pad(fit.prior(row)[1][:, free.ravel()], ((0, 0), (0, 1)))
    prior = pull.T @ pull + np.eye(jacobian.shape[1]) / WIDE**2
    root = covariance_root(jacobian.T @ jacobian / variance, prior)

    rows, deviations = np.round(samples).astype(np.int64) + 1, np.zeros((len(samples), len(free)))
    step = Timeline.regular(np.r_[0.0, np.ones(rows.max())][:, None], 1.0, 0)
    for j, own in enumerate(np.split(root[:-1], free.sum(1).cumsum()[:-1])):
        if len(own):
            columns = respond(step, rich.paths[j], row.integrates)[rows][:, free[j]]
            deviations[:, j] = np.linalg.norm(columns @ own, axis=1)
    return deviations


def _with_every_path(fit: RowFit, row: Row) -> Row:
    """A missing path takes the shape of the one whose driver it could most be mistaken for."""
    paths, moves = row.paths.copy(), np.diff(fit.timeline.drivers, axis=0)
    alike = np.abs(moves.T @ moves) / (np.linalg.norm(moves, axis=0) + 1e-300) * row.present
    for j in np.flatnonzero(fit.allowed.possible & ~row.present):
        usual = np.array([1.0, 0.0, 0.0, NONE, 0.0])
        usual[LAG] = np.log(min(10.0, len(fit.timeline) / 20))
        paths[j] = row.paths[alike[j].argmax()] if alike[j].any() else usual
        paths[j, : LEAD + 1] = 1e-12, 0.0
    return replace(row, paths=paths)
