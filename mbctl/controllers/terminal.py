"""The terminal cost: what a linear-quadratic regulator would still spend after the horizon.

It is |T z|², where z holds the step that the state would take next with the inputs held, and then
the last stage's rows less their targets. z is zero in every steady state that is on target,
whatever the drift and the disturbances, so the terminal cost adds no offset.
"""

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.controllers.problem import WEIGHT, Problem
from mbctl.controllers.steady import nearest_steady_state

_STEADY = 100.0  # samples over which a state that keeps moving counts as an error
_RIDGE = 1e-5
_LARGE = 150  # states, beyond which sparse products are faster
_TAIL = 150  # samples of the regulator's cost


def terminal_matrix(problem: Problem, targets: Floats, held: Bools) -> Floats:
    """T, on the model linearised at `targets`, for a regulator that leaves the `held` inputs.

    `targets` are by `problem.names`, with NaN for none.
    """
    model, (n, _, _) = problem.model, problem.model.sizes
    aims, weights = np.zeros(problem.inputs.stop), problem.terms[: problem.inputs.stop, WEIGHT]
    aims[problem.columns] = targets
    centre = model.driver_spread.centre
    point = nearest_steady_state(
        problem, aims, weights, drivers=centre, bounds=problem.bounds
    ).point
    matrix = np.zeros((n + len(held), n + len(aims)))

    # From here on, the regulator's state is the model's and the free inputs, in their scales.
    free = np.r_[:n, n + np.flatnonzero(~held)]
    scale = np.concatenate([model.state_spread.scale, model.driver_spread.scale])[free]
    step, rows = (
        problem.held_at(tape, point)[1][:, free] * scale
        for tape in (problem.step_tape, problem.row_tape)
    )
    if not np.isfinite(step.sum() + rows.sum()):
        return matrix
    identity, roots = np.eye(len(free)), np.sqrt(np.where(np.isnan(aims), 0.0, weights))
    dynamics, errors = np.vstack([step / scale[:n, None], identity[n:]]), roots[:, None] * rows
    moves = problem.terms[problem.moves, WEIGHT][~held] * scale[n:] ** 2
    sizes, directions = np.linalg.eigh(_cost_to_go(dynamics, errors.T @ errors, moves))

    # Least squares turns z into the distance from the steady state.
    unit, still = np.abs(errors).max() or 1.0, _STEADY * (dynamics - identity)[:n]
    inverse = np.linalg.pinv(np.vstack([still, errors / unit, _RIDGE * identity]))
    distance = inverse[:, : -len(free)] * np.r_[_STEADY / scale[:n], roots / unit]
    matrix[: len(free)] = (directions * np.sqrt(np.maximum(sizes, 0))).T @ distance
    return matrix


def _cost_to_go(a: Floats, stage: Floats, moves: Floats) -> Floats:
    """The Riccati recursion of s+ = a (s + move), in which only the last of s can be moved."""
    n = len(a) - len(moves)
    b = a[:, n:].copy()
    to_go = halfway = np.zeros_like(a)
    if len(a) > _LARGE and np.mean(a != 0) < 0.05:  # Each path's states depend only on their own.
        from scipy.sparse import csc_array

        a = csc_array(a)
    with np.errstate(all="ignore"):
        for step in range(2 * _TAIL):
            ahead, before = stage + to_go, to_go
            across = b.T @ ahead @ a
            to_go = a.T @ ahead @ a - across.T @ np.linalg.solve(
                np.diag(moves + 1e-14 * across[:, n:].trace()) + across[:, n:], across
            )
            to_go = (to_go + to_go.T) / 2
            if step < _TAIL:
                halfway = to_go
            if not np.abs(to_go - before).max() > 1e-10 * np.abs(to_go).max():
                break
        # What no input can mend costs the same at each sample without end. This leaves it out.
        return np.asarray(np.nan_to_num(2 * halfway - to_go, posinf=0.0, neginf=0.0))
