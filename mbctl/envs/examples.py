"""The two numerical examples of the Fe-NODE paper (its equations 7 and 8), integrated exactly.

The paper gives no step, ranges or g. Here the step is 0.01 s, each state starts in U(-1, 1), the
input lies in [-π/2, π/2] and g is 9.81. They are plants to identify, so the reward is always 0.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError

G = 9.81
_LARGE = 1e12  # no state gets this far; Gymnasium wants finite bounds


class _Example(gym.Env[Floats, Floats]):
    """The observation is the state. The action is held over the step."""

    dt = 0.01

    def __init__(self, states: int) -> None:
        self.action_space = gym.spaces.Box(-np.pi / 2, np.pi / 2, (1,), np.float64)
        self.observation_space = gym.spaces.Box(-_LARGE, _LARGE, (states,), np.float64)
        self._state = np.zeros(states)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.uniform(-1, 1, len(self._state))
        return self._state.copy(), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        asked = float(np.asarray(action).item())
        if not np.isfinite(asked):
            raise InputError(f"the action cannot be {asked}")
        self._state = self._state + self._change(min(max(asked, -np.pi / 2), np.pi / 2))
        return self._state.copy(), 0.0, False, False, {}

    def _change(self, u: float) -> Floats:
        raise NotImplementedError


class Example1(_Example):
    """x1' = x2, x2' = g sin u."""

    def __init__(self) -> None:
        super().__init__(states=2)

    def _change(self, u: float) -> Floats:
        gain = G * np.sin(u) * self.dt
        return np.array([(self._state[1] + gain / 2) * self.dt, gain])


class Example2(_Example):
    """x1' = x3 sin u, x2' = -x3 cos u, x3' = g cos u: the brachistochrone's bead."""

    def __init__(self) -> None:
        super().__init__(states=3)

    def _change(self, u: float) -> Floats:
        gain = G * np.cos(u) * self.dt
        path = (self._state[2] + gain / 2) * self.dt
        return np.array([path * np.sin(u), -path * np.cos(u), gain])
