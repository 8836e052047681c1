"""Plots of a fit against its log: the free run, and the one-step prediction errors."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from mbctl.logs.names import with_unit
from mbctl.models.report import FitReport, Trace
from mbctl.reports.figures import COLOURS, GREY, PANELS, grid, legend, panels, wrapped
from mbctl.wording import in_groups, time_unit


def prediction_plots(report: FitReport) -> list[Figure]:
    traces = [each for each in report.traces if each.predicted]
    return [_predictions(group, report.units) for group in in_groups(traces, PANELS)]


def residual_plots(report: FitReport) -> list[Figure]:
    traces = [each for each in report.traces if each.innovations]
    return [_residuals(group, report.units) for group in in_groups(traces, PANELS)]


def _predictions(traces: Sequence[Trace], units: dict[str, str]) -> Figure:
    unit, size = time_unit(max(each.times[-1] for each in traces))
    labels = [with_unit(each.output, units.get(each.output)) for each in traces]
    figure, axes = panels(labels, f"time [{unit}]")
    for panel, trace in zip(axes, traces, strict=True):
        time = np.divide(trace.times, size)
        panel.plot(time, trace.measured, ".", color=GREY, ms=3, label="measured")
        lowest, highest = panel.get_ylim()
        panel.plot(time, trace.predicted, color=COLOURS[0], lw=1.2, label="predicted")
        # A free run that diverges must not flatten the readings.
        room = highest - lowest
        panel.set_ylim(*np.clip(panel.get_ylim(), lowest - room, highest + room))
    legend(figure)
    return figure


def _residuals(traces: Sequence[Trace], units: dict[str, str]) -> Figure:
    unit, size = time_unit(max(each.times[-1] for each in traces))
    figure, axes = grid(len(traces), 2, height=1.5, sharex="col", width_ratios=(2, 1))
    for (left, right), trace in zip(axes, traces, strict=True):
        left.axhline(0, color=GREY, lw=0.6)
        left.plot(np.divide(trace.times, size), trace.innovations, ".", color=COLOURS[0], ms=2)
        left.set_ylabel(wrapped(with_unit(trace.output, units.get(trace.output))))
        right.axhspan(-trace.chance, trace.chance, color=GREY, alpha=0.25, lw=0)
        right.bar(np.arange(len(trace.correlation)) + 1, trace.correlation, 0.6, color=COLOURS[0])
        reach = np.abs(right.get_ylim()).max(initial=0.3)
        right.set_ylim(-reach, reach)
        right.locator_params("x", integer=True)
    axes[0, 0].set_title("one-step prediction error", fontsize=10)
    axes[0, 1].set_title("its autocorrelation", fontsize=10)
    axes[-1, 0].set_xlabel(f"time [{unit}]")
    axes[-1, 1].set_xlabel("lag [samples]")
    return figure
