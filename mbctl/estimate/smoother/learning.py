"""The variances that make the log most likely, by MacKay's fixed point.

The likelihood's slope in a variance is (sum of r² - sum of N) / 2, so each is multiplied by the
ratio of the two. `variance * sum of N` counts the degrees of freedom that it spends.
"""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.estimate.grid import Grid
from mbctl.estimate.smoother.arrays import Found, Singles
from mbctl.estimate.smoother.drifting import Drifting
from mbctl.estimate.smoother.outliers import MEDIAN_TO_DEVIATION
from mbctl.system.stochastic import Variances, sensor_noise

_SCEPTICISM = 0.5  # a drift must earn its freedom, or chance would give some to every one
_LEAST_FREEDOM = 0.1  # is left to each: what the log cannot rule out stays in the bands
_PINNED = (0.7, 0.9)  # of a degree of freedom in each episode
_MOST = 1e3  # times the usual variance
_FEWEST_SPARE = 2.0  # readings beyond those that the estimate spends, to learn a noise from


class Learning:
    """`freedom` is what each part of z spends, at the starts and in walking.

    `followed` is the share of each estimate at which the model is linearised. Where several drifts
    can stand in for one another, Gauss-Newton runs away along the valley between them, so the
    model stays linear in a drift until the log pins that drift down.
    """

    def __init__(self, drifting: Drifting, grid: Grid) -> None:
        # A noise that starts too low stays there, because the estimate then follows each reading.
        rough = [_roughness(grid.values[own]) ** 2 for own in grid.by_output()]
        self._usual = drifting.usual
        self.variances = replace(self._usual, noise=np.maximum(self._usual.noise, rough))
        self._states = drifting.model.sizes[0]
        self.followed = (np.arange(drifting.size) < self._states).astype(float)
        exact = dict.fromkeys(drifting.model.signals.outputs, 0.0)
        self._least_noise = sensor_noise(drifting.model, exact) ** 2
        self.freedom, self._last = np.zeros((2, 2, drifting.size))
        self._pace = np.full_like(self._last, 2.0)

    def without(self, *, start: slice, walk: slice = slice(0)) -> Self:
        """A copy in which these variances are zero."""
        other, variances = copy.copy(self), copy.deepcopy(self.variances)
        variances.start[start] = variances.walk[walk] = 0.0
        other.variances = variances
        return other

    def keep(self, parts: Bools) -> None:
        """Go on with only these parts of z."""
        self.variances, self._usual = (
            replace(each, start=each.start[parts], walk=each.walk[parts])
            for each in (self.variances, self._usual)
        )
        self.followed, self.freedom = self.followed[parts], self.freedom[:, parts]
        self._pace, self._last = np.ones(self.freedom.shape), np.zeros(self.freedom.shape)

    def update(self, grid: Grid, found: Found, trust: Singles, trusted_next: Singles) -> None:
        """`found` came from the present variances and `trust`."""
        usual, now = self._usual, self.variances
        typical, present = np.array([usual.start, usual.walk]), np.array([now.start, now.walk])
        seen, expected = np.maximum(found.evidence.swapaxes(0, 1), 1e-100)
        self.freedom = present * expected
        pinned = self.freedom[0, self._states :] / (len(grid.edges) - 1)
        self.followed[self._states :] = np.interp(pinned, _PINNED, (0.0, 1.0))
        ratio = np.log(seen / expected / (1 + _SCEPTICISM / np.sqrt(self.freedom)))
        # The fixed point crawls towards zero, so a variance that keeps its direction speeds up.
        self._pace = np.where(ratio * self._last >= 0, np.minimum(1.3 * self._pace, 3.0), 1.0)
        self._last = ratio
        proposed = present * np.exp(np.clip(self._pace * ratio, -4, 4))
        least = np.minimum(typical, _LEAST_FREEDOM / expected)
        start, walk = np.clip(proposed, least, _MOST * typical)

        noise = now.noise.copy()
        for i, own in enumerate(grid.by_output()):
            # The share of each reading's error that is left once the estimate has followed it.
            left = noise[i] / (noise[i] + trust[own] * found.doubts[own].astype(float))
            if (spare := trusted_next[own] @ left) > _FEWEST_SPARE:
                noise[i] = trusted_next[own] @ (left * found.errors[own]) ** 2 / spare
        noise = np.maximum(noise, self._least_noise)
        self.variances = Variances(start=start, walk=walk, noise=noise)


def _roughness(values: Floats) -> float:
    """The noise, if the signal were straight from each reading to the next but one."""
    if len(values) < 2 * _FEWEST_SPARE + 1:
        return 0.0
    return MEDIAN_TO_DEVIATION * float(np.median(np.abs(np.diff(values, 2)))) / 6**0.5
