"""The clock times that belong to an episode's seconds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mbctl.arrays import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Clock:
    """From `since[i]` on, the plant's clock shows `time + lead[i]` seconds after 1970.

    There is one entry, and one more for each daylight-saving change.
    """

    since: Floats
    lead: Floats
    utc_offset: Floats  # seconds; NaN where the log does not say
    dated: bool = True  # or only the time of day is known

    @classmethod
    def of(cls, time: Floats, shown: Floats, utc_offset: Floats, *, dated: bool) -> Clock:
        """From rows in order of time, and what the clock showed at each."""
        lead = shown - time
        rows = np.flatnonzero(np.abs(np.diff(lead, prepend=np.inf)) > 1)
        return cls(since=time[rows], lead=lead[rows], utc_offset=utc_offset[rows], dated=dated)

    def local(self, time: Floats) -> NDArray[np.datetime64]:
        """What the clock shows at each time."""
        return np.round((time + self.lead[self._entries(time)]) * 1e6).astype("datetime64[us]")

    def text(self, time: Floats) -> NDArray[np.str_]:
        """ISO 8601, with the UTC offset where it is known."""
        local = self.local(time)
        unit = next(u for u in ("s", "ms", "us") if (local.astype(f"M8[{u}]") == local).all())
        offsets = np.array([_offset_text(offset) for offset in self.utc_offset])
        text = np.datetime_as_string(local.astype(f"M8[{unit}]"))
        text = text if self.dated else np.char.partition(text, "T")[:, 2]
        return np.char.add(text, offsets[self._entries(time)])

    def _entries(self, time: Floats) -> NDArray[np.intp]:
        return np.searchsorted(self.since[1:], time, "right")


def _offset_text(seconds: float) -> str:
    if np.isnan(seconds):
        return ""
    hours, minutes = divmod(round(abs(seconds) / 60), 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"
