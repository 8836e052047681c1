"""Running a model on inputs like the log's that it has never seen.

Held-out rows come from the same few trajectories as the rest. A model can do well on them and still
blow up, or be one of many that disagree, on the next log. These runs show both without any reading.
"""

from dataclasses import replace

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify.data import Data
from mbctl.models.model import Model
from mbctl.models.shooting import Run

_ROWS = 4000
_WIDER = 1.4


class Stress:
    """The log's drivers backwards in time, and mirrored about their means with a wider swing."""

    def __init__(self, data: Data, horizon: int) -> None:
        data = data.sample(_ROWS)
        timeline, spread = data.timeline, data.driver_spread
        backwards = timeline.drivers[::-1].copy()
        mirrored = spread.centre - _WIDER * (timeline.drivers - spread.centre)
        stretches = data.everything.cut(horizon)
        self._segments = [
            stretches.segments(replace(timeline, drivers=d)) for d in (backwards, mirrored)
        ]

    def outputs(self, model: Model, *, wider: bool = False) -> Floats:
        """(rows, outputs) from the usual state."""
        segments = self._segments[wider]
        return Run(model, segments, np.tile(model.state_spread.centre, (len(segments), 1))).outputs

    def excursion(self, model: Model) -> float:
        """How far the outputs stray from their centre, in widths of their range in the log."""
        spread = model.output_spread
        outputs = np.vstack([self.outputs(model), self.outputs(model, wider=True)])
        furthest = np.abs(outputs - spread.centre).max(0) / (spread.upper - spread.lower)
        return float(np.fmin(furthest.max(), np.inf))
