"""Plots of logs, predictions and errors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mbctl.arrays import Floats
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.logs.survey import moment

READINGS = "#6b7480"
COLOURS = ("#1565c0", "#e07b00", "#2e8b57", "#8e44ad", "#c0392b", "#00838f", "#795548")
_MOST_POINTS = 4000


def literal(text: str) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return text.replace("$", r"\$")


def panels(labels: Sequence[str], x_label: str) -> tuple[Figure, list[Axes]]:
    """One panel a label, above one another, on a shared x axis."""
    figure = Figure(figsize=(10, 0.8 + 2.0 * len(labels)), layout="constrained")
    axes = list(figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0])
    for panel, label in zip(axes, labels, strict=True):
        panel.set_ylabel(literal(label))
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel(x_label)
    return figure, axes


def legend(figure: Figure) -> None:
    """One legend above the panels, with each label once."""
    entries: dict[str, Artist] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        place: Any = "outside upper left"  # missing from Matplotlib's stubs
        figure.legend(entries.values(), entries, loc=place, ncols=6, frameon=False)


def shifts(log: Log) -> Floats:
    """What to add to each episode's times to lay several episodes end to end."""
    if len(log.episodes) == 1:
        return np.zeros(1)
    first, last = np.array([episode.time[[0, -1]] for episode in log.episodes]).T
    return np.asarray(np.cumsum(last - first) - last)


def series(log: Log, name: str) -> tuple[Floats, Floats]:
    """Times and readings of one signal, with the episodes end to end and NaN between them."""
    column = log.signals.names.index(name)
    times, values = [], []
    for episode, shift in zip(log.episodes, shifts(log), strict=True):
        time, value = episode.time + shift, episode.column(column)
        times += [time[~np.isnan(value)], time[-1:]]
        values += [value[~np.isnan(value)], np.array([np.nan])]
    return _thinned(np.concatenate(times), np.concatenate(values))


def clock_axis(panel: Axes, log: Log) -> None:
    """Label the seconds of `series` with the log's clock times, if it has them."""
    clocks = [episode.clock for episode in log.episodes if episode.clock]
    if len(clocks) < len(log.episodes):
        return
    if len(clocks) > 1:
        firsts = np.array([episode.time[0] for episode in log.episodes])
        starts = firsts + shifts(log)
        room = np.linspace(0, panel.get_xlim()[1], 9)
        shown = np.unique(np.searchsorted(starts, room).clip(max=len(starts) - 1))
        shown = shown[np.diff(starts[shown], prepend=-np.inf) > 0.8 * room[1]]
        texts = (clocks[i].local(firsts[[i]])[0].item().strftime("%Y-%m-%d\n%H:%M") for i in shown)
        panel.set_xticks(starts[shown], list(texts))
        panel.set_xticks(starts[:200], minor=True)
        panel.set_xlabel("clock time at the start of an episode; episodes end to end")
        return
    time = log.episodes[0].time
    shown = clocks[0].local(time)
    axis: Any = dates  # untyped
    locator = axis.AutoDateLocator(minticks=3, maxticks=9)
    days, formatter = axis.date2num(shown), axis.ConciseDateFormatter(locator)
    ticks = np.asarray(locator.tick_values(*axis.num2date([days[0], days[-1] + 1e-5])))
    ticks = ticks[(ticks >= days[0]) & (ticks <= days[-1])]
    if len(ticks):
        places = np.interp(ticks, np.maximum.accumulate(days), time)
        panel.set_xticks(places, formatter.format_ticks(ticks))
        panel.set_xlabel(f"clock time, from {moment(log.episodes[0], time[0])}")


def _thinned(time: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Few enough points to draw quickly, keeping each stretch's extremes."""
    width = 2 * len(time) // _MOST_POINTS
    if width < 4:
        return time, values
    blocks = np.append(values, [np.nan] * (-len(values) % width)).reshape(-1, width)
    extremes = [np.nan_to_num(sign * blocks, nan=-np.inf).argmax(1) for sign in (1, -1)]
    kept = np.unique(np.arange(0, len(values), width) + np.array(extremes))
    return time[kept], values[kept]


def signals_plot(
    signals: Signals,
    names: Sequence[str],
    *,
    readings: Log | None = None,
    lines: Mapping[str, Log] | None = None,
    targets: Log | None = None,
    limits: Mapping[str, tuple[float | None, float | None]] | None = None,
) -> Figure:
    """A panel for each of `names`, showing it from every log that has it."""
    logs = [log for log in (readings, *(lines or {}).values()) if log is not None]
    joined = ", episodes end to end" if len(logs[0].episodes) > 1 else ""
    figure, axes = panels([signals.label(name) for name in names], f"time [s]{joined}")
    for panel, name in zip(axes, names, strict=True):
        if readings is not None and name in readings.signals.outputs:
            panel.plot(*series(readings, name), ".", color=READINGS, ms=2.5, label="readings")
        elif readings is not None and name in readings.signals.drivers:
            panel.plot(*series(readings, name), color=READINGS, lw=1, drawstyle="steps-post")
        for i, (label, log) in enumerate((lines or {}).items()):
            if name in (log.signals.outputs if readings is not None else log.signals.names):
                style = {"color": COLOURS[i % len(COLOURS)], "lw": 1.2, "zorder": 20 - i}
                panel.plot(*series(log, name), label=literal(label), **style)  # type: ignore[arg-type]
        if targets is not None and name in targets.signals.names:
            panel.plot(*series(targets, name), "k--", lw=1, label="target", zorder=30)
        for limit in (limits or {}).get(name, ()):
            if limit is not None and np.isfinite(limit):
                panel.axhline(limit, color="#c0392b", ls=":", lw=1, label="limit")
    clock_axis(axes[-1], logs[0])
    legend(figure)
    return figure
