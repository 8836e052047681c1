"""`fit`: one call from a log to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mbctl.errors import InputError
from mbctl.identify.data import Data
from mbctl.identify.describe import described
from mbctl.identify.fitted import Fitted
from mbctl.identify.measured import fit_measured
from mbctl.identify.noisy import fit_noisy
from mbctl.identify.options import Options
from mbctl.identify.outliers import without_spikes
from mbctl.identify.parameters import fit_parameters
from mbctl.logs.log import Log, require_log
from mbctl.models.model import Model, require_model
from mbctl.models.physical import Physical
from mbctl.progress import Progress, part, silent
from mbctl.threads import one_blas_thread


def fit(
    log: Log,
    model: Model | None = None,
    *,
    seed: int = 0,
    degree: int | None = None,
    hidden: int | Sequence[int] | None = None,
    states: int | None = None,
    dead_time: Mapping[str, float] | None = None,
    feedthrough: bool | None = None,
    between_samples: str | None = None,
    regularisation: float | None = None,
    members: int | None = None,
    tolerance: float | None = None,
    estimate: Sequence[str] | None = None,
    method: str = "levenberg-marquardt",
    epochs: int | None = None,
    loss: str | None = None,
    device: str | None = None,
    jobs: int = -1,
    progress: Progress = silent,
) -> Model:
    """Learn a Fe-NODE from `log`. What is not given is chosen on held-out parts of the log.

    Args:
        model: A `physical_model` whose parameters are to be estimated instead: those named in
            `estimate`, or all. `hidden` or `degree` then adds a Fe-NODE residual.
        degree: Of the polynomial features.
        hidden: Units in the network; 0 for none, a list for several layers.
        states: In all, outputs included.
        dead_time: Seconds by signal name. A signal that is not named has none.
        feedthrough: Whether the outputs answer the inputs at once.
        between_samples: How the inputs move from row to row: "held" or "linear".
        regularisation: The weight decay on nonlinear terms, against a mean squared error of 1.
        members: The size of the ensemble; 1 for a single model.
        tolerance: Stop searching once the held-out free-run RMSE is below this.
        method: "adam" trains as the Fe-NODE paper does and searches nothing. It alone takes
            `epochs` (100), `loss` ("absolute" or "squared") and a torch `device`.
        jobs: How many cores to use; -1 for all. It does not change the result.
    """
    named = [estimate] if isinstance(estimate, str) else estimate
    options = Options(
        seed=seed,
        degree=degree,
        hidden=None if hidden is None else _layers(hidden),
        states=states,
        dead_time=dead_time,
        feedthrough=feedthrough,
        between_samples=between_samples,
        regularisation=regularisation,
        members=members,
        tolerance=tolerance,
        estimate=None if named is None else tuple(named),
        method=method,
        epochs=epochs,
        loss=loss,
        device=device,
        jobs=jobs,
    )
    require_log(log)
    _check_grey_box(model, options)
    log = log.with_roles(model.signals) if model else log
    options.check(log.signals)
    with one_blas_thread():
        return described(*_fitted(log, model, options, progress))


def _layers(hidden: int | Sequence[int]) -> tuple[int, ...]:
    layers = tuple(np.ravel(hidden).tolist())
    return () if layers == (0,) else layers


def _fitted(
    log: Log, model: Model | None, options: Options, progress: Progress
) -> tuple[Fitted, Data]:
    data = Data.of(log, model)
    if max((options.dead_time or {}).values(), default=0) >= data.timeline.time.max():
        raise InputError("a dead time is longer than the log's longest episode")
    if options.method == "adam":
        from mbctl.identify.published import fit_published  # the only part that needs torch

        return fit_published(data, options, progress), data
    one_step = None
    if model is None:
        one_step, exact = fit_measured(data, options, part(progress, 0, 0.3))
        if one_step and exact:
            return one_step, data
    log, spikes = without_spikes(log)
    data = Data.of(log, model) if spikes else data
    if model:
        fitted = fit_parameters(model, log, data, options, progress)
    else:
        fitted = fit_noisy(data, options, part(progress, 0.3, 1), one_step)
    if spikes:
        left_out = ", ".join(f"{count} of {name}" for name, count in spikes.items())
        fitted = replace(fitted, choices=fitted.choices | {"Spikes left out": left_out})
    return fitted, data


def _check_grey_box(model: Model | None, options: Options) -> None:
    if model is None:
        if options.estimate is not None:
            raise InputError("estimate names parameters of a physical model: pass that model too")
        return
    require_model(model)
    if not isinstance(model.equations, Physical):
        raise InputError("only a physical model has parameters to estimate; this one was learned")
    if options.states or options.feedthrough or options.members or options.method == "adam":
        raise InputError("a physical model settles states, feedthrough, members and method itself")
