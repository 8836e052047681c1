"""Any Gymnasium task as named signals."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import msgspec
import numpy as np

from mbctl.errors import InputError, require_known
from mbctl.logs.signals import Signals

if TYPE_CHECKING:  # `collect` needs no numba
    from mbctl.models.model import Model


class Task:
    """Translates between an environment's arrays and signal names.

    `metadata` may give `observations` and `actions` (names), `disturbances` (some of the
    observations), `units` and `dt`. An observation that is named like an action is that input as
    really applied. `info["fresh"]`, if there, says which observations are new readings.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        if isinstance(env, gym.vector.VectorEnv):
            raise InputError("pass one environment (gym.make), not a vector of them")
        sensed, self._space = env.observation_space, env.action_space
        if not isinstance(sensed, gym.spaces.Box):
            raise InputError(f"the observation space must be a Box, not {sensed}")
        if not isinstance(self._space, gym.spaces.Box | gym.spaces.Discrete):
            raise InputError(f"the action space must be a Box or Discrete, not {self._space}")
        self.env, metadata = env, env.metadata
        self._observations = _names(metadata, "observations", "obs", sensed)
        inputs = _names(metadata, "actions", "action", self._space)
        disturbances = tuple(metadata.get("disturbances", ()))
        require_known(disturbances, self._observations, "observation")

        bounds, levels = _bounds(self._observations, sensed), {}
        if isinstance(self._space, gym.spaces.Box):
            bounds |= _bounds(inputs, self._space)
        else:
            levels[inputs[0]] = tuple(float(self._space.start + i) for i in range(self._space.n))
        self.signals = Signals(
            inputs=inputs,
            disturbances=disturbances,
            outputs=tuple(name for name in self._observations if name not in inputs + disturbances),
            units=dict(metadata.get("units", {})),
            bounds=bounds,
            levels=levels,
        )
        plant = env.unwrapped
        declared = metadata.get("dt") or getattr(plant, "dt", None) or getattr(plant, "tau", None)
        self.dt = float(declared or 1.0)

    def reading(self, observation: Any, info: Mapping[str, Any]) -> dict[str, float]:
        """The observation by name, NaN where it is not a new reading."""
        values = np.asarray(observation, float).ravel()
        if "fresh" in info:
            values = np.where(info["fresh"], values, np.nan)
        return dict(zip(self._observations, values.tolist(), strict=True))

    def action(self, inputs: Mapping[str, float]) -> Any:
        """The nearest action that the environment takes."""
        values = np.array([inputs[name] for name in self.signals.inputs])
        if isinstance(self._space, gym.spaces.Box):
            shaped = values.reshape(self._space.shape)
            return shaped.clip(self._space.low, self._space.high).astype(self._space.dtype)
        (levels,) = self.signals.levels.values()
        return int(np.clip(np.round(values[0]), levels[0], levels[-1]))

    def confined(self, model: "Model") -> "Model":
        """With inputs that keep to this task's actions, which a log's file does not tell."""
        own, task = model.signals, self.signals
        bounds, levels = dict(own.bounds), dict(own.levels)
        for name in {*own.inputs} & {*task.inputs}:
            if name in task.levels:
                levels[name] = task.levels[name]
            else:
                lows, highs = zip(
                    task.bounds[name], bounds.get(name, task.bounds[name]), strict=True
                )
                bounds[name] = max(lows), min(highs)
        return model.with_numbers(
            signals=msgspec.structs.replace(own, bounds=bounds, levels=levels)
        )


def _names(metadata: Mapping[str, Any], key: str, stem: str, space: Any) -> tuple[str, ...]:
    size = int(np.prod(space.shape))
    names = tuple(metadata.get(key) or (f"{stem}{i}" for i in range(size)))
    if len(names) != size:
        raise InputError(f"the environment names {len(names)} {key} and has {size}")
    return names


def _bounds(names: tuple[str, ...], box: gym.spaces.Box) -> dict[str, tuple[float, float]]:
    pairs = zip(box.low.astype(float).ravel().tolist(), box.high.ravel().tolist(), strict=True)
    return dict(zip(names, pairs, strict=True))
