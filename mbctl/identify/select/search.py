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
from mbctl.identify.initialise.orders import LOST
from mbctl.identify.initialise.structure import fenode, nonlinear_outputs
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
    Search,
    networks,
)
from mbctl.identify.select.scoring import Errors, score
from mbctl.identify.select.starts import best_linear, prepared
from mbctl.identify.select.validation import Candidate, Recipe, Validator
from mbctl.models.model import Model
from mbctl.progress import Progress, part

_SEARCH_READINGS, _THINNED_ROWS = 16_000, 3000
_PATH_ROWS, _LAST_ROWS = 8000, 100_000  # to choose the paths on, and to fit them on
_MANY_OUTPUTS = 8
_OVERFITTED = 2.0  # held-out error, against that on the rows that were fitted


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
    # Where the log cannot tell the plant, a richer model would only find more of the controller.
    unseen = excitation.feedback & ~np.any([row.present for row in paths.rows], 0)
    is_untold = (excitation.blind | excitation.sine | unseen).any()
    is_shaky = not (is_untold or excitation.together) and _is_shaky(paths, errors)
    lacks = not is_untold and (is_shaky or bool(data.limits) or paths.lacks_something)
    if options.allows_paths and not lacks:
        return _of_paths(paths, data, errors, paths.data)
    # The best of many tries is partly lucky, so it is doubted far more than usual.
    return _challenged(paths, data, one_step, progress, doubt=1.0 if is_shaky else 2.0)


def _challenged(
    paths: PathsFit, data: Data, one_step: Fitted | None, progress: Progress, *, doubt: float
) -> Fitted:
    """The best Fe-NODE, if it beats the paths by `doubt` standard errors or is asked for."""
    options = paths.options
    per_row = np.clip(data.readings / len(data.timeline), 0.8, 8)
    sample = data.thinned(_THINNED_ROWS).sample(int(_SEARCH_READINGS / per_row))
    search = prepared(sample, options, paths, part(progress, 0.1, 0.9))
    validator = search.validator
    errors = paths.on(sample).held_out_errors(validator.folds)
    is_mild = score(errors.rms, paths.model) < LOST
    forgets = OperatingPoint.of(paths.model, paths.data).memory < paths.data.everything.longest / 10
    validator.settles = is_mild and forgets and not validator.feedback
    linear = best_linear(search)
    plain = validator.candidate([paths.model], linear.recipe, errors)
    rival = one_step and _lengthened(one_step.model.with_numbers(dt=sample.dt), validator)
    if rival and _spares_the_search(rival, linear):
        best = rival
    else:
        best = _best_fenode(search, linear)
        best = rival if rival and not best.beats(rival) else best
    if options.allows_paths and not best.beats(plain, doubt):
        return _of_paths(paths, data, errors, sample)
    is_untouched = best is rival and not best.recipe.iterations
    if one_step and is_untouched and one_step.model.state_is_measured:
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
    """A log with few moves hardly tests the paths. They are vague then, or overfitted."""
    if (held_out.rms > _OVERFITTED * paths.rms).any():
        return True
    point = OperatingPoint.of(paths.model, paths.data)
    steps = step_curves(paths.model, point, paths.data)
    return is_vague(steps.with_deviations(paths.deviations(point, steps.knots)))


def _of_paths(paths: PathsFit, data: Data, errors: Errors, scored: Data) -> Fitted:
    warnings, paths = paths.doubts_what_is_known(), paths.on(data.sample(_LAST_ROWS))
    return Fitted(
        warnings=warnings,
        model=paths.model,
        errors=errors,
        linear_errors=errors,
        scored=scored,
        deviations=paths.deviations,
    )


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
