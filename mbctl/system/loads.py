"""Unmeasured loads: what drives a plant's outputs besides its drivers.

Each output carries a load w, which is white noise through a second-order lag:

    w' = v / lag,    v' = -v / lag - w / pace + noise

`pace` is the time over which a load fades, and `lag` the time that it takes to act. That covers a
slow drift, a random walk, a load that acts through the plant's own lag, and an oscillation.
"""

import cmath
from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats
from mbctl.kernel.jit import lean


@dataclass(frozen=True, kw_only=True, eq=False)
class Loads:
    """One entry an output, in its units and seconds."""

    intensity: Floats  # the variance that the noise adds to w in a second, once it has acted
    pace: Floats
    lag: Floats

    def change(self, seconds: Floats | float) -> Floats:
        """The standard deviation of each load's change over `seconds`."""
        spans = np.broadcast_to(np.asarray(seconds, float), self.pace.shape)
        kept = [transition(*each)[0] for each in zip(self.pace, self.lag, spans, strict=True)]
        return np.asarray(np.sqrt(self.intensity * self.pace * np.maximum(1 - np.array(kept), 0)))


@lean
def transition(pace: float, lag: float, h: float) -> tuple[float, float, float, float]:
    """The matrix that takes (w, v) over a time h, by rows. A `lag` of 0 leaves first order."""
    if lag == 0:
        return np.exp(-h / pace), 0.0, 0.0, 0.0
    # At critical damping the two poles meet, so they are kept just apart.
    root = cmath.sqrt(complex(1 - 4 * lag / pace))
    root = root if abs(root) > 1e-4 else complex(1e-4)
    slow, fast = -2 / (pace * (1 + root)), -(1 + root) / (2 * lag)
    first, second = cmath.exp(slow * h), cmath.exp(fast * h)
    mixed = (first - second) / (slow - fast)
    return (
        (first - slow * mixed).real,
        mixed.real / lag,
        -mixed.real / pace,
        (second + slow * mixed).real,
    )
