"""The control study: each shipped spec on a learned model, beside PI and the true equations."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from mbctl.controllers.move import Controller
from mbctl.controllers.mpc import SOLVERS
from mbctl.controllers.spec import PrnNcde, Spec
from mbctl.envs.furnace import FurnaceEnv
from mbctl.envs.scenario import Scenario
from mbctl.errors import InputError, require_known, require_seed
from mbctl.experiments import furnace
from mbctl.experiments.bench.cells import run_cells
from mbctl.experiments.bench.true_equations import true_model
from mbctl.experiments.collect import collect
from mbctl.experiments.learn import learn
from mbctl.experiments.run import Result, run
from mbctl.identify.fit import fit
from mbctl.logs.log import Log
from mbctl.models.model import Model
from mbctl.progress import Progress

ERROR, RETURN, STEP = "error [% O2]", "mean return", "median step [ms]"


@dataclass(frozen=True, kw_only=True)
class GymTask:
    env_id: str
    spec: Spec  # as in controllers/
    episodes: int  # of random data, each of up to `steps`; 0 to learn while controlling
    steps: int = 100
    solvers: tuple[str, ...] = ()  # to run besides the default


TASKS = {
    "pendulum": GymTask(
        env_id="Pendulum-v1",
        spec=Spec(
            horizon=40,
            targets={"obs0": 1, "obs1": 0, "obs2": 0},
            weights={"obs2": 0.1},
            limits={"action0": (-2, 2)},
        ),
        episodes=20,
        solvers=("sqp", "casadi", "shooting", "sampling"),
    ),
    "acrobot": GymTask(
        env_id="Acrobot-v1",
        spec=Spec(
            horizon=30,
            cost="1 - 0.01 * min(3 * obs4 ** 2 + obs5 ** 2, 60)",
            until="obs1 * obs3 - obs0 * obs2 - obs0 > 1.02",
            explore=True,
        ),
        episodes=40,
        steps=500,
    ),
    "cartpole": GymTask(
        env_id="CartPole-v1",
        spec=Spec(
            horizon=25,
            targets={"obs0": 0, "obs1": 0, "obs2": 0, "obs3": 0},
            weights={"obs0": 1, "obs1": 0.1, "obs2": 30, "obs3": 0.1},
        ),
        episodes=100,
    ),
    "mountaincar": GymTask(
        env_id="MountainCarContinuous-v0",
        spec=Spec(
            horizon=120,
            cost="0.1 * action0 ** 2 + 0.3 - 40 * min(obs1 ** 2, 0.0025)",
            until="obs0 >= 0.45",
            move_weights={"action0": 0},
            explore=True,
        ),
        episodes=0,
    ),
}
_FURNACE = (
    *("PI", "ratio + PI", "true equations", "default", "forecasts"),
    *("sqp", "casadi", "shooting", "sampling"),
    *("PRN-NCDE", "PRN-NCDE + casadi", "PRN-NCDE + shooting"),
)
ROWS = {"furnace": _FURNACE} | {
    name: ("true equations", "default", *task.solvers, "learned reward")
    for name, task in TASKS.items()
}


def run_study(
    tasks: list[str],
    controllers: list[str],
    folder: Path,
    *,
    episodes: int | None,
    seed: int,
    jobs: int,
    progress: Progress,
) -> list[dict[str, Any]]:
    """A row for each task and controller; none given means all. Episodes have seeds 0, 1, ..."""
    require_seed(seed)
    require_known(tasks, ROWS, "task")
    require_known(controllers, dict.fromkeys(sum(ROWS.values(), ())), "controller")
    cells = {}
    for task in tasks or ROWS:
        count = (10 if task == "furnace" else 20) if episodes is None else episodes
        for row in ROWS[task]:
            if row in controllers or not controllers:
                name = "-".join([task, "_".join(row.split()), str(count), str(seed)])
                cells[name] = partial(_cell, task, row, count, seed)
    if not cells:
        raise InputError("none of these controllers runs on these tasks")
    return list(run_cells(cells, folder, jobs=jobs, progress=progress).values())


def _cell(task: str, row: str, episodes: int, seed: int) -> dict[str, Any]:
    if task == "furnace":
        result, own = _on_furnace(row, episodes, seed)
    else:
        result, own = _on_gym(task, row, episodes, seed)
    common = {"task": task, "controller": row, "episodes": episodes}
    return common | own | {STEP: 1e3 * float(np.median(result.timings))}


@cache
def _fitted(name: str, seed: int) -> tuple[Log, Model]:
    """Most rows of a task share these."""
    if name == "furnace":
        log = furnace.experiment(Scenario(), seed)
    else:
        task = TASKS[name]
        log = collect(gym.make(task.env_id), episodes=task.episodes, steps=task.steps, seed=seed)
    return log, fit(log, seed=seed, jobs=1)


def _on_furnace(row: str, episodes: int, seed: int) -> tuple[Result, dict[str, Any]]:
    scenario = Scenario(preview=60 if row == "forecasts" else 0)
    controller: Controller
    if row.endswith("PI"):
        controller = furnace.tuned_pi(scenario, ratio=row != "PI")
    elif row == "true equations":
        controller = furnace.SPEC.build(furnace.true_model(scenario))
    else:
        (log, model), solver = _fitted("furnace", seed), row.split()[-1]
        spec = furnace.SPEC.changed(
            solver=solver if solver in SOLVERS else None,
            estimator=PrnNcde() if row.startswith("PRN") else None,
        )
        controller = spec.build(model, lambda: log)
    result = run(FurnaceEnv(scenario), controller, episodes=episodes)
    outcome = furnace.Outcome.of(result)
    return result, {ERROR: outcome.error, "air travel [m3/s]": outcome.travel}


def _on_gym(name: str, row: str, episodes: int, seed: int) -> tuple[Result, dict[str, Any]]:
    task = TASKS[name]
    env, spec, steps = gym.make(task.env_id), task.spec, 0
    if row == "true equations":
        model = true_model(task.env_id)
    elif row == "learned reward" or not task.episodes:
        given = None if row == "learned reward" else spec
        learned = learn(env, given, episodes=2, steps=500, seed=seed, jobs=1)
        model, spec, steps = learned.model, learned.spec, learned.steps
    else:
        log, model = _fitted(name, seed)
        steps = len(log) - len(log.episodes)
    result = run(
        env, spec.changed(solver=row if row in SOLVERS else None).build(model), episodes=episodes
    )
    own = {
        RETURN: result.returns.mean(),
        "worst": result.returns.min(),
        "steps of data": steps,
    }
    if task.env_id == "Pendulum-v1":
        own["balanced"] = sum(each.outputs[-20:, 0].min() > 0.98 for each in result.log.episodes)
    return result, {key: float(value) for key, value in own.items()}
