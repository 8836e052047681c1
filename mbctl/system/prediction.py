"""A free run over a log, from the state that a warm-up's readings give."""

from dataclasses import replace
from numbers import Real

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError, require_known
from mbctl.logs.log import Log
from mbctl.system.dynamics import Dynamics
from mbctl.system.play import past_the_play
from mbctl.system.rollout import Run
from mbctl.system.segments import Segments
from mbctl.system.starts import fit_starts
from mbctl.system.timeline import Timeline

WARMUP = 50
SOLVERS = "rk4", "dopri5", "dopri8"
_WINDOW = 100  # rows with readings that set one state; a longer warm-up starts anew after each
_DIVERGED = 1e6  # output scales from the centre


def warmup_rows(model: Dynamics, log: Log, warmup: int | None) -> Ints:
    """How many rows of each episode may set the state."""
    lengths = np.array([len(episode) for episode in log.episodes])
    if warmup is None:
        return np.asarray(np.clip(lengths // 4, 1, 1 if model.state_is_measured else WARMUP))
    if not (isinstance(warmup, Real) and warmup >= 0 and float(warmup).is_integer()):
        raise InputError(f"warmup must be a number of rows, 0 or more, not {warmup!r}")
    return np.asarray(np.minimum(lengths, min(int(warmup), lengths.max())))


def predict(model: Dynamics, log: Log, warmup: int | None, solver: str = "rk4") -> list[Floats]:
    """Each episode's outputs; NaN from where a run diverges. `log` has the model's roles."""
    require_known([solver], SOLVERS, "solver")
    timeline = past_the_play(Timeline.of(log, model.dt, model.equations.continuous), model.play)
    log_edges = np.cumsum([0, *map(len, log.episodes)])
    firsts = timeline.edges[:-1]
    rows = warmup_rows(model, log, warmup)
    warm_ends = np.where(rows > 0, timeline.log_rows[log_edges[:-1] + rows - 1] + 1, firsts)
    episode = np.arange(len(firsts)).repeat(np.diff(timeline.edges))
    warm = np.arange(len(timeline)) < warm_ends[episode]
    timeline = replace(timeline, outputs=np.where(warm[:, None], timeline.outputs, np.nan))

    segments = Segments.cut_at(timeline, _restarts(model, timeline))
    stops = np.clip(warm_ends[episode[segments.starts]], segments.starts + 1, segments.stops)
    initial = fit_starts(model, Segments(timeline, segments.starts, stops))
    if solver == "rk4":
        run = Run(model, segments, initial)
    else:
        from mbctl.system.adaptive import AdaptiveRun  # the only part that needs torch

        run = AdaptiveRun(model, segments, initial, solver)
    predicted, spread = run.predictions(), model.output_spread
    wild = ~(np.abs(predicted - spread.centre) < _DIVERGED * spread.scale).all(1)
    # A run that has diverged stays so, even if it wanders back.
    last_wild = np.maximum.accumulate(np.where(wild, np.arange(len(timeline)), -1))
    predicted[last_wild >= segments.starts.repeat(segments.stops - segments.starts)] = np.nan
    return np.split(predicted[timeline.log_rows], log_edges[1:-1])


def _restarts(model: Dynamics, timeline: Timeline) -> Ints:
    present = ~np.isnan(timeline.outputs)
    if model.state_is_measured:
        return np.flatnonzero(present.all(1))
    read = np.flatnonzero(present.any(1))
    # Counted back from each warm-up's end, so that the last window is a full one.
    parts = np.split(read, np.searchsorted(read, timeline.edges[1:-1]))
    return np.concatenate([part[-_WINDOW : _WINDOW // 2 : -_WINDOW] for part in parts])
