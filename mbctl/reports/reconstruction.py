"""A reconstruction, with its bands, beside the readings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from mbctl.estimate.reconstruct import Reconstruction
from mbctl.files import PathLike
from mbctl.logs.log import Log
from mbctl.reports.figures import COLOURS, PANELS, legend
from mbctl.reports.page import Section, write_page
from mbctl.reports.plots import signals_plot
from mbctl.wording import counted, in_groups, number, percent, some

_MOST_PANELS = 24  # over the episodes that a page shows
_MOST_EPISODES = 5
_BAND_POINTS = 2000
_MANY_OUTLIERS = 0.1  # of a sensor's readings


def reconstruction_plot(
    result: Reconstruction, readings: Log, episode: int = 0, *, outputs: Sequence[str] = ()
) -> Figure:
    """A panel for each of `outputs` (default: all), in the episode at this position."""
    read, centre, lower, upper = (
        replace(log, episodes=(log.episodes[episode],))
        for log in (readings, result, result.lower, result.upper)
    )
    names = outputs or result.signals.outputs
    figure = signals_plot(result.signals, names, readings=read, lines={"reconstruction": centre})
    time = centre.episodes[0].time
    starts = np.arange(0, len(time), 1 + len(time) // _BAND_POINTS)
    for panel, name in zip(figure.axes, names, strict=True):
        low = np.minimum.reduceat(lower.column(name), starts)
        high = np.maximum.reduceat(upper.column(name), starts)
        panel.fill_between(
            time[starts], low, high, color=COLOURS[0], alpha=0.2, lw=0, label="95 % band"
        )
    legend(figure)
    return figure


def write_reconstruction(path: PathLike, result: Reconstruction, readings: Log) -> None:
    signals, outputs = result.signals, result.signals.outputs
    readings = readings.with_roles(signals)
    counts = {name: len(readings.readings(name)) for name in outputs}
    bands = {
        name: float(np.median(result.upper.column(name) - result.column(name))) for name in outputs
    }
    table = [
        ("Output", "Readings", "Left out", "Noise (standard deviation)", "Usual 95 % band, ±"),
        *(
            (signals.label(n), counts[n], result.outliers.get(n), result.noise.get(n), bands[n])
            for n in outputs
        ),
    ]
    shown = int(np.clip(_MOST_PANELS // len(outputs), 1, _MOST_EPISODES))
    text = "Readings that the model and their neighbours cannot explain are left out as outliers."
    if len(result.episodes) > shown:
        text += f" The plots show the first {shown} of {len(result.episodes):,} episodes."
    sections = [Section(heading="Sensors", text=text, tables=[table])]
    for i, episode in enumerate(result.episodes[:shown]):
        plots = [
            reconstruction_plot(result, readings, i, outputs=g) for g in in_groups(outputs, PANELS)
        ]
        sections.append(Section(heading=f"Episode {episode.label}", figures=plots))
    known = (
        f"{name} to ±{number(bands[name], 2, signals.units.get(name, ''))}"
        for name in outputs
        if counts[name]
    )
    warnings = _warnings(counts, result.outliers)
    write_page(
        path,
        title="Reconstruction",
        verdict=(
            f"{counted(sum(counts.values()), 'reading')} became {counted(len(result), 'row')}. "
            f"With 95 % confidence, a usual row gives {some(known)}."
        ),
        tone="caution" if warnings else "good",
        warnings=warnings,
        sections=sections,
    )


def _warnings(counts: dict[str, int], outliers: dict[str, int]) -> list[str]:
    warnings = []
    for name, count in counts.items():
        if not count:
            warnings.append(f"{name} has no reading: it comes from the model alone.")
        elif (share := outliers.get(name, 0) / count) > _MANY_OUTLIERS:
            warnings.append(
                f"{percent(share)} of the readings of {name} were left out: the sensor is faulty, "
                "or the model does not describe this log."
            )
    return warnings
