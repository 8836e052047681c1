"""What all figures share: their size, colours, labels and legend."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

GREY, RED = "#6b7480", "#c0392b"
COLOURS = ("#1565c0", "#e07b00", "#2e8b57", "#8e44ad", RED, "#00838f", "#795548")
PANELS = 6  # above one another, before the x axis is too far from the first
_WIDTH = 9.0  # inches
_LINE = 22  # characters that fit beside a panel


def literal(text: str) -> str:
    """Matplotlib reads text between dollar signs as a formula, and hides a label such as `_a`."""
    text = text.replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def wrapped(label: str) -> str:
    """On three lines at most. Long tags differ at their ends, so the middle is left out."""
    lines = textwrap.wrap(label, _LINE)
    if len(lines) > 3:
        lines = [label[:_LINE], "…" + label[-2 * _LINE : -_LINE], label[-_LINE:]]
    return literal("\n".join(lines))


def grid(rows: int, columns: int, *, height: float = 1.8, **sharing: Any) -> tuple[Figure, Any]:
    """A figure and its array of panels, each `height` inches high."""
    figure = Figure(figsize=(_WIDTH, 0.8 + height * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **sharing)
    for panel in axes.flat:
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
        panel.ticklabel_format(useOffset=False, scilimits=(-4, 7))
    figure.align_ylabels()
    return figure, axes


def panels(labels: Sequence[str], x_label: str) -> tuple[Figure, list[Axes]]:
    """One panel a label, above one another, on a shared x axis."""
    figure, axes = grid(len(labels), 1, height=1.8 if len(labels) > 1 else 2.4, sharex=True)
    for panel, label in zip(axes.flat, labels, strict=True):
        panel.set_ylabel(wrapped(label))
    axes[-1, 0].set_xlabel(x_label)
    return figure, list(axes.flat)


def legend(figure: Figure) -> None:
    """One legend above the panels, with each label once. It replaces an earlier one."""
    entries: dict[str, Artist] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legends.clear()
    if entries:
        place: Any = "outside upper left"  # missing from Matplotlib's stubs
        across = max(1, min(6, 95 // (8 + max(map(len, entries)))))
        figure.legend(entries.values(), entries, loc=place, ncols=across, frameon=False)
