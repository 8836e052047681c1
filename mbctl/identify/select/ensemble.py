"""From the search's candidates to one model on the whole log: a single Fe-NODE or an ensemble."""

from dataclasses import replace
from functools import partial

import numpy as np

from mbctl.identify.initialise.integrator import balanced
from mbctl.identify.initialise.structure import fenode, is_linear
from mbctl.identify.objectives.training import Delays, effort
from mbctl.identify.prepare.data import Data
from mbctl.identify.select.scoring import Errors, run_score, score
from mbctl.identify.select.stress import disagreement
from mbctl.identify.select.validation import Candidate, Recipe, Validator
from mbctl.identify.workers import run_all
from mbctl.models.ensemble import Ensemble
from mbctl.models.model import Model
from mbctl.system.spread import Spread

_MEMBERS = 8
_MOST_STATES = 32  # of an ensemble that was not asked for: each one slows the controller
_DISAGREEMENT = 0.3  # of the held-out error; below it, averaging gains under 5 %
_EFFORT = 20.0  # for the first member, unless the log is so long that 3 iterations take more


def assemble(
    best: Candidate, tried: list[Candidate], validator: Validator, data: Data, members: int | None
) -> tuple[Model, Errors]:
    """The model, and the held-out errors that stand for it. `data` is the whole log."""
    count = members or max(min(_MEMBERS, _MOST_STATES // best.model.sizes[0]), 1)
    if members is None and (is_linear(best.model) or not _disagree(best, validator)):
        count = 1
    chosen, folds = _mix(best, tried, min(count, 4)), len(best.members)
    # Each starts from one of the chosen, as it was trained on one of the folds.
    starts = [(chosen[i % len(chosen)], (i + i // folds) % folds) for i in range(count)]
    starts = starts if members else list(dict.fromkeys(starts))
    # A model has one set of dead times, so the first member settles them for the rest.
    first, _ = _on_whole_log(best.model, best.recipe, validator.data, data)
    jobs = [
        partial(
            _on_whole_log,
            candidate.members[i],
            replace(candidate.recipe, delays=Delays()),
            validator.data,
            data,
            first,
        )
        for candidate, i in starts[1:]
    ]
    others = run_all(jobs, validator.jobs) if jobs else []
    models = [first, *(model for model, _ in others)]
    tame = [m for m in models if validator.stress.excursion(m) <= validator.furthest]
    tame = [m for m in tame if not validator.is_unstable(m)]
    # A member that settled in a poor minimum would only drag the mean.
    least = min((error for _, error in others), default=np.inf)
    poor = [model for model, error in others if not error < 3 * least]
    kept = models if members else [m for m in tame if m not in poor] or [first]
    return _joined(kept), _averaged(chosen).errors


def _disagree(best: Candidate, validator: Validator) -> bool:
    spread = disagreement([validator.stress.backwards(m) for m in best.members])
    return bool(score(spread, best.model) > _DISAGREEMENT * score(best.errors.rms, best.model))


def _mix(best: Candidate, tried: list[Candidate], count: int) -> list[Candidate]:
    """Up to `count` candidates, repeats allowed, whose mean has the least held-out error."""

    def alike(other: Candidate) -> bool:
        a, b = other.model, best.model
        apart = np.append(a.driver_delays - b.driver_delays, a.output_delays - b.output_delays)
        if fenode(a).degree > fenode(b).degree:  # one polynomial that blows up takes the mean along
            return False
        return bool(np.abs(apart).max() <= b.dt / 2 and other.error < 1.5 * best.error)

    pool, chosen = [best, *filter(alike, tried)], [best]
    while len(chosen) < count:
        chosen.append(min(pool, key=lambda each: _averaged([*chosen, each]).error))
    return chosen


def _averaged(chosen: list[Candidate]) -> Candidate:
    values = np.mean([each.errors.values for each in chosen], 0)
    foreseen = np.mean([each.foreseen.values for each in chosen], 0)
    return replace(
        chosen[0],
        errors=replace(chosen[0].errors, values=values),
        foreseen=replace(chosen[0].foreseen, values=foreseen),
        scatter=np.mean([each.scatter for each in chosen], 0),
    )


def whole_log_length(recipe: Recipe, searched: Data, data: Data) -> int:
    """The rows of `data` in a segment, for a recipe that was chosen on the `searched` part."""
    finer = searched.dt / data.dt
    was_cut = recipe.length < searched.everything.longest
    is_far_longer = len(data.timeline) > 4 * len(searched.timeline) * finer
    return round(recipe.length * finer) if was_cut or is_far_longer else data.everything.longest


def _on_whole_log(
    model: Model, recipe: Recipe, searched: Data, data: Data, timed_like: Model | None = None
) -> tuple[Model, float]:
    timing = timed_like or model
    model = model.with_numbers(
        dt=data.dt,
        driver_delays=np.maximum(timing.driver_delays, -data.dt / 2),
        output_delays=timing.output_delays,
    )
    length = whole_log_length(recipe, searched, data)
    allowed = _EFFORT / 4 if timed_like else _EFFORT
    iterations = int(np.clip(allowed / effort(model, len(data.timeline), data.readings), 3, 30))
    # The decay weighs against a mean, so the same prior is a smaller decay on more readings.
    decay = recipe.decay * min(searched.readings * searched.dt / (data.readings * data.dt), 1.0)
    run = replace(recipe, length=length, decay=decay).train(
        model, data, data.everything, iterations
    )[0]
    error = run_score(run)
    spread = Spread.of(run.states) if np.isfinite(error) else model.state_spread
    return balanced(run.model.with_numbers(state_spread=spread), data), error


def _joined(models: list[Model]) -> Model:
    if len(models) == 1:
        return models[0]
    spread = Spread.joined(*(model.state_spread for model in models))
    return replace(
        models[0],
        equations=Ensemble(members=tuple(map(fenode, models))),
        parameters=np.concatenate([model.parameters for model in models]),
        state_spread=spread,
        state_noise=np.zeros(len(spread.centre)),
    )
