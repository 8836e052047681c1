"""Telling a bias in an input's readback from an actuator that is not where it was sent.

Rates count from the readback, so a bias would be added to the command at every sample. A real
actuator that is stuck or slow ends between where it was and where it was sent, and falls further
short the more it is asked to move. A bias stays the same whatever is asked.
"""

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.status import Flag
from mbctl.models.compiled.jit import lean

_NEGLIGIBLE, _SMALL = 1e-5, 0.1  # mismatches, in widths of the input's range
_SAME = 0.25  # of the mismatch, by which it may vary
_FEWEST = 5  # readings that show a bias
_CHANCE = 1e-7  # that unrelated mismatches agree so well; so a noisy readback takes longer
_MEMORY = 30  # readings
_ASTRAY, _LONG = 0.01, 20  # widths (or half a move, if less) and readings: not following


class Readbacks(NamedTuple):
    """By input. A run is the readings since the mismatch, readback less command, last changed."""

    limits: Floats  # (2, inputs)
    width: Floats
    reach: Floats  # in one sample
    last: Floats  # the readback, NaN before the first
    bias: Floats  # 0 for none
    astray: Floats  # readings in a row that were well above the command, or (negative) below
    run: Floats  # its length
    mean: Floats  # of its mismatches
    mismatches: Floats  # (2, inputs): its least and greatest
    asked: Floats  # the same, of the command less the readback before

    @classmethod
    def of(cls, limits: Floats, width: Floats, reach: Floats) -> "Readbacks":
        counts, extremes = np.zeros((5, len(width))), np.zeros((2, *limits.shape))
        return cls(limits.copy(), width.copy(), reach, *counts, *extremes)

    def reset(self) -> None:
        self.last[:], self.bias[:], self.astray[:], self.run[:] = np.nan, 0, 0, 0


@lean
def compare(r: Readbacks, j: int, readback: float, command: float) -> int:
    """Update input j's `bias`, and return its flags."""
    mismatch, asked = readback - command, command - r.last[j]
    r.last[j] = readback
    if np.isnan(asked) or abs(mismatch) <= _NEGLIGIBLE * r.width[j]:
        r.run[j] = r.bias[j] = r.astray[j] = 0.0
        return 0
    stale = r.run[j] >= _MEMORY and not r.bias[j]
    if not r.run[j] or stale or abs(mismatch - r.mean[j]) > _SAME * abs(r.mean[j]):
        r.run[j] = r.bias[j] = 0.0
        r.mismatches[0, j] = r.mismatches[1, j] = mismatch
    r.run[j] = min(r.run[j] + 1, _MEMORY)
    r.mean[j] += (mismatch - r.mean[j]) / r.run[j]
    if r.run[j] <= 2:  # what was asked first still depends on the readback before the run
        r.asked[0, j] = r.asked[1, j] = asked
    _widen(r.mismatches, j, mismatch)
    _widen(r.asked, j, asked)
    if r.bias[j] or _is_bias(r, j, command):
        r.bias[j] = r.mean[j]
    left = mismatch - r.bias[j]
    if abs(left) <= min(_ASTRAY * r.width[j], r.reach[j] / 2) or left * r.astray[j] < 0:
        r.astray[j] = 0.0
    else:
        r.astray[j] += np.sign(left)
    if abs(r.astray[j]) >= _LONG:
        return Flag.NOT_FOLLOWING.value
    return Flag.BIASED.value if r.bias[j] else 0


@lean
def _widen(extremes: Floats, j: int, value: float) -> None:
    extremes[0, j], extremes[1, j] = min(extremes[0, j], value), max(extremes[1, j], value)


@lean
def _is_bias(r: Readbacks, j: int, command: float) -> bool:
    size, spread = abs(r.mean[j]), r.mismatches[1, j] - r.mismatches[0, j]
    if r.run[j] < _FEWEST or (spread / size) ** (r.run[j] - 1) > _CHANCE:
        return False
    if size > _SMALL * r.width[j] and r.limits[0, j] <= command <= r.limits[1, j]:
        return False  # a large one is believed until it drives the command out of its limits
    least, most, blur = r.asked[0, j], r.asked[1, j], 2 * spread + _NEGLIGIBLE * r.width[j]
    if not min(-most, 0.0) - blur <= r.mean[j] <= max(-least, 0.0) + blur:
        return True  # it keeps passing the command, or backing away from it
    return bool(most - least > blur * max(most, -least) / size)
