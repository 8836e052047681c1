"""Looking for a hidden state that saturates, such as an upper tank that overflows."""

from dataclasses import replace
from functools import partial

import numpy as np

from mbctl.identify.initialise.structure import recoordinated, reshaped, scaled_points
from mbctl.identify.objectives.prediction import rms_by_output
from mbctl.identify.prepare.data import Data
from mbctl.identify.select.scoring import run_score
from mbctl.identify.select.validation import Recipe, Validator
from mbctl.models.model import Model
from mbctl.system.rollout import Run

_STARTS, _ITERATIONS = 8, 25
_LEVEL = 1.3  # standard deviations; training moves the state, and so the ceiling
_WORTHWHILE = 0.9  # of the training error without a ceiling


def with_ceiling(
    linear: Model, validator: Validator, recipe: Recipe, rng: np.random.Generator
) -> Model | None:
    """`linear` with a limit on its last hidden state, if some choice of that state gains by it.

    A linear model leaves open which mix of states is the physical one, so several are tried: of
    the hidden state, and the output that is fitted worst.
    """
    data, n = validator.data, linear.sizes[0]
    recipe = replace(recipe, decay=1e-3)

    def limited(model: Model, *limits: tuple[int, float, float]) -> Model:
        return reshaped(model, rng, limits=data.limits + limits, spill_degree=0)

    plain, effort = recipe.train(limited(linear), data, data.everything, _ITERATIONS)
    validator.spent += effort
    misfit = rms_by_output(plain, plain.errors) / linear.output_spread.scale
    jobs, worst = [], np.eye(n - 1)[np.nan_to_num(misfit).argmax()]
    for angle in 2 * np.pi * (np.arange(_STARTS) + 0.5) / _STARTS:
        mix = np.append(np.cos(angle) * worst, np.sin(angle))
        start = limited(_with_last_state(linear, data, plain, mix), (n - 1, -np.inf, _LEVEL))
        jobs.append(partial(recipe.train, start, data, data.everything, _ITERATIONS))
    runs = []
    for run, effort in validator.run_all(jobs):
        runs.append(run)
        validator.spent += effort
    best = min(runs, key=run_score)
    return best.model if run_score(best) < _WORTHWHILE * run_score(plain) else None


def _with_last_state(linear: Model, data: Data, run: Run[Model], mix: np.ndarray) -> Model:
    points = scaled_points(run)
    change = np.eye(points.shape[1])
    change[len(mix), 1 : 1 + len(mix)] = mix
    return recoordinated(linear, data, change, points)
