"""Finding spikes: lone readings far from their neighbours, which no plant produced."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from mbctl.arrays import Bools, Floats
from mbctl.logs.log import Log

_JUMPS = 4.0  # times the change between readings that four in five stay within
_SPREADS = 1.0  # times the signal's own spread; the loss copes with smaller ones


def without_spikes(log: Log) -> tuple[Log, dict[str, int]]:
    """`log` with the outputs' spikes as missing readings, and how many each had."""
    edges = np.cumsum([len(episode) for episode in log.episodes])[:-1]
    outputs = np.vstack([episode.outputs for episode in log.episodes])
    drivers = np.vstack([episode.drivers for episode in log.episodes])
    episode = np.searchsorted(edges, np.arange(len(outputs)), "right")
    # A fast plant answers a pulse with a pulse.
    pulses = np.zeros(len(outputs), bool)
    for column in drivers.T:
        pulses |= _spikes(column, episode)
    excused = maximum_filter1d(pulses, 5, origin=2)
    spikes = np.column_stack([_spikes(column, episode) & ~excused for column in outputs.T])
    if not spikes.any():
        return log, {}
    cleaned = np.split(np.where(spikes, np.nan, outputs), edges)
    episodes = tuple(replace(e, outputs=y) for e, y in zip(log.episodes, cleaned, strict=True))
    counts = zip(log.signals.outputs, spikes.sum(0).tolist(), strict=True)
    return replace(log, episodes=episodes), {name: count for name, count in counts if count}


def _spikes(column: Floats, episode: np.ndarray) -> Bools:
    spikes, read = np.zeros(len(column), bool), np.flatnonzero(~np.isnan(column))
    if len(read) < 10:
        return spikes
    values = column[read]
    parts = np.split(values, np.flatnonzero(np.diff(episode[read])) + 1)
    smooth = np.concatenate([median_filter(part, 5, mode="mirror") for part in parts])
    least = max(_JUMPS * np.quantile(np.abs(np.diff(values)), 0.8), _SPREADS * smooth.std())
    # At an episode's end a spike cannot be told from a steep start, unless it is out of all range.
    same = np.diff(episode[read], prepend=-1, append=-1) == 0
    inside = same[:-1] & same[1:]
    least = np.where(inside, least, max(least, 2 * np.ptp(smooth)))
    spikes[read] = (np.abs(values - smooth) > least) & (least > 0)
    return spikes
