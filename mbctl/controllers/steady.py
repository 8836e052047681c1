"""The steady state that comes nearest to the targets within the limits."""

from functools import lru_cache
from typing import NamedTuple

import daqp
import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.controllers.problem import Problem
from mbctl.system.sampled import Sampled

# Against 1 on an error of one scale in the signal that weighs most.
_AT_REST, _WITHIN_LIMITS, _LEAST_DAMPING = 100.0, 10.0, 1e-6
_MOVING = 0.02  # scales; an ensemble's members never quite agree on a balance
_MODEL_ERROR = 0.25  # of a change that the model predicts


class Steady(NamedTuple):
    point: Floats  # the state, then the drivers
    rows: Floats  # as in `Problem`, but the moves
    motion: float  # the fastest state's, in `_speeds`; not 0 where no input can stop the plant
    residuals: Floats
    jacobian: Floats  # of the residuals, in the scales of the state and the inputs


def nearest_steady_state(
    problem: Problem,
    targets: Floats,
    weights: Floats,
    *,
    drivers: Floats,
    bounds: Floats,
    drift: Floats | float = 0.0,
    output_limits: Floats | tuple[float, float] = (-np.inf, np.inf),
) -> Steady:
    """By Levenberg-Marquardt from the usual state and `drivers`, with the inputs within `bounds`.

    `targets` and `weights` are by row, with NaN for no target.
    """
    model, m = problem.model, len(problem.reach)
    (n, _, p), speeds = model.sizes, _speeds(problem.sampled)
    scale = np.concatenate([model.state_spread.scale, model.driver_spread.scale[:m]])
    lowest, highest = np.hstack([np.tile([[-np.inf], [np.inf]], n), bounds])
    roots, targets = np.sqrt(np.where(np.isnan(targets), 0.0, weights)), np.nan_to_num(targets)
    sizes = np.ones(len(roots))
    sizes[problem.columns] = problem.scale
    roots /= (roots * sizes).max() or 1.0

    def evaluated(point: Floats) -> Steady:
        after, dynamics = problem.held_at(problem.step_tape, point)
        rows, readout = problem.held_at(problem.row_tape, point)
        motion, outside = after + drift - point[:n], rows[:p] - np.clip(rows[:p], *output_limits)
        factors = np.concatenate(
            [_AT_REST / speeds, roots, _WITHIN_LIMITS * (outside != 0) / problem.scale[:p]]
        )
        residuals = factors * np.concatenate([motion, rows - targets, outside])
        jacobian = np.vstack([dynamics - np.eye(n, n + m), readout, readout[:p]])
        fastest = float(np.abs(motion / speeds).max())
        return Steady(point, rows, fastest, residuals, factors[:, None] * jacobian * scale)

    def stepped(point: Floats, residuals: Floats, jacobian: Floats, damping: float) -> Steady:
        step = daqp.solve(
            jacobian.T @ jacobian + damping * np.eye(n + m),
            residuals @ jacobian,
            np.zeros((0, n + m)),
            np.minimum((highest - point[: n + m]) / scale, 1e30),
            np.maximum((lowest - point[: n + m]) / scale, -1e30),
            np.zeros(n + m, np.intc),
        )[0]
        moved = np.clip(point[: n + m] + scale * step, lowest, highest)
        return evaluated(np.concatenate([moved, point[n + m :]]))

    with np.errstate(all="ignore"):
        start = np.r_[model.state_spread.centre, np.clip(drivers[:m], *bounds), drivers[m:]]
        best = evaluated(start)
        # The first step heads for the targets alone, so that no other equilibrium traps the search.
        aimed = stepped(start, best.residuals[n:], best.jacobian[n:], 1e-3)
        best, damping = aimed if np.isfinite(aimed.residuals).all() else best, _LEAST_DAMPING
        for _ in range(40):
            trial = stepped(best.point, best.residuals, best.jacobian, damping)
            before, after = best.residuals @ best.residuals, trial.residuals @ trial.residuals
            if after < before:
                best, damping = trial, max(damping / 10, _LEAST_DAMPING)
            else:
                damping = max(30 * damping, 0.1)
            if after < 1e-8 or abs(before - after) < 1e-3 * before:
                break
    return best


@lru_cache(4)
def _speeds(sampled: Sampled) -> Floats:
    """How far each state usually moves in a sample, for a change of one scale in what drives it.

    Motion is measured in these, so that it counts the same however slow the plant is.
    """
    jacobians = sampled.usual_jacobians(1 if sampled.model.equations.linear else 64)
    changes = (jacobians - np.eye(*jacobians.shape[1:])) * sampled.model.point_spread.scale
    speeds = np.sqrt(np.mean(np.nan_to_num(changes) ** 2, 0).sum(1))
    return np.asarray(np.maximum(speeds, 1e-9 * sampled.model.state_spread.scale))


def attainable(
    problem: Problem,
    targets: Floats,
    *,
    outputs: Floats,
    drivers: Floats,
    bounds: Floats,
    drift: Floats | float,
) -> Bools:
    """Which `outputs` may settle on their `targets`, with all limits kept.

    The model gets the benefit of the doubt in proportion to the way that is still to go.
    """
    p = len(targets)
    steady = nearest_steady_state(
        problem,
        *_by_row(problem, targets),
        drivers=drivers,
        bounds=bounds,
        drift=drift,
        output_limits=problem.limits[:, :p],
    )
    settled, scale = steady.rows[:p], problem.scale[:p]
    doubt = _MODEL_ERROR * np.abs((settled - outputs) / scale).max()
    near = np.abs(settled - targets) <= problem.tolerance + doubt * scale
    return np.asarray(near & (steady.motion <= _MOVING))


def implied_inputs(problem: Problem, outputs: Floats, drivers: Floats, bounds: Floats) -> Floats:
    """The inputs within `bounds` that would hold `outputs` steady, where those are not NaN."""
    steady = nearest_steady_state(
        problem, *_by_row(problem, outputs), drivers=drivers, bounds=bounds
    )
    return steady.point[problem.model.sizes[0] :][: len(problem.reach)]


def _by_row(problem: Problem, outputs: Floats) -> tuple[Floats, Floats]:
    """Targets and weights that aim at `outputs`, each alike."""
    targets, weights = np.full(problem.inputs.stop, np.nan), np.zeros(problem.inputs.stop)
    targets[: len(outputs)], weights[: len(outputs)] = outputs, problem.scale[: len(outputs)] ** -2
    return targets, weights
