"""How well a model predicts a log, as a page."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.models.evaluation import Scores, evaluate
from mbctl.models.model import Model
from mbctl.reports.figures import PANELS
from mbctl.reports.horizon import horizon_plot
from mbctl.reports.page import Section, Tone, write_page
from mbctl.reports.plots import signals_plot
from mbctl.wording import Table, counted, duration, in_groups, number, percent

_FEW_RUNS = 10
_MOST_EPISODES = 12  # end to end in a plot
_LONGEST_HORIZON = 200
_CLOSE, _ROUGH = 0.25, 0.5  # of an output's standard deviation; `fit` warns beyond the second


def write_evaluation(
    path: PathLike, model: Model, log: Log, scores: Scores, warmup: int | None, solver: str = "rk4"
) -> None:
    verdict, tone = _verdict(scores, _shares(scores, log))
    write_page(
        path,
        title="Does the model follow this log?",
        verdict=verdict,
        tone=tone,
        warnings=[f"From the fit: {warning}" for warning in model.report.warnings],
        sections=prediction_sections(model, log, scores, warmup, solver),
    )


def prediction_sections(
    model: Model, log: Log, scores: Scores, warmup: int | None, solver: str = "rk4"
) -> list[Section]:
    """The free run beside the readings, and its error against horizon."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the verdict says so
        predicted = model.simulate(log, warmup=warmup, solver=solver)
    shares, signals = _shares(scores, log), scores.signals
    text = "After the warm-up, the model sees the inputs and disturbances only."
    worst = scores.pooled_by_episode.groupby(level=0, sort=False).max().nlargest(_MOST_EPISODES)
    shown = _only(log, worst.index), _only(predicted, worst.index)
    if len(shown[0].episodes) < len(log.episodes):
        text += f" The plots show the {len(worst)} worst of {len(log.episodes):,} episodes."
    names = in_groups((*signals.outputs, *signals.drivers[:PANELS]), PANELS)
    free_run = Section(
        heading="Free run",
        text=text,
        tables=[_table(scores, shares)],
        figures=[_free_run_plot(*shown, group) for group in names],
    )
    # A curve needs many runs, so few are cut up, unless that would hide their divergence.
    if len(scores.labels) < _FEW_RUNS and not scores.diverged:
        horizon = int(np.clip(len(scores.step) // (4 * _FEW_RUNS), 1, _LONGEST_HORIZON))
        scores = evaluate(model, log, warmup=warmup, horizon=horizon, solver=solver)
    return [free_run, _horizon_section(scores, shares, log.dt)]


def _horizon_section(scores: Scores, shares: dict[str, float], dt: float) -> Section:
    worst = sorted(shares, key=shares.__getitem__)[-PANELS:]
    scored = [name for name in worst if not np.isnan(scores.rmse[name])]
    text = (
        f"Over {counted(len(scores.labels), 'run')}, in steps of {duration(dt)}. "
        "The error includes the readings' own noise."
    )
    if len(worst) < len(shares):
        text += f" These are the {len(worst)} worst outputs."
    figure = horizon_plot(scores, outputs=[name for name in shares if name in scored])
    return Section(heading="Error against horizon", text=text, figures=[figure])


def _only(log: Log, labels: Collection[object]) -> Log:
    return replace(log, episodes=tuple(each for each in log.episodes if each.label in labels))


def _shares(scores: Scores, log: Log) -> dict[str, float]:
    """Each scored output's RMSE over its readings' standard deviation; NaN for a constant."""
    shares = {}
    for name, rmse in scores.rmse.items():
        if not np.isnan(rmse):
            readings = log.readings(name)
            shares[name] = rmse / readings.std() if np.ptp(readings) else np.nan
    return shares


def _verdict(scores: Scores, shares: dict[str, float]) -> tuple[str, Tone]:
    if scores.diverged:
        runs = len(scores.labels)
        which = f"{scores.diverged:,} of {runs:,} runs" if runs > 1 else "Its free run"
        return f"No. {which} diverged.", "bad"
    name = max(shares, key=lambda name: np.nan_to_num(shares[name], nan=-1))
    share, rmse = shares[name], number(scores.rmse[name], 3, scores.signals.units.get(name, ""))
    worst = ", the worst output," if len(shares) > 1 else ""
    error = f"free-run RMSE of {name}{worst} is {rmse}"
    if np.isnan(share):
        return f"The log cannot tell, because no output moves in it. The {error}.", "caution"
    error = f"The {error}, which is {percent(share)} of its standard deviation."
    if share <= _CLOSE:
        return f"Yes. {error}", "good"
    return (f"Roughly. {error}", "caution") if share <= _ROUGH else (f"No. {error}", "bad")


def _table(scores: Scores, shares: dict[str, float]) -> Table:
    rmse, runs = scores.rmse, scores.by_episode
    rows = [(scores.signals.label(name), rmse[name], shares[name], runs[name]) for name in shares]
    if len(rows) > 1:
        rows.append(("pooled", scores.pooled_rmse, np.nan, scores.pooled_by_episode))
    table: list[tuple[object, ...]] = [
        ("Output", "RMSE", "Of its standard deviation", "Best run", "Median run", "Worst run")
    ]
    for label, error, share, by_run in rows:
        spread = by_run.min(), by_run.median(), by_run.max()
        cells = (error, percent(share) if np.isfinite(share) else None, *spread)
        table.append((label, *("diverged" if cell == np.inf else cell for cell in cells)))
    return table if len(runs) > 1 else [row[:3] for row in table]


def _free_run_plot(log: Log, predicted: Log, names: Sequence[str]) -> Figure:
    figure = signals_plot(predicted.signals, names, readings=log, lines={"model": predicted})
    for panel, name in zip(figure.axes, names, strict=True):
        readings = log.readings(name) if name in log.signals.outputs else np.zeros(0)
        if len(readings) and (room := 2 * np.ptp(readings)):  # a runaway must not flatten them
            low, high = panel.get_ylim()
            panel.set_ylim(max(low, readings.min() - room), min(high, readings.max() + room))
    return figure
