"""The most likely account of one output's errors: sensor noise, a load, and rare shocks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.objectives.bounded import Bounded
from mbctl.identify.objectives.whitening import (
    FADING,
    INTENSITY,
    LAG,
    OFFSET,
    PACE,
    START,
    UPSET,
    Times,
    Whitening,
)
from mbctl.identify.select.loop import climb

PRICE = 3.5
"""What a parameter must add to twice the log-likelihood. Chance does so once in 16 times."""
FLOOR = 1e-4**2
"""The least variance of a sensor, against its output's. Nothing smaller is worth a parameter."""

_NEVER = np.log(1e7)  # the pace of a load that does not fade
_QUICK = np.log(12)  # an episode is at least so many times a load's lag
_NUDGE = 1e-5
_MOST_SHOCKS = 0.02  # of the readings; more are not rare, and belong to the load or the sensor


@dataclass(frozen=True, eq=False)
class Noise:
    """`values` and `shocks` are as in `whitening.py`. Minus infinity leaves a part out."""

    values: Floats
    shocks: Floats

    @classmethod
    def white(cls, readings: int) -> Noise:
        return cls(np.array([-np.inf, 3.0, 0.0, -np.inf, -np.inf, 0.0]), np.zeros((readings, 2)))

    def changed(self, changes: dict[int, float]) -> Noise:
        values = self.values.copy()
        values[list(changes)] = list(changes.values())
        return replace(self, values=values)

    def integrated(self, integrates: bool) -> Noise:
        """On an output that integrates, a load stays, and each run has a level of its own."""
        if not integrates:
            return self.changed({OFFSET: -np.inf, PACE: min(self.values[PACE], 7.0)})
        return self.changed({OFFSET: 8.0, PACE: _NEVER})

    @property
    def is_loaded(self) -> bool:
        return bool(np.isfinite(self.values[INTENSITY]) or self.shocks[:, UPSET].any())

    @property
    def free(self) -> Bools:
        wanders, offset, started = np.isfinite(self.values[[INTENSITY, OFFSET, START]])
        shaped = self.is_loaded
        return np.array([wanders, shaped and not offset, shaped, offset, started, started])

    @property
    def price(self) -> float:
        """A shock has a size, and a time out of all the readings'."""
        each = 2 * np.log(len(self.shocks)) + PRICE / 2
        return float(PRICE * self.free.sum() + each * np.count_nonzero(self.shocks))


