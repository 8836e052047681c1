"""Scoring a model: its free-run errors on stretches that it has not seen, as one figure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.identify.objectives.noise import NoiseFit
from mbctl.identify.objectives.prediction import by_output, rms_by_output
from mbctl.identify.objectives.whitening import Times
from mbctl.identify.prepare.data import FEWEST_READINGS, Data
from mbctl.identify.prepare.stretches import Stretches
from mbctl.models.model import Model
from mbctl.system.prediction import WARMUP
from mbctl.system.rollout import Run
from mbctl.system.segments import Segments
from mbctl.system.starts import fit_starts
from mbctl.system.timeline import Timeline


def correlation_time(errors: Floats) -> float:
    """How many successive errors carry as much as one independent error would."""
    if not 0 < np.abs(errors).max() < 1e100:
        return float(len(errors))
    spectrum = np.abs(np.fft.rfft(errors, 2 * len(errors))) ** 2
    correlation = np.fft.irfft(spectrum)[: len(errors)] / (errors @ errors)
    return float(2 * correlation[: np.argmax(np.append(correlation, 0) <= 0)].sum() - 1)


def independent_readings(run: Run[Model], errors: Floats) -> float:
    counts = by_output(run, errors, lambda each: len(each) / correlation_time(each))
    return max(float(np.nansum(counts)), 10.0)


@dataclass(frozen=True, eq=False)
class Errors:
    """Held-out free-run errors, on the rows of a timeline."""

    values: Floats  # (rows, outputs): NaN where not scored, infinite where the run diverged
    age: Ints  # (rows,): steps since the warm-up ended

    @classmethod
    def none(cls, timeline: Timeline) -> Errors:
        return cls(np.full(timeline.outputs.shape, np.nan), np.full(len(timeline), -1))

    @classmethod
    def joined(cls, parts: list[Errors]) -> Errors:
        """Of folds that score different rows."""
        values = np.fmax.reduce([part.values for part in parts])
        return cls(values, np.max([part.age for part in parts], 0))

    @property
    def rms(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(
                np.sqrt(np.nansum(self.values**2, 0) / (~np.isnan(self.values)).sum(0))
            )

    def foreseen(self, data: Data, ahead: int) -> Errors:
        """What is left where each output's load is predicted from the errors `ahead` rows before.

        That is the error of a controller's own prediction. With no load it is the free run's.
        """
        values, runs = self.values.copy(), np.cumsum(self.age <= np.r_[np.inf, self.age[:-1]])
        for column, scale in zip(values.T, data.output_spread.scale, strict=True):
            read = np.flatnonzero(~np.isnan(column))
            errors = column[read] / scale
            if len(read) >= FEWEST_READINGS and np.abs(errors).max() < 1e50:
                fit = NoiseFit(Times.of(data.scaled.time[read], runs[read]))
                noise, gap = fit.best(errors), np.median(fit.times.gap)
                if (readings := round(ahead / gap)) > 1:
                    column[read] = scale * fit.whitening(noise).forecast_errors(errors, readings)
                else:
                    column[read] = scale * fit.residuals(noise, errors)[:-1]
        return Errors(values, self.age)


def warmed_up(timeline: Timeline, stretches: Stretches, warm: int) -> tuple[Stretches, Ints]:
    """Runs that cover `stretches`, and the row of each at which its warm-up has ended.

    Where it can, the warm-up comes before the stretch, so that all of the stretch is scored.
    """
    firsts = timeline.edges[np.searchsorted(timeline.edges, stretches.starts, "right") - 1]
    runs = Stretches(np.maximum(stretches.starts - warm, firsts), stretches.stops)
    return runs, np.maximum(stretches.starts, runs.starts + np.clip(runs.lengths // 4, 1, warm))


def held_out_errors(model: Model, data: Data, stretches: Stretches) -> Errors:
    """Free runs as a user would make them: a warm-up sets the state, and the rest is scored."""
    timeline, warm = data.timeline, 1 if model.state_is_measured else WARMUP
    errors, (runs, begins) = Errors.none(timeline), warmed_up(timeline, stretches, warm)
    for part in _disjoint(runs):
        starts = runs.starts[part]
        initial = fit_starts(model, Segments(timeline, starts, begins[part]))
        run = Run(model, Segments(timeline, starts, runs.stops[part]), initial)
        readings = run.readings
        segment = part[run.segments.segment[readings.node]]
        scored = (readings.row >= begins[segment]) & (readings.row < runs.stops[segment])
        rows = readings.row[scored]
        values = np.where(np.abs(run.errors) < 1e100, run.errors, np.inf)
        errors.values[rows, readings.output[scored]] = values[scored]
        errors.age[rows] = rows - begins[segment[scored]]
    return errors


def _disjoint(runs: Stretches) -> list[Ints]:
    """The runs in groups within which none overlaps the next."""
    order = np.arange(len(runs.starts))
    groups = next(k for k in range(1, len(order) + 1) if (runs.starts[k:] >= runs.stops[:-k]).all())
    return [order[k::groups] for k in range(groups)]


def score(rms: Floats, model: Model) -> float:
    """One figure for all outputs: the geometric mean of their errors, each over its spread."""
    relative = (rms / model.output_spread.scale)[~np.isnan(rms)]
    if not len(relative) or not np.isfinite(relative).all():
        return np.inf
    return float(np.exp(np.log(np.maximum(relative, max(0.03 * relative.max(), 1e-7))).mean()))


def run_score(run: Run[Model]) -> float:
    return score(rms_by_output(run, run.errors), run.model)
