"""A model's own report as a page."""

from matplotlib.figure import Figure

from mbctl.files import PathLike
from mbctl.models.report import FitReport
from mbctl.reports.page import Section, write_page
from mbctl.reports.plots import COLOURS, literal

_MOST_PANELS = 8  # each way; the table lists every pair
_TEXTS = {
    "Held-out free-run RMSE": (
        "On parts of the log that were left out of training. It includes the readings' own noise."
    ),
    "Step responses": (
        "Per unit of the step, at the log's usual operating point. The time constant and dead time "
        "are those of the first-order lag that passes through 28 % and 63 % of the response."
    ),
    "Range of the data": "Outside it the model is a guess.",
}


def response_plot(report: FitReport) -> Figure:
    """A row an output and a column a driver."""
    drivers = list(dict.fromkeys(each.driver for each in report.responses))[:_MOST_PANELS]
    outputs = list(dict.fromkeys(each.output for each in report.responses))[:_MOST_PANELS]
    figure = Figure(figsize=(10, 0.8 + 2 * len(outputs)), layout="constrained")
    axes = figure.subplots(len(outputs), len(drivers), sharex="col", squeeze=False)

    def unit(name: str) -> str:
        return f" [{report.units[name]}]" if report.units.get(name) else ""

    for each in report.responses:
        if each.driver in drivers and each.output in outputs:
            panel = axes[outputs.index(each.output), drivers.index(each.driver)]
            panel.plot(each.times, each.values, color=COLOURS[0])
            panel.grid(alpha=0.25)
    for top, bottom, name in zip(axes[0], axes[-1], drivers, strict=True):
        top.set_title(literal(f"unit step in {name}{unit(name)}"), fontsize=10)
        bottom.set_xlabel("time [s]")
    for panel, name in zip(axes[:, 0], outputs, strict=True):
        panel.set_ylabel(literal(name + unit(name)))
    return figure


def report_sections(report: FitReport) -> list[Section]:
    return [
        Section(
            heading=heading,
            text=_TEXTS.get(heading, ""),
            tables=[rows],
            figures=[response_plot(report)] if heading == "Step responses" else [],
        )
        for heading, rows in report.tables().items()
    ]


def write_report(path: PathLike, report: FitReport) -> None:
    write_page(
        path,
        title="Can I control with this model?",
        verdict=report.verdict or str(report).splitlines()[0],
        warnings=report.warnings,
        sections=report_sections(report),
    )
