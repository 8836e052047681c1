"""The arithmetic of dead times. A delayed driver acts on a step through its mean over that step.

`delayed_means` gives that mean on any times, and `Taps` at a fixed period.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.kernel.jit import lean
from mbctl.kernel.ops import Ops, Vector

LONGEST_DELAY = 2000  # samples


class Taps(NamedTuple):
    """Delayed copies of signals, from one shift register for each signal.

    With s the signal `source[c]`, tap c gives at sample k

        (1 - fraction[c]) s[k - whole[c]] + fraction[c] s[k - whole[c] - 1].
    """

    source: Ints  # by tap
    whole: Ints
    fraction: Floats
    lengths: Ints  # by signal: how many past values its latest tap needs

    @classmethod
    def of(cls, delays: Floats, dt: float, source: Ints, signals: int) -> Taps:
        # A negative delay stands for an input that was not held in the log. A controller holds it.
        samples = np.round(np.maximum(delays, 0) / dt, 9)
        if samples.max(initial=0) > LONGEST_DELAY:
            raise InputError(f"a dead time is over {LONGEST_DELAY} samples of {dt:g} s: raise dt")
        whole = np.floor(samples).astype(np.int64)
        lengths = np.zeros(signals, np.int64)
        np.maximum.at(lengths, source, np.ceil(samples).astype(np.int64))
        return cls(source, whole, samples - whole, lengths)

    @property
    def size(self) -> int:
        """The length of `past`: the kept values of each signal in turn, newest first."""
        return int(self.lengths.sum())

    def delayed(self, ops: Ops, now: Vector, past: Vector) -> Vector:
        """Each tap's value, given each signal's value `now`."""
        if not self.size:
            return ops.take(now, self.source)
        both = ops.concat([now, past])
        newer = ops.take(both, self._positions(self.source, self.whole))
        older = ops.take(both, self._positions(self.source, self.whole + (self.fraction > 0)))
        return newer + ops.constant(self.fraction) * (older - newer)

    def shifted(self, ops: Ops, now: Vector, past: Vector) -> Vector:
        """`past` one sample later."""
        signals = np.arange(len(self.lengths)).repeat(self.lengths)
        ages = np.arange(self.size) - (self.lengths.cumsum() - self.lengths)[signals]
        return ops.take(ops.concat([now, past]), self._positions(signals, ages))

    def _positions(self, signals: Ints, ages: Ints) -> Ints:
        """Where these values are in (now, past)."""
        starts = len(self.lengths) + self.lengths.cumsum() - self.lengths
        return np.where(ages > 0, starts[signals] + ages - 1, signals)


@lean
def read_taps(taps: Taps, history: Floats, age: int, out: Floats) -> None:
    """Fill row r of `out` with the taps `age + r` samples ago. `history` is by (age, signal)."""
    for r in range(len(out)):
        for c in range(len(taps.source)):
            sent, j, fraction = age + r + taps.whole[c], taps.source[c], taps.fraction[c]
            newer, older = history[sent, j], history[sent + (fraction > 0), j]
            out[r, c] = newer + fraction * (older - newer)


class Steps(NamedTuple):
    """Episodes end to end, one row a step."""

    time: Floats  # rises within each episode
    step: Floats
    edges: Ints  # episode e is rows edges[e]:edges[e + 1]


@lean
def delayed_means(
    sent: Steps, u: Floats, onto: Steps, delays: Floats, means: Floats, derivatives: Floats
) -> None:
    """Fill in each column of u's mean over each of the steps `onto`, after its dead time.

    u is held over the steps `sent`, and before and after an episode too. If `derivatives` has rows,
    it gets those of the means in the dead times.
    """
    time = sent.time
    for episode in range(len(sent.edges) - 1):
        last = sent.edges[episode + 1] - 1
        for j in range(len(delays)):
            row = sent.edges[episode]  # the one in force just before the delayed step begins
            for k in range(onto.edges[episode], onto.edges[episode + 1]):
                begin, step = onto.time[k] - delays[j], onto.step[k]
                while row < last and time[row + 1] < begin - 1e-9 * step:
                    row += 1
                before, missed = u[row, j], 0.0
                while row < last and time[row + 1] < begin + (1 - 1e-9) * step:
                    row += 1
                    missed += (time[row] - begin) / step * (u[row, j] - u[row - 1, j])
                means[k, j] = u[row, j] - missed
                if len(derivatives):
                    derivatives[k, j] = (before - u[row, j]) / step


@lean
def find_sources(steps: Steps, delays: Floats, rows: Ints, weights: Floats) -> None:
    """Fill in the row during which each delayed reading left the plant, and how far along."""
    time, step, edges = steps
    for episode in range(len(edges) - 1):
        for i in range(len(delays)):
            row = edges[episode]
            for k in range(edges[episode], edges[episode + 1]):
                while row < k and time[row + 1] <= time[k] - delays[i]:
                    row += 1
                rows[k, i] = row
                weights[k, i] = max(time[k] - delays[i] - time[row], 0.0) / step[row]
