"""Free-run error of any model on any log."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.logs.log import Log, require_log
from mbctl.logs.signals import Signals
from mbctl.models.model import Model, require_model
from mbctl.system.prediction import predict, warmup_rows
from mbctl.system.timeline import held, ranges
from mbctl.wording import counted

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 200_000  # windows overlap, so together they can be many times the log


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Scores:
    """Errors after the warm-up, in physical units. A run that diverged has infinite error."""

    signals: Signals
    errors: Floats  # (rows, outputs): prediction less reading, NaN where there is no reading
    run: Ints  # of each row: the episode, or the window of one
    step: Ints  # of each row: 1 for the first after the warm-up
    labels: tuple[int | str, ...]  # of each run: its episode's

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
    def diverged_by_horizon(self) -> pd.Series[int]:
        """How many runs have diverged by each step."""
        lost = np.isinf(self.errors).any(1)
        firsts = self.step[lost][np.unique(self.run[lost], return_index=True)[1]]
        counts = np.bincount(firsts - 1, minlength=self.step.max()).cumsum()
        return self._by_step(counts, ("diverged",))["diverged"]

    @property
    def by_horizon(self) -> pd.DataFrame:
        """RMSE over the runs: a row a step, a column an output."""
        return self._by_step(_rms_by(self.step - 1, self.errors), self.signals.outputs)

    @property
    def by_episode(self) -> pd.DataFrame:
        """RMSE over the steps: a row a run, under its episode's label, and a column an output."""
        import pandas as pd

        values = _rms_by(self.run, self.errors, len(self.labels))
        return pd.DataFrame(values, pd.Index(self.labels, name="episode"), self.signals.outputs)

    def quantile(self, q: float) -> pd.DataFrame:
        """The spread over runs: the size of error that a fraction `q` stay within, at each step."""
        import pandas as pd

        if not 0 <= q <= 1:
            raise InputError(f"a quantile is a fraction from 0 to 1, not {q}")
        steps = pd.Index(self.step, name="step")
        sizes = pd.DataFrame(np.abs(self.errors), steps, self.signals.outputs)
        # Rounded outwards, so that one diverged run in ten is not lost between two quantiles.
        return sizes.groupby(level=0).quantile(q, interpolation="higher" if q >= 0.5 else "lower")

    @property
    def pooled_by_horizon(self) -> pd.Series[float]:
        """RMSE over the runs and the outputs, at each step."""
        return self._by_step(self._pooled_by(self.step - 1), ("pooled",))["pooled"]

    @property
    def pooled_by_episode(self) -> pd.Series[float]:
        """RMSE over the steps and the outputs, for each run."""
        import pandas as pd

        values = self._pooled_by(self.run, len(self.labels))[:, 0]
        return pd.Series(values, pd.Index(self.labels, name="episode"), name="pooled")

    def pooled_quantile(self, q: float) -> pd.Series[float]:
        """`quantile`, of the root mean square of each row's errors."""
        rows = self._pooled_by(np.arange(len(self.step)))
        pooled = replace(self, signals=Signals(outputs=("pooled",)), errors=rows)
        return pooled.quantile(q)["pooled"]

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain lists and numbers."""

        def columns(frame: pd.DataFrame, pooled: pd.Series[float]) -> dict[str, Any]:
            return {"outputs": frame.to_dict("list"), "pooled": pooled.tolist()}

        spread = {
            f"q{100 * q:.0f}": columns(self.quantile(q), self.pooled_quantile(q))
            for q in (0.1, 0.5, 0.9)
        }
        return {
            "rmse": self.rmse,
            "pooled_rmse": self.pooled_rmse,
            "runs": len(self.labels),
            "diverged": self.diverged,
            "by_horizon": {
                "rmse": columns(self.by_horizon, self.pooled_by_horizon),
                **spread,
                "diverged": self.diverged_by_horizon.tolist(),
            },
            "by_episode": {
                "episode": list(self.labels),
                "rmse": columns(self.by_episode, self.pooled_by_episode),
                "diverged": np.isinf(self.pooled_by_episode).tolist(),
            },
        }

    def _pooled_by(self, groups: Ints, count: int = 0) -> Floats:
        return _rms_by(groups.repeat(self.errors.shape[1]), self.errors.reshape(-1, 1), count)

    def _by_step(self, values: np.ndarray, columns: tuple[str, ...]) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(values, pd.RangeIndex(1, 1 + len(values), name="step"), columns)

    def __repr__(self) -> str:
        lines = [
            f"{self.signals.label(name)}: " + ("no readings" if np.isnan(e) else f"RMSE {e:.4g}")
            for name, e in self.rmse.items()
        ]
        units = {self.signals.units.get(name, "") for name in self.rmse}
        if (~np.isnan(self.errors)).any(0).sum() > 1 and len(units) == 1:
            lines.append(f"pooled: RMSE {self.pooled_rmse:.4g}")
        if self.diverged:
            lines.append(f"{self.diverged} of {counted(len(self.labels), 'run')} diverged")
        return "\n".join(lines)


def _rms_by(groups: Ints, errors: Floats, count: int = 0) -> Floats:
    with np.errstate(invalid="ignore"):
        means = [
            np.bincount(groups, np.where(np.isnan(e), 0.0, e**2), count)
            / np.bincount(groups, ~np.isnan(e), count)
            for e in errors.T
        ]
    return np.sqrt(np.column_stack(means))


def evaluate(
    model: Model,
    log: Log,
    *,
    warmup: int | None = None,
    horizon: int | None = None,
    solver: str = "rk4",
) -> Scores:
    """Score `model.simulate(log, ...)` against the readings after the warm-up.

    With `horizon`, a run ends after that many rows and the next begins there with a warm-up of its
    own, so that one long episode gives a curve of error against horizon too.
    """
    require_model(model)
    require_log(log)
    log = log.with_roles(model.signals)
    parts: Iterable[Log] = [log]
    if horizon is not None:
        if not (isinstance(horizon, Integral) and horizon >= 1):
            raise InputError(f"horizon must be at least 1 row, and whole, not {horizon}")
        warmup = int(warmup_rows(model, log, warmup).max())
        parts = _windows(log, warmup, horizon)
    errors, counts, labels = [], [], []
    for part in parts:
        lengths = np.array([len(episode) for episode in part.episodes])
        counts.append(lengths - warmup_rows(model, part, warmup))
        scored = ranges(lengths.cumsum() - counts[-1], lengths.cumsum())
        predicted = np.vstack(predict(model, part, warmup, solver))[scored]
        read = np.vstack([episode.outputs for episode in part.episodes])[scored]
        errors.append(np.nan_to_num(predicted, nan=np.inf) - read)
        labels += [episode.label for episode in part.episodes]
    if all(np.isnan(each).all() for each in errors):
        raise InputError(
            f"nothing to score: the log has no reading of {', '.join(model.signals.outputs)} "
            f"after a warm-up of {warmup_rows(model, log, warmup).max()} rows"
        )
    steps = np.concatenate(counts)
    return Scores(
        signals=model.signals,
        errors=np.vstack(errors),
        run=np.arange(len(steps)).repeat(steps),
        step=ranges(np.ones_like(steps), steps + 1),
        labels=tuple(labels),
    )


def _windows(log: Log, warmup: int, horizon: int) -> Iterator[Log]:
    """Episodes of `warmup + horizon` rows, one every `horizon` rows, some at a time."""
    # A window may begin between two readings of a driver.
    filled = [replace(episode, drivers=held(episode.drivers)) for episode in log.episodes]
    windows = (
        episode[first : first + warmup + horizon]
        for episode in filled
        for first in range(0, max(len(episode) - warmup, 1), horizon)
    )
    while some := tuple(islice(windows, 1 + _ROWS_AT_ONCE // (warmup + horizon))):
        yield replace(log, episodes=some)
