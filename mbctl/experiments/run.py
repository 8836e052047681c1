"""A controller in closed loop with a Gymnasium task."""

import math
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.move import Controller
from mbctl.envs.task import Task
from mbctl.errors import InputError, require_known, require_seed
from mbctl.experiments.episode import Played, play, require_size
from mbctl.logs.log import Episode, Log
from mbctl.logs.signals import Signals
from mbctl.progress import Progress, silent
from mbctl.wording import counted

_STEPS = 100_000  # ends an episode of a task that never does

_Notes = list[list[dict[str, float]]]
"""Values by name, for the first rows of each episode."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """What happened. `truth` and `targets` are there where the task's `info` gives them."""

    returns: Floats  # (episodes,) summed rewards
    played: tuple[Played, ...]  # each episode with its steps' rewards
    timings: Floats  # seconds that each call of the controller took
    period: float  # seconds of the task between two calls
    statuses: Counter[str]
    log: Log
    commands: Log  # the inputs as the controller asked for them
    truth: Log | None
    targets: Log | None

    def __repr__(self) -> str:
        return (
            f"mean return {self.returns.mean():.5g} over {counted(len(self.returns), 'episode')}; "
            f"median step {1e3 * np.median(self.timings):.3g} ms; "
            + ", ".join(f"{status}: {count}" for status, count in self.statuses.items())
        )


def run(
    env: gym.Env[Any, Any],
    controller: Controller,
    *,
    episodes: int = 1,
    steps: int | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Result:
    """Control `episodes` episodes, reset with seeds `seed`, `seed + 1`, ...

    The controller gets only readings of its own signals, and from the task's `info` any `targets`,
    `coming_targets` (arrays from the next step on) and `forecast` (arrays from now on).
    """
    require_size(episodes, 1 if steps is None else steps)
    require_seed(seed)
    task = Task(env)
    loop = _Loop(task, controller)
    played = []
    for label in range(episodes):
        progress("controlling", label / episodes)
        loop.begin()
        played.append(
            play(
                task,
                loop.act,
                steps=steps or _STEPS,
                seed=seed + label,
                label=label,
                watch=loop.watch,
            )
        )
    log = Log(signals=task.signals, episodes=tuple(each.episode for each in played))
    commands = _as_log(log, loop.commands)
    assert commands is not None
    return Result(
        returns=np.array([each.rewards.sum() for each in played]),
        played=tuple(played),
        period=controller.dt,
        timings=np.array(loop.timings),
        statuses=loop.statuses,
        log=log,
        commands=commands,
        truth=_as_log(log, loop.truth),
        targets=_as_log(log, loop.targets),
    )


class _Loop:
    """Calls the controller at its own period, and notes what it did."""

    def __init__(self, task: Task, controller: Controller) -> None:
        own, offered = controller.signals, task.signals
        require_known(offered.inputs, own.inputs, "input of the controller")
        require_known(own.drivers, offered.names, "signal of the environment")
        if not set(own.outputs) & set(offered.names):
            require_known(own.outputs, offered.outputs, "output of the environment")
        self.every = round(controller.dt / task.dt)
        if not np.isclose(self.every * task.dt, controller.dt):
            raise InputError(
                f"the controller's period of {controller.dt:g} s is not a whole multiple of the "
                f"environment's step of {task.dt:g} s"
            )
        self.task, self.controller, self.names = task, controller, set(own.names)
        self.timings: list[float] = []
        self.statuses: Counter[str] = Counter()
        self.commands: _Notes = []
        self.truth: _Notes = []
        self.targets: _Notes = []

    def begin(self) -> None:
        self.controller.reset()
        self.step, self.pending = 0, dict[str, float]()
        for episodes in (self.commands, self.truth, self.targets):
            episodes.append([])

    def watch(self, info: dict[str, Any]) -> None:
        self.truth[-1].append(info.get("truth", {}))
        self.targets[-1].append(info.get("targets", {}))

    def act(self, observation: Any, reading: dict[str, float], info: dict[str, Any]) -> Any:
        # Between calls, the newest reading of each signal waits.
        self.pending |= {k: v for k, v in reading.items() if k in self.names and not math.isnan(v)}
        if self.step % self.every == 0:
            told = {"targets": self._own(info.get("targets", {}), 0)}
            told["targets"] |= self._own(info.get("coming_targets", {}), self.every - 1)
            if forecast := self._own(info.get("forecast", {}), 0):
                told["forecast"] = forecast
            start = time.perf_counter()
            move = self.controller.step(self.pending, **told)
            self.timings.append(time.perf_counter() - start)
            self.statuses[str(move.status)] += 1
            self.inputs, self.pending = move.inputs, {}
        self.step += 1
        self.commands[-1].append(self.inputs)
        return self.task.action(self.inputs)

    def _own(self, given: dict[str, Any], first: int) -> dict[str, Any]:
        """What concerns the controller, with each array taken at its period from `first` on."""
        return {
            name: value[min(first, len(value) - 1) :: self.every] if np.ndim(value) else value
            for name, value in given.items()
            if name in self.names
        }


def _as_log(like: Log, notes: _Notes) -> Log | None:
    names = tuple(dict.fromkeys(name for rows in notes for row in rows for name in row))
    if not names:
        return None
    episodes = [
        Episode(
            time=episode.time[: len(rows)],
            drivers=np.empty((len(rows), 0)),
            outputs=np.array([[row.get(name, np.nan) for name in names] for row in rows]),
            label=episode.label,
        )
        for episode, rows in zip(like.episodes, notes, strict=True)
    ]
    return Log(signals=Signals(outputs=names, units=like.signals.units), episodes=tuple(episodes))
