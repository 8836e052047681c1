"""Running a model on inputs like the log's that it has never seen.

Held-out rows come from the same few trajectories as the rest. A model can do well on them and still
blow up, or be one of many that disagree, on the next log. These runs show both without any reading.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify.prepare.data import Data
from mbctl.models.model import Model
from mbctl.system.rollout import Run
from mbctl.system.segments import Segments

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
        nudged = np.clip(drivers + nudges, spread.lower, spread.upper)
        wider = spread.centre - _WIDER * (drivers - spread.centre)
        self._nudged = _side_by_side(data, horizon, drivers, nudged)
        self._unseen = _side_by_side(data, horizon, drivers[::-1], wider)

    def backwards(self, model: Model) -> Floats:
        """(rows, outputs), on the drivers in reverse."""
        return np.split(_outputs(model, self._unseen), 2)[0]

    def answer(self, model: Model) -> Floats:
        """What the nudges do to the outputs. A controller relies on just this."""
        logged, nudged = np.split(_outputs(model, self._nudged), 2)
        with np.errstate(all="ignore"):
            return nudged - logged

    def excursion(self, model: Model) -> float:
        """How far the outputs stray from their centre, in widths of their range in the log."""
        spread = model.output_spread
        outputs = _outputs(model, self._unseen)
        furthest = np.abs(outputs - spread.centre).max(0) / (spread.upper - spread.lower)
        return float(np.fmin(furthest.max(), np.inf))


def _side_by_side(data: Data, horizon: int, first: Floats, second: Floats) -> Segments:
    """The log twice, with these drivers. Up to eight segments take no longer to run than one."""
    episodes = data.everything
    twice = data.timeline.part(np.tile(episodes.starts, 2), np.tile(episodes.stops, 2))
    timeline = replace(twice, drivers=np.vstack([first, second]))
    return replace(data, timeline=timeline).everything.cut(horizon).segments(timeline)


def _outputs(model: Model, segments: Segments) -> Floats:
    """(rows, outputs) from the usual state."""
    return Run(model, segments, np.tile(model.state_spread.centre, (len(segments), 1))).outputs


def disagreement(runs: Sequence[Floats]) -> Floats:
    """For each output, the standard deviation over models of their (rows, outputs)."""
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin(np.sqrt(np.var(runs, 0, ddof=1).mean(0)), np.inf))
