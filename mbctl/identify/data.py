"""A log made ready for fitting: checked, laid out on a timeline, and split for validation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mbctl.arrays import Bools, Floats, Ints
from mbctl.errors import InputError
from mbctl.identify.saturation import find_limits
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.models.fenode import FeNode
from mbctl.models.model import Model, Spread
from mbctl.models.shooting import Segments
from mbctl.models.timeline import Timeline

FEWEST_READINGS = 20
MOST_SIGNALS = 64


@dataclass(frozen=True, eq=False)
class Stretches:
    """Runs of timeline rows, `starts[i]:stops[i]`, each within one episode."""

    starts: Ints
    stops: Ints

    @classmethod
    def where(cls, timeline: Timeline, mask: Bools) -> Stretches:
        bounds = np.union1d(timeline.edges, np.flatnonzero(np.diff(mask)) + 1)
        kept = mask[bounds[:-1]]
        return cls(bounds[:-1][kept], bounds[1:][kept])

    def mask(self, rows: int) -> Bools:
        marks = np.bincount(self.starts, minlength=rows + 1) - np.bincount(
            self.stops, minlength=rows + 1
        )
        return np.cumsum(marks)[:-1] > 0

    @property
    def rows(self) -> int:
        return int((self.stops - self.starts).sum())

    @property
    def longest(self) -> int:
        return int((self.stops - self.starts).max())

    def cut(self, length: int) -> Stretches:
        """Each run in equal parts of about `length` rows."""
        sizes = self.stops - self.starts
        parts = np.maximum(np.round(sizes / length), 1).astype(np.int64)
        run = np.arange(len(sizes)).repeat(parts)
        part = np.arange(len(run)) - (np.cumsum(parts) - parts)[run]
        starts, stops = (self.starts[run] + sizes[run] * (part + i) // parts[run] for i in (0, 1))
        return Stretches(starts, stops)

    def segments(self, timeline: Timeline) -> Segments:
        return Segments(timeline, self.starts, self.stops)


@dataclass(frozen=True, eq=False)
class Fold:
    train: Stretches
    held_out: Stretches


@dataclass(frozen=True, kw_only=True, eq=False)
class Data:
    signals: Signals
    dt: float
    timeline: Timeline
    driver_spread: Spread
    output_spread: Spread
    limits: tuple[tuple[int, float, float], ...]  # (output, lower, upper)

    @classmethod
    def of(cls, log: Log, dt: float | None = None, continuous: bool = True) -> Data:
        signals = log.signals
        if not signals.outputs:
            raise InputError("the log names no outputs, so there is nothing to fit")
        if len(signals.names) > MOST_SIGNALS:
            raise InputError(
                f"a model takes {MOST_SIGNALS} signals at most, not {len(signals.names)}"
            )
        dt = dt or log.dt
        timeline = Timeline.of(log, dt, continuous)
        for name, values in zip(signals.outputs, timeline.outputs.T, strict=True):
            readings = values[~np.isnan(values)]
            if len(readings) < FEWEST_READINGS:
                raise InputError(
                    f"too few rows: {name!r} has {len(readings)} readings, and a fit needs at "
                    f"least {FEWEST_READINGS}"
                )
            if np.ptp(readings) == 0:
                raise InputError(
                    f"output {name!r} is constant at {readings[0]:g}, so the log shows nothing of "
                    "its dynamics: leave it out"
                )
        return cls(
            signals=signals,
            dt=dt,
            timeline=timeline,
            driver_spread=Spread.of(timeline.drivers),
            output_spread=Spread.of(timeline.outputs),
            limits=find_limits(timeline, signals),
        )

    @property
    def everything(self) -> Stretches:
        return Stretches(self.timeline.edges[:-1], self.timeline.edges[1:])

    def sample(self, rows: int) -> Data:
        """About `rows` rows, in long stretches from all over the log. Spreads stay the whole's."""
        if len(self.timeline) <= 1.3 * rows:
            return self
        parts = self.everything.cut(rows // 4)
        count = max(round(len(parts.starts) * rows / len(self.timeline)), 1)
        chosen = np.unique(np.linspace(0, len(parts.starts) - 1, count).round().astype(int))
        return replace(self, timeline=self.timeline.part(parts.starts[chosen], parts.stops[chosen]))

    def folds(self, parts: int) -> list[Fold]:
        """Each holds out one of `parts`, the last first: whole episodes where there are enough."""
        timeline = self.timeline
        if len(timeline.edges) > 2 * parts:
            part = (np.arange(len(timeline.edges) - 1) % parts).repeat(np.diff(timeline.edges))
        else:
            read = np.cumsum(~np.isnan(timeline.outputs).all(1))
            part = np.maximum(read - 1, 0) * parts // read[-1]
        return [
            Fold(Stretches.where(timeline, part != k), Stretches.where(timeline, part == k))
            for k in reversed(range(parts))
        ]

    def linear_model(self, weights: Floats, rate: Floats, **structure: Any) -> Model:
        """x' = rate * weights (1, x, u) in scaled signals; hidden states are about 1 in size."""
        states = self.output_spread.padded(len(rate) - len(self.signals.outputs))
        equations = FeNode(
            outputs=len(self.signals.outputs),
            centre=(*states.centre.tolist(), *self.driver_spread.centre.tolist()),
            scale=(*states.scale.tolist(), *self.driver_spread.scale.tolist()),
            rate=tuple((rate * states.scale).tolist()),
            **structure,
        )
        parameters = np.zeros(equations.parameter_count)
        equations.weights(parameters)["readout"][:, : weights.shape[1]] = weights
        return Model(
            signals=self.signals,
            dt=self.dt,
            equations=equations,
            parameters=parameters,
            state_spread=states,
            driver_spread=self.driver_spread,
            output_spread=self.output_spread,
        )
