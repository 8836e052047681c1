"""The changes that a search tries on its best candidate, one at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mbctl.identify.options import Options
from mbctl.identify.structure import each_reshaped, fenode, lag_rate, with_lag
from mbctl.identify.validation import Candidate, Recipe
from mbctl.models.fenode import feature_count
from mbctl.models.model import Model

UNITS, _MOST_UNITS = 8, 32
_MOST_POLYNOMIAL = 250  # weights

# Margins: the share by which a change must lower the held-out error.
PLAIN, LARGER = 0.02, 0.05
SUSPECT = 0.1  # polynomials extrapolate badly, and feedback looks like an instant answer
EVIDENT = 0.3


class Change(NamedTuple):
    members: list[Model]  # to start from
    recipe: Recipe
    margin: float


class Changes:
    """Each method gives the changes of one kind that suit `best` and the options."""

    def __init__(self, options: Options, rng: np.random.Generator) -> None:
        self.options, self.rng = options, rng

    def feedthrough(self, best: Candidate) -> Iterator[Change]:
        equations = fenode(best.model)
        if self.options.feedthrough is None and equations.drivers and not equations.feedthrough:
            yield self._reshaped(best, SUSPECT, feedthrough=True)

    def timing(self, best: Candidate) -> Iterator[Change]:
        """Dead times, and then drivers that are not held between samples."""
        delays, (_, m, p) = best.recipe.delays, best.model.sizes
        if self.options.dead_time is not None or not m:
            return
        if not delays.drivers:
            lead = self.options.between_samples == "linear"
            free = replace(delays, drivers=True, outputs=p > 1, lead=lead)
            yield _retrained(best, LARGER, delays=free)
        may_lead = self.options.between_samples is None and not delays.lead
        if may_lead and best.model.driver_delays.min() <= 0:
            yield _retrained(best, SUSPECT, delays=replace(delays, drivers=True, lead=True))

    def iterations(self, best: Candidate) -> Iterator[Change]:
        """Sharp features, such as dry friction, take many steps to grow."""
        if best.recipe.decay == self.options.decays[-1] and best.recipe.iterations < 100:
            yield _retrained(best, LARGER, iterations=3 * best.recipe.iterations)

    def state(self, best: Candidate) -> Iterator[Change]:
        if self.options.states is None:
            members = [with_lag(member, lag_rate(member), self.rng) for member in best.members]
            yield Change(members, best.recipe, LARGER)

    def units(self, best: Candidate) -> Iterator[Change]:
        units = max(UNITS, 2 * sum(fenode(best.model).hidden))
        if self.options.hidden is None and units <= _MOST_UNITS:
            yield self._reshaped(best, LARGER, hidden=(units,))

    def degree(self, best: Candidate) -> Iterator[Change]:
        degree = fenode(best.model).degree + 1
        allowed = self.options.degree is None and not fenode(best.model).integrators
        if allowed and degree <= 5 and affords(best.model, degree):
            yield self._reshaped(best, SUSPECT, degree=degree)

    def segments(self, best: Candidate) -> Iterator[Change]:
        """Where errors pile up along a run, as in an integrator, shorter runs say more."""
        if best.recipe.length >= 400:
            yield _retrained(best, LARGER, length=best.recipe.length // 8)

    def _reshaped(self, best: Candidate, margin: float, **structure: Any) -> Change:
        return Change(each_reshaped(best.members, self.rng, **structure), best.recipe, margin)


def _retrained(best: Candidate, margin: float, **training: Any) -> Change:
    return Change(best.members, replace(best.recipe, **training), margin)


def affords(model: Model, degree: int) -> bool:
    """Whether a full polynomial of this degree has few enough weights to try."""
    n, m, _ = model.sizes
    return n * feature_count(n + m, degree) <= _MOST_POLYNOMIAL
