"""Playing one episode of a task and recording it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mbctl.arrays import Floats
from mbctl.envs.task import Task
from mbctl.errors import InputError
from mbctl.logs.log import Episode

MOST_ROWS = 20_000_000

Policy = Callable[[Any, dict[str, float], dict[str, Any]], Any]
"""(observation, the same by name, info) -> action."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Played:
    episode: Episode
    rewards: Floats
    terminated: bool  # by the task's own goal or failure, not by a time limit


def require_size(episodes: int, steps: int) -> None:
    if min(episodes, steps) < 1:
        raise InputError(f"episodes and steps must be at least 1, not {episodes} and {steps}")
    if episodes * steps > MOST_ROWS:
        raise InputError(f"{episodes} episodes of {steps} steps is over {MOST_ROWS:,} rows")


def play(
    task: Task,
    policy: Policy,
    *,
    steps: int,
    seed: int,
    label: int,
    options: dict[str, Any] | None = None,
    watch: Callable[[dict[str, Any]], None] = lambda info: None,
) -> Played:
    """Run until `steps` or the task's own end. T steps give T + 1 rows; the last has no input."""
    signals = task.signals
    sensed = *signals.disturbances, *signals.outputs
    observation, info = task.env.reset(seed=seed, options=options)
    reading = task.reading(observation, info)
    rows, rewards, terminated, truncated = [], list[float](), False, False
    watch(info)
    while not (terminated or truncated or len(rewards) == steps):
        measured, action = [reading[name] for name in sensed], policy(observation, reading, info)
        asked = zip(signals.inputs, np.asarray(action).ravel().tolist(), strict=True)
        observation, reward, terminated, truncated, info = task.env.step(action)
        reading = task.reading(observation, info)
        rows.append([reading.get(name, value) for name, value in asked] + measured)
        rewards.append(float(reward))
        watch(info)
    rows.append([np.nan] * len(signals.inputs) + [reading[name] for name in sensed])
    drivers, outputs = np.hsplit(np.array(rows, float), [len(signals.drivers)])
    time = np.round(np.arange(len(rows)) * task.dt, 12)
    episode = Episode(time=time, drivers=drivers, outputs=outputs, label=label)
    return Played(episode=episode, rewards=np.array(rewards), terminated=bool(terminated))
