"""Training a structure once for each fold of a log, and scoring it on what each fold held out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.diagnostics.responses import OperatingPoint
from mbctl.identify.objectives.training import Delays, begin, free_unknowns, train, weight_penalty
from mbctl.identify.options import DECAYS
from mbctl.identify.prepare.data import Data
from mbctl.identify.prepare.stretches import Fold, Stretches
from mbctl.identify.select.scoring import Errors, held_out_errors, score
from mbctl.identify.select.stress import Stress, disagreement
from mbctl.identify.workers import Result, in_background, run_all
from mbctl.models.fenode import FeNode
from mbctl.models.model import Model
from mbctl.progress import Progress
from mbctl.system.rollout import Run

_BLOCKS = 16  # of held-out rows, over which two candidates are compared
_AHEAD = 50  # rows; the horizon that MPC has by default
_DOUBT = 0.5  # standard errors
_LEAST_GAIN = 0.01  # of the error
_WORKER_START = 3.0  # in `effort`: a search this short is over before other processes are ready


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """How a structure is trained."""

    delays: Delays
    length: int  # of the segments
    loaded: bool  # as in `train`
    decay: float = DECAYS[-1]
    iterations: int = 15
    free: Bools | None = None  # of the parameters; None is all

    def train(
        self, model: Model, data: Data, stretches: Stretches, iterations: int | None = None
    ) -> tuple[Run[Model], float]:
        return train(
            begin(model, data, stretches.cut(self.length)),
            penalty=weight_penalty(model, self.decay),
            delays=self.delays,
            iterations=self.iterations if iterations is None else iterations,
            loaded=self.loaded,
            free=self.free,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    members: list[Model]  # one for each fold
    recipe: Recipe
    errors: Errors  # of free runs
    foreseen: Errors  # of predictions as far ahead as the `Validator` looks
    scatter: Floats  # how far the members disagree on what other inputs would have done
    free_runs_count: bool
    wild: bool = False  # it blew up under stress, or is unstable where the plant is not

    @property
    def model(self) -> Model:
        return self.members[0]

    @cached_property
    def error(self) -> float:
        return np.inf if self.wild else self._error_in(slice(None), self.scatter)

    @property
    def boldness(self) -> tuple[int, int]:
        """Polynomials extrapolate worse than networks, and a large model worse than a small."""
        equations, recipe = self.model.equations, self.recipe
        unknowns = free_unknowns(self.model, recipe.delays, recipe.free).sum() + recipe.delays.lead
        unknowns -= equations.states * len(equations.integrators)
        return equations.degree if isinstance(equations, FeNode) else 1, int(unknowns)

    def beats(self, other: Candidate, doubt: float | None = None) -> bool:
        """The one rule: it must lower the error, and by `doubt` standard errors of that gain.

        By default only a model that is bolder, or is trained another way, is doubted at all. One
        that gives up an integrator is doubted most: it can learn a repeated trajectory by heart.
        """
        if doubt is None:
            differs = self.boldness > other.boldness or self.recipe.loaded != other.recipe.loaded
            settles = len(self.model.equations.integrators) < len(other.model.equations.integrators)
            doubt = 2.0 if settles else _DOUBT * differs
        with np.errstate(all="ignore"):
            gain = np.log(np.divide(other.error, self.error))
            if not (doubt and _LEAST_GAIN < gain < np.inf):
                return bool(gain > _LEAST_GAIN)
            # The jackknife: the gain without each block of rows in turn.
            scored = np.flatnonzero(self.errors.age >= 0)
            rests = (np.setdiff1d(scored, each, True) for each in np.array_split(scored, _BLOCKS))
            gains = np.log([np.divide(other._error_in(r), self._error_in(r)) for r in rests])
            return bool(gain > _LEAST_GAIN + doubt * gains.std() * (_BLOCKS - 1) ** 0.5)

    def _error_in(self, rows: np.ndarray | slice, scatter: Floats | float = 0.0) -> float:
        near, far = (replace(e, values=e.values[rows]).rms for e in (self.foreseen, self.errors))
        both = np.sqrt(near * np.hypot(far, scatter)) if self.free_runs_count else near
        return score(both, self.model)


class Validator:
    """Spends a `budget` of `effort`. Held-out runs last `horizon` rows at most.

    A candidate is scored half on its free run, and half as far ahead as a controller looks. Under
    `feedback` only one step ahead is fair, because later inputs answer later noise.
    """

    def __init__(
        self,
        data: Data,
        *,
        horizon: int,
        feedback: bool,
        budget: float,
        jobs: int,
        progress: Progress,
        thorough: bool = True,
        workers_are_up: bool = False,
    ) -> None:
        self.data, self.budget, self.jobs, self.progress = data, budget, jobs, progress
        self.folds = [replace(f, held_out=f.held_out.cut(horizon)) for f in _folds(data, thorough)]
        self.stress, self.horizon, self.feedback = Stress(data, horizon), horizon, feedback
        self.furthest = np.inf  # that a model may stray under stress
        self.settles = False  # whether the plant is known to, under its usual drivers
        self.spent, self._workers_are_up = 0.0, workers_are_up

    def run_all(self, jobs: Iterable[Callable[[], Result]]) -> list[Result]:
        workers = self.jobs if self._workers_are_up or self.spent > _WORKER_START else 1
        return run_all(jobs, workers, most=len(self.folds))

    def trained(self, members: Sequence[Model], recipe: Recipe) -> Candidate:
        self.progress("choosing the structure", min(self.spent / self.budget, 1.0))
        jobs = [
            partial(_train_fold, model, self.data, fold, recipe, self.stress)
            for model, fold in zip(members, self.folds, strict=True)
        ]
        results = self.run_all(jobs)
        models, errors, excursions, efforts = zip(*results, strict=True)
        self.spent += sum(efforts)
        # A plant that integrates is logged under feedback, so held-out rows repeat the rest.
        scatter = np.zeros(models[0].sizes[2])
        if getattr(models[0].equations, "integrators", ()):
            scatter = disagreement([self.stress.answer(model) for model in models])
        candidate = self.candidate(list(models), recipe, Errors.joined(list(errors)))
        wild = max(excursions) > self.furthest or np.mean([*map(self.is_unstable, models)]) >= 0.5
        return replace(candidate, scatter=scatter, wild=bool(wild))

    def is_unstable(self, model: Model) -> bool:
        """At the usual point of a plant that `settles`. A controller would fight that in vain."""
        return self.settles and OperatingPoint.of(model, self.data).rates.max() > 1e-9

    def candidate(self, members: list[Model], recipe: Recipe, errors: Errors) -> Candidate:
        foreseen = errors.foreseen(self.data, 1 if self.feedback else _AHEAD)
        scatter = np.zeros(errors.values.shape[1])
        return Candidate(
            members=members,
            recipe=recipe,
            errors=errors,
            foreseen=foreseen,
            scatter=scatter,
            free_runs_count=not self.feedback,
        )

    def along(self, members: Sequence[Model], recipe: Recipe, decays: Sequence[float]) -> Candidate:
        """Loosen the weight decay step by step, for as long as that beats the best so far."""
        best, idle = self.trained(members, replace(recipe, decay=decays[0])), 0
        # A network's many weights can fit noise. A polynomial's few would only be shrunk by doubt.
        equations = members[0].equations
        last, doubt = best, 0.0 if isinstance(equations, FeNode) and not equations.hidden else 1.0
        for decay in decays[1:]:
            if (idle >= 2 and last.recipe.decay < 0.1) or self.spent > 1.2 * self.budget:
                break
            last = self.trained(last.members, replace(recipe, decay=decay))
            best, idle = (last, 0) if last.beats(best, doubt) or best.wild else (best, idle + 1)
        return best


def starting_workers(data: Data, jobs: int) -> AbstractContextManager[None]:
    """During the block, the processes that a thorough search will use do their imports."""
    return in_background([_ready] * len(_folds(data, thorough=True)), jobs)


def _ready() -> None:
    """A worker imports this module in order to call this."""


def _folds(data: Data, thorough: bool) -> list[Fold]:
    """A short log cannot spare many rows at a time, and needs all of them to score with."""
    readings = data.readings
    if thorough and readings >= 200 and max(readings, len(data.timeline)) < 2500:
        return data.folds(8)
    return data.folds(4)[:: 1 if readings < 6000 else 2]


def _train_fold(
    model: Model, data: Data, fold: Fold, recipe: Recipe, stress: Stress
) -> tuple[Model, Errors, float, float]:
    run, effort = recipe.train(model, data, fold.train)
    errors = held_out_errors(run.model, data, fold.held_out)
    return run.model, errors, stress.excursion(run.model), effort + 0.02
