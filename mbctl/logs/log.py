"""The data model: a `Log` of `Episode`s."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_known
from mbctl.logs.clock import Clock
from mbctl.logs.names import folded
from mbctl.logs.notes import LogWarning
from mbctl.logs.signals import Signals
from mbctl.wording import counted, number

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, eq=False)
class Episode:
    """One unbroken record. NaN is a missing reading.

    Row k's outputs are measured at `time[k]`; its drivers act from then until the next row.
    """

    time: Floats  # (rows,) seconds, increasing
    drivers: Floats  # (rows, inputs + disturbances)
    outputs: Floats  # (rows, outputs)
    label: int | str = 0
    clock: Clock | None = None  # where the log had dates

    def __post_init__(self) -> None:
        if not len(self.time) == len(self.drivers) == len(self.outputs) > 0:
            raise InputError(f"episode {self.label} needs one row of signals for each of its times")
        if not (np.isfinite(self.time).all() and (np.diff(self.time) > 0).all()):
            raise InputError(f"the times of episode {self.label} must be finite and increase")
        if np.isinf(self.drivers).any() or np.isinf(self.outputs).any():
            raise InputError(f"episode {self.label} holds an infinite reading")

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice) -> Episode:
        return replace(
            self, time=self.time[rows], drivers=self.drivers[rows], outputs=self.outputs[rows]
        )

    def column(self, index: int) -> Floats:
        """One column of `values`, without the copy."""
        drivers = self.drivers.shape[1]
        return self.drivers[:, index] if index < drivers else self.outputs[:, index - drivers]

    def moment(self, time: float) -> str:
        """A time for people: by the clock, if there is one."""
        if self.clock:
            return str(self.clock.text(np.array([time]))[0]).replace("T", " ")
        return number(time, 6, "s")

    @property
    def values(self) -> Floats:
        """Drivers and outputs side by side, in the order of `Signals.names`."""
        return np.hstack([self.drivers, self.outputs])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Log:
    """One or more episodes of the same signals, in physical units."""

    signals: Signals
    episodes: tuple[Episode, ...]
    notes: tuple[str, ...] = ()  # what reading it changed or found suspect
    switches: frozenset[str] = frozenset()  # the signals that were logged as on and off

    def __post_init__(self) -> None:
        if not self.episodes:
            raise InputError("the log has no rows")
        widths = len(self.signals.drivers), len(self.signals.outputs)
        for episode in self.episodes:
            if (episode.drivers.shape[1], episode.outputs.shape[1]) != widths:
                raise InputError(f"episode {episode.label} needs one column for each signal")

    def __len__(self) -> int:
        """The number of rows, over all episodes."""
        return sum(map(len, self.episodes))

    def __repr__(self) -> str:
        signals = self.signals
        return (
            f"Log({counted(len(self.episodes), 'episode')}, {counted(len(self), 'row')}, "
            f"inputs={signals.inputs}, disturbances={signals.disturbances}, "
            f"outputs={signals.outputs})"
        )

    @property
    def dt(self) -> float:
        """The usual time between rows, in seconds."""
        intervals = np.concatenate([np.diff(episode.time) for episode in self.episodes])
        if not len(intervals):
            raise InputError("too few rows: no episode has two")
        return float(f"{np.median(intervals):.9g}")  # differences of times carry rounding error

    def column(self, name: str) -> Floats:
        """One signal at each row, episode after episode."""
        require_known([name], self.signals.names, "signal")
        index = self.signals.names.index(name)
        return np.concatenate([episode.column(index) for episode in self.episodes])

    def readings(self, name: str) -> Floats:
        """`column`, without what is missing."""
        values = self.column(name)
        return values[~np.isnan(values)]

    def with_roles(self, signals: Signals) -> Log:
        """The same data under the roles of `signals`. An output that the log lacks is all NaN.

        Units and inputs' levels that `signals` does not give are the log's own.
        """
        units = {name: unit for name, unit in self.signals.units.items() if name in signals.names}
        for name, unit in units.items():
            if folded(wanted := signals.units.get(name) or unit) != folded(unit):
                message = f"{name!r} is in {unit} in the log and in {wanted} in the model"
                warnings.warn(f"{message}; nothing is converted", LogWarning, stacklevel=2)
        known = dict.fromkeys(self.switches, (0.0, 1.0)) | self.signals.levels
        levels = {name: known[name] for name in signals.inputs if name in known}
        signals = msgspec.structs.replace(
            signals, units=units | signals.units, levels=levels | signals.levels
        )
        if (signals.drivers, signals.outputs) == (self.signals.drivers, self.signals.outputs):
            return replace(self, signals=signals)
        names = self.signals.names
        require_known(signals.drivers, names, "signal")
        columns = [names.index(name) if name in names else -1 for name in signals.names]

        def rearranged(episode: Episode) -> Episode:
            values = np.column_stack([episode.values, np.full(len(episode), np.nan)])[:, columns]
            drivers, outputs = np.hsplit(values, [len(signals.drivers)])
            return replace(episode, drivers=drivers, outputs=outputs)

        return replace(self, signals=signals, episodes=tuple(map(rearranged, self.episodes)))

    def to_frame(self, *, clock: bool = False) -> pd.DataFrame:
        """`time` in seconds, then `episode` if there are several, then one column a signal.

        With `clock`, a log that had dates gives them in a last column, `timestamp`.
        """
        import pandas as pd

        values = np.vstack([episode.values for episode in self.episodes])
        frame = pd.DataFrame(values, columns=self.signals.names, copy=False)
        frame.insert(0, "time", np.concatenate([episode.time for episode in self.episodes]))
        if len(self.episodes) > 1:
            labels = [episode.label for episode in self.episodes]
            if len(set(labels)) < len(labels):
                labels = list(range(len(labels)))
            frame.insert(1, "episode", pd.Index(labels).repeat(list(map(len, self.episodes))))
        stamps = [each.clock.text(each.time) for each in self.episodes if clock and each.clock]
        if len(stamps) == len(self.episodes) and "timestamp" not in frame:
            frame["timestamp"] = np.concatenate(stamps)
        frame.attrs["units"] = dict(self.signals.units)
        return frame


def require_log(log: object) -> None:
    if not isinstance(log, Log):
        raise InputError(f"this takes a Log, not a {type(log).__name__}: `read_log` makes one")
