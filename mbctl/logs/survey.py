"""What a log holds, signal by signal."""

from dataclasses import dataclass

import numpy as np

from mbctl.logs.flat import flat_stretches
from mbctl.logs.log import Episode, Log
from mbctl.logs.notes import duration, some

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


def survey(log: Log) -> list[Survey]:
    signals = log.signals
    roles = {
        "input": signals.inputs,
        "disturbance": signals.disturbances,
        "output": signals.outputs,
    }
    return [_survey(log, name, role) for role, names in roles.items() for name in names]


def as_table(surveys: list[Survey]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        ("Signal", "Unit", "Role", "Range", "Readings", "Every", "Gaps", "Suspect")
    ]
    for each in surveys:
        span = f"{each.low:.5g} to {each.high:.5g}" if each.low < each.high else f"{each.low:.5g}"
        flats = (
            f"{s.kind} at {s.value:g} for {duration(s.end - s.start)} from {s.when}"
            for s in each.suspects
        )
        rows.append(
            (
                each.name,
                each.unit,
                each.role,
                span if each.readings else "",
                f"{each.readings:,}",
                duration(each.interval) if each.interval > 0 else "",
                f"{each.gaps:,}, up to {duration(each.longest_gap)}" if each.gaps else "",
                some(flats, 1)
                or ("" if each.low < each.high else "constant" if each.readings else "dead"),
            )
        )
    return rows


def moment(episode: Episode, time: float) -> str:
    if episode.clock:
        return str(episode.clock.text(np.array([time]))[0]).replace("T", " ")
    return f"{time:g} s"


def _survey(log: Log, name: str, role: str) -> Survey:
    column = log.signals.names.index(name)
    readings, waits, edges, suspects = [], [], [], []
    for i, episode in enumerate(log.episodes):
        values = episode.column(column)
        read = episode.time[~np.isnan(values)]
        readings.append(values[~np.isnan(values)])
        waits.append(np.diff(read))
        edges += [*(read[:1] - episode.time[0]), *(episode.time[-1] - read[-1:])]
        for flat in flat_stretches(values, list(episode.drivers.T)) if role == "output" else ():
            start, end = episode.time[[flat.start, flat.stop - 1]].tolist()
            kind, when = "saturated" if flat.saturated else "frozen", moment(episode, start)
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
