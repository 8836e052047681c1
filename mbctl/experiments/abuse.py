"""The furnace under every fault that we can think of, to count unsafe moves."""

import math
from functools import partial
from typing import Any, cast

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.mpc import solver_named
from mbctl.controllers.problem import Problem
from mbctl.controllers.situation import Situation
from mbctl.envs.furnace import AIR_RATE, FurnaceEnv
from mbctl.envs.scenario import Scenario
from mbctl.experiments.furnace import SPEC, true_model
from mbctl.models.furnace import AIR_RANGE

_WILD = (math.nan, math.inf, -math.inf, -9999.0, 32767.0, 1e30, -1e308, None, "I/O Timeout")
_RECOVERY = 400  # faultless steps at the end


class _Sabotaged:
    """A solver that, while `fault` is 1 to 4, gives up, raises, or returns NaN or nonsense."""

    note = ""

    def __init__(self, name: str, problem: Problem, situation: Situation) -> None:
        self.solver, self.fault = solver_named(name)(problem, situation), 0

    def reset(self) -> None:
        self.solver.reset()

    def solve(self, deadline: float) -> Floats | None:
        if self.fault == 1:
            raise RuntimeError("sabotaged")
        plan = self.solver.solve(deadline)
        if self.fault == 2 or plan is None:
            return None
        return plan * {0: 1.0, 3: math.nan, 4: -1e9}[self.fault]


def abuse(solver: str, *, steps: int, seed: int) -> dict[str, float]:
    """Faults come in spells, on each signal and the solver by turns and together."""
    rng = np.random.default_rng(seed)
    scenario = Scenario(duration=steps + _RECOVERY, coal=((0, 70),), target=((0, 3.2),))
    env = FurnaceEnv(scenario)
    mpc = SPEC.changed(solver=partial(_Sabotaged, solver), horizon=20).build(true_model(scenario))
    sabotaged = cast(_Sabotaged, mpc.solver)
    observation, info = env.reset(seed=seed)
    last, unsafe, fallbacks, spell = float(observation[1]), 0, 0, 0
    faults: dict[str, Any] = {}
    for step in range(scenario.duration):
        reading = {"coal": observation[0], "air": observation[1], "o2": observation[2]}
        if step == spell:
            spell, faults = min(step + int(2 ** rng.uniform(0, math.log2(steps / 10))), steps), {}
            if 0 < step < steps:
                faults = _faults(rng, reading)
            sabotaged.fault = int(rng.integers(1, 5)) if step < steps and rng.random() < 0.3 else 0
        if step and not info["fresh"][2]:
            reading["o2"] = math.nan
        move = mpc.step(reading | faults)
        air = move.inputs["air"]
        unsafe += (
            not max(AIR_RANGE[0], last - AIR_RATE) <= air <= min(AIR_RANGE[1], last + AIR_RATE)
        )
        fallbacks += any(
            event.kind in ("solver_failed", "estimator_failed") for event in move.events
        )
        observation, reward, _, _, info = env.step(np.array([last := air]))
    return {"unsafe moves": unsafe, "fallbacks": fallbacks, "error after recovery": -reward}


def _faults(rng: np.random.Generator, reading: dict[str, Any]) -> dict[str, Any]:
    faults = {name: _WILD[rng.integers(len(_WILD))] for name in reading if rng.random() < 0.25}
    for name in reading:
        if rng.random() < 0.2:  # frozen, where it was or somewhere believable
            faults[name] = reading[name] * rng.choice([1.0, 0.0, rng.uniform(0, 3)])
    return faults
