"""Training a structure once for each fold of a log, and scoring it on what each fold held out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.data import Data
from mbctl.identify.options import DECAYS
from mbctl.identify.scoring import Errors, held_out_errors, score
from mbctl.identify.stress import Stress, disagreement
from mbctl.identify.stretches import Fold, Stretches
from mbctl.identify.training import Delays, begin, train, weight_penalty
from mbctl.identify.workers import Result, in_background, run_all
from mbctl.models.model import Model
from mbctl.progress import Progress
from mbctl.system.rollout import Run

_BLOCKS = 16  # of held-out rows, over which two candidates are compared
_WORKER_START = 3.0  # in `effort`: a search this short is over before other processes are ready


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """How a structure is trained."""

    delays: Delays
    length: int  # of the segments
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
            free=self.free,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    members: list[Model]  # one for each fold
    recipe: Recipe
    errors: Errors
    doubt: Floats  # how far the members disagree on what other inputs would have done
    wild: bool = False  # a member blew up under stress

    @property
    def model(self) -> Model:
        return self.members[0]

    @cached_property
    def error(self) -> float:
        return np.inf if self.wild else score(np.hypot(self.errors.rms, self.doubt), self.model)

    def beats(self, other: Candidate, margin: float = 0.02, *, certainty: float = 0.0) -> bool:
        """By a share `margin` overall, and by `certainty` standard errors over blocks of rows."""
        # A change that helps one output of several moves their mean less.
        if not self.error < (1 - margin / self.model.sizes[2] ** 0.5) * other.error:
            return False
        if not certainty or np.isinf(other.error):
            return True
        scored = np.flatnonzero(self.errors.age >= 0)
        with np.errstate(all="ignore"):
            gains = np.log(
                [
                    other._error_in(rows) / self._error_in(rows)
                    for rows in np.array_split(scored, _BLOCKS)
                ]
            )
        gains = gains[np.isfinite(gains)]
        return len(gains) > 1 and bool(gains.mean() > certainty * gains.std() / len(gains) ** 0.5)

    def _error_in(self, rows: np.ndarray) -> Floats:
        return np.array(score(Errors(self.errors.values[rows], rows).rms, self.model))


class Validator:
    """Spends a `budget` of `effort`. Held-out runs last `horizon` rows at most."""

    def __init__(
        self,
        data: Data,
        *,
        horizon: int,
        budget: float,
        jobs: int,
        progress: Progress,
        thorough: bool = True,
        workers_are_up: bool = False,
    ) -> None:
        self.data, self.budget, self.jobs, self.progress = data, budget, jobs, progress
        self.folds = [replace(f, held_out=f.held_out.cut(horizon)) for f in _folds(data, thorough)]
        self.stress = Stress(data, horizon)
        self.furthest = np.inf  # that a model may stray under stress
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
        doubt = np.zeros(models[0].sizes[2])
        if getattr(models[0].equations, "integrators", ()):
            doubt = disagreement([self.stress.answer(model) for model in models])
        return Candidate(
            members=list(models),
            recipe=recipe,
            errors=Errors.joined(list(errors)),
            doubt=doubt,
            wild=max(excursions) > self.furthest,
        )

    def along(self, members: Sequence[Model], recipe: Recipe, decays: Sequence[float]) -> Candidate:
        """Loosen the weight decay step by step, and keep the best step on held-out rows."""
        path: list[Candidate] = []
        for decay in decays:
            path.append(self.trained(members, replace(recipe, decay=decay)))
            members, best = path[-1].members, min(path[:-2], key=_error, default=None)
            stalled = best is not None and not any(each.beats(best, 0.01) for each in path[-2:])
            if (stalled and decay < 0.1) or self.spent > 1.2 * self.budget:
                break
        return min(path, key=_error)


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


def _error(candidate: Candidate) -> float:
    return candidate.error


def _train_fold(
    model: Model, data: Data, fold: Fold, recipe: Recipe, stress: Stress
) -> tuple[Model, Errors, float, float]:
    run, effort = recipe.train(model, data, fold.train)
    errors = held_out_errors(run.model, data, fold.held_out)
    return run.model, errors, stress.excursion(run.model), effort + 0.02
