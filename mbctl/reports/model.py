"""A model's own report as a page."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from mbctl.files import PathLike
from mbctl.logs.names import with_unit
from mbctl.models.report import ERRORS, RANGES, RESPONSES, FitReport
from mbctl.reports.figures import COLOURS, GREY, grid, in_groups, wrapped
from mbctl.reports.page import Section, Tone, write_page

_MOST_PLOTTED = 8  # drivers, and outputs; the table lists every pair
_ACROSS = 4
_TEXTS = {
    ERRORS: "On parts of the log that were left out of training. It includes the readings' noise.",
    RESPONSES: (
        "At the log's usual operating point. The time constant and dead time are those of the "
        "first-order lag that passes through 28 % and 63 % of the response."
    ),
    RANGES: "Outside it the model is a guess.",
}


def write_report(path: PathLike, report: FitReport) -> None:
    tone: Tone = "caution" if report.warnings else "good" if report.verdict else "neutral"
    write_page(
        path,
        title="Can I control with this model?",
        verdict=report.headline,
        tone=tone,
        warnings=report.warnings,
        sections=report_sections(report),
    )


def report_sections(report: FitReport) -> list[Section]:
    return [
        Section(
            heading=heading,
            text=_TEXTS.get(heading, ""),
            tables=[table],
            figures=_response_plots(report) if heading == RESPONSES else [],
        )
        for heading, table in report.tables().items()
    ]


def _response_plots(report: FitReport) -> list[Figure]:
    drivers = list(dict.fromkeys(each.driver for each in report.responses))[:_MOST_PLOTTED]
    outputs = list(dict.fromkeys(each.output for each in report.responses))[:_MOST_PLOTTED]
    return [_response_plot(report, group, outputs) for group in in_groups(drivers, _ACROSS)]


def _response_plot(report: FitReport, drivers: Sequence[str], outputs: Sequence[str]) -> Figure:
    """A row an output and a column a driver."""
    figure, axes = grid(len(outputs), len(drivers), height=2.0, sharex="col")
    for each in report.responses:
        if each.driver in drivers and each.output in outputs:
            panel = axes[outputs.index(each.output), drivers.index(each.driver)]
            panel.axhline(0, color=GREY, lw=0.6)
            panel.plot(each.times, each.values, color=COLOURS[0])
    for top, bottom, name in zip(axes[0], axes[-1], drivers, strict=True):
        step = f"+1 {report.units.get(name, '')}".rstrip()
        top.set_title(wrapped(f"{step} in {name}"), fontsize=10)
        bottom.set_xlabel("time after the step [s]")
    for panel, name in zip(axes[:, 0], outputs, strict=True):
        panel.set_ylabel(wrapped(f"change in {with_unit(name, report.units.get(name))}"))
    return figure
