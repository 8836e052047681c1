"""How well a model predicts a log."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.models.evaluation import Scores, evaluate
from mbctl.models.model import Model
from mbctl.reports.page import Section, Table, write_page
from mbctl.reports.plots import COLOURS, legend, literal, panels, signals_plot

_FEW_RUNS = 10


def horizon_plot(scores: Scores | Mapping[str, Scores]) -> Figure:
    """RMSE against steps after the warm-up, for each output and pooled.

    One model's scores come with their spread over the runs; several, by name, are compared.
    """
    named = {"RMSE": scores} if isinstance(scores, Scores) else scores
    first = next(iter(named.values()))
    read = [name for name, rmse in first.rmse.items() if not np.isnan(rmse)]
    labels = [f"error in {first.signals.label(name)}" for name in read]
    figure, axes = panels(labels + ["pooled error"] * (len(read) > 1), "steps after the warm-up")

    def curves(frame: pd.DataFrame, pooled: "pd.Series[float]") -> "list[pd.Series[float]]":
        return [each.dropna() for each in (*(frame[name] for name in read), pooled)]

    for i, (label, each) in enumerate(named.items()):
        colour = COLOURS[i % len(COLOURS)]
        for panel, rmse in zip(axes, curves(each.by_horizon, each.pooled_by_horizon), strict=False):
            panel.plot(rmse, color=colour, label=literal(label))
            if (lost := rmse == np.inf).any():
                text = f"the first of {each.diverged} diverged runs"
                panel.axvline(rmse.index[lost][0], color=colour, ls=":", label=text)
    if len(named) == 1:
        spread = (curves(first.quantile(q), first.pooled_quantile(q)) for q in (0.1, 0.5, 0.9))
        for panel, low, median, high in zip(axes, *spread, strict=False):
            panel.plot(median, color=COLOURS[0], ls="--", lw=1, label="median run")
            panel.fill_between(low.index, low, high, alpha=0.15, label="80 % of the runs")
    for panel in axes:
        drawn = np.asarray(panel.lines[0].get_ydata(), float)
        spans_decades = len(named) > 1 or first.diverged
        if spans_decades and ((drawn > 0) & (drawn < np.inf)).any():
            panel.set_yscale("log")
        else:
            panel.set_ylim(bottom=0)
    legend(figure)
    return figure


def prediction_sections(
    model: Model, log: Log, scores: Scores, warmup: int | None, solver: str = "rk4"
) -> list[Section]:
    """The free run beside the readings, and its error against horizon."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the text says so
        predicted = model.simulate(log, warmup=warmup, solver=solver)
    signals, table = model.signals, _table(scores)
    # A curve needs many runs, so few are cut up, unless that would hide their divergence.
    if len(scores.labels) < _FEW_RUNS and not scores.diverged:
        horizon = min(max(len(scores.step) // (4 * _FEW_RUNS), 1), 200)
        scores = evaluate(model, log, warmup=warmup, horizon=horizon, solver=solver)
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
            text=f"Over {len(scores.labels)} runs. The error includes the readings' own noise.",
            figures=[horizon_plot(scores)],
        ),
    ]


def _table(scores: Scores) -> Table:
    runs = scores.by_episode
    rows = [
        (scores.signals.label(name), rmse, runs[name])
        for name, rmse in scores.rmse.items()
        if not np.isnan(rmse)
    ]
    if len(rows) > 1:
        rows.append(("pooled", scores.pooled_rmse, scores.pooled_by_episode))
    table = [
        ("Output", "RMSE", "Best run", "Median run", "Worst run"),
        *((name, rmse, each.min(), each.median(), each.max()) for name, rmse, each in rows),
    ]
    return table if len(runs) > 1 else [row[:2] for row in table]


def write_evaluation(
    path: PathLike, model: Model, log: Log, scores: Scores, warmup: int | None, solver: str = "rk4"
) -> None:
    write_page(
        path,
        title="Model evaluation",
        verdict="; ".join(repr(scores).splitlines()),
        warnings=model.report.warnings,
        sections=prediction_sections(model, log, scores, warmup, solver),
    )
