"""`fit(method="adam")`: the checks around the paper's training."""

from dataclasses import replace
from functools import partial

import numpy as np

from mbctl.errors import InputError
from mbctl.identify.diagnostics.intervals import one_step_deviations
from mbctl.identify.fitted import Fitted
from mbctl.identify.objectives.adam import Settings, train
from mbctl.identify.objectives.one_step import Transitions, first_order, unexplained
from mbctl.identify.options import Options
from mbctl.identify.prepare.data import FEWEST_READINGS, Data
from mbctl.identify.select.scoring import held_out_errors, score
from mbctl.progress import Progress

_HELD_OUT = 16  # one part in so many serves the report, and chooses nothing


def fit_published(data: Data, options: Options, progress: Progress) -> Fitted:
    settings = Settings.of(options)
    p = len(data.signals.outputs)
    if options.states not in (None, p):
        raise InputError(f"with the method 'adam' the states are the {p} outputs, and no others")
    transitions, fold = Transitions.of(data.timeline), data.folds(_HELD_OUT)[0]
    seen = fold.train.mask(len(data.timeline))[transitions.rows]
    if seen.sum() < FEWEST_READINGS or seen.all():
        raise InputError(
            "the method 'adam' learns from pairs of consecutive rows in which every output is "
            f"read, and this log has too few ({len(transitions)}): use the default method"
        )
    linear = first_order(data, transitions[seen])
    model = train(linear, transitions[seen], settings, options.seed, progress)
    if not np.isfinite(step_error := transitions[seen].rms(model)).all():
        raise InputError("training diverged: try a lower degree, or the default method")
    model = replace(model, state_noise=step_error, noise=step_error / 10)
    errors, linear_errors = (held_out_errors(m, data, fold.held_out) for m in (model, linear))
    warnings = []
    if not (share := unexplained(model, transitions[~seen]).max()) < 0.2:
        warnings.append(
            f"A held-out step's error is {share:.0%} of its change. Train for more epochs or, if "
            "the log has noise, dead time or hidden states, use the default method."
        )
    elif score(errors.rms, model) > score(linear_errors.rms, model):
        warnings.append("A linear model does better on held-out data: try a lower degree.")
    return Fitted(
        model=model,
        deviations=partial(one_step_deviations, model, transitions[seen]),
        errors=errors,
        linear_errors=linear_errors,
        scored=data,
        warnings=tuple(warnings),
        choices={"Method": f"Adam, {settings.epochs} epochs, {settings.loss} loss"},
    )
