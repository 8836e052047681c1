"""The usual values of signals and states, which make every default scale-free."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats, Ints

_MARGIN = 0.05  # of the data's range, by which a learned model is trusted beyond it


@dataclass(frozen=True, kw_only=True, eq=False)
class Spread:
    """Where some quantities usually lie: mean, standard deviation and range, one entry each."""

    centre: Floats
    scale: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, samples: Floats) -> Spread:
        """From (samples, quantities), ignoring NaN. A constant's scale is its size, or 1."""
        lower, upper = np.nanmin(samples, 0), np.nanmax(samples, 0)
        centre, scale = np.clip(np.nanmean(samples, 0), lower, upper), np.nanstd(samples, 0)
        scale = np.where(upper > lower, scale, np.where(centre == 0, 1.0, np.abs(centre)))
        return cls(centre=centre, scale=scale, lower=lower, upper=upper)

    @classmethod
    def joined(cls, *parts: Spread) -> Spread:
        """The quantities of each part in turn."""
        return cls(**{key: np.concatenate([vars(p)[key] for p in parts]) for key in vars(parts[0])})

    def __getitem__(self, which: slice | Ints) -> Spread:
        return Spread(**{key: values[which] for key, values in vars(self).items()})

    def widened(self, share: float = _MARGIN) -> Floats:
        """(2, quantities): the range, with `share` of it added at each end."""
        margin = share * (self.upper - self.lower)
        return np.array([self.lower - margin, self.upper + margin])

    def padded(self, count: int) -> Spread:
        """With `count` more quantities that are about 1 in size, as hidden states are."""
        ones = np.ones(count)
        return Spread.joined(
            self, Spread(centre=0 * ones, scale=ones, lower=-2 * ones, upper=2 * ones)
        )
