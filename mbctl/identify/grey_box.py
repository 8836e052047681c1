"""Grey box: estimating the named parameters of a user's equations, and perhaps a residual."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from mbctl.errors import InputError, require_known
from mbctl.identify.diagnostics.excitation import Excitation
from mbctl.identify.diagnostics.intervals import free_run_deviations
from mbctl.identify.fitted import Fitted
from mbctl.identify.initialise.orders import SHORTEST
from mbctl.identify.initialise.structure import random_weights
from mbctl.identify.objectives.training import Delays
from mbctl.identify.options import Options
from mbctl.identify.prepare.data import Data
from mbctl.identify.select.loop import climb
from mbctl.identify.select.scoring import Errors, run_score
from mbctl.identify.select.search import fit_paths
from mbctl.identify.select.validation import Candidate, Recipe, Validator
from mbctl.logs.log import Log
from mbctl.models.fenode import FeNode
from mbctl.models.model import Model
from mbctl.models.physical import Physical
from mbctl.progress import Progress
from mbctl.system.rollout import Run
from mbctl.system.spread import Spread

_ROWS = 20_000
_BUDGET = 60.0


def fit_parameters(
    model: Model, log: Log, data: Data, options: Options, excitation: Excitation, progress: Progress
) -> Fitted:
    names = list(model.named_parameters)
    wanted = names if options.estimate is None else options.estimate
    require_known(wanted, names, "parameter")
    if options.dead_time is not None or options.between_samples:
        drivers, outputs = options.given_delays(model.signals, model.dt)
        model = model.with_numbers(driver_delays=drivers, output_delays=outputs)
    sample, feedback = data.sample(_ROWS), bool(excitation.feedback.any())
    length = sample.everything.longest
    validator = Validator(
        sample,
        horizon=length,
        feedback=feedback,
        budget=_BUDGET,
        jobs=options.jobs,
        progress=progress,
    )
    free = np.append(np.isin(names, wanted), np.ones(len(model.parameters) - len(names), bool))
    recipe = Recipe(delays=Delays(), length=length, loaded=True, free=free)

    def validated(model: Model, recipe: Recipe) -> Candidate:
        return validator.trained(
            [_approached(model, recipe, sample)] * len(validator.folds), recipe
        )

    def timing(best: Candidate) -> Iterator[Candidate]:
        delays = Delays(drivers=model.sizes[2] == 1, outputs=model.sizes[2] > 1)
        if options.dead_time is None and best.recipe.delays != delays:
            yield validated(best.model, replace(best.recipe, delays=delays))

    def no_loads(best: Candidate) -> Iterator[Candidate]:
        if best.recipe.loaded and not feedback:
            yield validator.trained(best.members, replace(best.recipe, loaded=False))

    best = climb(validated(model, recipe), [timing, no_loads], Candidate.beats)
    choices = {}
    if options.hidden or options.degree:
        rng = np.random.default_rng(options.seed)
        states = recipe.train(best.model, sample, sample.everything, 0)[0]
        members = [_with_residual(member, states, options, rng) for member in best.members]
        free = np.append(free, np.ones(len(members[0].parameters) - len(free), bool))
        best = validator.along(members, replace(best.recipe, free=free), options.decays)
        choices["Regularisation"] = f"{best.recipe.decay:g}"

    run = best.recipe.train(best.model, data, data.everything, 50)[0]
    if not np.isfinite(run.errors).all():
        raise InputError(
            "the equations diverge on this log: check the starting values and units, and raise "
            "substeps= if a time constant is shorter than dt"
        )
    values = run.model.named_parameters
    choices |= {f"Parameter {name}": f"{values[name]:.6g}" for name in wanted}
    return Fitted(
        model=replace(run.model, driver_spread=data.driver_spread),
        errors=best.errors,
        linear_errors=_linear_errors(log, options, excitation),
        scored=sample,
        deviations=partial(free_run_deviations, run.model, best.recipe, data),
        choices=choices,
    )


def _approached(model: Model, recipe: Recipe, data: Data) -> Model:
    """Trained on whole episodes, at once or through ever longer segments: the better of both.

    While the parameters are far off, a load would only hide that. So it comes in at the end.
    """
    ends, free_run = [], replace(recipe, loaded=False)
    for length in (recipe.length, SHORTEST):
        run = replace(free_run, length=length).train(model, data, data.everything, 40)[0]
        while length < recipe.length:
            length *= 8
            run = replace(free_run, length=length).train(run.model, data, data.everything, 40)[0]
        ends.append(run)
    return recipe.train(min(ends, key=run_score).model, data, data.everything, 30)[0].model


def _with_residual(
    model: Model, run: Run[Model], options: Options, rng: np.random.Generator
) -> Model:
    """With a Fe-NODE that adds nothing yet, scaled to the states and their changes in `run`."""
    equations = model.equations
    assert isinstance(equations, Physical)
    if equations.residual:
        raise InputError("this model has a residual already: leave out hidden= and degree=")
    spread = Spread.of(run.points[:, :-1])
    within = np.diff(run.segments.segment) == 0
    changes = (np.diff(run.states, axis=0) / run.points[:-1, -1:])[within]
    residual = FeNode(
        outputs=0,
        centre=tuple(spread.centre.tolist()),
        scale=tuple(np.where(spread.upper > spread.lower, spread.scale, np.inf).tolist()),
        rate=tuple(np.sqrt(np.mean(changes**2, 0)).tolist()),
        degree=options.degree or 1,
        hidden=options.hidden or (),
    )
    return replace(
        model,
        equations=msgspec.structs.replace(equations, residual=residual),
        parameters=np.append(model.parameters, random_weights(residual, rng)),
    )


def _linear_errors(log: Log, options: Options, excitation: Excitation) -> Errors:
    """Of linear paths to the outputs that the log has, for the report."""
    read = ~np.isnan(np.vstack([episode.outputs for episode in log.episodes])).all(0)
    outputs = tuple(np.array(log.signals.outputs)[read].tolist())
    data = Data.of(log.with_roles(msgspec.structs.replace(log.signals, outputs=outputs)))
    paths = fit_paths(data, Options(jobs=options.jobs), excitation)
    errors = paths.held_out_errors(paths.data.folds(4))
    values = np.full((len(errors.age), len(log.signals.outputs)), np.nan)
    values[:, read] = errors.values
    return Errors(values, errors.age)
