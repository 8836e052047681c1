"""Random rollouts of a Gymnasium task."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from mbctl.envs.task import Task
from mbctl.errors import require_seed
from mbctl.experiments.episode import Played, Policy, play, require_size
from mbctl.logs.log import Log
from mbctl.progress import Progress, silent


def collect(
    env: gym.Env[Any, Any],
    *,
    episodes: int = 20,
    steps: int = 100,
    seed: int = 0,
    progress: Progress = silent,
) -> Log:
    """Record `episodes` episodes of up to `steps` steps under a uniform random policy.

    A plant for which that is a poor experiment offers `random_policy(rng)`, which returns a
    function from observation to action. It is then reset with `options={"explore": True}`.
    """
    task = Task(env)
    played = play_at_random(task, episodes=episodes, steps=steps, seed=seed, progress=progress)
    return Log(signals=task.signals, episodes=tuple(each.episode for each in played))


def play_at_random(
    task: Task, *, episodes: int, steps: int, seed: int, progress: Progress = silent
) -> Iterator[Played]:
    require_size(episodes, steps)
    require_seed(seed)
    env, rng = task.env, np.random.default_rng(seed)
    env.action_space.seed(int(rng.integers(2**31)))
    own = getattr(env.unwrapped, "random_policy", None)

    def new_policy() -> Policy:
        choose = own(rng) if own else lambda observation: env.action_space.sample()
        return lambda observation, reading, info: choose(observation)

    for label in range(episodes):
        progress("collecting", label / episodes)
        # Drawn, not counted up, so that logs of neighbouring seeds share no episode.
        start = int(rng.integers(2**31))
        options = {"explore": True} if own else None
        yield play(task, new_policy(), steps=steps, seed=start, label=label, options=options)
