"""Plots of a model's step responses, each over its own settling time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mbctl.models.report import FitReport, Response
from mbctl.reports.figures import COLOURS, GREY, PANELS, grid, wrapped
from mbctl.wording import in_groups, time_unit

MOST_DRAWN = 48
_ACROSS = 4
_SETTLED = 0.02  # of the response's peak


def response_plots(report: FitReport) -> list[Figure]:
    """A row an output and a column a driver, if they fit. Else the strongest paths, in a list."""
    outputs = list(dict.fromkeys(each.output for each in report.responses))
    drivers = list(dict.fromkeys(each.driver for each in report.responses))
    shown, across = list(report.responses), len(drivers)
    if not 0 < across <= _ACROSS or len(shown) != across * len(outputs) or len(shown) > MOST_DRAWN:
        shown, across = _strongest(report), _ACROSS
    shown.sort(key=lambda each: (outputs.index(each.output), drivers.index(each.driver)))
    rows = [shown[i : i + across] for i in range(0, len(shown), across)]
    return [_plot(group, report.units) for group in in_groups(rows, PANELS)]


def _strongest(report: FitReport) -> list[Response]:
    def strength(path: Response) -> float:
        peak = max(map(abs, path.values), default=0)
        return peak * report.relative_size(path.driver, path.output)

    paths = [each for each in report.responses if each.kind != "no effect"]
    return sorted(paths, key=strength, reverse=True)[:MOST_DRAWN]


def _plot(rows: Sequence[Sequence[Response]], units: dict[str, str]) -> Figure:
    figure, axes = grid(len(rows), len(rows[0]), height=2.0)
    responses = [each for row in rows for each in row]
    for panel, response in zip(axes.flat, responses, strict=False):
        step = f"+1 {units.get(response.driver, '')}".rstrip()
        lines = (f"{step} in {response.driver}", f"→ {response.output}")
        panel.set_title("\n".join(map(wrapped, lines)), fontsize=9)
        if response.kind == "no effect" or not response.values:
            panel.text(0.5, 0.5, response.kind, color=GREY, ha="center", transform=panel.transAxes)
            panel.set_axis_off()
        else:
            _draw(panel, response)
            panel.set_ylabel(wrapped(units.get(response.output, "")), fontsize=9)
    for panel in axes.flat[len(responses) :]:
        panel.set_axis_off()
    return figure


def _draw(panel: Axes, response: Response) -> None:
    shown = slice(_points_to_settle(response))
    times, values = np.array(response.times[shown]), np.array(response.values[shown])
    unit, size = time_unit(times[-1])
    panel.axhline(0, color=GREY, lw=0.6)
    panel.plot(times / size, values, color=COLOURS[0])
    if half := response.half_widths[shown]:
        panel.fill_between(times / size, values - half, values + half, alpha=0.25, lw=0)
    panel.set_xlabel(f"time [{unit}]", fontsize=9)
    panel.tick_params(labelsize=8)
    panel.margins(x=0)


def _points_to_settle(response: Response) -> int:
    """With a third more, to show that it stays. One that never settles is drawn whole."""
    times, values = np.array(response.times), np.array(response.values)
    moving = times[np.abs(values - values[-1]) > _SETTLED * np.abs(values).max()]
    if response.kind != "settles" or not len(moving):
        return len(times)
    return int(np.searchsorted(times, 4 / 3 * moving[-1])) + 2
