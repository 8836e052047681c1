"""What a log holds, as a page."""

from matplotlib.figure import Figure

from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.logs.survey import Survey, as_table
from mbctl.reports.page import Section, write_page
from mbctl.reports.plots import legend, shifts, signals_plot

_PANELS = 6
_MOST_PLOTTED = 48
_SHADES = {"frozen": "#c0392b", "saturated": "#e07b00"}


def write_inspection(
    path: PathLike, log: Log, surveys: list[Survey], summary: str, command: str
) -> None:
    moving = [each for each in surveys if each.low < each.high]
    shown = moving[:_MOST_PLOTTED]
    text = f"The first {len(shown)} of {len(moving)}: name others with --inputs and --outputs."
    write_page(
        path,
        title="Log inspection",
        verdict=summary,
        warnings=log.notes,
        sections=[
            Section(heading="Next", text=command),
            Section(heading="Signals", tables=[as_table(surveys)]),
            Section(
                heading="Signals that move",
                text=text if len(shown) < len(moving) else "",
                figures=[_plot(log, shown[i : i + _PANELS]) for i in range(0, len(shown), _PANELS)],
            ),
        ],
    )


def _plot(log: Log, surveys: list[Survey]) -> Figure:
    figure = signals_plot(log.signals, [each.name for each in surveys], readings=log)
    shift = shifts(log)
    for panel, each in zip(figure.axes, surveys, strict=True):
        for flat in each.suspects[:200]:
            start, end = flat.start + shift[flat.episode], flat.end + shift[flat.episode]
            panel.axvspan(start, end, color=_SHADES[flat.kind], alpha=0.2, label=flat.kind)
    figure.legends.clear()
    legend(figure)
    return figure
