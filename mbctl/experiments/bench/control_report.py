"""The control study as tables and bars."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from mbctl.experiments.bench.control import ERROR, RETURN, STEP
from mbctl.files import PathLike
from mbctl.reports.figures import COLOURS, GREY, grid
from mbctl.reports.page import Section, write_page
from mbctl.wording import Table, aligned, number

Row = dict[str, Any]


def as_text(rows: Sequence[Row]) -> str:
    return "\n\n".join(f"{task}\n{aligned(_table(own), '  ')}" for task, own in _by_task(rows))


def write_report(path: PathLike, rows: Sequence[Row]) -> None:
    write_page(
        path,
        title="Control study",
        verdict="\n".join(_finding(task, own) for task, own in _by_task(rows)),
        sections=[
            Section(
                heading=task.capitalize(),
                text="A smaller error is better."
                if ERROR in own[0]
                else "A higher return is better.",
                tables=[_table(own)],
                figures=[_bars(own)],
            )
            for task, own in _by_task(rows)
        ],
    )


def _by_task(rows: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    tasks = dict.fromkeys(row["task"] for row in rows)
    return [(task, [row for row in rows if row["task"] == task]) for task in tasks]


def _table(rows: list[Row]) -> Table:
    keys = [key for key in rows[0] if key != "task"]
    return [[key[0].upper() + key[1:] for key in keys], *([row[k] for k in keys] for row in rows)]


def _score(rows: list[Row]) -> str:
    return ERROR if ERROR in rows[0] else RETURN


def _finding(task: str, rows: list[Row]) -> str:
    """The default beside the true equations, or else the first rows that were run."""
    named = {row["controller"]: row for row in rows}
    shown = [name for name in ("default", "true equations") if name in named] or [*named][:2]
    scores = ", ".join(f"{name} {number(named[name][_score(rows)], 3)}" for name in shown)
    return f"{task.capitalize()}, {_score(rows)}: {scores}."


def _bars(rows: list[Row]) -> Figure:
    names = [row["controller"] for row in rows]
    colours = [COLOURS[0] if name == "default" else GREY for name in names]
    figure, axes = grid(1, 2, height=0.3 * len(rows), sharey=True)
    for panel, key in zip(axes.flat, (_score(rows), STEP), strict=True):
        bars = panel.barh(names, [row[key] for row in rows], color=colours, log=key == STEP)
        panel.bar_label(bars, [number(row[key], 3) for row in rows], padding=3)
        panel.set_xlabel(key)
        panel.margins(x=0.3)
        panel.grid(False)
    axes[0, 0].invert_yaxis()
    axes[0, 0].locator_params(axis="x", nbins=5)
    axes[0, 1].set_xlim(left=min(row[STEP] for row in rows) / 10)
    return figure
