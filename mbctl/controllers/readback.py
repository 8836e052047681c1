"""Telling a bias in an input's readback from an actuator that is not where it was sent.

Rates count from the readback, so a bias would be added to the command at every sample. A real
actuator that is stuck or slow ends between where it was and where it was sent, and falls further
short the more it is asked to move. A bias stays the same whatever is asked. Where the loop has
settled, the two look alike: the bias is then taken off on trial, with moves kept within the rate
of the readback too. A stuck actuator ends the trial at once, as its mismatch grows.
"""

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.status import Flag
from mbctl.models.compiled.jit import lean

_NEGLIGIBLE, _SMALL = 1e-5, 0.1  # mismatches, in widths of the input's range
_SAME = 0.25  # of the mismatch, by which it may vary; twice that once it is taken for a bias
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
    unproven: Floats  # the bias while it is on trial, or 0
    origin: Floats  # the readback when that began; infinite once it has moved with the command
    astray: Floats  # readings in a row that were well above the command, or (negative) below
    run: Floats  # its length
    mean: Floats  # of its mismatches
    mismatches: Floats  # (2, inputs): its least and greatest
    asked: Floats  # the same, of the command less the readback before

    @classmethod
    def of(cls, limits: Floats, width: Floats, reach: Floats) -> "Readbacks":
        counts, extremes = np.zeros((7, len(width))), np.zeros((2, *limits.shape))
        return cls(limits.copy(), width.copy(), reach, *counts, *extremes)

    def reset(self) -> None:
        self.last[:] = np.nan
        self.bias[:] = self.unproven[:] = self.astray[:] = self.run[:] = 0


@lean
def compare(r: Readbacks, j: int, readback: float, command: float) -> int:
    """Update input j's `bias`, and return its flags."""
    mismatch, asked = readback - command, command - r.last[j]
    r.last[j] = readback
    if np.isnan(asked) or abs(mismatch) <= _NEGLIGIBLE * r.width[j]:
        r.run[j] = r.bias[j] = r.unproven[j] = r.astray[j] = 0.0
        return 0
    stale = r.run[j] >= _MEMORY and not r.bias[j]
    outside = not r.limits[0, j] <= command <= r.limits[1, j]
    same = (2 * _SAME if r.bias[j] else 1.0 if outside else _SAME) * abs(r.mean[j])
    if not r.run[j] or stale or abs(mismatch - r.mean[j]) > same:
        r.run[j] = r.bias[j] = r.unproven[j] = 0.0
        r.mismatches[0, j] = r.mismatches[1, j] = mismatch
    r.run[j] = min(r.run[j] + 1, _MEMORY)
    r.mean[j] += (mismatch - r.mean[j]) / r.run[j]
    if r.run[j] <= 2:  # what was asked first still depends on the readback before the run
        r.asked[0, j] = r.asked[1, j] = asked
    _widen(r.mismatches, j, mismatch)
    _widen(r.asked, j, asked)
    _judge(r, j, command, outside)
    if abs(readback - r.origin[j]) > abs(r.bias[j]) / 2:
        r.origin[j] = np.inf
    shown = r.bias[j] if not r.unproven[j] or np.isinf(r.origin[j]) else 0.0
    left = mismatch - shown
    if abs(left) <= min(_ASTRAY * r.width[j], r.reach[j] / 2) or left * r.astray[j] < 0:
        r.astray[j] = 0.0
    else:
        r.astray[j] += np.sign(left)
    if abs(r.astray[j]) >= _LONG:
        return Flag.NOT_FOLLOWING.value
    return Flag.BIASED.value if shown else 0


@lean
def _widen(extremes: Floats, j: int, value: float) -> None:
    extremes[0, j], extremes[1, j] = min(extremes[0, j], value), max(extremes[1, j], value)


@lean
def _judge(r: Readbacks, j: int, command: float, outside: bool) -> None:
    size, spread = abs(r.mean[j]), r.mismatches[1, j] - r.mismatches[0, j]
    if not r.bias[j]:
        agree = r.run[j] >= _FEWEST and (spread / size) ** (r.run[j] - 1) <= _CHANCE
        if not (agree or (outside and r.run[j] >= 2 * _FEWEST)):  # noise is no leave to run away
            return
        if size > _SMALL * r.width[j] and not outside:
            return  # a large one is believed until it drives the command out of its limits
    least, most, blur = r.asked[0, j], r.asked[1, j], 2 * spread + _NEGLIGIBLE * r.width[j]
    largest = max(most, -least)
    # Noise adds nothing to the distance that a readback covers. Inside the limits we can wait.
    margin = blur * (1 if outside else _FEWEST) / r.run[j]
    between = min(-most, 0.0) - margin <= r.mean[j] <= max(-least, 0.0) + margin
    if (r.bias[j] and not r.unproven[j]) or not between or most - least > blur * largest / size:
        r.bias[j], r.unproven[j] = r.mean[j], 0.0
    elif r.bias[j] or (largest < 0.99 * r.reach[j] and r.limits[0, j] < command < r.limits[1, j]):
        r.origin[j] = r.origin[j] if r.bias[j] else r.last[j]
        r.bias[j] = r.unproven[j] = min(max(r.mean[j], -r.reach[j]), r.reach[j])
