"""A log on a model's regular steps. Readings keep their own times, which may lie between steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.log import Log, require_log
from mbctl.models.model import Model, require_model
from mbctl.system.timeline import held_drivers

MOST_ROWS = 10_000_000  # of a result, and steps of the model


def for_model(log: Log, model: Model) -> Log:
    """`log` under the model's roles. It may lack some outputs, but not all."""
    require_log(log)
    require_model(model)
    log = log.with_roles(model.signals)
    if all(np.isnan(episode.outputs).all() for episode in log.episodes):
        raise InputError(
            f"the log has no reading of {', '.join(model.signals.outputs)}, so there is nothing "
            "to reconstruct; `simulate` runs a model without readings"
        )
    return log


def in_steps(seconds: Floats, step: float) -> Floats:
    """Times as numbers of steps, less the rounding error that clock times carry."""
    steps = seconds / step
    whole = np.round(steps)
    return np.where(np.abs(steps - whole) < 1e-3, whole, steps)


def spans(log: Log, step: float, remedy: str) -> Floats:
    """Each episode's duration in steps. Refuses more than `MOST_ROWS` in all."""
    durations = np.array([episode.time[-1] - episode.time[0] for episode in log.episodes])
    if not (total := float(durations.sum()) / step) <= MOST_ROWS:
        raise InputError(
            f"the log spans {total:.3g} steps of {step:g} s and the limit is {MOST_ROWS:,}: "
            f"{remedy}"
        )
    return in_steps(durations, step)


@dataclass(frozen=True, kw_only=True, eq=False)
class Grid:
    """All episodes end to end, one node a step, with dead times taken out.

    `drivers` are the channels that reach the equations. A reading's position is the node at which
    it left the plant, with a fraction. Readings are listed by output, and then by position.
    """

    step: float
    edges: Ints  # episode e is nodes edges[e]:edges[e + 1]
    drivers: Floats  # (nodes, channels), the mean over each step
    positions: Floats  # (readings,)
    values: Floats  # (readings,)
    groups: Ints  # output i is readings groups[i]:groups[i + 1]

    @classmethod
    def of(cls, log: Log, model: Model, step: float) -> Grid:
        """`log` has the model's roles."""
        remedy = "check its time unit, or split it into episodes at long gaps"
        edges = np.cumsum([0, *(np.ceil(spans(log, step, remedy)).astype(np.int64) + 1)])
        drivers = np.empty((edges[-1], len(model.channels)))
        positions: list[list[Floats]] = [[] for _ in model.signals.outputs]
        values: list[list[Floats]] = [[] for _ in model.signals.outputs]
        for episode, first, end in zip(log.episodes, edges, edges[1:], strict=False):
            seconds = episode.time - episode.time[0]
            rows = in_steps(seconds, step)
            given = held_drivers(episode, model.signals, model.driver_spread.centre)
            for j, delay in enumerate(model.driver_delays):
                bounds = np.arange(end - first + 1) - delay / step
                drivers[first:end, j] = _means(rows, given[:, model.channels[j]], bounds)
            for i, delay in enumerate(model.output_delays):
                read = ~np.isnan(episode.outputs[:, i])
                sources = in_steps(seconds[read] - delay, step)
                positions[i].append(first + sources.clip(0, end - first - 1))
                values[i].append(episode.outputs[read, i])
        return cls._joined(step, edges, drivers, positions, values)

    @classmethod
    def _joined(
        cls,
        step: float,
        edges: Ints,
        drivers: Floats,
        positions: list[list[Floats]],
        values: list[list[Floats]],
    ) -> Grid:
        return cls(
            step=step,
            edges=edges,
            drivers=drivers,
            positions=np.concatenate([part for output in positions for part in output]),
            values=np.concatenate([part for output in values for part in output]),
            groups=np.cumsum([0, *(sum(map(len, output)) for output in values)]),
        )

    def __len__(self) -> int:
        return len(self.drivers)

    def by_output(self) -> Iterator[slice]:
        """Where each output's readings are."""
        return map(slice, self.groups, self.groups[1:])

    def within(self, output: slice, start: int, stop: int) -> slice:
        """Where those of an output's readings are that lie from node `start` to `stop - 1`."""
        positions = self.positions[output]
        first, end = positions.searchsorted(start), positions.searchsorted(stop - 1, "right")
        return slice(output.start + first, output.start + end)

    def part(self, starts: Ints, stops: Ints) -> Grid:
        """Nodes `starts[i]:stops[i]`, each run as an episode."""
        edges = np.cumsum([0, *(stops - starts)])
        runs = list(zip(starts, stops, strict=True))
        kept = [[self.within(output, *run) for run in runs] for output in self.by_output()]
        shifts = edges[:-1] - starts
        return self._joined(
            self.step,
            edges,
            np.vstack([self.drivers[start:stop] for start, stop in runs]),
            [[self.positions[k] + s for k, s in zip(each, shifts, strict=True)] for each in kept],
            [[self.values[k] for k in each] for each in kept],
        )


def between(values: Floats, positions: Floats) -> Floats:
    """`values`, one a node, at positions that may have a fraction."""
    below = positions.astype(np.int64)
    above = np.minimum(below + 1, len(values) - 1)
    return np.asarray(values[below] + (positions - below) * (values[above] - values[below]))


def _means(changes: Floats, levels: Floats, bounds: Floats) -> Floats:
    """The mean, from each bound to the next, of a signal that takes `levels` at `changes`."""
    excess = levels - levels[0]  # keeps the running sum small
    area = np.concatenate([[0.0], np.cumsum(excess[:-1] * np.diff(changes))])
    row = np.maximum(changes.searchsorted(bounds, "right") - 1, 0)
    return np.asarray(levels[0] + np.diff(area[row] + (bounds - changes[row]) * excess[row]))
