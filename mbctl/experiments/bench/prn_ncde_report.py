"""The tables and figures of the PRN-NCDE study."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from mbctl.envs.reconstruction import CASES
from mbctl.experiments.bench.prn_ncde import (
    FURTHER,
    METHODS,
    TABLE_4,
    TABLE_5,
    TWINS,
    Results,
    Study,
)
from mbctl.files import PathLike
from mbctl.reports.figures import COLOURS, GREY, grid, legend
from mbctl.reports.page import Section, write_page
from mbctl.wording import aligned

_IN_THE_PAPER = {
    "PRN-NCDE": (0.0213, 0.0295, 0.0322, 0.0158, 0.0155, 0.0182),
    "RNN-NCDE": (0.0463, 0.0711, 0.0888, 0.0599, 0.0581, 0.0771),
    "RNN-NODE": (0.1375, 0.2069, 0.1910, 0.0471, 0.0479, 0.0529),
}
_TABLES = {"table 4": TABLE_4, "table 5": TABLE_5, "further cases": FURTHER}
_TEXTS = {
    "exact": "The twin is the plant itself.",
    "drifted": "The coal's quality is off the twin's by up to 2 %.",
    "table 4": "N is the number of readings of each output in 500 s.",
    "table 5": "The noise rises from case 1 to case 3.",
    "further cases": "These are not in the paper.",
}
_FIGURES = {"table 4": 3, "table 5": 5}  # the first of the two that go with each
_DRAWN = ("prn-ncde", "smoother", "prn-ncde-published", "rnn-ncde", "rnn-node")


def _table(results: Results, twin: str, cases: Sequence[str]) -> list[list[str]]:
    """With no rows where nothing was measured."""
    cases = [case for case in cases if any(key[:2] == (twin, case) for key in results)]
    rows = [
        [label, *(f"{results[twin, case, method]['rmse']:.4f}" for case in cases)]
        for method, label in METHODS.items()
        if cases and all((twin, case, method) in results for case in cases)
    ]
    for label, values in _IN_THE_PAPER.items():
        reported = dict(zip(TABLE_4 + TABLE_5, values, strict=True))
        if set(cases) <= set(reported):
            rows.append([f"The paper's {label}", *(f"{reported[case]:.4f}" for case in cases)])
    return [["RMSE", *(CASES[case].label for case in cases)], *rows] if cases else []


def as_text(results: Results) -> str:
    blocks = []
    for twin in TWINS:
        for name, cases in _TABLES.items():
            if table := _table(results, twin, cases):
                blocks.append(f"{twin.capitalize()} twin, {name}\n{aligned(table, '  ')}")
    return "\n\n".join(blocks)


def _figure(
    study: Study, results: Results, twin: str, cases: Sequence[str], outputs: Sequence[int]
) -> Figure:
    """The first scored episode: a row for each output, and a column for each case."""
    figure, axes = grid(len(outputs), len(cases), height=2.2, sharex=True, sharey="row")
    for column, case in zip(axes.T, cases, strict=True):
        test = study.scored_on(twin, case)
        signals, read, true = test.truth.signals, test.readings.episodes[0], test.truth.episodes[0]
        column[0].set_title(CASES[case].label)
        column[-1].set_xlabel("time [s]")
        for panel, i in zip(column, outputs, strict=True):
            panel.plot(read.time, read.outputs[:, i], ".", color=GREY, ms=4, label="readings")
            panel.plot(true.time, true.outputs[:, i], "k--", lw=1, label="truth", zorder=30)
            for k, method in enumerate(_DRAWN):
                if found := results.get((twin, case, method)):
                    curve, style = np.array(found["first"])[:, i], {"lw": 1.2, "zorder": 20 - k}
                    panel.plot(true.time, curve, color=COLOURS[k], label=METHODS[method], **style)
    for panel, i in zip(axes[:, 0], outputs, strict=True):
        panel.set_ylabel(signals.label(signals.outputs[i]))
    legend(figure)
    return figure


def write_report(path: PathLike, study: Study, results: Results) -> None:
    sections = []
    for twin in TWINS:
        for name, cases in _TABLES.items():
            if not (table := _table(results, twin, cases)):
                continue
            heading, shown = f"{twin.capitalize()} twin: {name}", study.among(cases)
            if name in _FIGURES:
                heading += f", figures {_FIGURES[name]} and {_FIGURES[name] + 1}"
            text = f"{_TEXTS[twin]} {_TEXTS[name]}"
            figures = [_figure(study, results, twin, shown, pair) for pair in ((0, 1), (2, 3))]
            sections.append(Section(heading=heading, text=text, tables=[table], figures=figures))
    method = (
        f"Each network trained for {study.iterations} iterations on {study.conditions} working "
        f"conditions, read {study.samplings} times each. All methods are scored on "
        f"{study.conditions} others, with outputs scaled to [-1, 1]."
    )
    sections.append(Section(heading="Method", text=method))
    write_page(path, title="PRN-NCDE study", verdict=_verdict(results), sections=sections)


def _verdict(results: Results) -> str:
    """The methods in order of merit, in the first case of the harder twin."""
    twin, case, _ = max(results, key=lambda key: key[0] == "drifted")
    errors = {key[2]: found["rmse"] for key, found in results.items() if key[:2] == (twin, case)}
    shown = [method for method in (*_DRAWN, "interpolation") if method in errors] or [*errors]
    ranked = (f"{METHODS[m]} {errors[m]:.4f}" for m in sorted(shown, key=errors.__getitem__))
    return f"Scaled RMSE with the {twin} twin and {CASES[case].label}: {'; '.join(ranked)}."
