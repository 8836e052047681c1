"""Linear paths for every output of a log, as a model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.diagnostics.responses import OperatingPoint
from mbctl.identify.options import Options
from mbctl.identify.paths.allowed import allowed_paths
from mbctl.identify.paths.intervals import row_deviations
from mbctl.identify.paths.lack_of_fit import lacks_something
from mbctl.identify.paths.moves import carried_over, search
from mbctl.identify.paths.response import DEAD, GAIN, LAG, LEAD, SECOND
from mbctl.identify.paths.row import Row, RowFit
from mbctl.identify.prepare.data import FEWEST_READINGS, Data
from mbctl.identify.prepare.stretches import Fold
from mbctl.identify.select.scoring import Errors, warmed_up
from mbctl.identify.workers import run_all
from mbctl.models.linear import Transfer, paths_model
from mbctl.models.model import Model
from mbctl.system.prediction import WARMUP
from mbctl.wording import some

_CONTRADICTED = 20.0  # of the criterion
_WORTH_WORKERS = 150_000  # rows times paths: a smaller search is over before a worker is ready


@dataclass(frozen=True, eq=False)
class PathsFit:
    """A row for each output of `data`. `feedback` says which drivers answer the outputs."""

    data: Data
    options: Options
    feedback: Bools
    rows: tuple[Row, ...]

    @classmethod
    def searched(cls, data: Data, options: Options, feedback: Bools) -> PathsFit:
        empty, outputs = cls(data, options, feedback, ()), range(len(data.signals.outputs))
        is_large = len(data.timeline) * len(feedback) * len(outputs) > _WORTH_WORKERS
        jobs = [partial(empty._searched, i) for i in outputs]
        return replace(empty, rows=tuple(run_all(jobs, options.jobs if is_large else 1)))

    def _searched(self, output: int) -> Row:
        return search(self._fit(output))

    def _fit(self, output: int, hidden: Bools | None = None) -> RowFit:
        """Without the readings of the `hidden` rows."""
        timeline = self.data.scaled
        if hidden is not None:
            timeline = replace(
                timeline, outputs=np.where(hidden[:, None], np.nan, timeline.outputs)
            )
        allowed = allowed_paths(self.data, self.options, self.feedback, output)
        return RowFit(timeline, output, allowed)

    def on(self, data: Data, iterations: int = 30) -> PathsFit:
        """The same structure, fitted to more or less of the log. Any play is taken out of that."""
        data = data.with_play(self.data.play) if self.data.play.any() else data
        if data.timeline is self.data.timeline:
            return self
        other, stretch = replace(self, data=data), self.data.dt / data.dt
        rows = (
            carried_over(row, other._fit(i), stretch, iterations) for i, row in enumerate(self.rows)
        )
        return replace(other, rows=tuple(rows))

    def doubts_what_is_known(self) -> tuple[str, ...]:
        """A warning for each output that the log explains far better without what is known."""
        options, warnings = self.options, []
        free = replace(self, options=replace(options, known={}, integrating=()))
        for i, name in enumerate(self.data.signals.outputs):
            drivers = [repr(driver) for driver, output in options.known if output == name]
            facts = [f"its path from {some(drivers)}"] * bool(drivers)
            facts += ["that it integrates"] * (name in options.integrating)
            if facts and self.rows[i].criterion > free._searched(i).criterion + _CONTRADICTED:
                warnings.append(
                    f"The log contradicts what is known of {name!r}: {' or '.join(facts)}. Check "
                    "that, or fit without it."
                )
        return tuple(warnings)

    def calm(self) -> PathsFit:
        """With no shocks."""
        return replace(self, rows=tuple(self._fit(i).calm(row) for i, row in enumerate(self.rows)))

    @property
    def lacks_something(self) -> bool:
        return any(lacks_something(self._fit(i), row) for i, row in enumerate(self.rows))

    @property
    def rms(self) -> Floats:
        """Of each output's free run, on the rows that it was fitted to."""
        errors = [self._fit(i).errors(row).std() for i, row in enumerate(self.rows)]
        return np.asarray(errors * self.data.output_spread.scale)

    @property
    def criterion(self) -> float:
        return sum(row.criterion for row in self.rows)

    @property
    def integrators(self) -> tuple[int, ...]:
        return tuple(i for i, row in enumerate(self.rows) if row.integrates)

    @property
    def shared_dead_times(self) -> Floats:
        """Of the outputs and then the drivers, such that no path's own is below their sum."""
        own = np.array([np.where(r.present, r.paths[:, DEAD].clip(0), np.inf) for r in self.rows])
        drivers = np.nan_to_num(own.min(0), posinf=0.0)
        outputs = np.nan_to_num((own - drivers).min(1, initial=np.inf), posinf=0.0)
        return np.asarray(np.concatenate([outputs, drivers]) * self.data.dt)

    @cached_property
    def model(self) -> Model:
        data, dt, transfers, levels = self.data, self.data.dt, [], []
        for i, fitted in enumerate(self.rows):
            row = self._fit(i).centred(fitted)
            unit = data.output_spread.scale[i] / (dt if row.integrates else 1.0)
            levels.append(unit * row.level + (not row.integrates) * data.output_spread.centre[i])
            for j in np.flatnonzero(row.present).tolist():
                path, size = row.paths[j], unit / data.driver_spread.scale[j]
                lag, second = dt * np.exp(path[[LAG, SECOND]])
                numerator = size * path[GAIN], size * path[LEAD] * lag
                transfers.append(
                    Transfer(j, i, numerator, (1.0, lag, lag * second), dt * path[DEAD])
                )
        spreads = data.driver_spread, data.output_spread
        model = paths_model(data.signals, dt, transfers, levels, self.integrators, *spreads)
        return replace(model, play=data.play)

    def held_out_errors(self, folds: list[Fold]) -> Errors:
        """As a free run would make them. The warm-up sets a level, or a transient that fades."""
        timeline = self.data.scaled
        errors = Errors.none(timeline)
        for i, row in enumerate(self.rows):
            whole = self._fit(i)
            for fold in folds:
                seen = self._fit(i, fold.held_out.mask(len(timeline)))
                enough = len(seen.read) >= FEWEST_READINGS / 2
                trained = seen.centred(carried_over(row, seen)) if enough else row
                column = np.full(len(timeline), np.nan)
                column[whole.read] = whole.errors(trained) * self.data.output_spread.scale[i]
                runs, begins = warmed_up(timeline, fold.held_out, WARMUP)
                for start, begin, stop in zip(runs.starts, begins, runs.stops, strict=True):
                    age, warm = np.arange(stop - start), column[start:begin]
                    mode = np.exp(-age / row.typical_lag * (not row.integrates))
                    weights = mode[: begin - start] * ~np.isnan(warm)
                    offset = np.nan_to_num(warm) @ weights / (weights @ weights + 1e-3)
                    errors.values[begin:stop, i] = (
                        column[begin:stop] - offset * mode[begin - start :]
                    )
                    errors.age[begin:stop] = age[: stop - begin]
        return errors

    def deviations(self, point: OperatingPoint, times: Floats) -> Floats:
        """As in `diagnostics/intervals.py`."""
        data = self.data
        surprises = np.zeros(data.timeline.outputs.shape)
        for i, row in enumerate(self.rows):
            fit = self._fit(i)
            surprises[fit.read, i] = fit.innovations(row)
        each = [
            row_deviations(self._fit(i), row, surprises, times / data.dt)
            for i, row in enumerate(self.rows)
        ]
        return np.stack(each, 1) * data.output_spread.scale[:, None] / data.driver_spread.scale
