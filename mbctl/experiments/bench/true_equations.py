"""Gymnasium's classic tasks as exact models of their observations: the perfect fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from mbctl.envs.task import Task
from mbctl.models.greybox import physical_model
from mbctl.models.model import Model


def _turned(cos: Any, sin: Any, angle: Any) -> tuple[Any, Any]:
    return cos * np.cos(angle) - sin * np.sin(angle), sin * np.cos(angle) + cos * np.sin(angle)


def _pendulum(action: Any, cos: Any, sin: Any, speed: Any) -> list[Any]:
    speed = np.clip(speed + 0.05 * (15 * sin + 3 * action), -8, 8)
    return [*_turned(cos, sin, 0.05 * speed), speed]


def _cart_pole(action: Any, x: Any, speed: Any, angle: Any, turning: Any) -> list[Any]:
    cos, sin = np.cos(angle), np.sin(angle)
    push = (20 * action - 10 + 0.05 * turning**2 * sin) / 1.1
    tipping = (9.8 * sin - cos * push) / (2 / 3 - 0.05 * cos**2 / 1.1)
    rates = speed, push - 0.05 * tipping * cos / 1.1, turning, tipping
    return [v + 0.02 * rate for v, rate in zip((x, speed, angle, turning), rates, strict=True)]


def _mountain_car(action: Any, x: Any, speed: Any) -> list[Any]:
    speed = np.clip(speed + 0.0015 * action - 0.0025 * np.cos(3 * x), -0.07, 0.07)
    return [np.clip(x + speed, -1.2, 0.6), speed * (x + speed > -1.2)]


def _acrobot(action: Any, c1: Any, s1: Any, c2: Any, s2: Any, *speeds: Any) -> list[Any]:
    def field(turn1: Any, turn2: Any, w1: Any, w2: Any) -> list[Any]:
        (cos1, sin1), (cos2, sin2) = _turned(c1, s1, turn1), _turned(c2, s2, turn2)
        inertia, coupling, weight = 3.5 + cos2, 1.25 + cos2 / 2, 4.9 * (sin1 * cos2 + cos1 * sin2)
        first = 14.7 * sin1 + weight - sin2 * w2 * (w2 / 2 + w1)
        second = action - 1 + coupling / inertia * first - w1**2 * sin2 / 2 - weight
        second /= 1.25 - coupling**2 / inertia
        return [w1, w2, -(coupling * second + first) / inertia, second]

    start, slope = [0.0, 0.0, *speeds], [0.0] * 4
    end = start
    for ahead, share in ((0, 1), (0.1, 2), (0.1, 2), (0.2, 1)):  # the task's own Runge-Kutta rule
        slope = field(*(value + ahead * rate for value, rate in zip(start, slope, strict=True)))
        end = [value + 0.2 * share / 6 * rate for value, rate in zip(end, slope, strict=True)]
    limited = np.clip(end[2], -4 * np.pi, 4 * np.pi), np.clip(end[3], -9 * np.pi, 9 * np.pi)
    return [*_turned(c1, s1, end[0]), *_turned(c2, s2, end[1]), *limited]


# Each task's step, and the usual size of each observation.
_TASKS: dict[str, tuple[Callable[..., list[Any]], tuple[float, ...]]] = {
    "Pendulum-v1": (_pendulum, (1, 1, 8)),
    "Acrobot-v1": (_acrobot, (1, 1, 1, 1, 5, 10)),
    "CartPole-v1": (_cart_pole, (2.4, 2, 0.2, 2)),
    "MountainCarContinuous-v0": (_mountain_car, (1.2, 0.07)),
}


def true_model(env_id: str) -> Model:
    task, (step, sizes) = Task(gym.make(env_id)), _TASKS[env_id]
    signals = task.signals
    actions = signals.levels.get("action0") or signals.bounds["action0"]
    model = physical_model(
        dt=task.dt,
        step=lambda x, u, p: dict(zip(vars(x), step(u.action0, *vars(x).values()), strict=True)),
        states={name: (-size, size) for name, size in zip(signals.outputs, sizes, strict=True)},
        inputs={"action0": (actions[0], actions[-1])},
        outputs=signals.outputs,
    )
    return replace(model, signals=signals, noise=1e-7 * np.array(sizes), state_is_measured=True)
