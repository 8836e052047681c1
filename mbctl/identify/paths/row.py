"""One output's paths and noise, fitted together by maximum likelihood. Signals are scaled."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.objectives.bounded import Bounded
from mbctl.identify.objectives.noise import PRICE, Noise, NoiseFit
from mbctl.identify.objectives.whitening import Times
from mbctl.identify.paths.response import DEAD, GAIN, LAG, LEAD, NONE, SECOND, respond
from mbctl.system.timeline import Timeline

ABSENT = np.array([0.0, 0.0, NONE, NONE, 0.0])
SHORTEST_LAG = 0.2  # samples; a shorter one is over before the next reading
NOT_HELD = -0.5  # the dead time of a driver that moves evenly from row to row
LONGEST_DEAD_TIME = 200  # samples
# The prior on the logarithms of lags: their spread within an output, the usual share of the sum
# that a second lag is and the spread of that, and the share of an episode that few lags pass.
_ALIKE, _USUAL_SECOND, _SECOND_SPREAD, _SLOW = 0.7, -1.8, 1.0, -3.2


@dataclass(frozen=True, kw_only=True, eq=False)
class Row:
    """An output is `level` plus its paths' responses, or the integral of that."""

    paths: Floats  # (drivers, 5), as in `response.py`
    level: float
    integrates: bool
    noise: Noise
    at_rest: bool = True  # as each episode begins; or else the paths are in mid-swing
    criterion: float = np.inf  # minus twice the log-likelihood, plus the price of the structure

    def with_path(self, driver: int, path: Floats) -> Row:
        paths = self.paths.copy()
        paths[driver] = path
        return replace(self, paths=paths)

    @property
    def present(self) -> Bools:
        return np.asarray(self.paths[:, : LEAD + 1].any(1))

    @property
    def used(self) -> Bools:
        """(drivers, 5): the numbers that the structure has."""
        used = self.paths != ABSENT
        used[:, GAIN], used[:, DEAD] = True, ~np.isin(self.paths[:, DEAD], (0, NOT_HELD))
        return np.asarray(used & self.present[:, None])

    def is_instant(self, driver: int) -> bool:
        _, lead, lag, second, _ = self.paths[driver]
        return not self.integrates and bool(lag == NONE or (lead and second == NONE))

    @property
    def typical_lag(self) -> float:
        sizes = np.abs(self.paths[:, GAIN])
        lags = np.exp(self.paths[:, LAG]) + self.paths[:, DEAD].clip(0)
        return max(float(sizes @ lags / sizes.sum()), 1.0) if sizes.any() else 1.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Allowed:
    """What is known of one output's paths. Equal bounds fix a number."""

    lower: Floats  # (drivers, 5)
    upper: Floats
    required: Bools  # by driver: its path is not zero
    instant: Bools  # by driver: the output may answer it within the same row
    integrates: bool | None
    integrator_cost: int  # in parameters

    @property
    def possible(self) -> Bools:
        """By driver: its path need not be zero."""
        return np.asarray((self.lower[:, GAIN] != 0) | (self.upper[:, GAIN] != 0))


