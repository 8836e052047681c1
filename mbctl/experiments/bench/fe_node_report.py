"""The Fe-NODE study as tables and as the paper's figures 3 and 4."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mbctl.experiments.bench.fe_node import (
    MAIN_SIZE,
    TEST_SEEDS,
    TEST_SEQUENCES,
    Result,
    Study,
    best_published,
)
from mbctl.reports.figures import COLOURS, grid, legend
from mbctl.reports.page import Section, Tone, write_page

Rows = list[tuple[str, ...]]


def tables(results: Sequence[Result]) -> dict[str, Rows]:
    """By heading. The first row of each is its header."""
    return {
        "Table 1": _table_1([result for result in results if not result.tolerance]),
        "The default fit against the published method's best degree": _comparison(results),
    }


def as_text(results: Sequence[Result]) -> str:
    """The tables in Markdown, aligned for a terminal."""
    parts = []
    for heading, rows in tables(results).items():
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
        lines = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)
        parts += [heading, "\n".join(lines)]
    return "\n\n".join(parts)


def write_report(path: Path, study: Study, results: Sequence[Result]) -> None:
    fits = [result for result in results if not result.tolerance]
    size = min(study.sizes, key=lambda size: abs(size - MAIN_SIZE))
    (first, table_1), (second, comparison) = tables(results).items()
    gains = [best_published(fits, r.task, r.size).rmse / r.rmse for r in fits if not r.degree]
    sections = [
        Section(
            heading=second,
            text='The published method is taken at the degree that does best. "To match" is the '
            "time of a default fit that reaches its RMSE "
            f"on the test sequences; at {MAIN_SIZE} sequences that fit may stop early. The paper's "
            "figures are called RMSE, but may be mean squared errors (MSE).",
            tables=[comparison],
        ),
        Section(
            heading="Figure 3: error against the number of training sequences",
            figures=[_figure(fits, "training sequences", "RMSE", _by_size)],
        ),
        Section(
            heading=f"Figure 4: cumulative error against sequence length, at {size} sequences",
            figures=[
                _figure([r for r in fits if r.size == size], "steps", "RMSE so far", _cumulative)
            ],
        ),
        Section(
            heading=first,
            text=f"Free runs of {study.steps} steps on {TEST_SEQUENCES} test sequences for each of "
            f"{TEST_SEEDS} seeds, pooled over the outputs. Adam ran {study.epochs} epochs. Each "
            "fit had one core. The paper calls its figures RMSE; beside the default is its best.",
            tables=[table_1],
        ),
    ]
    span = " to ".join(dict.fromkeys(map(_times, (np.min(gains), np.max(gains)))))
    wins = sum(gain > 1 for gain in gains)
    verdict = (
        f"The default fit has less error than the published method in {wins} of {len(gains)} "
        f"cases. The published method's RMSE is {span} times the default fit's."
    )
    tone: Tone = "good" if wins == len(gains) else "caution"
    write_page(path, title="Fe-NODE study", verdict=verdict, tone=tone, sections=sections)


def _method(degree: int | None) -> str:
    return {None: "default fit", 1: "Dy-NODE"}.get(degree, f"Fe-NODE, degree {degree}")


def _error(value: float | None) -> str:
    return "" if value is None else f"{value:.2e}" if np.isfinite(value) else "diverged"


def _times(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,.10g}"


def _table_1(fits: Sequence[Result]) -> Rows:
    header = "Task", "Sequences", "Method", "RMSE", "Over the seeds", "Median run", "MSE", "Paper"
    return [(*header, "Fit [s]", "CPU [s]")] + [
        (
            r.task,
            str(r.size),
            _method(r.degree),
            f"{r.diverged} diverged" if r.diverged else _error(r.rmse),
            f"{_error(min(r.rmse_by_seed))} to {_error(max(r.rmse_by_seed))}",
            *map(_error, (r.median_rmse, r.mse, r.paper)),
            f"{r.seconds:.1f}",
            f"{r.cpu_seconds:.1f}",
        )
        for r in fits
    ]


def _comparison(results: Sequence[Result]) -> Rows:
    header = "Task", "Sequences", "Best degree", "Times less error", "Beats the paper"
    rows: Rows = [(*header, "Published [s] (CPU)", "To match [s] (CPU)", "Times faster (CPU)")]
    for ours in (r for r in results if not r.degree and not r.tolerance):
        theirs = best_published(results, ours.task, ours.size)
        own = [r for r in results if (r.task, r.size, r.degree) == (ours.task, ours.size, None)]
        # The full fit stands in where the one that stopped early fell short.
        matched = [r for r in own if r.rmse <= theirs.rmse and not r.diverged]
        race = ("never", "")
        if first := min(matched, key=lambda r: r.cpu_seconds, default=None):
            wall, cpu = theirs.seconds / first.seconds, theirs.cpu_seconds / first.cpu_seconds
            race = _seconds(first), f"{_times(wall)} ({_times(cpu)})"
        beats = ""
        if ours.paper:
            beats = (
                "as RMSE" if ours.rmse < ours.paper else "as MSE" if ours.mse < ours.paper else "no"
            )
        gain = _times(theirs.rmse / ours.rmse)
        rows.append(
            (ours.task, str(ours.size), str(theirs.degree), gain, beats, _seconds(theirs), *race)
        )
    return rows


def _seconds(result: Result) -> str:
    return f"{result.seconds:.2f} ({result.cpu_seconds:.2f})"


def _by_size(fits: list[Result]) -> tuple[ArrayLike, ArrayLike]:
    fits = sorted(fits, key=lambda result: result.size)
    return [result.size for result in fits], [result.rmse for result in fits]


def _cumulative(fits: list[Result]) -> tuple[ArrayLike, ArrayLike]:
    squares = np.square(fits[0].rmse_by_step)
    steps = np.arange(1, len(squares) + 1)
    return steps, np.sqrt(squares.cumsum() / steps)


def _figure(
    fits: Sequence[Result],
    x_label: str,
    y_label: str,
    curve: Callable[[list[Result]], tuple[ArrayLike, ArrayLike]],
) -> Figure:
    """A panel a task and a curve a method. A cross on the top edge marks divergence."""
    tasks = list(dict.fromkeys(result.task for result in fits))
    figure, axes = grid((len(tasks) + 1) // 2, min(len(tasks), 2), height=2.7)
    for spare in axes.flat[len(tasks) :]:
        spare.remove()
    for panel, task in zip(axes.flat, tasks, strict=False):
        panel.set(title=task, xlabel=x_label, ylabel=y_label, yscale="log")
        for degree in dict.fromkeys(result.degree for result in fits):
            x, y = map(np.array, curve([r for r in fits if (r.task, r.degree) == (task, degree)]))
            colour, marker = COLOURS[degree or 0], "o" if len(x) < 10 else ""
            panel.plot(x, y, color=colour, marker=marker, ms=4, label=_method(degree))
            if (lost := x[np.isinf(y)]).size:
                edge = panel.get_xaxis_transform()
                panel.plot(lost, np.ones(len(lost)), "x", c=colour, transform=edge, clip_on=False)
    legend(figure)
    return figure
