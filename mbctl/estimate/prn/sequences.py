"""What the network is shown: drivers, reference and readings at each node, scaled, in windows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.estimate.grid import Grid, between
from mbctl.estimate.prn.form import Form
from mbctl.estimate.smoother.smooth import Smoothed, smooth
from mbctl.logs.log import Episode, Log
from mbctl.logs.signals import Signals
from mbctl.models.model import Model
from mbctl.progress import Progress


@dataclass(frozen=True, kw_only=True, eq=False)
class Sequences:
    """Arrays of (..., nodes, signals), in physical units."""

    drivers: Floats
    reference: Floats  # a constant, for a form that has none
    residuals: Floats  # readings less the reference; NaN where there is no reading

    @classmethod
    def of(
        cls, model: Model, grid: Grid, form: Form, progress: Progress
    ) -> tuple[Sequences, Smoothed | None]:
        """With the smoother's result, if the form uses it. Its outliers are left out."""
        smoothed = smooth(model, grid, progress) if form.corrected else None
        if smoothed:
            reference, trusted = smoothed.outputs, smoothed.trust > 0.5
        else:
            level = np.tile(model.output_spread.centre, (len(grid), 1))
            reference = _free_run(model, grid) if form.reference else level
            trusted = np.ones(len(grid.values), bool)
        residuals = np.empty_like(reference)
        for i, own in enumerate(grid.by_output()):
            positions, values = grid.positions[own][trusted[own]], grid.values[own][trusted[own]]
            nodes = np.round(positions).astype(np.int64)
            sums = np.bincount(nodes, values - between(reference[:, i], positions), len(grid))
            with np.errstate(invalid="ignore"):
                residuals[:, i] = sums / np.bincount(nodes, minlength=len(grid))
        return cls(drivers=grid.drivers, reference=reference, residuals=residuals), smoothed

    def windows(self, starts: Ints, ends: Ints, length: int) -> Sequences:
        """`length` nodes from each of `starts`. Past an episode's end, nothing moves."""
        nodes = starts[:, None] + np.arange(length)
        inside = np.minimum(nodes, ends[:, None] - 1)
        return Sequences(
            drivers=self.drivers[inside],
            reference=self.reference[inside],
            residuals=np.where((nodes == inside)[..., None], self.residuals[inside], np.nan),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Scaling:
    """Takes the training log's drivers to [0, 1] and its outputs to [-1, 1], as in the paper."""

    driver_lower: Floats
    driver_range: Floats
    centre: Floats
    half_range: Floats
    residual: Floats  # the readings' RMS distance from the reference, scaled

    @classmethod
    def of(cls, sequences: Sequences, model: Model, form: Form) -> Scaling:
        drivers, residuals = sequences.drivers, sequences.residuals
        read = sequences.reference + residuals
        shown = sequences.reference if form.reference else read
        lower, upper = (
            np.nan_to_num(pick(pick.reduce(read), pick.reduce(shown)))
            for pick in (np.fmin, np.fmax)
        )
        # A signal that barely moved in training may move later.
        half_range = np.maximum((upper - lower) / 2, 0.1 * model.output_spread.scale)
        counts = np.maximum((~np.isnan(residuals)).sum(0), 1)
        residual = np.sqrt(np.nansum(residuals**2, 0) / counts) / half_range
        return cls(
            driver_lower=drivers.min(0),
            driver_range=np.maximum(
                np.ptp(drivers, axis=0), 0.2 * model.driver_spread.scale[model.channels]
            ),
            centre=(lower + upper) / 2,
            half_range=half_range,
            residual=np.maximum(residual, 1e-5),
        )

    def __call__(self, sequences: Sequences) -> tuple[Floats, Floats, Floats]:
        return (
            (sequences.drivers - self.driver_lower) / self.driver_range,
            (sequences.reference - self.centre) / self.half_range,
            sequences.residuals / self.half_range,
        )


def _free_run(model: Model, grid: Grid) -> Floats:
    """The model's own outputs at each node, with each episode beginning at rest."""
    # The grid has applied the dead times, so each channel stands for a driver of its own.
    m, p = len(model.channels), model.sizes[2]
    names = tuple(map(str, range(m + p)))
    prompt = replace(
        model,
        signals=Signals(inputs=names[:m], outputs=names[m:]),
        driver_spread=model.driver_spread[model.channels],
        play=np.zeros(m),
        channels=np.arange(m),
        driver_delays=np.zeros(m),
        output_delays=np.zeros(p),
    )
    episodes = tuple(
        Episode(
            time=np.arange(len(drivers), dtype=float) * grid.step,
            drivers=drivers,
            outputs=np.full((len(drivers), p), np.nan),
        )
        for drivers in np.split(grid.drivers, grid.edges[1:-1])
    )
    run = prompt.simulate(Log(signals=prompt.signals, episodes=episodes), warmup=0)
    if np.isnan(outputs := np.vstack([episode.outputs for episode in run.episodes])).any():
        raise InputError("the model diverges on this log, so its free run cannot be the reference")
    return outputs


def covering(edges: Ints, length: int) -> tuple[Ints, Ints]:
    """The starts of windows that overlap by half, and the end of each one's episode."""
    starts = [
        np.unique(np.append(np.arange(first, end - length, length // 2), max(first, end - length)))
        for first, end in pairwise(edges)
    ]
    return np.concatenate(starts), edges[1:].repeat(list(map(len, starts)))
