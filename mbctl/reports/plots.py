"""Signals against time."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mbctl.arrays import Floats
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.reports.figures import COLOURS, GREY, RED, legend, literal, panels
from mbctl.reports.time_axis import label_time, shifts

_MOST_DOTS = 8000
_STRETCHES = 1000  # about one for each pixel


def signals_plot(
    signals: Signals,
    names: Sequence[str],
    *,
    readings: Log | None = None,
    lines: Mapping[str, Log] | None = None,
    targets: Log | None = None,
    limits: Mapping[str, tuple[float, float]] | None = None,
) -> Figure:
    """A panel for each of `names`. A driver that `readings` has is drawn from there alone."""
    lines, limits = lines or {}, limits or {}
    figure, axes = panels([signals.label(name) for name in names], "")
    for panel, name in zip(axes, names, strict=True):
        style = "steps-post" if name in signals.drivers else "default"
        if readings is not None and name in readings.signals.outputs:
            _draw_readings(panel, *_series(readings, name))
        if readings is not None and name in readings.signals.drivers:
            panel.plot(*_thinned(*_series(readings, name)), color=GREY, lw=1, drawstyle=style)
        else:
            for i, (label, log) in enumerate(lines.items()):
                if name in log.signals.names:
                    (line,) = panel.plot(*_thinned(*_series(log, name)), lw=1.2, zorder=20 - i)
                    line.set(color=COLOURS[i % len(COLOURS)], label=literal(label), drawstyle=style)
        if targets is not None and name in targets.signals.names:
            panel.plot(*_thinned(*_series(targets, name)), "k--", lw=1, label="target", zorder=30)
        for limit in filter(np.isfinite, limits.get(name, ())):
            panel.axhline(limit, color=RED, ls=":", lw=1.3, label="limit", zorder=30)
    label_time(axes, next(iter(lines.values())) if readings is None else readings)
    legend(figure)
    return figure


def _draw_readings(panel: Axes, time: Floats, values: Floats) -> None:
    if len(time) > _MOST_DOTS:  # dots of the extremes alone would look like two signals
        panel.plot(*_thinned(time, values), color=GREY, lw=0.8, alpha=0.7, label="readings")
    else:
        panel.plot(time, values, ".", color=GREY, ms=3, label="readings")


def _series(log: Log, name: str) -> tuple[Floats, Floats]:
    """Times and readings of one signal, with the episodes end to end and NaN between them."""
    column = log.signals.names.index(name)
    times, values = [], []
    for episode, shift in zip(log.episodes, shifts(log), strict=True):
        time, value = episode.time + shift, np.ascontiguousarray(episode.column(column))
        read = ~np.isnan(value)
        times += [time[read], time[-1:]]
        values += [value[read], np.array([np.nan])]
    return np.concatenate(times), np.concatenate(values)


def _thinned(time: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Few enough points to draw quickly, keeping each stretch's extremes."""
    width = len(time) // _STRETCHES
    if width < 8:
        return time, values
    stretches = np.append(values, [np.nan] * (-len(values) % width)).reshape(-1, width)
    missing = np.isnan(stretches)
    lowest = np.where(missing, np.inf, stretches).argmin(1)
    highest = np.where(missing, -np.inf, stretches).argmax(1)
    kept = np.unique(np.arange(0, len(values), width) + np.array([lowest, highest]))
    return time[kept], values[kept]
