import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mbctl

ENVS = Path(__file__).parents[1] / "envs"


def test_the_heated_tank_is_the_only_script_to_run():
    assert [path.name for path in ENVS.glob("*.py")] == ["heated_tank.py"]


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized", "ignore:.*Overriding environment")
def test_the_example_learns_the_tank_and_controls_it(capsys):
    script = runpy.run_path(str(ENVS / "heated_tank.py"), run_name="__main__")
    check_env(gym.make("HeatedTank-v0").unwrapped)

    # The heat balance at the usual flow: one more kW warms the water by 1 / (flow x capacity).
    heater, _ = script["model"].report.responses
    flow = script["log"].to_frame().flow.mean()
    assert heater.gain == pytest.approx(1 / (flow * 4.18), rel=0.15)

    result = script["result"]
    truth, applied = result.truth.to_frame(), result.log.to_frame()
    before, after = truth[truth.time < 750], truth[truth.time > 1000]
    assert (before.temperature - 45).abs().mean() < 0.25
    assert (after.temperature - 50).abs().mean() < 0.25
    assert applied.groupby("episode").flow.nunique().min() > 2
    assert np.nanmax(applied.groupby("episode").heater.diff().abs()) <= 4.0 * 5 + 1e-9
    assert f"{script['error'].mean():.2f} °C" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_the_default_fit_finds_the_heat_balance():
    """On this seed, a linear model with a spare integrator does as well as one without."""
    tank = runpy.run_path(str(ENVS / "heated_tank.py"))["HeatedTank"]()
    log, unseen = (mbctl.collect(tank, episodes=4, steps=300, seed=seed) for seed in (5, 99))
    assert mbctl.evaluate(mbctl.fit(log, jobs=1), unseen).rmse["temperature"] < 1.15 * 0.05
