"""What the inputs themselves say of a log: whether they answer the outputs, and how they vary."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import lstsq
from scipy.optimize import minimize_scalar

from mbctl.arrays import Bools, Floats
from mbctl.identify.prepare.data import Data
from mbctl.system.timeline import held

_ROWS = 8000
_LAGS = 4
_OWN_LAGS, _MOST_PAST = (
    32,
    300,
)  # with fewer, an output tells of a multisine's past, and so its future
_FEEDBACK = 0.1  # of what the drivers' past leaves open in an input, explained by the outputs' past
_SUSPECT, _LAW = 0.3, 0.9  # of the same, explained with the outputs of the same row
_REMEMBERS = 0.7  # of an input's variance, left open by the drivers' past
_NEARLY_ALL = 0.98  # of a variance
_WINDOWS = np.unique(np.geomspace(1, 257, 22).round().astype(int))


@dataclass(frozen=True, kw_only=True, eq=False)
class Excitation:
    """Each array is by driver."""

    feedback: Bools  # an input that answers the outputs
    blind: Bools  # and does nothing else
    suspect: Bools  # an input that either answers an output within the row, or is answered by one
    sine: Bools  # an input that is a single sine
    together: tuple[tuple[int, ...], ...]  # groups of drivers of which each follows from the rest

    @classmethod
    def of(cls, data: Data, *, feedthrough: bool = False) -> Excitation:
        """With `feedthrough`, the outputs are known to answer the inputs within a row."""
        data = data.sample(_ROWS)
        inputs = data.moved & (np.arange(len(data.moved)) < len(data.signals.inputs))
        granger, same_row, wholly = _feedback(data)
        same_row *= inputs & (not feedthrough)
        law = same_row > _LAW
        sine = [wanted and _is_one_sine(data, j) for j, wanted in enumerate(inputs)]
        return cls(
            feedback=granger & inputs | law,
            blind=law & (wholly > _NEARLY_ALL),
            suspect=same_row > _SUSPECT,
            sine=np.array(sine, bool),
            together=_together(data),
        )


def past(signals: Floats, most: int, singly: int = _LAGS) -> Floats:
    """(rows, up to `most`): the rows before, at first `singly` and then in ever longer sums."""
    lags = np.union1d(np.arange(1, singly + 2), _WINDOWS)[: most // max(signals.shape[1], 1) + 2]
    sums = np.vstack([np.zeros((lags[-1], signals.shape[1])), signals.cumsum(0)])
    ends = [sums[lags[-1] - lag :][: len(signals)] for lag in lags]
    return np.hstack([near - far for near, far in pairwise(ends)])[:, :most]


def unexplained(columns: Floats, targets: Floats) -> Floats:
    """What regression on `columns` leaves of `targets`."""
    columns = columns / (np.linalg.norm(columns, axis=0) + 1e-300)
    weights = lstsq(columns, targets, 1e-10, check_finite=False, lapack_driver="gelsy")[0]
    return np.asarray(targets - columns @ weights)


def _feedback(data: Data) -> tuple[Bools, Floats, Floats]:
    """Whether earlier outputs predict each driver; and what share of it those of the same row do.

    The first share leaves out the rows that are predicted worst, and the second does not.

    This is asked of the data, since a model that has inverted the controller leaves no residual.
    Earlier rows make Granger's test. A controller that nothing else excites fails that test,
    because its own past holds all that the outputs' does. It shows in the same row, as an instant
    plant would. But it moves at most rows and remembers, which steps and white noise do not.
    """
    u, y, age = data.scaled.drivers, np.nan_to_num(held(data.scaled.outputs)), data.timeline.age
    granger, (same_row, wholly) = np.zeros(u.shape[1], bool), np.zeros((2, u.shape[1]))
    rows = np.flatnonzero(
        (age >= min(_OWN_LAGS, data.everything.longest // 4)) & (np.roll(age, -1) > 0)
    )
    own = np.column_stack([np.ones(len(u)), past(u, min(len(rows) // 5, _MOST_PAST), _OWN_LAGS)])[
        rows
    ]
    earlier = past(y, _LAGS * y.shape[1])[rows]
    if len(rows) < 3 * (own.shape[1] + earlier.shape[1] + y.shape[1]):
        return granger, same_row, wholly
    by_chance = (3 * earlier.shape[1] + 25) / (len(rows) - own.shape[1])
    left = unexplained(own, np.hstack([u[rows], earlier, y[rows]]))
    moves, outputs = np.split(left, [u.shape[1]], 1)
    for j, move in enumerate(moves.T):
        if np.mean(move**2) > 1e-12:
            granger[j] = _share(outputs[:, : earlier.shape[1]], move) > max(_FEEDBACK, by_chance)
            changes = np.abs(u[rows, j] - u[rows - 1, j])
            if np.median(changes) and np.mean(move**2) < _REMEMBERS * u[rows, j].var():
                # A few steps of the set point can outweigh all that the controller does between.
                calm = _calm(own, outputs, u[rows, j])
                rest = unexplained(own[calm], np.c_[move, outputs][calm])
                same_row[j] = _share(rest[:, 1:], rest[:, 0]) - by_chance / 4
                wholly[j] = _share(outputs, move)
    return granger, same_row, wholly


def _calm(own: Floats, outputs: Floats, target: Floats) -> Bools:
    misses = np.abs(unexplained(np.c_[own, outputs], target))
    return np.asarray(misses <= np.quantile(misses, 0.95))


def _share(columns: Floats, target: Floats) -> float:
    """Of the target's square that the columns explain."""
    return float(1 - np.sum(unexplained(columns, target) ** 2) / (target @ target + 1e-300))


def _is_one_sine(data: Data, driver: int) -> bool:
    """In each episode, of the frequency that the longest has, and with three periods in that."""
    timeline, longest = data.scaled, int(data.everything.lengths.argmax())
    episodes = np.split(np.c_[timeline.time, timeline.drivers[:, driver]], timeline.edges[1:-1])
    time, u = episodes[longest].T
    peak = int(np.abs(np.fft.rfft(u - u.mean())).argmax())

    def left(periods: float, parts: list[Floats]) -> float:
        waves = [np.exp(2j * np.pi * periods * part[:, 0] / np.ptp(time)) for part in parts]
        columns = (np.c_[np.ones(len(wave)), wave.real, wave.imag] for wave in waves)
        squares = (unexplained(c, p[:, 1]) ** 2 for c, p in zip(columns, parts, strict=True))
        return float(sum(map(np.sum, squares)))

    if peak < 3:
        return False
    alone = episodes[longest : longest + 1]
    best = minimize_scalar(left, bounds=(peak - 0.7, peak + 0.7), args=(alone,))
    whole = sum(len(part) * part[:, 1].var() for part in episodes)
    return bool(left(best.x, episodes) < (1 - _NEARLY_ALL) * whole)


def _together(data: Data) -> tuple[tuple[int, ...], ...]:
    moved, groups = np.flatnonzero(data.moved), list[tuple[int, ...]]()
    u = data.scaled.drivers - data.scaled.drivers.mean(0)
    for j in moved.tolist() if len(moved) > 1 else ():
        others = moved[moved != j]
        if not any(j in group for group in groups) and _share(u[:, others], u[:, j]) > _NEARLY_ALL:
            sizes = np.abs(np.linalg.lstsq(u[:, others], u[:, j], rcond=1e-9)[0])
            groups.append(tuple(sorted([j, *others[sizes > 0.2 * sizes.max()].tolist()])))
    return tuple(groups)
