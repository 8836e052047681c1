"""Choosing a Fe-NODE's structure by cross-validated free-run error, for noisy or partial logs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mbctl.identify.ceiling import with_ceiling
from mbctl.identify.integrator import integrating
from mbctl.identify.linear import Linear
from mbctl.identify.options import Options
from mbctl.identify.structure import fenode, is_linear, lag_rate, poles, reshaped, with_lag
from mbctl.identify.validation import DECAYS, Candidate, Recipe, Validator
from mbctl.models.fenode import feature_count
from mbctl.models.model import Model

_UNITS, _MOST_UNITS = 8, 32
_MOST_POLYNOMIAL = 250  # weights
_HOPELESS = 2.5  # times the best linear model's error: too few states for any network to mend
_FLAT = 0.3  # e-foldings within an episode: a pole this slow shows no decay at all
_STRAYING = 4.0  # times as far as the linear model goes under stress, or as the log's range

# The share by which a change must lower the held-out error.
_PLAIN, _LARGER = 0.02, 0.05
_EVIDENT = 0.3
_SUSPECT = 0.1  # polynomials extrapolate badly, and feedback looks like an instant answer

Change = tuple[list[Model], Recipe, float]
"""Where to start, how to train, and the margin by which to win."""


class Search:
    """Linear models first, then nonlinear ones of each size, then one change at a time."""

    def __init__(self, validator: Validator, options: Options, length: int) -> None:
        self.validator, self.options, self.length = validator, options, length
        self.data, self.rng = validator.data, np.random.default_rng(options.seed)
        self.decays = DECAYS if options.regularisation is None else (options.regularisation,)
        self.feedthrough = bool(options.feedthrough)
        self.tried: list[Candidate] = []

    def run(self, starts: list[Linear], linear: Candidate) -> tuple[Candidate, Candidate]:
        """The best candidate and the best linear one, given what `linear` returns."""
        excursion = max(map(self.validator.stress.excursion, linear.members))
        self.validator.furthest = _STRAYING * max(excursion, 1.0)
        required = (self.options.degree or 1) > 1 or self.options.hidden
        if required or not self._suffices(linear):
            best = self._nonlinear(starts)
            if required or best.beats(linear, _PLAIN, 1.5):
                return self._improved(best), linear
        linear = self._improved(linear, linear_only=True)
        return linear, linear

    def linear(self, found: list[Linear]) -> tuple[list[Linear], Candidate]:
        """From linear fits in order of merit: those worth a nonlinear try, and the best."""
        sizes = sorted({each.model.sizes[0] for each in found})
        starts = [next(each for each in found if each.model.sizes[0] == n) for n in sizes]
        tried, best = self._validated(starts)
        # An instant answer would drown whatever else there is to find.
        for members, recipe, _ in self._feedthrough(best):
            if self._along(members, recipe, self.decays).beats(best, _EVIDENT, 1.0):
                self.feedthrough, self.tried = True, []
                tried, best = self._validated(starts)
                starts = [replace(s, model=c.model) for s, c in zip(starts, tried, strict=True)]
        # A pole that the log cannot tell from zero is taken to be zero, unless that costs much:
        # under feedback a level goes with much else, and a network would learn that by heart.
        exact = [replace(s, model=m) for s in starts if (m := integrating(s.model, self.data))]
        if exact and self.length == self.data.everything.longest:
            others = self._validated(exact)
            decays = poles(best.model).real.max() * self.data.dt * self.length < -_FLAT
            if not best.beats(others[1], _PLAIN if decays else _EVIDENT):
                (tried, best), self.tried = others, []
                starts = [replace(s, model=c.model) for s, c in zip(exact, tried, strict=True)]
        return [
            start
            for start, each in zip(starts, tried, strict=True)
            if start.model.sizes[0] <= best.model.sizes[0] + 1
            and (start.model.sizes >= best.model.sizes or each.error < _HOPELESS * best.error)
        ], best

    def _validated(self, starts: list[Linear]) -> tuple[list[Candidate], Candidate]:
        """Each as a candidate, and the smallest that no larger one beats."""
        tried = [self._along(self._members(s.model), self._recipe(s), self.decays) for s in starts]
        best = tried[0]
        for larger in tried[1:]:
            best = larger if larger.beats(best, _PLAIN, 1.0) else best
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
        degree, hidden, model = self.options.degree, self.options.hidden, start.model
        n, _, p = model.sizes
        network = {"degree": degree or 1, "hidden": (_UNITS,) if hidden is None else hidden}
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
        if hidden is None and not thrifty and (degree or (_affords(model, 2) and not bounded)):
            yield self._members(model, degree=degree or 2 + _affords(model, 3), **limits)
        if not given and n == p + 1 and not thrifty and not bounded:
            limited = with_ceiling(model, self.validator, self._recipe(start), self.rng)
            for kind in kinds if limited else ():
                yield self._members(limited or model, activation=kind, **network)

    def _improved(self, best: Candidate, *, linear_only: bool = False) -> Candidate:
        """Try each change in turn, for as long as one helps and the budget lasts."""
        changes = [self._feedthrough, self._timing]
        if not (linear_only or self.options.structure_is_given):
            changes += [self._longer, self._units, self._state, self._degree, self._segments]
        idle, budget = 0, self.validator.budget * (1 + 0.1 * linear_only)
        while idle < len(changes) and self.validator.spent < budget and not self._suffices(best):
            idle += 1
            for members, recipe, margin in changes[0](best):
                decays = [decay for decay in self.decays if decay <= best.recipe.decay][:2]
                tried = self._along(members, recipe, decays)
                if tried.beats(best, margin, 1.0):
                    best, idle = tried, 0
                    break
            changes.append(changes.pop(0))
        return best

    def _feedthrough(self, best: Candidate) -> Iterator[Change]:
        equations = fenode(best.model)
        if self.options.feedthrough is None and equations.drivers and not equations.feedthrough:
            yield self._reshaped(best, feedthrough=True), best.recipe, _SUSPECT

    def _timing(self, best: Candidate) -> Iterator[Change]:
        delays, model = best.recipe.delays, best.model
        if self.options.dead_time is not None or not model.sizes[1]:
            return
        if not delays.drivers:
            lead = self.options.between_samples == "linear"
            free = replace(delays, drivers=True, outputs=model.sizes[2] > 1, lead=lead)
            yield best.members, replace(best.recipe, delays=free), _LARGER
        if (
            self.options.between_samples is None
            and not delays.lead
            and model.driver_delays.min() <= 0
        ):
            early = replace(delays, drivers=True, lead=True)
            yield best.members, replace(best.recipe, delays=early), _SUSPECT

    def _longer(self, best: Candidate) -> Iterator[Change]:
        """Sharp features, such as dry friction, take many steps to grow."""
        if best.recipe.decay == self.decays[-1] and best.recipe.iterations < 100:
            yield best.members, replace(best.recipe, iterations=3 * best.recipe.iterations), _LARGER

    def _state(self, best: Candidate) -> Iterator[Change]:
        if self.options.states is None:
            yield [with_lag(m, lag_rate(m), self.rng) for m in best.members], best.recipe, _LARGER

    def _units(self, best: Candidate) -> Iterator[Change]:
        units = max(_UNITS, 2 * sum(fenode(best.model).hidden))
        if self.options.hidden is None and units <= _MOST_UNITS:
            yield self._reshaped(best, hidden=(units,)), best.recipe, _LARGER

    def _degree(self, best: Candidate) -> Iterator[Change]:
        degree = fenode(best.model).degree + 1
        allowed = self.options.degree is None and not fenode(best.model).integrators
        if allowed and degree <= 5 and _affords(best.model, degree):
            yield self._reshaped(best, degree=degree), best.recipe, _SUSPECT

    def _segments(self, best: Candidate) -> Iterator[Change]:
        """Where errors pile up along a run, as in an integrator, shorter runs say more."""
        if best.recipe.length >= 400:
            yield best.members, replace(best.recipe, length=best.recipe.length // 8), _LARGER

    def _suffices(self, best: Candidate) -> bool:
        tolerance = self.options.tolerance
        return bool(tolerance and np.sqrt(np.nanmean(best.errors.rms**2)) <= tolerance)

    def _recipe(self, start: Linear) -> Recipe:
        return Recipe(delays=start.delays, length=self.length)

    def _members(self, model: Model, **shape: Any) -> list[Model]:
        """One for each fold, each with a network of its own."""
        shape["feedthrough"] = self.feedthrough
        return [reshaped(model, self.rng, **shape) for _ in self.validator.folds]

    def _reshaped(self, best: Candidate, **changes: Any) -> list[Model]:
        return [reshaped(member, self.rng, **changes) for member in best.members]

    def _along(self, members: list[Model], recipe: Recipe, decays: Sequence[float]) -> Candidate:
        decays = decays[-1:] if is_linear(members[0]) else decays
        self.tried.append(self.validator.along(members, recipe, decays))
        return self.tried[-1]


def _margin(new: Model, old: Model) -> float:
    if fenode(new).degree > fenode(old).degree:
        return _SUSPECT
    if fenode(new).degree < fenode(old).degree and new.sizes <= old.sizes:
        return -_SUSPECT
    return _LARGER if new.sizes > old.sizes else 0.0


def _affords(model: Model, degree: int) -> bool:
    n, m, _ = model.sizes
    return n * feature_count(n + m, degree) <= _MOST_POLYNOMIAL
