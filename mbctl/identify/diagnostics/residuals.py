"""What a model leaves of its log: sensor noise, loads, and the traces that show both."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify.objectives.noise import Noise, NoiseFit
from mbctl.identify.objectives.training import begin
from mbctl.identify.objectives.whitening import INTENSITY, LAG, PACE, UPSET, Times
from mbctl.identify.prepare.data import Data
from mbctl.kernel.machine import linearise
from mbctl.models.model import Model
from mbctl.models.report import Trace
from mbctl.system.loads import Loads

_POINTS, _LAGS = 600, 40  # of a trace, and of its autocorrelation
_FEWEST = 8  # readings to learn a noise from


@dataclass(frozen=True, kw_only=True, eq=False)
class Residuals:
    """One output's, in its own units. Errors are the free run less the readings."""

    rows: np.ndarray  # of the timeline
    errors: Floats
    innovations: Floats
    noise: Noise
    sensor: float  # its standard deviation


def residuals(model: Model, data: Data, length: int) -> list[Residuals | None]:
    """By output, over runs of `length` rows; None is one that is unread, or whose runs diverge."""
    run = begin(model, data, data.everything.cut(length))
    readings, found = run.readings, list[Residuals | None]()
    for i, scale in enumerate(model.output_spread.scale):
        own = (readings.output == i) & (np.abs(run.errors) < 1e6 * scale)
        if own.sum() < _FEWEST:
            found.append(None)
            continue
        rows, errors = readings.row[own], run.errors[own] / scale
        fit = NoiseFit(Times.of(data.scaled.time[rows], run.segments.segment[readings.node[own]]))
        noise = Noise.white(len(rows)) if model.state_is_measured else fit.best(errors, rare=True)
        whitening = fit.whitening(noise)
        standardised = scale * whitening(errors[:, None])[:, 0]
        found.append(
            Residuals(
                rows=rows,
                errors=scale * errors,
                innovations=standardised / whitening.steps[:, -1],
                noise=noise,
                sensor=float(np.sqrt(np.mean(standardised**2))),
            )
        )
    return found


def with_noise(model: Model, data: Data, found: list[Residuals | None]) -> Model:
    """`model` with its sensors' noise, its loads, and the noise that those put on its states."""
    sensor, intensity = np.zeros((2, len(found)))
    pace, lag = np.full((2, len(found)), model.dt)
    for i, each in enumerate(found):
        if each:
            values, upsets = np.exp(each.noise.values), each.noise.shocks[:, UPSET].sum()
            sensor[i], pace[i], lag[i] = each.sensor, *model.dt * values[[PACE, LAG]]
            intensity[i] = sensor[i] ** 2 * (values[INTENSITY] + upsets / len(data.timeline))
    loads = Loads(intensity=intensity / model.dt, pace=pace, lag=lag)
    scale = model.state_spread.scale
    seen = linearise(model.output_tape, model.point_spread.centre[None], len(scale))[1][0]
    seen = (np.nan_to_num(seen) * scale) ** 2
    shares = loads.change(model.dt) / np.maximum(seen.sum(1), 1e-150)
    return model.with_numbers(
        noise=sensor, state_noise=scale * np.sqrt(seen.T @ shares**2), loads=loads
    )


def traces(data: Data, found: list[Residuals | None]) -> tuple[Trace, ...]:
    timeline, made = data.timeline, []
    time = np.cumsum(timeline.step) - timeline.step
    for name, readings, each in zip(data.signals.outputs, timeline.outputs.T, found, strict=True):
        if each:
            shown = np.unique(np.linspace(0, len(each.rows) - 1, _POINTS).round().astype(int))
            rows, left = each.rows[shown], -each.innovations
            lags = range(1, min(_LAGS, len(left) // 4) + 1)
            made.append(
                Trace(
                    output=name,
                    times=tuple(time[rows].tolist()),
                    measured=tuple(readings[rows].tolist()),
                    predicted=tuple((readings[rows] + each.errors[shown]).tolist()),
                    innovations=tuple(left[shown].tolist()),
                    correlation=tuple(
                        float(left[k:] @ left[:-k] / (left @ left + 1e-300)) for k in lags
                    ),
                    chance=1.96 / len(left) ** 0.5,
                )
            )
    return tuple(made)
