"""Parts of a timeline to train or to score on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Bools, Ints
from mbctl.system.segments import Segments
from mbctl.system.timeline import Timeline, ranges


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
        inside = np.zeros(rows, bool)
        inside[ranges(self.starts, self.stops)] = True
        return inside

    @property
    def lengths(self) -> Ints:
        return self.stops - self.starts

    @property
    def longest(self) -> int:
        return int(self.lengths.max())

    def cut(self, length: int) -> Stretches:
        """Each run in equal parts of about `length` rows."""
        sizes = self.lengths
        parts = np.maximum(np.round(sizes / length), 1).astype(np.int64)
        run = np.arange(len(sizes)).repeat(parts)
        part = ranges(np.zeros_like(parts), parts)
        starts, stops = (self.starts[run] + sizes[run] * (part + i) // parts[run] for i in (0, 1))
        return Stretches(starts, stops)

    def segments(self, timeline: Timeline) -> Segments:
        return Segments(timeline, self.starts, self.stops)


@dataclass(frozen=True, eq=False)
class Fold:
    train: Stretches
    held_out: Stretches
