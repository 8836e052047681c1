"""What a log holds, as a page."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.logs.survey import Survey, as_table
from mbctl.reports.figures import COLOURS, PANELS, RED, legend
from mbctl.reports.page import Section, write_page
from mbctl.reports.plots import signals_plot
from mbctl.reports.time_axis import shifts
from mbctl.wording import in_groups

_MOST_PLOTTED = 48  # signals
_MOST_SHADED = 200  # stretches of each
_SHADES = {"frozen": RED, "saturated": COLOURS[1]}


def write_inspection(
    path: PathLike, log: Log, surveys: list[Survey], summary: str, command: str | None
) -> None:
    """`command` fits a model to the log, if there is one to fit."""
    moving = [each for each in surveys if each.moves]
    shown = moving[:_MOST_PLOTTED]
    sections = [Section(heading="Signals", tables=[as_table(surveys)])]
    if command:
        sections.insert(0, Section(heading="To fit a model", command=command))
    if moving:
        text = f"The first {len(shown)} of {len(moving)}: name others with --inputs and --outputs."
        plots = Section(
            heading="Signals that move",
            text=text if len(shown) < len(moving) else "",
            figures=[_plot(log, group) for group in in_groups(shown, PANELS)],
        )
        sections.append(plots)
    sound = all(each.moves and not each.suspects for each in surveys)
    write_page(
        path,
        title="What is in this log?",
        verdict=summary,
        tone="bad" if not command else "good" if sound else "caution",
        warnings=log.notes,
        sections=sections,
    )


def _plot(log: Log, surveys: Sequence[Survey]) -> Figure:
    figure = signals_plot(log.signals, [each.name for each in surveys], readings=log)
    shift = shifts(log)
    for panel, each in zip(figure.axes, surveys, strict=True):
        for flat in each.suspects[:_MOST_SHADED]:
            start, end = flat.start + shift[flat.episode], flat.end + shift[flat.episode]
            panel.axvspan(start, end, color=_SHADES[flat.kind], alpha=0.2, label=flat.kind)
    legend(figure)
    return figure
