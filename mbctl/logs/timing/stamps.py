"""Times as a column gives them, before the date order and daylight saving are settled."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from mbctl.arrays import Bools, Floats, Ints

DAY = 86400.0
CERTAIN = ""
"""The key of `Stamps.shown` where the date order is in no doubt."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Stamps:
    """Each row's time as written. NaN is a time that cannot be read."""

    seconds: Floats | None = None  # where the log counts them
    shown: dict[str, Floats] = field(default_factory=dict)  # seconds after 1970, by date order
    utc_offset: Floats | None = None
    dated: bool = True  # or `shown` holds times of day only
    example: str = ""  # a date, for messages

    def __getitem__(self, rows: Ints | Bools) -> Stamps:
        return Stamps(
            seconds=None if self.seconds is None else self.seconds[rows],
            shown={order: shown[rows] for order, shown in self.shown.items()},
            utc_offset=None if self.utc_offset is None else self.utc_offset[rows],
            dated=self.dated,
            example=self.example,
        )

    @property
    def readable(self) -> Bools:
        times = self.shown.values() if self.seconds is None else [self.seconds]
        return np.asarray(np.all([np.isfinite(each) for each in times], axis=0))


def from_datetimes(cells: pa.ChunkedArray) -> Stamps:
    times = cells.to_pandas()
    if not cells.type.tz:
        return Stamps(shown={CERTAIN: since_1970(times)})
    shown, utc = since_1970(times.dt.tz_localize(None)), since_1970(times.dt.tz_convert(None))
    return Stamps(shown={CERTAIN: shown}, utc_offset=shown - utc)


def since_1970(times: pd.Series[pd.Timestamp]) -> Floats:
    return np.asarray(
        (times.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    )
