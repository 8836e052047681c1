"""Fitting a real plant's log: noisy, gappy, driven by loads, and showing only part of the state.

Linear paths come first. A Fe-NODE is looked for only if they leave something to explain.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from mbctl.identify.diagnostics.excitation import Excitation
from mbctl.identify.diagnostics.intervals import free_run_deviations
from mbctl.identify.diagnostics.responses import OperatingPoint, step_curves
from mbctl.identify.diagnostics.trust import is_vague
from mbctl.identify.fitted import Fitted
from mbctl.identify.initialise.integrator import integrating
from mbctl.identify.initialise.orders import LOST, SHORTEST, Linear, LinearSearch
from mbctl.identify.initialise.structure import fenode, nonlinear_outputs, poles
from mbctl.identify.known import contradictions
from mbctl.identify.objectives.training import Delays, effort
from mbctl.identify.options import Options
from mbctl.identify.paths.fit import PathsFit
from mbctl.identify.paths.play import with_play
from mbctl.identify.prepare.data import Data
from mbctl.identify.select.ensemble import assemble, whole_log_length
from mbctl.identify.select.moves import (
    ALL_MOVES,
    FITTING_MOVES,
    LINEAR_MOVES,
    Search,
    Start,
    networks,
)
from mbctl.identify.select.scoring import Errors, score
from mbctl.identify.select.validation import Candidate, Recipe, Validator, starting_workers
from mbctl.models.model import Model
from mbctl.progress import Progress, part

_SEARCH_READINGS, _THINNED_ROWS = 16_000, 3000
_PATH_ROWS, _LAST_ROWS = 8000, 100_000  # to choose the paths on, and to fit them on
_LINEAR_BUDGET = 8.0
_MANY_OUTPUTS = 8
_OVERFITTED = 2.0  # held-out error, against that on the rows that were fitted
_HOPELESS = 2.5  # times the best linear model's error: too few states for any network to mend
_STRAYING = 4.0  # times as far as the linear model goes under stress, or as the log's range


def fit_paths(data: Data, options: Options, excitation: Excitation) -> PathsFit:
    sample = data.thinned(_THINNED_ROWS).sample(_PATH_ROWS)
    return PathsFit.searched(sample, options, excitation.feedback)


def fit_plant(
    data: Data,
    options: Options,
    excitation: Excitation,
    progress: Progress,
    one_step: Fitted | None,
) -> Fitted:
    """`one_step` is the fit of the outputs as the whole state, if that explained a good part."""
    progress("fitting linear paths", 0.0)
    paths = fit_paths(data, options, excitation)
    paths = with_play(paths) if options.allows_paths else paths
    errors = paths.held_out_errors(paths.data.folds(4))
    is_settled = excitation.blind.any() or excitation.sine.any()  # no model could do better
    is_shaky = not (is_settled or excitation.together) and _is_shaky(paths, errors)
    lacks = not is_settled and (is_shaky or bool(data.limits) or paths.lacks_something)
    if options.allows_paths and not lacks:
        return _of_paths(paths, data, errors, paths.data)

    per_row = np.clip(data.readings / len(data.timeline), 0.8, 8)
    sample = data.thinned(_THINNED_ROWS).sample(int(_SEARCH_READINGS / per_row))
    search = _prepared(sample, options, paths, part(progress, 0.1, 0.9))
    validator = search.validator
    errors = paths.on(sample).held_out_errors(validator.folds)
    is_mild = score(errors.rms, paths.model) < LOST
    validator.settles = is_mild and not (validator.feedback or paths.integrators)
    linear = _best_linear(search)
    plain = validator.candidate([paths.model], linear.recipe, errors)
    rival = one_step and _lengthened(one_step.model.with_numbers(dt=sample.dt), validator)
    if rival and _spares_the_search(rival, linear):
        best = rival
    else:
        best = _best_fenode(search, linear)
        best = rival if rival and not best.beats(rival) else best
    # The best of many tries is partly lucky, so it is doubted far more than usual.
    if options.allows_paths and not best.beats(plain, doubt=1.0 if is_shaky else 2.0):
        return _of_paths(paths, data, errors, sample)
    if (
        one_step
        and one_step.model.state_is_measured
        and best is rival
        and not best.recipe.iterations
    ):
        return one_step

    progress("fitting the whole log", 0.9)
    tried, members = ([], 1) if best is rival else (search.tried, options.members)
    model, own_errors = assemble(best, tried, validator, data, members)
    if options.known and options.allows_paths:
        responses = step_curves(model, OperatingPoint.of(model, sample), data).responses()
        if any(contradictions(options.known, model, responses)):
            return _of_paths(paths, data, errors, sample)
    recipe = replace(best.recipe, length=whole_log_length(best.recipe, sample, data))
    if recipe.free is not None:  # a linear term that was left out is not known to be zero
        recipe = replace(recipe, free=recipe.free | ~nonlinear_outputs(fenode(model)))
    is_cut = validator.horizon < sample.everything.longest
    return Fitted(
        model=model,
        errors=own_errors,
        linear_errors=min(errors, linear.errors, key=lambda each: score(each.rms, model)),
        scored=sample,
        length=round(validator.horizon * sample.dt / data.dt) if is_cut else None,
        deviations=partial(free_run_deviations, model, recipe, data),
        choices={"Regularisation": f"{best.recipe.decay:g}"},
    )


def _is_shaky(paths: PathsFit, held_out: Errors) -> bool:
    """A log with few moves hardly tests the paths. They are then vague, or fail on held-out rows."""
    if (held_out.rms > _OVERFITTED * paths.rms).any():
        return True
    point = OperatingPoint.of(paths.model, paths.data)
    steps = step_curves(paths.model, point, paths.data)
    return is_vague(steps.with_deviations(paths.deviations(point, steps.knots)))


def _of_paths(paths: PathsFit, data: Data, errors: Errors, scored: Data) -> Fitted:
    paths = paths.on(data.sample(_LAST_ROWS))
    return Fitted(
        model=paths.model,
        errors=errors,
        linear_errors=errors,
        scored=scored,
        deviations=paths.deviations,
    )


def _prepared(data: Data, options: Options, paths: PathsFit, progress: Progress) -> Search:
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


def _best_linear(search: Search) -> Candidate:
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


def _best_fenode(search: Search, linear: Candidate) -> Candidate:
    options = search.options
    best = search.fitted(next(networks(search, linear))) if options.demands_nonlinear else linear
    return search.climb(best, FITTING_MOVES if options.structure_is_given else ALL_MOVES)


def _spares_the_search(rival: Candidate, linear: Candidate) -> bool:
    """With many outputs a search is too dear, and a linear model that is lost is no start."""
    if rival.model.sizes[2] > _MANY_OUTPUTS:
        return rival.beats(linear)
    return linear.error > LOST and rival.error < linear.error / 2


def _lengthened(model: Model, validator: Validator) -> Candidate:
    """Noise biases one-step errors; ever longer runs remove that without losing a chaotic plant."""
    model = replace(model, state_is_measured=False, noise=np.zeros(0), state_noise=np.zeros(0))
    free, timeline = model.parameters != 0, validator.data.timeline
    recipe = Recipe(delays=Delays(), length=8, loaded=validator.feedback, free=free)
    best = validator.trained([model] * len(validator.folds), replace(recipe, iterations=0))
    members, allowed = best.members, validator.spent + validator.budget / 4
    cost = len(members) * recipe.iterations * effort(model, len(timeline), timeline.outputs.size)
    while validator.spent + cost < allowed:
        longer = validator.trained(members, recipe)
        if longer.beats(best):
            best = longer
        elif recipe.length > 8:
            break
        members, recipe = longer.members, replace(recipe, length=4 * recipe.length)
    return best
