"""The moves of the search for a Fe-NODE. Each proposes rivals of one kind to the best so far."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mbctl.identify.initialise.ceiling import with_ceiling
from mbctl.identify.initialise.structure import (
    each_reshaped,
    fenode,
    is_linear,
    lag_rate,
    linear_weights,
    with_lag,
)
from mbctl.identify.options import Options
from mbctl.identify.select.loop import climb
from mbctl.identify.select.validation import Candidate, Recipe, Validator
from mbctl.models.fenode import feature_count
from mbctl.models.model import Model

_UNITS, _MOST_UNITS = 8, 32
_FRICTION = ((50.0, 0.0), (2.0, -1.0), (2.0, 1.0))  # each unit's sharpness and offset
_MOST_POLYNOMIAL = 250  # weights


class Proposal(NamedTuple):
    members: list[Model]  # to start from
    recipe: Recipe
    afresh: bool = (
        False  # its nonlinear terms start at zero, so it takes every weight decay in turn
    )


class Start(NamedTuple):
    """A linear model to build on."""

    model: Model
    recipe: Recipe


class Search:
    """Fits what the moves propose, each structure once. `starts` rise in size."""

    def __init__(self, validator: Validator, options: Options, starts: list[Start]) -> None:
        self.validator, self.options, self.starts = validator, options, starts
        self.data, self.rng = validator.data, np.random.default_rng(options.seed)
        self.tried: list[Candidate] = []
        self.limited: Model | None = None  # a start with a ceiling on a hidden state
        self._seen: set[Hashable] = set()

    def climb(self, best: Candidate, moves: Sequence[Move]) -> Candidate:
        def rivals(move: Move) -> Callable[[Candidate], Iterator[Candidate]]:
            return lambda best: (self.fitted(p) for p in move(self, best) if self.is_new(_key(p)))

        return climb(best, [rivals(move) for move in moves], Candidate.beats, self._done)

    def is_new(self, key: Hashable) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def fitted(self, proposal: Proposal) -> Candidate:
        members, recipe, afresh = proposal
        decays: Sequence[float] = self.options.decays
        if is_linear(members[0]):
            decays = decays[-1:]
        elif not afresh:
            decays = [decay for decay in decays if decay <= recipe.decay][:2]
        self._seen.add(_key(proposal))
        self.tried.append(self.validator.along(members, recipe, decays))
        return self.tried[-1]

    def built_on(self, start: Start, like: Candidate | None, **shape: Any) -> Proposal:
        """A member for each fold, each with a network of its own, trained as `like` was."""
        shape["feedthrough"] = fenode(like.model).feedthrough if like else self.options.feedthrough
        shape["feedthrough"] = bool(shape["feedthrough"])
        members = each_reshaped([start.model] * len(self.validator.folds), self.rng, **shape)
        return Proposal(members, replace(start.recipe, loaded=(like or start).recipe.loaded), True)

    def _done(self, best: Candidate) -> bool:
        enough = np.sqrt(np.nanmean(best.errors.rms**2)) <= (self.options.tolerance or 0)
        return bool(enough or self.validator.spent > self.validator.budget)


Move = Callable[[Search, Candidate], Iterator[Proposal]]


def _key(proposal: Proposal) -> Hashable:
    model, recipe = fenode(proposal.members[0]), proposal.recipe
    shape = model.states, model.degree, model.hidden, model.activation, len(model.limits)
    if proposal.afresh and not is_linear(proposal.members[0]):
        return shape  # these are dear, and so are not tried again for each way of training
    training = recipe.delays, recipe.length, recipe.loaded, recipe.iterations
    return shape, model.feedthrough, model.integrators, training


def _orders(search: Search, best: Candidate) -> Iterator[Proposal]:
    return (search.built_on(start, best) for start in search.starts)


def _loads(search: Search, best: Candidate) -> Iterator[Proposal]:
    """What a model lacks looks like a load too, and then the free run is the better guide."""
    if not search.validator.feedback:
        yield _retrained(best, loaded=not best.recipe.loaded)


def _feedthrough(search: Search, best: Candidate) -> Iterator[Proposal]:
    equations, is_open = fenode(best.model), search.options.feedthrough is None
    if is_open and equations.drivers and not (equations.feedthrough or search.validator.feedback):
        yield _reshaped(search, best, feedthrough=True)


def _timing(search: Search, best: Candidate) -> Iterator[Proposal]:
    """Dead times, and then drivers that are not held between samples."""
    delays, (_, m, p), options = best.recipe.delays, best.model.sizes, search.options
    if options.dead_time is not None or not m:
        return
    if not delays.drivers:
        lead = options.between_samples == "linear"
        yield _retrained(best, delays=replace(delays, drivers=True, outputs=p > 1, lead=lead))
    may_lead = options.between_samples is None and not (delays.lead or search.validator.feedback)
    if may_lead and best.model.driver_delays.min() <= 0:
        yield _retrained(best, delays=replace(delays, drivers=True, lead=True))


def networks(search: Search, best: Candidate) -> Iterator[Proposal]:
    """From the fewest states up, because a linear model makes up with states for what it lacks."""
    equations, limits = fenode(best.model), {"limits": search.data.limits, "spill_degree": 0}
    for start in search.starts:
        size = start.model.sizes[0]
        if is_linear(best.model) or size == equations.states:
            shapes = _network_shapes(search, start)
        else:
            shapes = _network_shapes(search, start, equations.activation)
        if is_linear(best.model) or size <= equations.states + 1:
            yield from (search.built_on(start, best, **shape, **limits) for shape in shapes)


def _network_shapes(search: Search, start: Start, only: str = "") -> list[dict[str, Any]]:
    """An integrator adds up whatever a term gets wrong beyond the log, so its units are bounded."""
    options = search.options
    units = _UNITS * min(1 + sum(start.model.sizes[:2]) // _UNITS, 2)  # more for many variables
    hidden = (units,) if options.hidden is None else options.hidden
    kinds = ["step"] if start.model.equations.integrators else [only] if only else ["kink", "step"]
    kinds = kinds if hidden and not options.structure_is_given else kinds[:1]
    kinds = kinds if hidden or options.demands_nonlinear or search.data.limits else []
    return [{"degree": options.degree or 1, "hidden": hidden, "activation": kind} for kind in kinds]


def _ceiling(search: Search, best: Candidate) -> Iterator[Proposal]:
    """A hidden state that saturates, such as an upper tank that overflows."""
    for start in search.starts:
        n, _, p = start.model.sizes
        if n == p + 1 and not start.model.equations.integrators:
            if search.is_new("ceiling"):
                search.limited = with_ceiling(
                    start.model, search.validator, start.recipe, search.rng
                )
            for shape in _network_shapes(search, start) if search.limited else ():
                yield search.built_on(
                    Start(search.limited or start.model, start.recipe), best, **shape
                )


def _friction(search: Search, best: Candidate) -> Iterator[Proposal]:
    """Friction depends on an integrator's rate: sharply on its sign, and smoothly on each side."""
    for start in search.starts:
        levels = list(start.model.equations.integrators)
        if levels and search.options.hidden is None and start.model.sizes <= best.model.sizes:
            proposal = search.built_on(
                start, best, hidden=(len(levels) * len(_FRICTION),), activation="step"
            )
            for member in proposal.members:
                weights = fenode(member).weights(member.parameters)["layer0"]
                rates = linear_weights(member)[levels]
                weights[:] = np.vstack([sharpness * rates for sharpness, _ in _FRICTION])
                weights[:, 0] += np.repeat([offset for _, offset in _FRICTION], len(levels))
            yield proposal


