"""`fit`: one call from a log to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mbctl.errors import InputError
from mbctl.identify.diagnostics.excitation import Excitation
from mbctl.identify.diagnostics.report import described
from mbctl.identify.fitted import Fitted
from mbctl.identify.grey_box import fit_parameters
from mbctl.identify.known import Known
from mbctl.identify.options import Options
from mbctl.identify.prepare.data import Data
from mbctl.identify.prepare.spikes import without_spikes
from mbctl.identify.select.search import fit_plant
from mbctl.identify.select.whole_state import fit_measured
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
    known: Known | None = None,
    integrating: Sequence[str] = (),
    estimate: Sequence[str] | None = None,
    method: str = "levenberg-marquardt",
    epochs: int | None = None,
    loss: str | None = None,
    device: str | None = None,
    jobs: int = -1,
    progress: Progress = silent,
) -> Model:
    """Learn a model from `log`: linear paths, or a Fe-NODE where those fall short.

    Unmeasured loads are learned with it, so the log may drift, or be taken under feedback. What is
    not given here is chosen from the log. `model.report.trust` says whether it told the plant.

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
        known: By (input or disturbance, output), any of a `sign`, a `gain`, a `dead_time` and up
            to two `lags`, as in {("steam", "xD"): {"sign": -1, "dead_time": 180}}.
        integrating: The outputs that are known to integrate, as a level does.
        method: "adam" trains as the Fe-NODE paper does and searches nothing. It alone takes
            `epochs` (100), `loss` ("absolute" or "squared") and a torch `device`.
        jobs: How many cores to use; -1 for all. It does not change the result.

    Returns:
        The model, with its `report`.

    Raises:
        InputError: For a bad option, or a log with too few readings of an output.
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
        known={} if known is None else known,
        integrating=(integrating,) if isinstance(integrating, str) else tuple(integrating or ()),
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
        data = Data.of(log, model)
        excitation = Excitation.of(data, feedthrough=bool(feedthrough))
        fitted, data = _fitted(log, data, model, options, excitation, progress)
        return described(fitted, data, excitation, options.known)


def _layers(hidden: int | Sequence[int]) -> tuple[int, ...]:
    layers = tuple(np.ravel(hidden).tolist())
    return () if layers == (0,) else layers


def _fitted(
    log: Log,
    data: Data,
    model: Model | None,
    options: Options,
    excitation: Excitation,
    progress: Progress,
) -> tuple[Fitted, Data]:
    dead_times = [facts.get("dead_time", 0) for facts in options.known.values()]
    if max([0, *dead_times, *(options.dead_time or {}).values()]) >= data.timeline.time.max():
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
        fitted = fit_parameters(model, log, data, options, excitation, progress)
    else:
        fitted = fit_plant(data, options, excitation, part(progress, 0.3, 1), one_step)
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
    if options.known or options.integrating:
        raise InputError("known and integrating are for learned models: put them in the equations")
