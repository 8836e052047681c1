"""Stretches of a timeline that are each run from a state of their own, and their readings."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.system.timeline import Timeline, ranges


@dataclass(frozen=True, eq=False)
class Readings:
    """One entry a reading, in order of node. It lies `weight` of the way to the next node."""

    row: Ints  # of the timeline, where it was read
    node: Ints
    output: Ints
    weight: Floats
    value: Floats


@dataclass(frozen=True, eq=False)
class Arrivals:
    """The channels at each node, after their dead times."""

    means: Floats  # over the step
    derivatives: Floats  # of those, in the dead time


class Segments:
    """Segment s owns rows `starts[s]:stops[s]`.

    Its nodes are those rows and, within the episode, the next, which a delayed reading may need.
    A fit makes many runs with the same dead times, so what follows from the last ones is kept.
    """

    def __init__(self, timeline: Timeline, starts: Ints, stops: Ints) -> None:
        self.timeline, self.starts, self.stops = timeline, starts, stops
        goes_on = timeline.edges[timeline.edges.searchsorted(stops)] != stops
        lengths = stops - starts + goes_on
        self.edges = np.concatenate([[0], np.cumsum(lengths)])  # of each segment's nodes
        self.segment = np.arange(len(starts)).repeat(lengths)  # of each node
        self.rows = ranges(starts, starts + lengths)  # of each node
        self.steps = timeline.step[self.rows]
        owned = np.flatnonzero(self.rows < stops[self.segment])
        self.node = np.full(len(timeline), -1)  # of each row
        self.node[self.rows[owned]] = owned
        self._readings: tuple[bytes, Readings] | None = None
        self._arrivals: tuple[bytes, Arrivals] | None = None

    @classmethod
    def cut_at(cls, timeline: Timeline, rows: Ints) -> Segments:
        """Cover the timeline, starting anew at each episode and at each of `rows`."""
        bounds = np.union1d(timeline.edges, rows).astype(np.int64)
        return cls(timeline, bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def arrivals(self, delays: Floats, channels: Ints) -> Arrivals:
        key = delays.tobytes() + channels.tobytes()
        kept = self._arrivals  # read once: Dask's threads may share these segments
        if kept is None or kept[0] != key:
            means, derivatives = self.timeline.arrived(delays, channels)
            kept = key, Arrivals(means.take(self.rows, 0), derivatives.take(self.rows, 0))
            self._arrivals = kept
        return kept[1]

    def readings(self, delays: Floats) -> Readings:
        """The readings that left the plant within the segments, given the outputs' dead times."""
        kept = self._readings
        if kept is None or kept[0] != delays.tobytes():
            sources, weights = self.timeline.sources(delays)
            nodes, values = self.node[sources], self.timeline.outputs
            rows, outputs = np.nonzero(~np.isnan(values) & (nodes >= 0))
            order = np.argsort(nodes[rows, outputs], kind="stable")
            at = rows[order], outputs[order]
            kept = delays.tobytes(), Readings(at[0], nodes[at], at[1], weights[at], values[at])
            self._readings = kept
        return kept[1]
