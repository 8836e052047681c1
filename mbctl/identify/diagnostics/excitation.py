"""What the inputs themselves say of a log: whether they answer the outputs, and how they vary."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import lstsq
from scipy.ndimage import uniform_filter1d
from scipy.optimize import minimize_scalar

from mbctl.arrays import Bools, Floats
from mbctl.identify.prepare.data import Data
from mbctl.system.timeline import held

_ROWS = 8000
_LAGS = 4
_OWN_LAGS = 32  # with fewer, an output tells of a multisine's past, and so its future
_MOST_PAST = 300
# Shares of what the drivers' past leaves open in an input. The outputs' past explains the first,
# and with the outputs of the same row, the second makes a law and the third leaves nothing else.
_GRANGER, _LAW, _BLIND = 0.03, 0.3, 0.94
_OFTEN = 0.3  # of the rows
_REMEMBERS = 0.7  # of an input's variance, left open by the drivers' past
_NEARLY_ALL = 0.98  # of a variance
_WINDOWS = np.unique(np.geomspace(1, 257, 22).round().astype(int))


@dataclass(frozen=True, kw_only=True, eq=False)
class Excitation:
    """Each array is by driver."""

    feedback: Bools  # an input that answers the outputs
    blind: Bools  # and does nothing else
    sine: Bools  # an input that is a single sine
    together: dict[tuple[int, ...], float]  # drivers, and the share of one that the rest explain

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
            blind=law & (wholly > _BLIND),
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
    """Whether earlier outputs predict each driver, and the two shares of it that a law explains.

    This is asked of the data, since a model that has inverted the controller leaves no residual.
    Earlier rows make Granger's test. A controller that nothing else excites fails that test,
    because its own past holds all that the outputs' does. It shows in the same row, as an instant
    plant would. But it moves often and remembers, which steps and white noise do not.
    """
    u, y, age = data.scaled.drivers, np.nan_to_num(held(data.scaled.outputs)), data.timeline.age
    granger, shares = np.zeros(u.shape[1], bool), np.zeros((2, u.shape[1]))
    begun = age >= min(_OWN_LAGS, data.everything.longest // 4)
    rows = np.flatnonzero(begun & (np.roll(age, -1) > 0))
    own = np.c_[np.ones(len(u)), past(u, min(len(rows) // 5, _MOST_PAST), _OWN_LAGS)][rows]
    earlier = past(y, _LAGS * y.shape[1])[rows]
    fewest = 3 * (own.shape[1] + earlier.shape[1] + y.shape[1])
    if len(rows) < fewest:
        return granger, shares[0], shares[1]
    by_chance = (3 * earlier.shape[1] + 40) / (len(rows) - own.shape[1])
    left = unexplained(own, np.hstack([u[rows], earlier, y[rows]]))
    moves, outputs = np.split(left, [u.shape[1]], 1)
    for j in np.flatnonzero(np.mean(moves**2, 0) > 1e-12):
        move, level = moves[:, j], u[rows, j]
        granger[j] = _share(outputs[:, : earlier.shape[1]], move) > max(_GRANGER, by_chance)
        within = (level > level.min()) & (level < level.max())  # a law ends at the input's limits
        is_often = within.sum() >= fewest * 2 / 3 and _moves_often((level - u[rows - 1, j])[within])
        if is_often and np.mean(move**2) < _REMEMBERS * level.var():
            shares[:, j] = _law(own[within], outputs[within], move[within]) - by_chance / 4
    return granger, shares[0], shares[1]


def _moves_often(changes: Floats) -> bool:
    """A change of one last digit stands for the several smaller ones that rounding hid."""
    sizes = np.abs(changes[changes != 0])
    last_digit = sizes < 1.5 * sizes.min(initial=np.inf)
    return bool(np.where(last_digit, 3, 1).sum() > _OFTEN * len(changes))


def _law(own: Floats, outputs: Floats, move: Floats) -> Floats:
    """The share of `move` that `outputs` explain beyond `own`: in the calmer rows, and in all.

    A few steps of the set point can outweigh all that the controller does between them.
    """
    misses = np.abs(unexplained(np.c_[own, outputs], move))
    choices = misses <= np.quantile(misses, 0.95), slice(None)
    rests = (unexplained(own[rows], np.c_[move, outputs][rows]) for rows in choices)
    return np.array([_share(rest[:, 1:], rest[:, 0]) for rest in rests])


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


def _together(data: Data) -> dict[tuple[int, ...], float]:
    """A driver may follow the others late or through a lag, as under ratio control."""
    moved, groups = np.flatnonzero(data.moved), dict[tuple[int, ...], float]()
    u = data.scaled.drivers - data.scaled.drivers.mean(0)
    lags = int(np.clip(min(len(u) // 20, _MOST_PAST) // max(len(moved), 1), 0, _OWN_LAGS // 2))
    u = uniform_filter1d(u, lags + 1, 0)  # the noise of a meter does not set two flows apart
    rows = np.flatnonzero(data.timeline.age >= min(lags, data.everything.longest // 4))
    recent = np.stack([u[np.maximum(rows - lag, 0)] for lag in range(lags + 1)], 2)

    def share(j: int, others: list[int]) -> float:
        return _share(recent[:, others].reshape(len(rows), -1), u[rows, j]) if others else 0.0

    rest = {j: [k for k in moved.tolist() if k != j] for j in moved.tolist()}
    shares = {j: share(j, others) for j, others in rest.items()}
    # A follower is explained better than its leader, so it speaks for its group.
    for j in sorted(shares, key=shares.__getitem__, reverse=True):
        others = rest[j]
        if not any(j in group for group in groups) and shares[j] > _NEARLY_ALL:
            for k in list(others):
                fewer = [each for each in others if each != k]
                others = fewer if share(j, fewer) > _NEARLY_ALL else others
            groups[tuple(sorted([j, *others]))] = share(j, others)
    return groups
