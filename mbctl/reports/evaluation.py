"""How well a model predicts a log."""

import warnings

from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.models.evaluation import Scores, evaluate
from mbctl.models.model import Model
from mbctl.reports.page import Section, write_page
from mbctl.reports.plots import horizon_plot, signals_plot

_FEW_RUNS = 10


def prediction_sections(
    model: Model, log: Log, scores: Scores, warmup: int | None
) -> list[Section]:
    """The free run beside the readings, and its error against horizon."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the text says so
        predicted = model.simulate(log, warmup=warmup)
    signals = model.signals
    table = [("Output", "RMSE"), *((signals.label(name), e) for name, e in scores.rmse.items())]
    if len(scores.by_episode) < _FEW_RUNS:  # a curve needs many runs, so cut these up
        horizon = min(max(len(scores.step) // (4 * _FEW_RUNS), 1), 200)
        scores = evaluate(model, log, warmup=warmup, horizon=horizon)
    return [
        Section(
            heading="Free run",
            text="After the warm-up, the model sees the inputs and disturbances only.",
            tables=[table],
            figures=[
                signals_plot(signals, signals.outputs, readings=log, lines={"model": predicted})
            ],
        ),
        Section(
            heading="Error against horizon",
            text=f"Over {len(scores.by_episode)} runs. The error includes the readings' own noise.",
            figures=[horizon_plot({"RMSE": scores})],
        ),
    ]


def write_evaluation(
    path: PathLike, model: Model, log: Log, scores: Scores, warmup: int | None
) -> None:
    write_page(
        path,
        title="Model evaluation",
        verdict="; ".join(repr(scores).splitlines()),
        warnings=model.report.warnings,
        sections=prediction_sections(model, log, scores, warmup),
    )
