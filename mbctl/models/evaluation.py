"""Free-run error of any model on any log."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.log import Log
from mbctl.logs.signals import Signals
from mbctl.models.model import Model
from mbctl.models.simulation import predict, warmup_rows

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Scores:
    """Errors after the warm-up, in physical units. A run that diverged has infinite error."""

    signals: Signals
    errors: Floats  # (rows, outputs): prediction less reading, NaN where there is no reading
    run: Ints  # of each row: the episode, or the window of one
    step: Ints  # of each row: 1 for the first after the warm-up

    @property
    def rmse(self) -> dict[str, float]:
        """For each output; NaN for one that has no reading."""
        values = _rms_by(np.zeros_like(self.run), self.errors)[0]
        return dict(zip(self.signals.outputs, values.tolist(), strict=True))

    @property
    def pooled_rmse(self) -> float:
        """Over all outputs' readings together."""
        return float(np.sqrt(np.nanmean(self.errors**2)))

    @property
    def diverged(self) -> int:
        """How many runs diverged."""
        return len(np.unique(self.run[np.isinf(self.errors).any(1)]))

    @property
    def by_horizon(self) -> pd.DataFrame:
        """RMSE over the runs: a row a step, a column an output."""
        return self._frame(_rms_by(self.step - 1, self.errors), "step", 1)

    @property
    def pooled_by_horizon(self) -> pd.Series[float]:
        """RMSE over the runs and the outputs, at each step."""
        steps = (self.step - 1).repeat(self.errors.shape[1])
        pooled = _rms_by(steps, self.errors.reshape(-1, 1))
        return self._frame(pooled, "step", 1, ("pooled",))["pooled"]

    @property
    def by_episode(self) -> pd.DataFrame:
        """RMSE over the steps: a row a run, a column an output."""
        return self._frame(_rms_by(self.run, self.errors), "episode", 0)

    def quantile(self, q: float) -> pd.DataFrame:
        """The spread over runs: the size of error that a fraction `q` stay within, at each step."""
        frame = self._frame(np.abs(self.errors), "step", 0).set_axis(self.step).rename_axis("step")
        return frame.groupby(level=0).quantile(q, interpolation="nearest")

    def _frame(
        self, values: Floats, index: str, first: int, columns: tuple[str, ...] | None = None
    ) -> pd.DataFrame:
        import pandas as pd

        rows = pd.RangeIndex(first, first + len(values), name=index)
        return pd.DataFrame(values, index=rows, columns=list(columns or self.signals.outputs))

    def __repr__(self) -> str:
        lines = [
            f"{self.signals.label(name)}: " + ("no readings" if np.isnan(e) else f"RMSE {e:.4g}")
            for name, e in self.rmse.items()
        ]
        if self.diverged:
            lines.append(f"{self.diverged} of {len(np.unique(self.run))} runs diverged")
        return "\n".join(lines)


def _rms_by(groups: Ints, errors: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        means = [
            np.bincount(groups, np.where(np.isnan(e), 0.0, e**2))
            / np.bincount(groups, ~np.isnan(e))
            for e in errors.T
        ]
    return np.sqrt(np.column_stack(means))


def evaluate(
    model: Model, log: Log, *, warmup: int | None = None, horizon: int | None = None
) -> Scores:
    """Score `model.simulate(log, warmup=warmup)` against the readings after the warm-up.

    With `horizon`, a run ends after that many rows and the next begins there with a warm-up of its
    own, so that one long episode gives a curve of error against horizon too.
    """
    log = log.with_roles(model.signals)
    if horizon is not None:
        if horizon < 1:
            raise InputError(f"horizon must be at least 1 row, not {horizon}")
        warmup = int(warmup_rows(model, log, warmup).max())
        windows = [
            episode[first : first + warmup + horizon]
            for episode in log.episodes
            for first in range(0, max(len(episode) - warmup, 1), horizon)
        ]
        log = replace(log, episodes=tuple(windows))
    skipped = warmup_rows(model, log, warmup)
    errors = [
        (np.nan_to_num(predicted, nan=np.inf) - episode.outputs)[rows:]
        for episode, predicted, rows in zip(
            log.episodes, predict(model, log, warmup), skipped, strict=True
        )
    ]
    if all(np.isnan(part).all() for part in errors):
        raise InputError(
            f"nothing to score: the log has no reading of {', '.join(model.signals.outputs)} "
            f"after a warm-up of {skipped.max()} rows"
        )
    return Scores(
        signals=model.signals,
        errors=np.vstack(errors),
        run=np.arange(len(errors)).repeat([len(part) for part in errors]),
        step=np.concatenate([np.arange(1, len(part) + 1) for part in errors]),
    )
