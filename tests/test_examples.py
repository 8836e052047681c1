import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp

import mbctl

FIELDS = {
    "mbctl/Example1-v0": lambda t, x, u: [x[1], 9.81 * np.sin(u)],
    "mbctl/Example2-v0": lambda t, x, u: [x[2] * np.sin(u), -x[2] * np.cos(u), 9.81 * np.cos(u)],
}


@pytest.mark.parametrize("name", FIELDS)
def test_rollouts_follow_the_papers_equations(name):
    log = mbctl.collect(gym.make(name), episodes=2, steps=20, seed=0)
    assert log.dt == 0.01
    for episode in log.episodes:
        x = episode.outputs[0]
        for u, after in zip(episode.drivers[:-1, 0], episode.outputs[1:], strict=True):
            x = solve_ivp(FIELDS[name], (0, 0.01), x, args=(u,), rtol=1e-12, atol=1e-12).y[:, -1]
            np.testing.assert_allclose(after, x, atol=1e-11)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", FIELDS)
def test_gymnasium_accepts_the_environment(name):
    check_env(gym.make(name).unwrapped)
