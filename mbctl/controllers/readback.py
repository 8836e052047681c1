"""Telling a readback's bias and noise from an actuator that is not where it was sent.

Rates count from the readback, so its errors would be added to the command at every sample. The
*mismatch* is the readback less the command, and what was *asked* is the command less the readback
before. For an actuator that falls short by the share `lag`, from 0 to 1,

    mismatch = (1 - lag) bias - lag asked + noise.

A bias is proven when no lag that fits the readings explains their mean. Where the loop has settled,
a bias and a stuck actuator look alike: the bias is then taken off on trial, with moves kept within
the rate of the readback too. A stuck actuator ends the trial at once, as its mismatch grows.
"""

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.status import Flag
from mbctl.models.compiled.jit import lean

_NEGLIGIBLE, _SMALL = 1e-5, 0.1  # mismatches, in widths of the input's range
_CHANCE = 1e-7  # that a true readback gives such evidence
_CHANCE_AT_LIMIT = 1e-5  # less evidence will do where the command is about to leave its limits
_FEWEST = 5  # readings that prove a bias; this doubles whenever one turns out false
_MEMORY = 100  # readings
_UNUSUAL, _SAME = 6.0, 0.5  # a new run starts beyond both: deviations; of the mean or a move
_CALM = 5  # readings in a row that change by under a tenth of a deviation: the run is out of date
_STUCK = 0.9  # a lag
_ASTRAY, _LONG = 0.01, 20  # widths (or half a move, if less) and readings: not following


class Readbacks(NamedTuple):
    """By input. A *run* is the readings since the mismatch last changed its ways."""

    limits: Floats  # (2, inputs)
    width: Floats
    reach: Floats  # in one sample
    last: Floats  # the readback, NaN before the first
    mismatch: Floats  # the last one
    bias: Floats  # 0 for none
    unproven: Floats  # the bias while it is on trial, or 0
    origin: Floats  # the readback when that began; infinite once it has moved with the command
    astray: Floats  # readings in a row that were well above the command, or (negative) below
    needed: Floats  # see _FEWEST
    calm: Floats  # see _CALM
    run: Floats  # its length, and then its moments
    mean: Floats
    variance: Floats
    asked_mean: Floats
    asked_variance: Floats
    covariance: Floats

    @classmethod
    def of(cls, limits: Floats, width: Floats, reach: Floats) -> "Readbacks":
        counts = np.zeros((len(cls._fields) - 3, len(width)))
        return cls(limits.copy(), width.copy(), reach, *counts)

    def reset(self) -> None:
        self.last[:], self.needed[:] = np.nan, _FEWEST
        self.bias[:] = self.unproven[:] = self.astray[:] = self.run[:] = 0


@lean
def has_dropped_out(r: Readbacks, j: int, readback: float, command: float) -> bool:
    """A broken wire or a lost connection reads exactly 0."""
    return readback == 0 and _is_outside(r, j, 0.0) and _is_jump(r, j, command)


@lean
def _is_jump(r: Readbacks, j: int, distance: float) -> bool:
    return bool(abs(distance) > r.reach[j] + _SMALL * r.width[j])


@lean
def applied(r: Readbacks, j: int, readback: float, command: float) -> tuple[float, int]:
    """Where input j is taken to be, and its flags."""
    mismatch, asked = readback - command, command - r.last[j]
    r.last[j] = readback
    margin = _NEGLIGIBLE * r.width[j]
    noisy = r.run[j] >= 2 * _FEWEST and abs(r.mismatch[j]) > margin  # so it may match by chance
    if np.isnan(asked) or (abs(mismatch) <= margin and (not noisy or _is_unusual(r, j, 0.0))):
        r.run[j] = r.bias[j] = r.unproven[j] = r.astray[j] = 0.0
        return readback, 0
    jumped = _is_jump(r, j, mismatch) and _is_jump(r, j, mismatch + asked)
    _observe(r, j, mismatch, asked)

    # The errors that a readback has always had must not carry the command out of its limits.
    lowest = min(r.limits[0, j], command) - r.reach[j]
    highest = max(r.limits[1, j], command) + r.reach[j]
    habitual = _is_habitual(r, j, command)
    pushed = habitual and not lowest - margin <= readback <= highest + margin
    _judge(r, j, command, pushed)
    position = readback - r.bias[j]
    if pushed and r.run[j]:
        position = min(max(position, lowest), highest)
    noise_alone = habitual and not _is_outside(r, j, command)
    jumped = jumped and not (habitual or r.bias[j])
    return position, _flags(r, j) | noise_alone * Flag.NOISY.value | jumped * Flag.JUMPED.value


@lean
def _is_habitual(r: Readbacks, j: int, command: float) -> bool:
    """Whether the run's mismatches agree too well to be unrelated jumps."""
    if r.run[j] < (r.needed[j] if r.needed[j] > _FEWEST and _is_outside(r, j, command) else 2):
        return False
    if _is_jump(r, j, r.mismatch[j] - r.mean[j]):
        return False
    scatter = np.sqrt(r.variance[j]) / r.width[j]
    return bool(scatter < _SMALL and (2 * scatter) ** (r.run[j] - 1) <= _CHANCE_AT_LIMIT)


