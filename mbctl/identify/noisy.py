"""Fitting a real plant's log: noisy, gappy, and showing only part of the state."""

from dataclasses import replace

import numpy as np

from mbctl.identify.assemble import assemble
from mbctl.identify.data import Data
from mbctl.identify.fitted import Fitted
from mbctl.identify.linear import LOST, SHORTEST, Linear, LinearSearch
from mbctl.identify.options import Options
from mbctl.identify.search import Search
from mbctl.identify.structure import poles
from mbctl.identify.training import Delays, effort
from mbctl.identify.validation import Candidate, Recipe, Validator, starting_workers
from mbctl.models.model import Model
from mbctl.progress import Progress, part

SEARCH_READINGS = 16_000
_THINNED_ROWS = 3000
_LINEAR_BUDGET = 8.0
_MANY_OUTPUTS = 8


def searched_part(data: Data) -> Data:
    """As much of the log as choosing a structure needs."""
    per_row = data.readings / len(data.timeline)
    return data.thinned(_THINNED_ROWS).sample(int(SEARCH_READINGS / np.clip(per_row, 0.8, 8)))


def linear_stage(
    data: Data, options: Options, progress: Progress
) -> tuple[list[Linear], Validator, int]:
    """Linear fits in order of merit, a validator, and the longest run that the plant allows."""
    progress("fitting linear models", 0.0)
    length = data.everything.longest
    is_brief = options.structure_is_given or options.is_linear
    with starting_workers(data, 1 if is_brief else options.jobs):
        found = LinearSearch(data, options, length).search(_LINEAR_BUDGET)
    if not found[0].error < LOST / 2 and length > 4 * SHORTEST:
        # An unstable plant, logged under feedback, can be followed only for a short while.
        short = LinearSearch(data, options, SHORTEST).search(_LINEAR_BUDGET / 2)
        growth = poles(short[0].model).real.max() * data.dt
        if (
            growth * length > 10
            and short[0].error < found[0].error / 3
            and short[0].model.sizes <= found[0].model.sizes
        ):
            found, length = short, int(np.clip(2 / growth, SHORTEST / 2, length))
    budget = np.clip(data.readings / 100, 36, 160)
    validator = Validator(
        data,
        thorough=not options.structure_is_given,
        horizon=length,
        budget=float(budget),
        jobs=options.jobs,
        workers_are_up=not is_brief,
        progress=part(progress, 0.05, 0.9),
    )
    return found, validator, length


def fit_noisy(data: Data, options: Options, progress: Progress, one_step: Fitted | None) -> Fitted:
    """`one_step` is the fit of one-step errors, if that explained a good part of them."""
    sample = searched_part(data)
    found, validator, length = linear_stage(sample, options, progress)
    search = Search(validator, options, length)
    starts, linear = search.linear(found)
    rival = one_step and _lengthened(one_step.model.with_numbers(dt=sample.dt), validator, length)
    if rival and _spares_the_search(rival, linear):
        best = rival
    else:
        best, linear = search.run(starts, linear)
        best = rival if rival and not best.beats(rival, -0.05) else best
    if one_step and best is rival and not best.recipe.iterations:
        return one_step
    tried = [] if best is rival else search.tried
    progress("fitting the whole log", 0.9)
    members = 1 if best is rival else options.members
    model, errors = assemble(best, tried, validator, data, members)
    return Fitted(
        model=model,
        errors=errors,
        linear_errors=linear.errors,
        step=sample.dt,
        length=round(length * sample.dt / data.dt) if length < sample.everything.longest else None,
        choices={"Regularisation": f"{best.recipe.decay:g}"},
    )


def _spares_the_search(rival: Candidate, linear: Candidate) -> bool:
    """With many outputs a search is too dear, and a linear model that is lost is no start."""
    if rival.model.sizes[2] > _MANY_OUTPUTS:
        return rival.beats(linear, 0.0)
    return linear.error > LOST and rival.beats(linear, 0.5)


def _lengthened(model: Model, validator: Validator, longest: int) -> Candidate:
    """Noise biases one-step errors; ever longer runs remove that without losing a chaotic plant."""
    model = replace(model, state_is_measured=False, noise=np.zeros(0), state_noise=np.zeros(0))
    members = [model] * len(validator.folds)
    recipe = Recipe(delays=Delays(), length=8, free=model.parameters != 0)
    path = [validator.trained(members, replace(recipe, iterations=0))]
    allowed, timeline = validator.spent + validator.budget / 4, validator.data.timeline
    cost = len(members) * recipe.iterations * effort(model, len(timeline), timeline.outputs.size)
    while validator.spent + cost < allowed and (len(path) < 3 or path[-1].beats(path[-2])):
        path.append(validator.trained(members, recipe))
        members, recipe = path[-1].members, replace(recipe, length=min(4 * recipe.length, longest))
    best = min(path, key=lambda each: each.error)
    return best if best.beats(path[0], 0.05) else path[0]
