"""How large a model's free-run errors are, against the time since the warm-up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError

LEVELS = np.array([0.1, 0.5, 0.68, 0.8, 0.9, 0.95, 0.99])


@dataclass(frozen=True, kw_only=True, eq=False)
class ErrorBands:
    """|error| stays within sizes(time) * factors(level) for the share `level` of the readings."""

    times: Floats  # (times,) seconds, rising
    sizes: Floats  # (times, outputs)
    factors: Floats  # (LEVELS, outputs)

    def half_widths(self, since: Floats, level: float) -> Floats:
        """(rows, outputs), at `since` seconds after the warm-up."""
        if not LEVELS[0] <= level <= LEVELS[-1]:
            raise InputError(f"level must be {LEVELS[0]} to {LEVELS[-1]}, not {level}")
        return np.column_stack(
            [
                np.interp(since, self.times, sizes) * np.interp(level, LEVELS, factors)
                for sizes, factors in zip(self.sizes.T, self.factors.T, strict=True)
            ]
        )