@lean
def _is_outside(r: Readbacks, j: int, command: float) -> bool:
    return not r.limits[0, j] <= command <= r.limits[1, j]


@lean
def _is_unusual(r: Readbacks, j: int, mismatch: float) -> bool:
    if not r.run[j]:
        return True
    noise = _UNUSUAL * np.sqrt(r.variance[j]) * (1 + 4 / r.run[j])  # a short run underrates it
    size = min(abs(r.mean[j]), r.reach[j]) if r.bias[j] else abs(r.mean[j])
    return bool(abs(mismatch - r.mean[j]) > max(noise, _SAME * size))


@lean
def _observe(r: Readbacks, j: int, mismatch: float, asked: float) -> None:
    """Add a reading to the run's moments, or start a new run with it."""
    quiet = 100 * (mismatch - r.mismatch[j]) ** 2 < r.variance[j]
    r.mismatch[j], r.calm[j] = mismatch, r.calm[j] + 1 if quiet else 0.0
    if r.calm[j] >= _CALM and r.bias[j] and not r.unproven[j]:
        r.run[j], r.mean[j], r.variance[j], r.calm[j] = _FEWEST, mismatch, 0.0, 0.0
    elif r.calm[j] >= _CALM or _is_unusual(r, j, mismatch):
        _forget(r, j)
    r.run[j] = min(r.run[j] + 1, _MEMORY)
    share, off, asked_off = 1 / r.run[j], mismatch - r.mean[j], asked - r.asked_mean[j]
    r.mean[j] += share * off
    r.variance[j] = (1 - share) * (r.variance[j] + share * off**2)
    r.asked_mean[j] += share * asked_off
    r.asked_variance[j] = (1 - share) * (r.asked_variance[j] + share * asked_off**2)
    r.covariance[j] = (1 - share) * (r.covariance[j] + share * off * asked_off)


@lean
def _forget(r: Readbacks, j: int) -> None:
    if r.bias[j] and not r.unproven[j]:
        r.needed[j] = min(2 * r.needed[j], _MEMORY)
    r.run[j] = r.bias[j] = r.unproven[j] = r.calm[j] = 0.0


@lean
def _judge(r: Readbacks, j: int, command: float, pushed: bool) -> None:
    """Decide from the run whether there is a bias."""
    count, mean, asked = r.run[j], r.mean[j], r.asked_mean[j]
    if count < (2 if pushed else r.needed[j]) and not r.bias[j]:
        return
    least_lag, most_lag, doubt = _lags(r, j)
    proven = bool(r.bias[j] and not r.unproven[j])
    if least_lag > _STUCK:
        _forget(r, j)
        return
    if pushed and _is_outside(r, j, command):
        doubt = 0.0  # there is no time to lose, and taking the bias off shows whether it was one
    if not r.bias[j] and abs(mean) <= doubt:
        return
    one, other = mean + least_lag * asked, mean + most_lag * asked
    explained = min(one, other) <= doubt and max(one, other) >= -doubt
    if proven or not explained or pushed:
        r.bias[j], r.unproven[j] = mean, 0.0
        return
    settled = abs(asked) < 0.99 * r.reach[j] and r.limits[0, j] < command < r.limits[1, j]
    if r.bias[j] or (settled and abs(mean) <= _SMALL * r.width[j]):
        r.origin[j] = r.origin[j] if r.bias[j] else r.last[j]
        r.bias[j] = r.unproven[j] = min(max(mean, -r.reach[j]), r.reach[j])


@lean
def _lags(r: Readbacks, j: int) -> tuple[float, float, float]:
    """The least and greatest lag that fit the run, and how far chance could move its mean."""
    floor = _NEGLIGIBLE * r.width[j]
    spread = r.asked_variance[j] + floor**2
    lag = min(max(-r.covariance[j] / spread, 0.0), 1.0)
    left = max(r.variance[j] + lag * (2 * r.covariance[j] + lag * r.asked_variance[j]), 0.0)
    free = max(r.run[j] - 2, 1.0)
    doubt = np.sqrt(left * (_CHANCE ** (-2 / free) - 1)) + floor  # the likelihood ratio's bound
    leeway = doubt / np.sqrt(spread)
    return max(lag - leeway, 0.0), min(lag + leeway, 1.0), doubt


@lean
def _flags(r: Readbacks, j: int) -> int:
    if abs(r.last[j] - r.origin[j]) > abs(r.bias[j]) / 2:
        r.origin[j] = np.inf
    shown = r.bias[j] if not r.unproven[j] or np.isinf(r.origin[j]) else 0.0
    left = r.mismatch[j] - shown
    if abs(left) <= min(_ASTRAY * r.width[j], r.reach[j] / 2) or left * r.astray[j] < 0:
        r.astray[j] = 0.0
    else:
        r.astray[j] += np.sign(left)
    if abs(r.astray[j]) >= _LONG:
        return Flag.NOT_FOLLOWING.value
    return Flag.BIASED.value if shown else 0
