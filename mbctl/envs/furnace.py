"""The furnace as a Gymnasium environment, on the twin's own equations."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from mbctl.arrays import Floats
from mbctl.envs.scenario import QUALITY, Scenario
from mbctl.errors import InputError
from mbctl.files import PathLike, read_toml
from mbctl.kernel.machine import Tape, evaluate, new_registers
from mbctl.models.furnace import AIR_RANGE, air_for, furnace
from mbctl.system.steady import steady_states

AIR_RATE = 2.0  # m3/s per second
_LARGE = 1e6  # no sensor reads this much; Gymnasium wants finite bounds


class _Evaluator:
    """One of the twin's tapes, at one point a call."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self._registers = tape, new_registers(tape)
        self._no_jacobians = np.empty((0, 0, 0))

    def __call__(self, *point: float) -> Floats:
        values = np.empty((1, len(self._tape.results)))
        evaluate(self._tape, self._registers, np.array([point]), values, self._no_jacobians)
        return np.asarray(values[0])


class FurnaceEnv(gym.Env[Floats, Floats]):
    """The action is the air flow asked for. The reward is minus the true oxygen error.

    An observation is coal, the air really applied, and each sensor's last reading. `info` holds
    `fresh` (which of those are new), `targets`, `truth` (outputs without noise or dead time) and
    `breach` (the oxygen ran out). With a preview, it also holds `coming_targets` and `forecast`.
    """

    def __init__(
        self, scenario: Scenario | PathLike | None = None, dead_time: float | None = None
    ) -> None:
        if not isinstance(scenario, Scenario):
            scenario = Scenario() if scenario is None else read_toml(scenario, Scenario)
        self.scenario = scenario if dead_time is None else scenario.with_dead_time(dead_time)
        self._twin = twin = furnace()
        self._sensed = [twin.signals.outputs.index(name) for name in self.scenario.sensors]
        self.metadata = {
            "render_modes": [],
            "dt": twin.dt,
            "observations": ("coal", "air", *self.scenario.sensors),
            "actions": ("air",),
            "disturbances": ("coal",),
            "units": twin.signals.units,
        }
        self.action_space = gym.spaces.Box(*AIR_RANGE, (1,), np.float64)
        self.observation_space = gym.spaces.Box(
            -_LARGE, _LARGE, (2 + len(self._sensed),), np.float64
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """With `options={"explore": True}`, the load is random and the coal nominal."""
        super().reset(seed=seed)
        rng, scenario = self.np_random, self.scenario
        if options and options.get("explore"):
            scenario = scenario.explored(rng)
        self._coal, self._target = scenario.series("coal"), scenario.series("target")
        nominal = self._twin.named_parameters
        self._quality = np.column_stack([nominal[q] * scenario.series(q) for q in QUALITY])
        self._quality_slots = [list(nominal).index(name) for name in QUALITY]
        self._plant = self._twin.with_parameters(
            **dict(zip(QUALITY, self._quality[0], strict=True))
        )
        self._advance = _Evaluator(self._plant.step_tape)
        self._outputs = _Evaluator(self._plant.output_tape)

        # Drawn now, so that every controller meets the same noise.
        sensors = scenario.sensors.values()
        shape = scenario.duration + 1, len(sensors)
        self._noise = rng.normal(size=shape) * np.sqrt([sensor.variance for sensor in sensors])
        self._arrives = rng.random(shape) < [sensor.arrival for sensor in sensors]
        self._arrives[0] = True
        self._history = np.zeros((shape[0] + 1, len(self._twin.signals.outputs)))
        self._readings = np.zeros(len(sensors))

        self._second = 0
        air = air_for(self._coal[0], self._target[0], self._quality[0, 0])
        self._air = float(np.clip(air, *AIR_RANGE))
        self._state = steady_states(self._plant, np.array([[self._air, self._coal[0]]]))[0]
        return self._observe()

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        if self._second >= self.scenario.duration:
            raise InputError(f"the scenario ended at {self._second} s: reset the environment")
        asked = float(np.asarray(action).item())
        if not np.isfinite(asked):
            raise InputError(f"the air flow cannot be {asked}")
        lowest = max(self._air - AIR_RATE, AIR_RANGE[0])
        self._air = min(max(asked, lowest), self._air + AIR_RATE, AIR_RANGE[1])
        self._plant.parameters[self._quality_slots] = self._quality[self._second]
        self._state = self._advance(*self._point, self._twin.dt)
        self._second += 1
        observation, info = self._observe()
        reward = -abs(info["truth"]["o2"] - info["targets"]["o2"])
        return observation, reward, False, self._second == self.scenario.duration, info

    def random_policy(self, rng: np.random.Generator) -> Callable[[Floats], Floats]:
        """Air that follows the coal at a random ratio: much of the input box starves the fire."""
        aim, left = 0.0, 0

        def policy(observation: Floats) -> Floats:
            nonlocal aim, left
            if left == 0:
                aim, left = rng.uniform(1.8, 4.8), int(rng.integers(10, 70))
            left -= 1
            return np.array([np.clip(air_for(observation[0], aim), *AIR_RANGE)])

        return policy

    @property
    def _point(self) -> tuple[float, ...]:
        return *self._state.tolist(), self._air, self._coal[self._second]

    def _observe(self) -> tuple[Floats, dict[str, Any]]:
        now = self._second
        self._history[now] = self._outputs(*self._point)
        for i, sensor in enumerate(self.scenario.sensors.values()):
            if self._arrives[now, i]:
                second, part = divmod(max(now - sensor.dead_time, 0), 1)
                then, after = self._history[int(second) : int(second) + 2, self._sensed[i]]
                self._readings[i] = then + part * (after - then) + self._noise[now, i]
        truth = dict(zip(self._twin.signals.outputs, self._history[now].tolist(), strict=True))
        info = {
            "fresh": np.array([True, True, *self._arrives[now]]),
            "targets": {"o2": float(self._target[now])},
            "truth": truth,
            "breach": truth["o2"] <= 0,
        }
        if ahead := self.scenario.preview:
            first = min(now + 1, self.scenario.duration)
            info["coming_targets"] = {"o2": self._target[first : first + ahead].copy()}
            info["forecast"] = {"coal": self._coal[now : now + ahead + 1].copy()}
        return np.array([self._coal[now], self._air, *self._readings]), info
