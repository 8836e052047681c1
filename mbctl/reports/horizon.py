"""Free-run error against the length of the run."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mbctl.errors import require_known
from mbctl.models.evaluation import Scores
from mbctl.reports.figures import COLOURS, legend, literal, panels


def horizon_plot(
    scores: Scores | Mapping[str, Scores], *, outputs: Sequence[str] | None = None
) -> Figure:
    """RMSE against steps after the warm-up, for each of `outputs` (default: all) and pooled.

    One model's scores come with their spread over the runs; several, by name, are compared.
    """
    named = {"RMSE": scores} if isinstance(scores, Scores) else scores
    first = next(iter(named.values()))
    read = [name for name, rmse in first.rmse.items() if not np.isnan(rmse)]
    shown = read if outputs is None else outputs
    require_known(shown, read, "scored output")
    labels = [f"error in {first.signals.label(name)}" for name in shown]
    figure, axes = panels(labels + ["pooled error"] * (len(read) > 1), "steps after the warm-up")

    def curves(frame: pd.DataFrame, pooled: "pd.Series[float]") -> "list[pd.Series[float]]":
        return [each.dropna() for each in (*(frame[name] for name in shown), pooled)]

    for i, (label, each) in enumerate(named.items()):
        colour = COLOURS[i % len(COLOURS)]
        for panel, rmse in zip(axes, curves(each.by_horizon, each.pooled_by_horizon), strict=False):
            panel.plot(rmse, color=colour, label=literal(label))
            if (lost := rmse == np.inf).any():
                text = f"the first of {each.diverged} diverged runs"
                panel.axvline(rmse.index[lost][0], color=colour, ls=":", label=text)
    if len(named) == 1 and len(first.labels) > 1:
        spread = (curves(first.quantile(q), first.pooled_quantile(q)) for q in (0.1, 0.5, 0.9))
        for panel, low, median, high in zip(axes, *spread, strict=False):
            panel.plot(median, color=COLOURS[0], ls="--", lw=1, label="median run")
            panel.fill_between(low.index, low, high, alpha=0.15, label="80 % of the runs")
    for panel in axes:
        drawn = np.asarray(panel.lines[0].get_ydata(), float)
        drawn = drawn[(drawn > 0) & (drawn < np.inf)]
        if len(drawn) and (len(named) > 1 or drawn.max() > 100 * drawn[0]):
            panel.set_yscale("log")
        else:
            panel.set_ylim(bottom=0)
    legend(figure)
    return figure
