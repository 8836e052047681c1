"""How far a model's step responses may be off, from the information that the log holds.

Each function returns standard deviations, as (times, outputs, drivers) for a unit step.
"""

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.diagnostics.excitation import past, unexplained
from mbctl.identify.diagnostics.responses import OperatingPoint, stepped
from mbctl.identify.objectives.noise import FLOOR
from mbctl.identify.objectives.one_step import Transitions
from mbctl.identify.objectives.prediction import Whitener, innovations, learned_noise, rms_by_output
from mbctl.identify.objectives.training import begin, free_unknowns, weight_penalty
from mbctl.identify.prepare.data import Data
from mbctl.identify.select.validation import Recipe
from mbctl.kernel.machine import linearise
from mbctl.models.model import Model
from mbctl.system.sensitivity import jacobians

WIDE = 10.0
"""The deviation of a scaled weight before the log is read. It is far more than any has."""
_NUMBERS = 4_000_000  # in the Jacobian
_DRAWS = 64


def covariance_root(information: Floats, prior: Floats) -> Floats:
    """R, with R R' the inverse of `information` + `prior`; the prior has a positive diagonal."""
    total = information + prior
    unit = 1 / np.sqrt(np.diag(total))
    sizes, axes = np.linalg.eigh(np.nan_to_num(total * unit * unit[:, None]))
    return np.asarray(unit[:, None] * axes / np.sqrt(np.maximum(sizes, 1e-15)))


def beyond_feedback(jacobian: Floats, surprises: Floats, rows: np.ndarray) -> Floats:
    """The part of a Jacobian at `rows` that earlier innovations (all rows, outputs) do not explain.

    What an input does in answer to the noise shows nothing that another model of the noise could
    not explain as well. So only the rest counts as information.
    """
    return unexplained(past(surprises, len(rows) // 8)[rows], jacobian)


def free_run_deviations(
    model: Model, recipe: Recipe, data: Data, point: OperatingPoint, times: Floats
) -> Floats:
    """By Laplace's approximation, for a model that `recipe` trained; or for its first member."""
    model = model.members()[0]
    n, m, p = model.sizes
    free = free_unknowns(model, recipe.delays, recipe.free)
    sample = data.sample(_NUMBERS // (p * (n + int(free.sum()))))
    run = begin(model, sample, sample.everything.cut(recipe.length))
    loads, readings = learned_noise(run), run.readings
    errors, whitened = innovations(run, loads), Whitener(run, loads)
    noise = np.hypot(rms_by_output(run, errors), FLOOR**0.5 * model.output_spread.scale)
    if not np.isfinite(errors).all():
        return np.full((len(times), p, m), np.inf)
    blocks = jacobians(run, 1 / noise[readings.output], free)
    jacobian = np.vstack([whitened(which, block) for which, block in blocks])
    segment = run.segments.segment[readings.node]
    for own in np.split(jacobian, np.flatnonzero(np.diff(segment)) + 1):
        own[:, n:] = unexplained(own[:, :n], own[:, n:])  # each has a first state of its own
    surprises = np.zeros(sample.timeline.outputs.shape)
    surprises[readings.row, readings.output] = errors / noise[readings.output]
    information = np.zeros((free.sum(), free.sum()))
    for i in np.unique(readings.output):
        mine: Bools = readings.output == i
        part = beyond_feedback(jacobian[mine, n:], surprises, readings.row[mine])
        information += part.T @ part * data.readings / sample.readings

    penalty = weight_penalty(model, recipe.decay)
    sizes = np.ones(len(model.parameters))
    named = len(model.equations.parameter_names)
    sizes[:named] = np.where(model.parameters == 0, 1.0, np.abs(model.parameters))[:named]
    decays = np.where(penalty.anchor == 0, data.readings * penalty.weights, 0.0)
    prior = np.r_[np.full(m + p, (WIDE * model.dt) ** -2), (WIDE * sizes) ** -2 + decays]
    root = covariance_root(information, np.diag(prior[free]))
    return _spread_of_steps(model, point, times, free, root)


def _spread_of_steps(
    model: Model, point: OperatingPoint, times: Floats, free: Bools, root: Floats
) -> Floats:
    n, m, p = model.sizes
    deviations, rows = np.zeros((len(times), p, m)), np.round(times / model.dt).astype(np.int64)
    for j in range(m):
        runs, size = stepped(model, point, j, rows, state=point.state[:n])
        sides = [
            np.vstack([b[:, n:] @ root for _, b in jacobians(run, np.ones(len(run.errors)), free)])
            for run in runs
        ]
        readings = runs[0].readings
        at = rows.searchsorted(readings.row - 1), readings.output, j
        deviations[at] = np.linalg.norm(sides[0] - sides[1], axis=1) / (2 * size)
    return deviations


def one_step_deviations(
    model: Model, steps: Transitions, point: OperatingPoint, times: Floats
) -> Floats:
    """For a model whose outputs are its state: how well regression would know a linear term."""
    (n, m, _), spread = model.sizes, model.point_spread
    z = (steps.points[:, :-1] - steps.points[:, :-1].mean(0)) / spread.scale
    noise = np.hypot(model.state_noise, FLOOR**0.5 * model.state_spread.scale)
    draws = np.random.default_rng(0).normal(size=(n, n + m, _DRAWS))
    weights = np.stack(
        [
            scale * covariance_root(z.T @ z * (scale / own) ** 2, np.eye(n + m) / WIDE**2) @ draw
            for scale, own, draw in zip(model.state_spread.scale, noise, draws, strict=True)
        ]
    )  # (state, variable, draw)
    at = np.r_[point.state, point.drivers, model.dt][None]
    jacobian = np.nan_to_num(linearise(model.step_tape, at, n + m)[1][0])
    response, errors = np.eye(n + m, m, -n), np.zeros((n, _DRAWS, m))
    rows, found = np.round(times / model.dt).astype(np.int64), np.zeros((len(times), n, m))
    with np.errstate(all="ignore"):
        for place, count in enumerate(np.diff(rows, prepend=0)):
            for _ in range(count):
                errors = np.tensordot(jacobian[:, :n], errors, 1)
                errors += weights.mT @ (response / spread.scale[:, None])
                response[:n] = jacobian @ response
            found[place] = np.sqrt(np.mean(errors**2, 1))
    return found
