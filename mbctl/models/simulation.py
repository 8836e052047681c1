"""Free-run simulation of a log."""

import warnings
from dataclasses import replace

import numpy as np

from mbctl.arrays import Ints
from mbctl.errors import InputError
from mbctl.logs.log import Log, require_log
from mbctl.models.bands import ErrorBands
from mbctl.system.dynamics import Dynamics
from mbctl.system.prediction import predict, warmup_rows
from mbctl.wording import some


def simulate(model: Dynamics, log: Log, warmup: int | None, solver: str) -> Log:
    require_log(log)
    log = log.with_roles(model.signals)
    if warmup is not None:
        _require_a_free_run(log, warmup_rows(model, log, warmup))
    episodes = []
    for episode, outputs in zip(log.episodes, predict(model, log, warmup, solver), strict=True):
        episodes.append(replace(episode, outputs=outputs))
        if (lost := np.isnan(outputs).any(1)).any():
            message = f"the run diverged at time {episode.time[lost.argmax()]:g}"
            warnings.warn(f"{message} in episode {episode.label}", RuntimeWarning, stacklevel=3)
    return replace(log, episodes=tuple(episodes))


def _require_a_free_run(log: Log, warmup: Ints) -> None:
    """Within the warm-up a run has read the outputs, and would pass for a perfect prediction."""
    covered = [
        episode.label
        for episode, rows in zip(log.episodes, warmup, strict=True)
        if rows == len(episode) and not np.isnan(episode.outputs).all()
    ]
    if len(covered) == len(log.episodes):
        raise InputError(
            f"nothing to predict: the warm-up covers all {warmup.max()} rows, so every output "
            "would be read. Use a shorter one, or `reconstruct` to estimate from every reading"
        )
    if covered:
        message = f"the warm-up covers all of episode {some(covered)}: nothing there is predicted"
        warnings.warn(message, RuntimeWarning, stacklevel=4)


def bands(
    model: Dynamics, errors: ErrorBands, log: Log, warmup: int | None, level: float
) -> tuple[Log, Log]:
    predicted = simulate(model, log, warmup, "rk4")
    lower, upper = [], []
    for episode, rows in zip(predicted.episodes, warmup_rows(model, log, warmup), strict=True):
        since = episode.time - episode.time[rows - 1] if rows else np.full(len(episode), np.inf)
        width = errors.half_widths(since, level)
        lower.append(replace(episode, outputs=episode.outputs - width))
        upper.append(replace(episode, outputs=episode.outputs + width))
    return replace(predicted, episodes=tuple(lower)), replace(predicted, episodes=tuple(upper))
