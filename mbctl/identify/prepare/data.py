"""A log made ready for fitting: checked, laid out on a timeline, and split for validation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.errors import InputError
from mbctl.identify.prepare.saturation import find_limits
from mbctl.identify.prepare.stretches import Fold, Stretches
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.models.fenode import FeNode
from mbctl.models.model import Model
from mbctl.system.play import past_the_play
from mbctl.system.spread import Spread
from mbctl.system.timeline import Timeline

FEWEST_READINGS = 20
MOST_SIGNALS = 64
_SMOOTH = 0.003  # output scales: a bend this small between samples hides nothing


@dataclass(frozen=True, kw_only=True, eq=False)
class Data:
    signals: Signals
    dt: float
    timeline: Timeline
    driver_spread: Spread
    output_spread: Spread
    limits: tuple[tuple[int, float, float], ...]  # (output, lower, upper)
    play: Floats  # by driver: the gap that `timeline` has had taken out

    @classmethod
    def of(cls, log: Log, like: Model | None = None) -> Data:
        """On the log's own sample time, or to fit `like`, whose outputs it need not all have."""
        signals = log.signals
        if not signals.outputs:
            raise InputError("the log names no outputs, so there is nothing to fit")
        if len(signals.names) > MOST_SIGNALS:
            raise InputError(
                f"a model takes {MOST_SIGNALS} signals at most, not {len(signals.names)}"
            )
        dt = like.dt if like else log.dt
        timeline = Timeline.of(log, dt, like is None or like.equations.continuous)
        read = ~np.isnan(timeline.outputs)
        may_lack_some = like is not None and read.any()
        for i, name in enumerate(signals.outputs):
            if read[:, i].any() or not may_lack_some:
                _require_information(name, timeline.outputs[read[:, i], i])
        return cls(
            signals=signals,
            dt=dt,
            timeline=timeline,
            driver_spread=Spread.of(timeline.drivers),
            output_spread=like.output_spread if like else Spread.of(timeline.outputs),
            limits=() if like else find_limits(timeline, signals),
            play=np.zeros(len(signals.drivers)),
        )

    def with_play(self, gaps: Floats) -> Data:
        """With the stems behind these gaps as the drivers. It must have had none taken out yet.

        Nobody knows where a stem is until its command has crossed the gap, so the readings before
        that are left out, unless too few would remain.
        """
        timeline = past_the_play(self.timeline, gaps)
        spans = [
            np.maximum.accumulate(commands) - np.minimum.accumulate(commands)
            for commands in np.split(self.timeline.drivers, timeline.edges[1:-1])
        ]
        outputs = np.where(
            (np.vstack(spans) < gaps).any(1, keepdims=True), np.nan, timeline.outputs
        )
        if (~np.isnan(outputs)).sum(0).min() >= FEWEST_READINGS:
            timeline = replace(timeline, outputs=outputs)
        return replace(self, timeline=timeline, play=gaps)

    @property
    def everything(self) -> Stretches:
        return Stretches(self.timeline.edges[:-1], self.timeline.edges[1:])

    @property
    def readings(self) -> int:
        return int((~np.isnan(self.timeline.outputs)).sum())

    @cached_property
    def scaled(self) -> Timeline:
        """With each signal in its standard deviations from its mean, and time in samples."""
        timeline, drivers, outputs = self.timeline, self.driver_spread, self.output_spread
        return replace(
            timeline,
            time=timeline.time / self.dt,
            step=timeline.step / self.dt,
            drivers=(timeline.drivers - drivers.centre) / drivers.scale,
            outputs=(timeline.outputs - outputs.centre) / outputs.scale,
        )

    @property
    def moved(self) -> Bools:
        """By driver."""
        return self.driver_spread.upper > self.driver_spread.lower

    def thinned(self, rows: int) -> Data:
        """With longer steps where the outputs are oversampled, down to `rows` rows at least."""
        outputs, age = self.scaled.outputs, self.timeline.age

        def bend(span: int) -> Floats:
            second = outputs[2 * span :] - 2 * outputs[span:-span] + outputs[: -2 * span]
            second = second[age[2 * span :] >= 2 * span] ** 2
            return np.asarray(np.nansum(second, 0) / np.maximum((~np.isnan(second)).sum(0), 1e-9))

        every, noise = 1, bend(1)
        readings = (~np.isnan(outputs)).sum(0).min()
        # Where there is noise, each reading helps, so only rows beyond any use are given up.
        least = rows if noise.max() < _SMOOTH**2 else 4 * rows
        while readings >= 2 * every * least and self.everything.longest > 200 * every:
            if (bend(2 * every) > 1.1 * noise + _SMOOTH**2).any():
                break
            every *= 2
        if every == 1:
            return self
        return replace(self, dt=self.dt * every, timeline=self.timeline.thinned(every))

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
        # An infinite scale hides a driver that never moved, so no weight can give it an effect.
        driver_scale = np.where(self.moved, self.driver_spread.scale, np.inf)
        equations = FeNode(
            outputs=len(self.signals.outputs),
            centre=(*states.centre.tolist(), *self.driver_spread.centre.tolist()),
            scale=(*states.scale.tolist(), *driver_scale.tolist()),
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


def _require_information(name: str, readings: Floats) -> None:
    if len(readings) < FEWEST_READINGS:
        raise InputError(
            f"too few rows: {name!r} has {len(readings)} readings, and a fit needs at least "
            f"{FEWEST_READINGS}"
        )
    if np.ptp(readings) == 0:
        raise InputError(
            f"output {name!r} is constant at {readings[0]:g}, so the log shows nothing of its "
            "dynamics: leave it out"
        )
