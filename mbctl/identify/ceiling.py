"""Looking for a hidden state that saturates, such as an upper tank that overflows."""

from dataclasses import replace

import numpy as np

from mbctl.identify.data import Data
from mbctl.identify.free_run import rms_by_output
from mbctl.identify.structure import recoordinated, reshaped, scaled_points
from mbctl.identify.training import score
from mbctl.identify.validation import Recipe, Validator
from mbctl.models.model import Model
from mbctl.models.shooting import Run

_STARTS = 8
_LEVEL = 1.3  # standard deviations; training moves the state, and so the ceiling
_WORTHWHILE = 0.9  # of the training error without a ceiling


def with_ceiling(
    linear: Model, validator: Validator, recipe: Recipe, rng: np.random.Generator
) -> Model | None:
    """`linear` with a limit on its last hidden state, if some choice of that state gains by it.

    A linear model leaves open which mix of states is the physical one, so several are tried.
    """
    data, (n, _, p) = validator.data, linear.sizes
    recipe = replace(recipe, decay=1e-3)

    def trained(model: Model, *limits: tuple[int, float, float]) -> Run:
        limited = reshaped(model, rng, limits=data.limits + limits, spill_degree=0)
        run, effort = recipe.train(limited, data, data.everything, 25)
        validator.spent += effort
        return run

    plain = trained(linear)
    runs = []
    for angle in 2 * np.pi * (np.arange(_STARTS) + 0.5) / _STARTS:
        others = rng.normal(size=n - 1) if n > 2 else np.ones(1)
        mix = np.append(np.cos(angle) * others / np.linalg.norm(others), np.sin(angle))
        runs.append(trained(_with_last_state(linear, data, plain, mix), (n - 1, -np.inf, _LEVEL)))
    best = min(runs, key=_error)
    return best.model if n > p and _error(best) < _WORTHWHILE * _error(plain) else None


def _with_last_state(linear: Model, data: Data, run: Run, mix: np.ndarray) -> Model:
    points = scaled_points(run)
    change = np.eye(points.shape[1])
    change[len(mix), 1 : 1 + len(mix)] = mix
    return recoordinated(linear, data, change, points)


def _error(run: Run) -> float:
    return score(rms_by_output(run), run.model)
