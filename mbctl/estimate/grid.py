"""A timeline on regular steps. Readings keep their own times, which may lie between steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.log import Log, require_log
from mbctl.models.model import Model, require_model
from mbctl.system.delays import Steps, delayed_means
from mbctl.system.play import past_the_play
from mbctl.system.timeline import Timeline, ranges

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
        logged = Timeline.as_logged(log, step, model.driver_spread.centre)
        # Time is counted in steps from here on.
        sent = logged.steps._replace(time=in_steps(logged.time, step))
        ages = ranges(0 * edges[1:], np.diff(edges)).astype(float)
        nodes = Steps(ages, np.ones(len(ages)), edges)
        drivers = np.empty((len(ages), len(model.channels)))
        channels = past_the_play(logged, model.play).drivers.take(model.channels, 1)
        delayed_means(sent, channels, nodes, model.driver_delays / step, drivers, drivers[:0])
        outputs, rows = np.nonzero(~np.isnan(logged.outputs.T))
        episodes = logged.edges.searchsorted(rows, "right") - 1
        sources = in_steps(logged.time[rows] - model.output_delays[outputs], step)
        return cls(
            step=step,
            edges=edges,
            drivers=drivers,
            positions=edges[episodes] + sources.clip(0, np.diff(edges)[episodes] - 1),
            values=logged.outputs[rows, outputs],
            groups=outputs.searchsorted(np.arange(model.sizes[2] + 1)),
        )

    def __len__(self) -> int:
        return len(self.drivers)

    def by_output(self) -> Iterator[slice]:
        """Where each output's readings are."""
        return map(slice, self.groups, self.groups[1:])

    def part(self, starts: Ints, stops: Ints) -> Grid:
        """Nodes `starts[i]:stops[i]`, each run as an episode."""
        edges = np.cumsum([0, *(stops - starts)])
        outputs = [(own.start, self.positions[own]) for own in self.by_output()]
        firsts = np.array([first + each.searchsorted(starts) for first, each in outputs])
        ends = np.array([first + each.searchsorted(stops - 1, "right") for first, each in outputs])
        kept, counts = ranges(firsts.ravel(), ends.ravel()), ends - firsts
        shifts = np.tile(edges[:-1] - starts, len(counts)).repeat(counts.ravel())
        return Grid(
            step=self.step,
            edges=edges,
            drivers=self.drivers[ranges(starts, stops)],
            positions=self.positions[kept] + shifts,
            values=self.values[kept],
            groups=np.cumsum([0, *counts.sum(1)]),
        )


def between(values: Floats, positions: Floats) -> Floats:
    """`values`, one a node, at positions that may have a fraction."""
    below = positions.astype(np.int64)
    above = np.minimum(below + 1, len(values) - 1)
    return np.asarray(values[below] + (positions - below) * (values[above] - values[below]))
