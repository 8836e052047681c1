"""A log laid out on a model's steps: gaps filled with steps, drivers held, dead times applied."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.log import Episode, Log
from mbctl.logs.signals import Signals
from mbctl.system.delays import Steps, delayed_means, find_sources

MOST_STEPS = 20_000_000


def step_counts(intervals: Floats, dt: float, continuous: bool) -> Floats:
    """How many of a model's steps cover each interval."""
    ratios = intervals / dt
    if continuous:
        return np.maximum(np.ceil(ratios - 0.25), 1)  # jitter stretches a step, and adds none
    counts = np.maximum(np.round(ratios), 1)
    if (off := np.abs(ratios - counts) > 0.1).any():
        raise InputError(
            f"this model is a map over {dt:g} s, so it cannot step by {intervals[off][0]:g} s: "
            "periods must be whole multiples"
        )
    return counts


def ranges(starts: Ints, stops: Ints) -> Ints:
    """`range(starts[i], stops[i])` for each i, end to end."""
    lengths = stops - starts
    return np.asarray(np.arange(lengths.sum()) + (stops - lengths.cumsum()).repeat(lengths))


def held(values: Floats) -> Floats:
    """Fill each NaN with the last reading in its column, or with the first if there is none."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    rows = np.where(missing, missing.argmin(0), np.arange(len(values))[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(rows, 0), 0)


def held_drivers(episode: Episode, signals: Signals, usual: Floats | float) -> Floats:
    """The drivers in force at each row. An episode of one row may lack some: they are `usual`."""
    missing = np.isnan(episode.drivers)
    if not missing.any():
        return episode.drivers
    if (unread := missing.all(0)).any() and len(episode) > 1:
        name = signals.drivers[unread.argmax()]
        raise InputError(f"{name!r} has no reading in episode {episode.label}")
    return np.where(unread, usual, held(episode.drivers))


@dataclass(frozen=True, kw_only=True, eq=False)
class Timeline:
    """All episodes end to end, one row a step."""

    time: Floats  # rises within each episode
    step: Floats  # to the next row; the usual one after an episode's last
    drivers: Floats  # with no NaN
    outputs: Floats
    edges: Ints  # episode e is rows edges[e]:edges[e + 1]
    log_rows: Ints  # where the log's own rows are

    @classmethod
    def as_logged(cls, log: Log, dt: float, usual: Floats | float = 0.0) -> Timeline:
        """One step from each of the log's rows to the next. `usual` is as in `held_drivers`."""
        time = np.concatenate([episode.time - episode.time[0] for episode in log.episodes])
        edges = np.cumsum([0, *map(len, log.episodes)])
        step = np.diff(time, append=0.0)
        step[edges[1:] - 1] = dt
        return cls(
            time=time,
            step=step,
            drivers=np.vstack([held_drivers(each, log.signals, usual) for each in log.episodes]),
            outputs=np.vstack([episode.outputs for episode in log.episodes]),
            edges=edges,
            log_rows=np.arange(len(time)),
        )

    @classmethod
    def of(cls, log: Log, dt: float, continuous: bool = True) -> Timeline:
        """With each gap between rows filled with steps of about `dt`."""
        logged = cls.as_logged(log, dt)
        needed = step_counts(logged.step, dt, continuous)
        if needed.sum() > MOST_STEPS:
            raise InputError(
                f"the log spans {needed.sum():.3g} steps of {dt:g} s and the limit is "
                f"{MOST_STEPS:,}: check its time unit, or split it into episodes at long gaps"
            )
        counts = needed.astype(np.int64)
        bounds = np.concatenate([[0], np.cumsum(counts)])
        log_rows, step = bounds[:-1], (logged.step / counts).repeat(counts)
        outputs = np.full((bounds[-1], len(log.signals.outputs)), np.nan)
        outputs[log_rows] = logged.outputs
        return cls(
            time=logged.time.repeat(counts)
            + (np.arange(bounds[-1]) - log_rows.repeat(counts)) * step,
            step=step,
            drivers=logged.drivers.repeat(counts, 0),
            outputs=outputs,
            edges=bounds[logged.edges],
            log_rows=log_rows,
        )

    @classmethod
    def regular(cls, drivers: Floats, dt: float, outputs: int) -> Timeline:
        """One episode with a row every `dt`, and no readings."""
        rows = np.arange(len(drivers))
        return cls(
            time=rows.astype(float) * dt,
            step=np.full(len(rows), float(dt)),
            drivers=drivers,
            outputs=np.full((len(rows), outputs), np.nan),
            edges=np.array([0, len(rows)]),
            log_rows=rows,
        )

    def __len__(self) -> int:
        return len(self.time)

    @property
    def steps(self) -> Steps:
        return Steps(self.time, self.step, self.edges)

    @property
    def age(self) -> Ints:
        """Of each row: the steps since its episode began."""
        return np.arange(len(self)) - self.edges[:-1].repeat(np.diff(self.edges))

    def part(self, starts: Ints, stops: Ints) -> Timeline:
        """Rows `starts[i]:stops[i]`, each run as an episode."""
        rows = ranges(starts, stops)
        return Timeline(
            time=self.time[rows],
            step=self.step[rows],
            drivers=self.drivers[rows],
            outputs=self.outputs[rows],
            edges=np.concatenate([[0], np.cumsum(stops - starts)]),
            log_rows=np.flatnonzero(np.isin(rows, self.log_rows)),
        )

    def thinned(self, every: int) -> Timeline:
        """One step for each `every` steps: the drivers' mean, and the outputs where it begins."""
        rows = np.flatnonzero(self.age % every == 0)
        step = np.add.reduceat(self.step, rows)
        means = np.add.reduceat(self.drivers * self.step[:, None], rows) / step[:, None]
        return Timeline(
            time=self.time[rows],
            step=step,
            drivers=np.clip(means, self.drivers.min(0), self.drivers.max(0)),
            outputs=self.outputs[rows],
            edges=np.searchsorted(rows, self.edges),
            log_rows=np.flatnonzero(np.isin(rows, self.log_rows)),
        )

    def arrived(self, delays: Floats, channels: Ints | None = None) -> tuple[Floats, Floats]:
        """Each channel's mean over each step, after its dead time, and its derivative in that.

        By default each driver has one channel.
        """
        sent = self.drivers if channels is None else self.drivers.take(channels, 1)
        means, derivatives = np.empty_like(sent), np.empty_like(sent)
        delayed_means(self.steps, sent, self.steps, delays, means, derivatives)
        return means, derivatives

    def sources(self, delays: Floats) -> tuple[Ints, Floats]:
        """Each reading left the plant between a row and the next: that row, and how far along."""
        rows, weights = np.empty(self.outputs.shape, np.int64), np.empty(self.outputs.shape)
        find_sources(self.steps, delays, rows, weights)
        return rows, weights
