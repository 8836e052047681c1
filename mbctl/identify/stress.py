"""Running a model on inputs like the log's that it has never seen.

Held-out rows come from the same few trajectories as the rest. A model can do well on them and still
blow up, or be one of many that disagree, on the next log. These runs show both without any reading.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify.data import Data
from mbctl.models.model import Model
from mbctl.models.shooting import Run

_ROWS = 4000
_WIDER = 1.4
_NUDGE, _NUDGES = 0.2, 30  # driver scales, and how many in a run


class Stress:
    """The log's drivers: as they were, nudged, backwards, and mirrored with a wider swing."""

    def __init__(self, data: Data, horizon: int) -> None:
        data = data.sample(_ROWS)
        drivers, spread = data.timeline.drivers, data.driver_spread
        levels = np.random.default_rng(0).normal(0, _NUDGE * spread.scale, drivers.shape)
        nudges = levels[np.arange(len(drivers)) // max(horizon // _NUDGES, 1)]
        variants = {
            "logged": drivers,
            "nudged": np.clip(drivers + nudges, spread.lower, spread.upper),
            "backwards": drivers[::-1].copy(),
            "wider": spread.centre - _WIDER * (drivers - spread.centre),
        }
        stretches = data.everything.cut(horizon)
        self._segments = {
            name: stretches.segments(replace(data.timeline, drivers=values))
            for name, values in variants.items()
        }

    def outputs(self, model: Model, variant: str) -> Floats:
        """(rows, outputs) from the usual state."""
        segments = self._segments[variant]
        return Run(model, segments, np.tile(model.state_spread.centre, (len(segments), 1))).outputs

    def answer(self, model: Model) -> Floats:
        """What the nudges do to the outputs. A controller relies on just this."""
        with np.errstate(all="ignore"):
            return self.outputs(model, "nudged") - self.outputs(model, "logged")

    def excursion(self, model: Model) -> float:
        """How far the outputs stray from their centre, in widths of their range in the log."""
        spread = model.output_spread
        outputs = np.vstack([self.outputs(model, "backwards"), self.outputs(model, "wider")])
        furthest = np.abs(outputs - spread.centre).max(0) / (spread.upper - spread.lower)
        return float(np.fmin(furthest.max(), np.inf))


def disagreement(runs: Sequence[Floats]) -> Floats:
    """For each output, the standard deviation over models of their (rows, outputs)."""
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin(np.sqrt(np.var(runs, 0, ddof=1).mean(0)), np.inf))