class RowFit:
    """Fits rows to one output of a timeline whose signals are scaled, and whose time is samples."""

    def __init__(self, timeline: Timeline, output: int, allowed: Allowed) -> None:
        self.timeline, self.allowed = timeline, allowed
        self.drivers = [replace(timeline, drivers=u[:, None].copy()) for u in timeline.drivers.T]
        self.read = np.flatnonzero(~np.isnan(timeline.outputs[:, output]))
        self.readings, time = timeline.outputs[self.read, output], timeline.time
        self._episode = episode = timeline.edges.searchsorted(self.read, "right") - 1
        self.noise = NoiseFit(Times.of(time[self.read], episode))
        self._age = time[self.read] - time[timeline.edges[episode]]
        self._slow = np.log(self._age.max() + 1) + _SLOW
        self._columns = lru_cache(2 * len(self.drivers) + 8)(self._computed)

    def columns(self, driver: int, path: Floats, row: Row) -> Floats:
        """As `respond` gives them for a path of such a `row`, at the readings."""
        return self._columns(driver, path.tobytes(), row.integrates, row.at_rest)

    def _computed(self, driver: int, path: bytes, integrates: bool, at_rest: bool) -> Floats:
        columns = respond(self.drivers[driver], np.frombuffer(path).copy(), integrates, at_rest)
        return np.asarray(columns if len(self.read) == len(columns) else columns[self.read])

    def level_column(self, row: Row) -> Floats:
        return np.asarray(self._age) if row.integrates else np.ones(len(self.read))

    def errors(self, row: Row) -> Floats:
        """The free run less the readings."""
        errors = row.level * self.level_column(row) - self.readings
        for j in np.flatnonzero(row.present).tolist():
            columns, path = self.columns(j, row.paths[j], row), row.paths[j]
            errors += path[GAIN] * columns[:, GAIN] + path[LEAD] * columns[:, LEAD]
        return np.asarray(errors)

    def centred(self, row: Row) -> Row:
        """With the load's mean over the log in the level. The likelihood hardly tells the two."""
        if not row.noise.is_loaded:
            return row
        column = self.level_column(row)
        if row.integrates:  # each episode begins where it likes
            means = np.bincount(self._episode, column) / np.bincount(self._episode).clip(1)
            column = column - means[self._episode]
        return replace(
            row, level=row.level - float(column @ self.errors(row) / (column @ column or 1))
        )

    def jacobian(self, row: Row, free: Bools) -> Floats:
        """Of `errors`, in the paths' `free` numbers and then in the level."""
        parts = [
            self.columns(j, row.paths[j], row)[:, free[j]]
            for j in np.flatnonzero(free.any(1)).tolist()
        ]
        return np.column_stack([*parts, self.level_column(row)])

    def free(self, row: Row) -> Bools:
        return np.asarray(row.used & (self.allowed.lower < self.allowed.upper))

    def innovations(self, row: Row) -> Floats:
        """Standardised to the sensor's variance."""
        return self.noise.whitening(row.noise)(self.errors(row)[:, None])[:, 0]

    def fitted(self, row: Row, only: Collection[int] | None = None, iterations: int = 30) -> Row:
        """`row` with its best numbers. With `only`, other drivers' paths keep their shapes."""
        allowed = self.allowed
        fixed = row.present[:, None] & (allowed.lower == allowed.upper)
        row = replace(row, paths=np.where(fixed, allowed.lower, row.paths))
        free = self.free(row)
        if only is not None:
            free[np.delete(np.arange(len(free)), list(only)), LEAD:] = False
        upper = allowed.upper.copy()
        if row.integrates and allowed.integrates is None:  # the log must show the ramp itself
            upper[:, LAG] = upper[:, LAG].clip(max=max(self._slow, 0.0))
        count, noisy = free.sum(), np.flatnonzero(row.noise.free).tolist()

        @lru_cache(2)
        def evaluated(key: bytes) -> tuple[Row, Floats, Floats]:
            values, paths = np.frombuffer(key), row.paths.copy()
            paths[free] = values[:count]
            noise = row.noise.changed(dict(zip(noisy, values[count + 1 :], strict=True)))
            at = replace(row, paths=paths, level=values[count], noise=noise)
            errors = self.errors(at)
            return at, errors, self.noise.residuals(noise, errors)

        start = np.concatenate([row.paths[free], [row.level], row.noise.values[noisy]])

        def prior(values: Floats) -> tuple[Floats, Floats]:
            surprise, pull = self.prior(evaluated(values.tobytes())[0])
            padded = np.zeros((len(pull), len(values)))
            padded[:, :count] = pull[:, free.ravel()]
            return surprise, padded

        def jacobian(values: Floats) -> Floats:
            at, errors, residuals = evaluated(values.tobytes())
            whitening = self.noise.whitening(at.noise)
            plant = np.zeros((len(residuals), count + 1))
            plant[:-1] = whitening(self.jacobian(at, free)) * whitening.volume
            return np.column_stack([plant, *self.noise.jacobian(at.noise, errors, residuals)])

        problem = Bounded(
            lambda values: evaluated(values.tobytes())[2],
            jacobian,
            np.concatenate([allowed.lower[free], [-np.inf], self.noise.lower[noisy]]),
            np.concatenate([upper[free], [np.inf], self.noise.upper(row.noise)[noisy]]),
            prior,
        )
        values, cost = problem.solve(start, iterations)
        best = evaluated(values.tobytes())[0]
        return replace(best, criterion=len(self.read) * float(np.log(cost)) + self._price(best))

    def calm(self, row: Row) -> Row:
        """The best row of these paths that has no shocks, and so needs a load in their place."""
        noise = replace(row.noise, shocks=np.zeros_like(row.noise.shocks))
        return self.fitted(
            replace(row, noise=self.noise.with_other_load(noise, self.errors(row))[0])
        )

    def prior(self, row: Row) -> tuple[Floats, Floats]:
        """Quantities that are usually within 1 of 0, and their Jacobian in the paths' numbers.

        An output's lags are alike and short against the log, and a second lag is some way below
        the sum. On a rich log that hardly matters. On a poor one it keeps a path from growing a
        slow tail to fit a drift.
        """
        paths, places = row.paths, 5 * np.arange(len(row.paths))
        lags, seconds = (np.flatnonzero(paths[:, each] > NONE) for each in (LAG, SECOND))
        count, mean = len(lags), paths[lags, LAG].mean() if len(lags) else self._slow
        pull = np.zeros((count + len(seconds) + 1, paths.size))
        pull[:count, places[lags] + LAG] = (np.eye(count) - 1 / max(count, 1)) / _ALIKE
        own = count + np.arange(len(seconds))
        pull[own, places[seconds] + SECOND] = 1 / _SECOND_SPREAD
        pull[own, places[seconds] + LAG] = -1 / _SECOND_SPREAD
        pull[-1, places[lags] + LAG] = (mean > self._slow) / _ALIKE / max(count, 1)
        shares = paths[seconds, SECOND] - paths[seconds, LAG] - _USUAL_SECOND
        slow = [max(mean - self._slow, 0) / _ALIKE]
        return np.concatenate(
            [(paths[lags, LAG] - mean) / _ALIKE, shares / _SECOND_SPREAD, slow]
        ), pull

    def _price(self, row: Row) -> float:
        """A path, which is picked from many, and a lead each count for one parameter more."""
        chosen = np.count_nonzero(row.present & ~self.allowed.required)
        bold = row.used[:, LEAD].sum() + row.integrates * self.allowed.integrator_cost
        return float(PRICE * (self.free(row).sum() + chosen + bold) + row.noise.price)
