"""`fit`: one call from a log to a model."""

from collections.abc import Sequence
from dataclasses import replace

from mbctl.arrays import Floats
from mbctl.identify.data import FEWEST_READINGS, Data
from mbctl.identify.free_run import rms_by_output
from mbctl.identify.measured import MeasuredSearch
from mbctl.identify.options import Options
from mbctl.identify.search import Search
from mbctl.identify.structure import fenode
from mbctl.identify.training import begin, train, weight_penalty
from mbctl.identify.workers import one_thread
from mbctl.logs.log import Log
from mbctl.models.model import Model, Spread
from mbctl.models.report import FitReport
from mbctl.progress import Progress, silent

_SEARCH_READINGS = 16_000


def fit(
    log: Log,
    *,
    seed: int = 0,
    degree: int | None = None,
    hidden: int | Sequence[int] | None = None,
    states: int | None = None,
    tolerance: float | None = None,
    method: str = "levenberg-marquardt",
    epochs: int | None = None,
    loss: str | None = None,
    device: str | None = None,
    jobs: int = -1,
    progress: Progress = silent,
) -> Model:
    """Learn a Fe-NODE from `log`, choosing its structure on held-out parts of the log.

    `degree` (of the polynomial features), `hidden` (units; a list gives several layers) and
    `states` (in all, outputs included) fix those choices. `jobs` does not change the result.
    The search stops once the held-out free-run RMSE is below `tolerance`, if that is given.

    `method="adam"` trains as the Fe-NODE paper does and searches nothing. It alone takes `epochs`
    (100), `loss` ("absolute" or "squared") and a torch `device`.
    """
    layers = ((hidden,) if hidden else ()) if isinstance(hidden, int) else hidden
    options = Options(
        seed=seed,
        degree=degree,
        hidden=None if layers is None else tuple(layers),
        states=states,
        tolerance=tolerance,
        method=method,
        epochs=epochs,
        loss=loss,
        device=device,
        jobs=jobs,
    )
    options.check(log.signals)
    if method == "adam":
        from mbctl.identify.published import fit_published  # the only part that needs torch

        return fit_published(log, options, progress)
    data = Data.of(log)
    with one_thread():
        return _fit_measured(data, options, progress) or _fit_noisy(data, options, progress)


def _fit_measured(data: Data, options: Options, progress: Progress) -> Model | None:
    p, sample = len(data.signals.outputs), data.sample(_SEARCH_READINGS)
    search = MeasuredSearch(sample, sample.folds(6)[0], options, progress)
    enough = len(search.train) >= FEWEST_READINGS and len(search.held_out)
    if options.states not in (None, p) or not enough:
        return None
    best = search.run()
    if not best.unexplained.max() < 0.05:
        return None
    rms, linear_rms = search.free_run_rms(best.model), search.free_run_rms(search.linear())
    return _reported(search.finished(best.model), rms, linear_rms)


def _fit_noisy(data: Data, options: Options, progress: Progress) -> Model:
    p = len(data.signals.outputs)
    best, linear = Search(data.sample(_SEARCH_READINGS // p), options, progress).run()
    progress("fitting the whole log", 0.9)
    penalty = weight_penalty(best.model, best.decay)
    run = train(
        begin(best.model, data, data.everything), penalty=penalty, delays=best.delays, iterations=20
    )[0]
    model = replace(run.model, state_spread=Spread.of(run.states), noise=rms_by_output(run))
    return _reported(model, best.errors.rms(p), linear.errors.rms(p))


def _reported(model: Model, rms: Floats, linear_rms: Floats) -> Model:
    equations, signals, spread = fenode(model), model.signals, model.driver_spread
    report = FitReport(
        choices={
            "States": str(equations.states),
            "Degree": str(equations.degree),
            "Hidden units": " x ".join(map(str, equations.hidden)) or "none",
        },
        rmse=dict(zip(signals.outputs, rms.tolist(), strict=True)),
        linear_rmse=dict(zip(signals.outputs, linear_rms.tolist(), strict=True)),
        warnings=tuple(
            f"{name!r} never moved, so the model knows nothing of its effect"
            for name, moved in zip(signals.drivers, spread.upper > spread.lower, strict=True)
            if not moved
        ),
    )
    return replace(model, report=report)
