"""What a log holds, signal by signal."""

from dataclasses import dataclass

import numpy as np

from mbctl.logs.flat import flat_stretches
from mbctl.logs.log import Log
from mbctl.wording import Table, counted, duration, number, some

_GAP = 3.5  # usual intervals


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A stretch in which a lively signal stands still."""

    kind: str  # "frozen" or "saturated"
    episode: int  # counted from 0
    start: float
    end: float
    value: float
    when: str  # the start, for people


@dataclass(frozen=True, kw_only=True)
class Survey:
    name: str
    role: str
    unit: str
    readings: int
    low: float
    high: float
    interval: float  # the usual time between readings
    gaps: int
    longest_gap: float
    suspects: tuple[Suspect, ...]

    @property
    def moves(self) -> bool:
        return self.low < self.high


def survey(log: Log) -> list[Survey]:
    signals = log.signals
    roles = {
        "input": signals.inputs,
        "disturbance": signals.disturbances,
        "output": signals.outputs,
    }
    return [_survey(log, name, role) for role, names in roles.items() for name in names]


def summary(log: Log, surveys: list[Survey]) -> str:
    """How long the log is, and how many of its signals are of no use or suspect."""
    first, last = log.episodes[0], log.episodes[-1]
    extent = counted(len(log), "row") + f" of {counted(len(surveys), 'signal')}"
    if len(log) > len(log.episodes):
        extent += f", {duration(log.dt)} apart"
    if len(log.episodes) > 1:
        extent += f", in {len(log.episodes):,} episodes"
    if len(log.episodes) == 1 or (first.clock and last.clock):
        extent += f", from {first.moment(first.time[0])} to {last.moment(last.time[-1])}"
    faults = {
        "dead": sum(not each.readings for each in surveys),
        "constant": sum(each.low == each.high for each in surveys),
        "frozen or saturated at times": sum(bool(each.suspects) for each in surveys),
    }
    found = [f"{n:,} {'is' if n == 1 else 'are'} {fault}" for fault, n in faults.items() if n]
    if found:
        return f"{extent}. Of the signals, {', '.join(found)}."
    return f"{extent}. No signal is dead, constant or frozen."


def as_table(surveys: list[Survey]) -> Table:
    header = "Signal", "Unit", "Role", "From", "To", "Readings", "Every", "Gaps", "Longest gap"
    return [(*header, "Suspect"), *map(_row, surveys)]


def _row(signal: Survey) -> tuple[object, ...]:
    flats = (
        f"{flat.kind} at {flat.value:g} for {duration(flat.end - flat.start)} from {flat.when}"
        for flat in signal.suspects
    )
    return (
        signal.name,
        signal.unit,
        signal.role,
        *(number(end, 5) if signal.readings else None for end in (signal.low, signal.high)),
        signal.readings,
        duration(signal.interval) if signal.interval > 0 else None,
        signal.gaps or None,
        duration(signal.longest_gap) if signal.gaps else None,
        some(flats, 1) if signal.moves else "constant" if signal.readings else "dead",
    )


def _survey(log: Log, name: str, role: str) -> Survey:
    column = log.signals.names.index(name)
    readings, waits, edges, suspects = [], [], [], []
    for i, episode in enumerate(log.episodes):
        values = np.ascontiguousarray(episode.column(column))
        present = ~np.isnan(values)
        read = episode.time[present]
        readings.append(values[present])
        waits.append(np.diff(read))
        edges += [*(read[:1] - episode.time[0]), *(episode.time[-1] - read[-1:])]
        for flat in flat_stretches(values, list(episode.drivers.T)) if role == "output" else ():
            start, end = episode.time[[flat.start, flat.stop - 1]].tolist()
            kind, when = "saturated" if flat.saturated else "frozen", episode.moment(start)
            suspects.append(
                Suspect(kind=kind, episode=i, start=start, end=end, value=flat.value, when=when)
            )
    every, between = np.concatenate(readings), np.concatenate(waits)
    interval = float(np.median(between)) if len(between) else np.nan
    gaps = np.append(between, edges)
    gaps = gaps[gaps > _GAP * interval]
    return Survey(
        name=name,
        role=role,
        unit=log.signals.units.get(name, ""),
        readings=len(every),
        low=float(every.min()) if len(every) else np.nan,
        high=float(every.max()) if len(every) else np.nan,
        interval=interval,
        gaps=len(gaps),
        longest_gap=float(gaps.max(initial=0)),
        suspects=tuple(suspects),
    )
