"""Choosing a Fe-NODE's structure by cross-validated free-run error, for noisy or partial logs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mbctl.identify.ceiling import with_ceiling
from mbctl.identify.changes import EVIDENT, LARGER, PLAIN, SUSPECT, UNITS, Changes, affords
from mbctl.identify.integrator import integrating
from mbctl.identify.linear import Linear
from mbctl.identify.options import Options
from mbctl.identify.structure import each_reshaped, fenode, is_linear, poles
from mbctl.identify.validation import Candidate, Recipe, Validator
from mbctl.models.model import Model

_HOPELESS = 2.5  # times the best linear model's error: too few states for any network to mend
_FLAT = 0.3  # e-foldings within an episode: a pole this slow shows no decay at all
_SETTLED = 5.0  # and one this fast is over well within it
_STRAYING = 4.0  # times as far as the linear model goes under stress, or as the log's range


class Search:
    """Linear models first, then nonlinear ones of each size, then one change at a time."""

    def __init__(self, validator: Validator, options: Options, length: int) -> None:
        self.validator, self.options, self.length = validator, options, length
        self.data, self.rng = validator.data, np.random.default_rng(options.seed)
        self.decays, self.changes = options.decays, Changes(options, self.rng)
        self.feedthrough = bool(options.feedthrough)
        self.tried: list[Candidate] = []

    def run(self, starts: list[Linear], linear: Candidate) -> tuple[Candidate, Candidate]:
        """The best candidate and the best linear one, given what `linear` returns."""
        excursion = max(map(self.validator.stress.excursion, linear.members))
        self.validator.furthest = _STRAYING * max(excursion, 1.0)
        required = (self.options.degree or 1) > 1 or self.options.hidden
        if required or not self._suffices(linear):
            best = self._nonlinear(starts)
            if required or best.beats(linear, PLAIN, certainty=1.5):
                return self._or_quadratic(self._improved(best), starts), linear
        linear = self._improved(linear, linear_only=True)
        return linear, linear

    def linear(self, found: list[Linear]) -> tuple[list[Linear], Candidate]:
        """From linear fits in order of merit: those worth a nonlinear try, and the best."""
        sizes = sorted({each.model.sizes[0] for each in found})
        starts = [next(each for each in found if each.model.sizes[0] == n) for n in sizes]
        tried, best = self._validated(starts)
        # An instant answer would drown whatever else there is to find.
        for members, recipe, _ in self.changes.feedthrough(best):
            if self._along(members, recipe, self.decays).beats(best, EVIDENT, certainty=1.0):
                self.feedthrough, self.tried = True, []
                tried, best = self._validated(starts)
                starts = [replace(s, model=c.model) for s, c in zip(starts, tried, strict=True)]
        # A pole that the log cannot tell from zero is taken to be zero, unless that costs much:
        # under feedback a level goes with much else, and a network would learn that by heart.
        exact = [replace(s, model=m) for s in starts if (m := integrating(s.model, self.data))]
        if exact and self.length == self.data.everything.longest:
            exact_tried, exact_best = self._validated(exact)
            if self._integrates(best, exact_best):
                tried, best, self.tried = exact_tried, exact_best, []
                starts = [replace(s, model=c.model) for s, c in zip(exact, tried, strict=True)]
        return [
            start
            for start, each in zip(starts, tried, strict=True)
            if start.model.sizes[0] <= best.model.sizes[0] + 1
            and (start.model.sizes >= best.model.sizes or each.error < _HOPELESS * best.error)
        ], best

    def _integrates(self, plain: Candidate, exact: Candidate) -> bool:
        """In a plant that settles, a spare integrator can stand in for what is nonlinear."""
        decay = -poles(plain.model).real.max() * self.data.dt * self.length
        if decay > _SETTLED:
            return exact.beats(plain, EVIDENT)
        return not plain.beats(exact, PLAIN if decay > _FLAT else EVIDENT)

    def _validated(self, starts: list[Linear]) -> tuple[list[Candidate], Candidate]:
        """Each as a candidate, and the smallest that no larger one beats."""
        tried = [self._along(self._members(s.model), self._recipe(s), self.decays) for s in starts]
        best = tried[0]
        for larger in tried[1:]:
            best = larger if larger.beats(best, PLAIN, certainty=1.0) else best
        return tried, best

    def _nonlinear(self, starts: list[Linear]) -> Candidate:
        """A linear model makes up for what it lacks with states, so sizes are tried from below."""
        best, idle = None, 0
        for start in starts:
            idle += 1
            for members in self._families(start, best):
                tried = self._along(members, self._recipe(start), self.decays)
                if best is None or tried.beats(best, _margin(tried.model, best.model)):
                    best, idle = tried, 0
                if self.validator.spent > 0.6 * self.validator.budget or self._suffices(best):
                    return best
            if idle == 2:
                break
        assert best is not None
        return best

    def _families(self, start: Linear, best: Candidate | None) -> Iterator[list[Model]]:
        """Networks of each kind of unit, a polynomial, and networks with a hidden ceiling."""
        degree, hidden, model = self.options.degree, self.options.hidden, start.model
        n, _, p = model.sizes
        network = {"degree": degree or 1, "hidden": (UNITS,) if hidden is None else hidden}
        limits = {"limits": self.data.limits, "spill_degree": 0}
        # Where each try is dear, larger sizes get only the kind of network that has led so far.
        thrifty = best is not None and self.validator.spent > 0.25 * self.validator.budget
        kinds = [fenode(best.model).activation] if best and thrifty else ["kink", "step"]
        # An integrator adds up whatever a term gets wrong beyond the log, so terms stay bounded.
        bounded = bool(fenode(model).integrators)
        kinds = ["step"] if bounded else kinds
        given = self.options.structure_is_given
        for kind in kinds[: 2 if network["hidden"] and not given else 1]:
            yield self._members(model, activation=kind, **network, **limits)
        if hidden is None and not thrifty and (degree or (affords(model, 2) and not bounded)):
            yield self._members(model, degree=degree or 2 + affords(model, 3), **limits)
        if not given and n == p + 1 and not thrifty and not bounded:
            limited = with_ceiling(model, self.validator, self._recipe(start), self.rng)
            for kind in kinds if limited else ():
                yield self._members(limited or model, activation=kind, **network)

    def _improved(self, best: Candidate, *, linear_only: bool = False) -> Candidate:
        """Try each change in turn, for as long as one helps and the budget lasts."""
        change = self.changes
        kinds = [change.feedthrough, change.timing]
        if not (linear_only or self.options.structure_is_given):
            kinds += [change.iterations, change.units, change.state, change.degree, change.segments]
        idle, budget = 0, self.validator.budget * (1 + 0.1 * linear_only)
        while idle < len(kinds) and self.validator.spent < budget and not self._suffices(best):
            idle += 1
            for members, recipe, margin in kinds[0](best):
                decays = [decay for decay in self.decays if decay <= best.recipe.decay][:2]
                tried = self._along(members, recipe, decays)
                if tried.beats(best, margin, certainty=1.0):
                    best, idle = tried, 0
                    break
            kinds.append(kinds.pop(0))
        return best

    def _or_quadratic(self, best: Candidate, starts: list[Linear]) -> Candidate:
        """Balances of mass and heat multiply a flow by a state. Networks and cubics blur that."""
        n = best.model.sizes[0]
        is_open = self.options.degree is None and self.options.hidden is None
        start = next((each for each in reversed(starts) if each.model.sizes[0] <= n), None)
        # Where a cubic is too large, the quadratic was among the first families.
        if not (is_open and start and affords(start.model, 3)) or self._suffices(best):
            return best
        if fenode(start.model).integrators or self.validator.spent > self.validator.budget:
            return best
        members = self._members(start.model, degree=2, limits=self.data.limits, spill_degree=0)
        tried = self._along(members, self._recipe(start), self.decays)
        return tried if tried.beats(best, _margin(tried.model, best.model)) else best

    def _suffices(self, best: Candidate) -> bool:
        tolerance = self.options.tolerance
        return bool(tolerance and np.sqrt(np.nanmean(best.errors.rms**2)) <= tolerance)

    def _recipe(self, start: Linear) -> Recipe:
        return Recipe(delays=start.delays, length=self.length)

    def _members(self, model: Model, **shape: Any) -> list[Model]:
        """One for each fold, each with a network of its own."""
        shape["feedthrough"] = self.feedthrough
        return each_reshaped([model] * len(self.validator.folds), self.rng, **shape)

    def _along(self, members: list[Model], recipe: Recipe, decays: Sequence[float]) -> Candidate:
        decays = decays[-1:] if is_linear(members[0]) else decays
        self.tried.append(self.validator.along(members, recipe, decays))
        return self.tried[-1]


def _margin(new: Model, old: Model) -> float:
    """A polynomial, or a larger model, has to be clearly better."""
    if fenode(new).degree > fenode(old).degree:
        return SUSPECT
    if fenode(new).degree < fenode(old).degree and new.sizes <= old.sizes:
        return -SUSPECT
    return LARGER if new.sizes > old.sizes else 0.0
