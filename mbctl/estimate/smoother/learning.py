"""The variances that make the log most likely, by MacKay's fixed point.

The likelihood's slope in a variance is (sum of r² - sum of N) / 2, so each is multiplied by the
ratio of the two. `variance * sum of N` counts the degrees of freedom that it spends.
"""

import numpy as np

from mbctl.estimate.grid import Grid
from mbctl.estimate.smoother.drifting import Drifting, Variances
from mbctl.estimate.smoother.sweep import Found, Singles
from mbctl.estimate.system import sensor_noise

_SCEPTICISM = 0.5  # a drift must earn its freedom, or chance would give some to every one
_LEAST_FREEDOM = 0.1  # is left to each: what the log cannot rule out stays in the bands
_MOST = 1e3  # times the usual variance
_FEWEST_SPARE = 2.0  # readings beyond those that the estimate spends, to learn a noise from


class Learning:
    def __init__(self, drifting: Drifting) -> None:
        self.variances = self._usual = drifting.usual
        exact = dict.fromkeys(drifting.model.signals.outputs, 0.0)
        self._least_noise = sensor_noise(drifting.model, exact) ** 2
        self._pace, self._last = np.ones((2, drifting.size)), np.zeros((2, drifting.size))

    def update(self, grid: Grid, found: Found, trust: Singles, trusted_next: Singles) -> None:
        """`found` came from the present variances and `trust`."""
        usual, now = self._usual, self.variances
        typical, present = np.array([usual.start, usual.walk]), np.array([now.start, now.walk])
        seen, expected = np.maximum(found.evidence.swapaxes(0, 1), 1e-100)
        ratio = np.log(seen / expected / (1 + _SCEPTICISM / np.sqrt(present * expected)))
        # The fixed point crawls towards zero, so a variance that keeps its direction speeds up.
        self._pace = np.where(ratio * self._last > 0, np.minimum(1.4 * self._pace, 3.0), 1.0)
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
