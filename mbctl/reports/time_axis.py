"""A log's episodes end to end on one axis, labelled with its clock where it has one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from mbctl.arrays import Floats
from mbctl.logs.clock import Clock
from mbctl.logs.log import Episode, Log
from mbctl.reports.figures import GREY

_MOST_MARKED = 40  # episodes
_MOST_TICKS = 8
# For ticks that are years, months, days, hours, minutes and seconds apart.
_TICKS = "%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S.%f"
_FIRST_TICKS = "%Y", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S.%f"  # of a year, month, day, ...


def shifts(log: Log) -> Floats:
    """What to add to each episode's times to lay several episodes end to end."""
    if len(log.episodes) == 1:
        return np.zeros(1)
    first, last = np.array([(each.time[0], each.time[-1]) for each in log.episodes]).T
    return np.asarray(np.cumsum(last - first) - last)


def label_time(axes: Sequence[Axes], log: Log) -> None:
    """For panels above one another, whose x values are times with `shifts` added."""
    bottom = axes[-1]
    clocks = [episode.clock for episode in log.episodes if episode.clock]
    if len(log.episodes) == 1:
        bottom.set_xlabel("time [s]")
        if clocks:
            _clock_ticks(bottom, log.episodes[0], clocks[0])
        return
    starts = np.array([episode.time[0] for episode in log.episodes]) + shifts(log)
    if len(starts) <= _MOST_MARKED:
        for panel in axes:
            panel.grid(False, axis="x")
            panel.vlines(starts[1:], 0, 1, GREY, lw=0.5, transform=panel.get_xaxis_transform())
    bottom.set_xlabel(f"time [s], with {len(starts):,} episodes end to end")
    if len(clocks) == len(starts):
        _episode_ticks(bottom, log, starts)


def _clock_ticks(panel: Axes, episode: Episode, clock: Clock) -> None:
    untyped: Any = dates
    locator = untyped.AutoDateLocator(minticks=3, maxticks=_MOST_TICKS + 1)
    days = untyped.date2num(clock.local(episode.time))
    ticks = np.asarray(locator.tick_values(*untyped.num2date([days[0], days[-1] + 1e-5])))
    ticks = ticks[(ticks >= days[0]) & (ticks <= days[-1])]
    if len(ticks):
        places = np.interp(ticks, np.maximum.accumulate(days), episode.time)  # clocks go back
        form = untyped.ConciseDateFormatter(locator, formats=_TICKS, zero_formats=_FIRST_TICKS)
        form = form if clock.dated else untyped.DateFormatter("%H:%M:%S")
        panel.set_xticks(places, form.format_ticks(ticks))
        panel.set_xlabel(f"clock time, from {episode.moment(episode.time[0])}")


def _episode_ticks(panel: Axes, log: Log, starts: Floats) -> None:
    """At the starts of as many episodes as there is room for."""
    room, shown = panel.get_xlim()[1] / _MOST_TICKS, [0]
    for i, start in enumerate(starts):
        if start > starts[shown[-1]] + room:
            shown.append(i)
    moments = (log.episodes[i].moment(log.episodes[i].time[0]) for i in shown)
    panel.set_xticks(starts[shown], [moment[:16].replace(" ", "\n") for moment in moments])
    panel.set_xlabel(f"clock time at an episode's start, with {len(starts):,} episodes end to end")
