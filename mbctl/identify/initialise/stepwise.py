"""Stepwise regression: which few of many columns explain a target."""

import numpy as np
from scipy.linalg import solve_triangular

from mbctl.arrays import Floats

# A column with less than this share of its own counts as a mix of the chosen. Signals that obey
# an identity, such as cos² + sin² = 1, would else buy a tiny gain with huge weights that cancel.
_DEPENDENT = 1e-6


def independent_columns(matrix: Floats) -> list[int]:
    """Each column of (rows, columns) that is not a mix of those before it."""
    gram, chosen = matrix.T @ matrix, []
    least = _DEPENDENT * np.diag(gram)
    for j in range(len(gram)):
        if gram[j, j] > least[j]:
            gram = gram - np.outer(gram[j], gram[j]) / gram[j, j]
            chosen.append(j)
    return chosen


def stepwise(
    columns: Floats,
    target: Floats,
    chosen: list[int],
    *,
    most: int,
    least_gain: float,
    ease: Floats,
) -> tuple[list[int], Floats]:
    """Add up to `most` columns to `chosen`, then drop the idle ones. Returns those, and weights.

    `columns` is (columns, rows), each of length 1 or 0. A column must explain the share
    `least_gain` of what is left. Its gain counts `ease` times, so that simple ones win ties.
    """
    rows = columns.shape[1]
    basis, chosen = np.linalg.qr(columns[chosen].T)[0].T, list(chosen)
    loadings = basis @ columns.T
    own = 1 - np.einsum("ij,ij->j", loadings, loadings)
    left = target - (basis @ target) @ basis
    match = columns @ left
    for _ in range(min(most, rows // 3 - len(chosen))):
        gains = np.where(own > _DEPENDENT, match**2 / np.maximum(own, _DEPENDENT), 0.0)
        best = int((gains * ease).argmax())
        if gains[best] <= least_gain * (left @ left):
            break
        direction = columns[best]
        for _ in range(2):  # once is not orthogonal enough for nearly dependent columns
            direction = direction - (basis @ direction) @ basis
        direction /= np.linalg.norm(direction)
        loading, amount = columns @ direction, direction @ left
        basis, left = np.vstack([basis, direction]), left - amount * direction
        own, match = own - loading**2, match - amount * loading
        chosen.append(best)
    if not chosen:
        return [], np.zeros(0)
    triangle = np.triu(basis @ columns[chosen].T)
    return _pruned(triangle, basis @ target, chosen, least_gain * (left @ left) / 2)


def _pruned(
    triangle: Floats, projected: Floats, chosen: list[int], least_loss: float
) -> tuple[list[int], Floats]:
    """An early choice is often a stand-in for terms that come later."""
    while True:
        inverse = solve_triangular(triangle, np.eye(len(chosen)), check_finite=False)
        weights = inverse @ projected
        losses = weights**2 / np.einsum("ij,ij->i", inverse, inverse)
        idlest = int(losses.argmin())
        if losses[idlest] >= least_loss or len(chosen) == 1:
            return chosen, weights
        del chosen[idlest]
        both = np.column_stack([np.delete(triangle, idlest, 1), projected])
        triangle, projected = np.split(np.linalg.qr(both, "r")[:-1], [-1], 1)
        projected = projected[:, 0]
