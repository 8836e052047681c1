"""The linear models that the search for a Fe-NODE builds on."""

import numpy as np

from mbctl.identify.initialise.integrator import integrating
from mbctl.identify.initialise.orders import LOST, SHORTEST, Linear, LinearSearch
from mbctl.identify.initialise.structure import fenode, poles
from mbctl.identify.options import Options
from mbctl.identify.paths.fit import PathsFit
from mbctl.identify.prepare.data import Data
from mbctl.identify.select.moves import (
    LINEAR_MOVES,
    Search,
    Start,
)
from mbctl.identify.select.validation import Candidate, Recipe, Validator, starting_workers
from mbctl.progress import Progress

_LINEAR_BUDGET = 8.0
_HOPELESS = 2.5  # times the best linear model's error: too few states for any network to mend
_STRAYING = 4.0  # times as far as the linear model goes under stress, or as the log's range


def prepared(data: Data, options: Options, paths: PathsFit, progress: Progress) -> Search:
    """A search that starts from a linear model of each number of states."""
    progress("fitting linear models", 0.0)
    feedback, is_brief = bool(paths.feedback.any()), options.structure_is_given or options.is_linear
    with starting_workers(data, 1 if is_brief else options.jobs):
        found, length = _linear_fits(data, options, paths)
    validator = Validator(
        data,
        thorough=not options.structure_is_given,
        horizon=length,
        feedback=feedback,
        budget=float(np.clip(data.readings / 100, 36, 160)),
        jobs=options.jobs,
        workers_are_up=not is_brief,
        progress=progress,
    )
    sizes = sorted({each.model.sizes[0] for each in found})
    ladder = [next(each for each in found if each.model.sizes[0] == n) for n in sizes]
    starts = [
        Start(e.model, Recipe(delays=e.delays, length=length, loaded=feedback)) for e in ladder
    ]
    # What the paths took for an integrator is tried first, and what is known to be one always is.
    known = tuple(sorted(map(data.signals.outputs.index, set(options.integrating))))
    seen = paths.integrators if length == data.everything.longest else known
    starts = [
        Start(integrating(model, data, levels) if levels else model, recipe)
        for levels in dict.fromkeys([seen, known])
        for model, recipe in starts
    ]
    return Search(validator, options, starts)


def _linear_fits(data: Data, options: Options, paths: PathsFit) -> tuple[list[Linear], int]:
    """In order of merit, and the longest run that the plant allows."""
    length, loaded = data.everything.longest, bool(paths.feedback.any())

    def searched(length: int, budget: float) -> list[Linear]:
        ladder = LinearSearch(data, options, length, paths.shared_dead_times, loaded=loaded)
        return ladder.search(budget)

    found = searched(length, _LINEAR_BUDGET)
    if (loaded or not found[0].error < LOST / 2) and length > 4 * SHORTEST:
        # An unstable plant, logged under feedback, can be followed only for a short while.
        short = searched(SHORTEST, _LINEAR_BUDGET / 2)
        growth = poles(short[0].model).real.max() * data.dt
        # Short runs flatter a free run's error far more than they do one step's.
        better = short[0].error < found[0].error * (0.9 if loaded else 0.3)
        if growth * length > 10 and better and short[0].model.sizes <= found[0].model.sizes:
            return short, int(np.clip(2 / growth, SHORTEST / 2, length))
    return found, length


def best_linear(search: Search) -> Candidate:
    """It also narrows the search's starts to those that are worth a nonlinear try."""
    best = search.climb(search.fitted(search.built_on(search.starts[0], None)), LINEAR_MOVES)
    size, instant = best.model.sizes[0], fenode(best.model).feedthrough
    levels = best.model.equations.integrators
    by_size = {
        each.model.sizes[0]: each
        for each in sorted(search.tried, key=lambda each: -each.error)
        if (fenode(each.model).feedthrough, each.model.equations.integrators) == (instant, levels)
    }
    search.starts = [
        Start(each.model if instant else start.model, start.recipe)
        for start in search.starts
        if start.model.equations.integrators == levels
        and (each := by_size.get(n := start.model.sizes[0]))
        and n <= size + 1
        and (n >= size or each.error < _HOPELESS * best.error)
    ]
    excursion = max(map(search.validator.stress.excursion, best.members))
    search.validator.furthest = _STRAYING * max(excursion, 1.0)
    return best
