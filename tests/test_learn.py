import json
from pathlib import Path

import gymnasium as gym
import joblib
import numpy as np
import pytest
from pages import verdict

import mbctl
from mbctl.controllers.cost import OwnCost
from mbctl.controllers.spec import Kalman, Spec
from mbctl.envs.scenario import Scenario
from mbctl.envs.task import Task
from mbctl.experiments.bench.control import TASKS
from mbctl.experiments.bench.true_equations import true_model
from mbctl.experiments.collect import play_at_random
from mbctl.experiments.furnace import SPEC
from mbctl.experiments.furnace import true_model as true_furnace
from mbctl.experiments.reward import Reward
from mbctl.kernel.ops import NUMPY

SPECS = Path(__file__).parents[1] / "controllers"


def values(formula, signals, outputs, drivers):
    own = OwnCost.of(None, formula, signals)
    return own.equations.output(NUMPY, outputs, drivers, np.zeros(0))[:, -1]


@pytest.mark.parametrize("path", sorted(SPECS.glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_spec_is_one_that_the_study_runs(path, tmp_path):
    spec = Spec.read(path)
    if path.stem.startswith("furnace"):
        assert spec.changed(solver=None, estimator=None) == SPEC
    else:
        assert spec == TASKS[path.stem].spec
    spec.write(tmp_path / "copy.toml")
    assert Spec.read(tmp_path / "copy.toml") == spec


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_the_true_equations_are_gymnasiums(task):
    log = mbctl.collect(gym.make(task.env_id), episodes=3, steps=20)
    assert max(mbctl.evaluate(true_model(task.env_id), log, warmup=1).rmse.values()) < 1e-4


@pytest.mark.parametrize(
    ("name", "least"), [("acrobot", -90), ("cartpole", 500), ("mountaincar", 90)]
)
def test_the_specs_solve_their_tasks(name, least):
    task = TASKS[name]
    mpc = task.spec.build(true_model(task.env_id))
    assert mbctl.run(gym.make(task.env_id), mpc).returns[0] >= least


def test_a_smooth_reward_is_learned():
    task = Task(gym.make("Pendulum-v1"))
    *seen, new = play_at_random(task, episodes=16, steps=100, seed=0)
    reward = Reward.of(seen, task.signals)
    predicted = values(reward.each_step, task.signals, new.episode.outputs, new.episode.drivers)
    assert reward.ending is None and np.abs(predicted[:-1] - new.rewards).mean() < 0.05 * np.ptp(
        new.rewards
    )


def test_an_ending_is_learned():
    task = Task(gym.make("CartPole-v1"))
    reward = Reward.of(list(play_at_random(task, episodes=60, steps=100, seed=0)), task.signals)
    states = np.array([[0, 0, 0, 0], [0, 0, 0.25, 0], [0, 0, -0.25, 0]])
    assert values(reward.ending, task.signals, states, np.zeros((3, 1))).round().tolist() == [
        0,
        1,
        1,
    ]


def test_learning_finds_a_goal_that_random_data_never_reaches(command):
    env = "MountainCarContinuous-v0"
    small = "--rounds 2 --episodes 1 --steps 250 --random-steps 600"
    with joblib.parallel_config(backend="sequential"):  # workers would only compete for the cores
        status, out, _ = command(f"learn {env} -o out {small} --json")
    returns = json.loads(out)["returns"]
    assert status == 0 and returns[0] < 10 and max(returns) > 90
    out = command(f"control out/model.mbctl --env {env} --spec out/spec.toml --steps 300 --json")[1]
    assert json.loads(out)["mean_return"] > 90


def test_a_spec_names_its_estimator(tmp_path):
    log = mbctl.collect(gym.make("mbctl/Furnace-v0"), episodes=1, steps=120)
    model = true_furnace(Scenario())
    mbctl.fit_reconstructor(log, model, iterations=1).save(tmp_path / "trained")
    path = tmp_path / "spec.toml"
    path.write_text('targets = { o2 = 3.2 }\n[estimator]\nmethod = "prn-ncde"\nfile = "trained"')
    result = mbctl.run(gym.make("mbctl/Furnace-v0"), Spec.read(path).build(model), steps=10)
    assert result.statuses == {"ok": 10} and result.returns[0] > -1
    path.write_text('estimator = { method = "prn-ncde" }')
    with pytest.raises(mbctl.InputError, match="either a file or a log"):
        Spec.read(path).build(model)
    path.write_text('estimator = { method = "kalman", drift = 2 }')
    assert Spec.read(path).estimator == Kalman(drift=2)


def test_the_study_shows_that_forecasts_help(command):
    out = command(
        "bench control --tasks furnace --controllers default,forecasts --episodes 1 --jobs 1 --json"
    )[1]
    default, told = (row["error [% O2]"] for row in json.loads(out))
    assert told < default < 0.05
    assert f"default {default:.3g}" in verdict("mbctl-bench/control/report.html")
