"""Choosing a Fe-NODE's structure by cross-validated free-run error, for noisy or partial logs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mbctl.identify.data import Data, Fold
from mbctl.identify.linear import Linear, LinearSearch, ranked
from mbctl.identify.options import Options
from mbctl.identify.structure import reshaped
from mbctl.identify.training import (
    Delays,
    Errors,
    begin,
    held_out_errors,
    score,
    train,
    weight_penalty,
)
from mbctl.identify.workers import run_all
from mbctl.models.model import Model
from mbctl.progress import Progress

_DECAYS = (3e-1, 1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 1e-4)
_WORTHWHILE = 0.02  # the share by which a larger model must lower the held-out error
_UNITS = 6


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """One structure, trained once for each fold."""

    members: list[Model]
    delays: Delays
    decay: float
    errors: Errors

    @property
    def model(self) -> Model:
        return self.members[0]

    @property
    def error(self) -> float:
        return score(self.errors.rms(self.model.sizes[2]), self.model)

    def beats(self, other: Candidate) -> bool:
        return self.error < (1 - _WORTHWHILE) * other.error


class Search:
    def __init__(self, data: Data, options: Options, progress: Progress) -> None:
        self.data, self.options, self.progress = data, options, progress
        self.rng = np.random.default_rng(options.seed)
        self.folds = data.folds(4) if len(data.timeline) < 3000 else data.folds(4)[::2]
        self.budget, self.spent = 30.0, 0.0

    def run(self) -> tuple[Candidate, Candidate]:
        """The best candidate, and the best linear one."""
        self.progress("fitting linear models", 0.02)
        found = ranked(LinearSearch(self.data, self.rng).search(self.options.states, True, 5.0))
        linear = self._trained([found[0].model] * len(self.folds), found[0].delays, (1e-4,))
        fixed = self.options.degree is not None or self.options.hidden is not None
        best = None if fixed else linear
        for start in self._by_size(found):
            for shape in self._shapes():
                members = [
                    reshaped(start.model, self.rng, limits=self.data.limits, **shape)
                    for _ in self.folds
                ]
                tried = self._trained(members, start.delays, _DECAYS)
                if best is None or tried.beats(best):
                    best = tried
            if self.spent > self.budget:
                break
        assert best is not None
        return best, linear

    def _shapes(self) -> list[dict[str, Any]]:
        degree, hidden = self.options.degree, self.options.hidden
        shapes = {
            (degree or 1, (_UNITS,) if hidden is None else hidden),
            (degree or 3, hidden or ()),
        }
        return [{"degree": d, "hidden": h, "network_degree": 1} for d, h in sorted(shapes)]

    def _by_size(self, found: list[Linear]) -> list[Linear]:
        sizes = sorted(
            {
                each.model.sizes[0]
                for each in found
                if each.model.sizes[0] <= found[0].model.sizes[0] + 1
            }
        )
        return [next(each for each in found if each.model.sizes[0] == n) for n in sizes]

    def _trained(
        self, members: list[Model], delays: Delays, decays: tuple[float, ...]
    ) -> Candidate:
        """Loosen the weight decay step by step, and keep the best step on held-out rows."""
        path: list[Candidate] = []
        for decay in decays:
            self.progress("choosing the structure", 0.1 + 0.8 * min(self.spent / self.budget, 1))
            jobs = [
                partial(_train_fold, model, self.data, fold, delays, decay)
                for model, fold in zip(members, self.folds, strict=True)
            ]
            results = run_all(jobs, self.options.jobs)
            members = [model for model, _, _ in results]
            self.spent += sum(effort for _, _, effort in results)
            errors = Errors.joined([errors for _, errors, _ in results])
            path.append(Candidate(members=members, delays=delays, decay=decay, errors=errors))
            if len(path) > 2 and not any(each.beats(path[-3]) for each in path[-2:]):
                break
        return min(path, key=lambda each: each.error)


def _train_fold(
    model: Model, data: Data, fold: Fold, delays: Delays, decay: float
) -> tuple[Model, Errors, float]:
    run = begin(model, data, fold.train)
    run, effort = train(run, penalty=weight_penalty(model, decay), delays=delays, iterations=15)
    return run.model, held_out_errors(run.model, data, fold.held_out), effort