class NoiseFit:
    """Fits a `Noise` to errors that were read at `times`, in units of the output's scale."""

    def __init__(self, times: Times) -> None:
        self.times, longest = times, np.log(times.age.max() + 4)
        # A load that faded between readings would be the sensor's noise again.
        shortest = np.log(2 * min(float(np.median(times.gap)), times.age.max() + 1))
        self.lower = np.array([-25, shortest, -2.5, -5, -5, 0])
        self._upper = np.array(
            [14, max(longest + 2, shortest), longest, 25, 18, max(longest - 2, 0)]
        )

    def upper(self, noise: Noise) -> Floats:
        """A load that acts over much of the log is so smooth that it could pass for any slow path.

        On an output that integrates, its lag is only how long it lasts.
        """
        upper = self._upper.copy()
        upper[LAG] -= 0.0 if np.isfinite(noise.values[OFFSET]) else _QUICK
        return upper

    def whitening(self, noise: Noise) -> Whitening:
        return Whitening(self.times, noise.values, noise.shocks)

    def residuals(self, noise: Noise, errors: Floats) -> Floats:
        """Their least squares is maximum likelihood. The last stands for the sensor's `FLOOR`."""
        whitening = self.whitening(noise)
        floor = np.sqrt(FLOOR * len(errors))
        return np.append(whitening(errors[:, None]), floor) * whitening.volume

    def jacobian(self, noise: Noise, errors: Floats, residuals: Floats) -> list[Floats]:
        """The derivatives of the `residuals` in each of the free values."""
        free = np.flatnonzero(noise.free).tolist()
        nudged = (noise.changed({i: noise.values[i] + _NUDGE}) for i in free)
        return [(self.residuals(each, errors) - residuals) / _NUDGE for each in nudged]

    def fitted(self, noise: Noise, errors: Floats, iterations: int = 20) -> tuple[Noise, float]:
        """The noise nearby that suits `errors` best, and its `criterion`."""
        free = np.flatnonzero(noise.free).tolist()

        def at(values: Floats) -> Noise:
            return noise.changed(dict(zip(free, values, strict=True)))

        def residuals(values: Floats) -> Floats:
            return self.residuals(at(values), errors)

        problem = Bounded(
            residuals,
            lambda values: np.column_stack(self.jacobian(at(values), errors, residuals(values))),
            self.lower[free],
            self.upper(noise)[free],
        )
        values, cost = problem.solve(noise.values[free], iterations if free else 0)
        return at(values), len(errors) * float(np.log(cost)) + noise.price

    def best(self, errors: Floats, *, rare: bool = False) -> Noise:
        """With no guess to start from. `rare` allows for shocks, and a transient at the start."""
        white = self.fitted(Noise.white(len(errors)), errors)

        def loads(best: tuple[Noise, float]) -> Iterator[tuple[Noise, float]]:
            yield self.with_other_load(best[0], errors)

        def rarities(best: tuple[Noise, float]) -> Iterator[tuple[Noise, float]]:
            yield from (self.fitted(each, errors) for each in self.with_other_start(best[0], 10.0))
            yield self.fitted(self.with_shocks(best[0], errors), errors)

        found = min(white, *loads(white), key=lambda each: each[1])
        moves = [rarities, loads] if rare else []
        return climb(found, moves, lambda rival, best: rival[1] < best[1] - 1)[0]

    def with_other_load(self, noise: Noise, errors: Floats) -> tuple[Noise, float]:
        """The best of `_other_loads`, as `fitted` gives it."""
        tried = (self.fitted(each, errors, 3) for each in self._other_loads(noise))
        return self.fitted(min(tried, key=lambda each: each[1])[0], errors, 10)

    def _other_loads(self, noise: Noise) -> Iterator[Noise]:
        """Guesses: no load, a slight drift, a strong one, and a load that acts through a lag."""
        if np.isfinite(noise.values[INTENSITY]):
            yield noise.changed({INTENSITY: -np.inf})
        stays = np.isfinite(noise.values[OFFSET])
        for intensity, pace, lag in ((-6.0, 5.0, 0.0), (-1.0, 3.0, -1.0), (2.0, 5.0, 2.5)):
            yield noise.changed({INTENSITY: intensity, PACE: _NEVER if stays else pace, LAG: lag})

    def with_other_start(self, noise: Noise, fading: float) -> Iterator[Noise]:
        """Without the transient from before the log; or with one, which the load may be hiding."""
        if np.isfinite(noise.values[START]):
            yield noise.changed({START: -np.inf})
        else:
            yield (started := noise.changed({START: 6.0, FADING: np.log(fading + 1)}))
            if np.isfinite(noise.values[INTENSITY]):
                yield started.changed({INTENSITY: -np.inf})

    def with_shocks(self, noise: Noise, errors: Floats) -> Noise:
        """Shocks found anew, one at a time for as long as each pays its price."""
        residuals = self.whitening(noise)(errors[:, None])
        variance = float(np.mean(residuals**2)) + FLOOR
        shocks, price = np.zeros_like(noise.shocks), 2 * np.log(len(errors)) + PRICE

        def add_one() -> tuple[int, ...] | None:
            whitening = Whitening(self.times, noise.values, shocks)
            scores, information = whitening.evidence(whitening(errors[:, None])[:, 0])
            ratios = scores**2 / (variance * information + 1e-300) * (shocks == 0)
            best = np.unravel_index(ratios.argmax(), ratios.shape)
            if not ratios[best] > price:
                return None
            shocks[best] = ratios[best] / information[best]
            return tuple(map(int, best))

        found: list[tuple[int, ...]] = []
        while len(found) < _MOST_SHOCKS * len(errors) and (place := add_one()):
            found.append(place)
        for place in found:  # each was placed while the later ones still pulled at it
            shocks[place] = 0.0
            add_one()
        return replace(noise, shocks=shocks)
