from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

import mbctl
from mbctl.envs.scenario import Scenario, Sensor
from mbctl.experiments.furnace import SPEC, Outcome, experiment, tuned_pi
from mbctl.files import read_toml

ENVS = Path(__file__).parents[1] / "envs"


@pytest.mark.parametrize(
    ("coal", "air", "temperature", "pressure", "o2"),
    [
        (74.5, 521.560, 1098.09, 101.37, 3.5),
        (74.5, 512.769, 1101.97, 101.90, 3.2),
        (80.0, 550.625, 1113.75, 102.99, 3.2),
    ],
)
def test_the_twin_settles_at_the_steady_states(coal, air, temperature, pressure, o2):
    frame = pd.DataFrame({"time": np.arange(900), "air": air, "coal": coal})
    frame.loc[:9, ["air", "coal"]] = 450, 60
    last = (
        mbctl.load("furnace")
        .simulate(mbctl.read_log(frame, inputs=["air", "coal"]))
        .to_frame()
        .iloc[-1]
    )
    assert (last.temperature, last.pressure) == pytest.approx((temperature, pressure), abs=0.006)
    assert (last.o2, last.gas_flow) == pytest.approx((o2, air), abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*normalized space")
@pytest.mark.parametrize("scenario", [None, *sorted(ENVS.glob("*.toml"))], ids=str)
def test_every_scenario_passes_gymnasiums_checker(scenario):
    env = gym.make("mbctl/Furnace-v0", scenario=scenario)
    check_env(env.unwrapped)
    assert "o2" in mbctl.collect(env, episodes=1, steps=5).signals.outputs


def test_the_control_scenario_file_is_the_default():
    assert read_toml(ENVS / "furnace-control.toml", Scenario) == Scenario()


def test_the_environment_is_the_twin_read_late():
    log = experiment(Scenario(duration=200, sensors={"o2": Sensor(dead_time=7.3)}), 0, episodes=1)
    twin = mbctl.load("furnace").with_numbers(output_delays=np.array([0, 0, 0, 7.3]))
    assert mbctl.evaluate(twin, log, warmup=30).rmse["o2"] < 1e-5


def test_oxygen_stops_at_zero_and_the_air_is_rate_limited():
    env = gym.make("mbctl/Furnace-v0", scenario=Scenario(coal=((0, 80),)))
    before, _ = env.reset(seed=0)
    assert env.step(np.array([400.0]))[0][1] == pytest.approx(before[1] - 2)
    info = [env.step(np.array([400.0]))[4] for _ in range(300)][-1]
    assert info["breach"] and info["truth"]["o2"] == 0


@pytest.fixture(scope="module")
def learned():
    return mbctl.fit(experiment(Scenario().with_dead_time(0), 0), jobs=1)


def test_learned_mpc_beats_tuned_ratio_control(learned):
    scenario = Scenario().with_dead_time(0)
    env = gym.make("mbctl/Furnace-v0", scenario=scenario)
    mpc, ratio = (
        Outcome.of(mbctl.run(env, controller, episodes=5))
        for controller in (SPEC.build(learned), tuned_pi(scenario, ratio=True))
    )
    assert mpc.error < ratio.error < 0.06
    assert mpc.broken == 0


def test_a_step_in_coal_quality_leaves_no_offset(learned):
    env = gym.make("mbctl/Furnace-v0", scenario=ENVS / "furnace-quality-step.toml")
    error = (mbctl.run(env, SPEC.build(learned)).truth.to_frame().o2 - 3.2).abs()
    assert error[100:200].max() > 0.02
    assert error[400:].max() < 0.005