def _polynomials(search: Search, best: Candidate) -> Iterator[Proposal]:
    """Balances of mass and heat multiply a flow by a state, which a network only blurs."""
    options, limits = search.options, {"limits": search.data.limits, "spill_degree": 0}
    smaller = [start for start in search.starts if start.model.sizes <= best.model.sizes]
    if options.hidden is None and not best.model.equations.integrators:
        for start in smaller if is_linear(best.model) else smaller[-1:]:
            for degree in [options.degree] if options.degree else (2, 3):
                if degree > 1 and (options.degree or _affords(start.model, degree)):
                    yield search.built_on(start, best, degree=degree, **limits)


def _iterations(search: Search, best: Candidate) -> Iterator[Proposal]:
    """Sharp features, such as dry friction, take many steps to grow."""
    recipe = best.recipe
    if recipe.decay == search.options.decays[-1] and recipe.iterations < 100:
        yield _retrained(best, iterations=3 * recipe.iterations)


def _units(search: Search, best: Candidate) -> Iterator[Proposal]:
    units = max(_UNITS, 2 * sum(fenode(best.model).hidden))
    if search.options.hidden is None and units <= _MOST_UNITS:
        yield _reshaped(search, best, hidden=(units,))


def _state(search: Search, best: Candidate) -> Iterator[Proposal]:
    if search.options.states is None:
        yield Proposal([with_lag(m, lag_rate(m), search.rng) for m in best.members], best.recipe)


def _degree(search: Search, best: Candidate) -> Iterator[Proposal]:
    degree = fenode(best.model).degree + 1
    allowed = search.options.degree is None and not best.model.equations.integrators
    if allowed and degree <= 5 and _affords(best.model, degree):
        yield _reshaped(search, best, degree=degree)


def _segments(search: Search, best: Candidate) -> Iterator[Proposal]:
    """Where errors pile up along a run, as in an integrator, shorter runs say more."""
    if best.recipe.length >= 400:
        yield _retrained(best, length=best.recipe.length // 8)


def _if_nonlinear(move: Move) -> Move:
    return lambda search, best: iter(()) if is_linear(best.model) else move(search, best)


LINEAR_MOVES: tuple[Move, ...] = (_orders, _feedthrough, _loads)
FITTING_MOVES: tuple[Move, ...] = (_feedthrough, _timing, _loads)
"""These leave the states, the degree and the network as they are."""
ALL_MOVES: tuple[Move, ...] = (
    _friction,
    networks,
    _ceiling,
    _polynomials,
    *FITTING_MOVES,
    *map(_if_nonlinear, (_iterations, _units, _state, _degree, _segments)),
)


def _reshaped(search: Search, best: Candidate, **shape: Any) -> Proposal:
    return Proposal(each_reshaped(best.members, search.rng, **shape), best.recipe)


def _retrained(best: Candidate, **training: Any) -> Proposal:
    return Proposal(best.members, replace(best.recipe, **training))


def _affords(model: Model, degree: int) -> bool:
    """Whether a full polynomial of this degree has few enough weights to try."""
    n, m, _ = model.sizes
    return n * feature_count(n + m, degree) <= _MOST_POLYNOMIAL
