"""Dead time in a plan: which value reaches the equations at each stage.

A *tap* is a driver after one dead time. The first taps are the drivers in order, each as its
earliest channel gets it, and a plan is indexed by those. Then come the *later taps*, one for each
further dead time of a driver. They read the same plan some stages back, so they add no unknown and
no state. A model with one channel for each driver has none.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.system.sampled import Sampled

KNOWN = -1
"""In place of a stage: the value does not come from the plan."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Arrivals:
    inputs: int
    drivers: int
    driver: Ints  # by tap
    whole: Ints  # samples of each tap's dead time
    fraction: Floats  # of a further sample
    channels: Ints  # the tap that feeds each of the model's channels

    @classmethod
    def of(cls, sampled: Sampled) -> Arrivals:
        late, signals = sampled.driver_taps, sampled.model.signals
        wanted = list(zip(late.source, late.whole, late.fraction, strict=True))
        earliest = [
            min((each for each in wanted if each[0] == j), default=(j, 0, 0.0))
            for j in range(len(signals.drivers))
        ]
        taps = list(dict.fromkeys(earliest + wanted))
        driver, whole, fraction = map(np.array, zip(*taps, strict=True))
        return cls(
            inputs=len(signals.inputs),
            drivers=len(signals.drivers),
            driver=driver,
            whole=whole,
            fraction=fraction,
            channels=np.array([taps.index(each) for each in wanted]),
        )

    @property
    def latest(self) -> Ints:
        """By input: the whole samples after which its last tap gets a move."""
        return np.array([self.whole[self.driver == j].max() for j in range(self.inputs)])

    @property
    def inputs_arrive_once(self) -> bool:
        return bool((self.driver[self.drivers :] >= self.inputs).all())

    def sources(self, stages: int) -> Ints:
        """(stages + 2, taps): row k + 1 has the stage of the plan that each tap reads at stage k.

        It is `KNOWN` for a disturbance, and for an input from before the plan. The last row is for
        the further step that the terminal cost takes with everything held.
        """
        stage = np.minimum(np.arange(-1, stages + 1), stages - 1)[:, None]
        source = stage - (self.whole - self.whole[self.driver])
        return np.where((source >= 0) & (self.driver < self.inputs), source, KNOWN)

    def positions(self, stages: int) -> Ints:
        """`sources` as places in the plan's inputs and then `Situation.drivers`, both flattened."""
        sources, taps = self.sources(stages), len(self.driver)
        known = np.minimum(np.arange(stages + 2), stages)[:, None] * taps + np.arange(taps)
        planned = sources * self.inputs + self.driver
        return np.where(sources == KNOWN, stages * self.inputs + known, planned)

    def summed(self, jacobian: Floats) -> Floats:
        """A Jacobian in (state, taps) as one in (state, inputs), for inputs that stay constant."""
        states = jacobian.shape[1] - len(self.driver)
        total = jacobian[:, : states + self.drivers].copy()
        later = jacobian[:, states + self.drivers :]
        np.add.at(total.T, states + self.driver[self.drivers :], later.T)
        return total[:, : states + self.inputs]
