"""A reconstruction, with its bands, beside the readings."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from mbctl.estimate.reconstruct import Reconstruction
from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.reports.page import Section, write_page
from mbctl.reports.plots import COLOURS, legend, signals_plot

_EPISODES = 5  # that a page shows
_BAND_POINTS = 2000


def reconstruction_plot(result: Reconstruction, readings: Log, episode: int = 0) -> Figure:
    """A panel for each output of the episode at this position."""
    read, centre, lower, upper = (
        replace(log, episodes=(log.episodes[episode],))
        for log in (readings, result, result.lower, result.upper)
    )
    names = result.signals.outputs
    figure = signals_plot(result.signals, names, readings=read, lines={"reconstruction": centre})
    time = centre.episodes[0].time
    starts = np.arange(0, len(time), 1 + len(time) // _BAND_POINTS)
    lows = np.minimum.reduceat(lower.episodes[0].outputs, starts)
    highs = np.maximum.reduceat(upper.episodes[0].outputs, starts)
    for panel, low, high in zip(figure.axes, lows.T, highs.T, strict=True):
        panel.fill_between(
            time[starts], low, high, color=COLOURS[0], alpha=0.2, lw=0, label="95 % band"
        )
    figure.legends.clear()
    legend(figure)
    return figure


def write_reconstruction(path: PathLike, result: Reconstruction, readings: Log) -> None:
    sensors = [
        (result.signals.label(name), noise, result.outliers[name])
        for name, noise in result.noise.items()
    ]
    table = [("Output", "Noise (standard deviation)", "Outliers left out"), *sensors]
    sections = [Section(heading="Sensors", tables=[table])] if sensors else []
    sections += [
        Section(
            heading=f"Episode {episode.label}", figures=[reconstruction_plot(result, readings, i)]
        )
        for i, episode in enumerate(result.episodes[:_EPISODES])
    ]
    verdict = result.summary.splitlines()[0]
    if len(result.episodes) > _EPISODES:
        verdict += f"; the first {_EPISODES} are shown"
    write_page(path, title="Reconstruction", verdict=verdict, sections=sections)
