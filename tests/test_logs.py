import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import mbctl


def test_a_collected_log_survives_its_file(tmp_path):
    log = mbctl.collect(gym.make("Acrobot-v1"), episodes=3, steps=7, seed=1)
    mbctl.write_log(log, tmp_path / "log.csv")
    read = mbctl.read_log(tmp_path / "log.csv", inputs=["action0"], outputs=log.signals.outputs)
    assert (len(read), read.dt) == (24, 0.2)
    for before, after in zip(log.episodes, read.episodes, strict=True):
        np.testing.assert_array_equal(before.values, after.values)


def test_a_row_holds_the_action_that_leads_to_the_next():
    env = gym.make("CartPole-v1")
    log = mbctl.collect(env, episodes=4, steps=200, seed=0)
    assert log.dt == 0.02 and all(len(episode) < 200 for episode in log.episodes)
    episode = log.episodes[2]
    for before, action, after in zip(
        episode.outputs, episode.drivers, episode.outputs[1:], strict=False
    ):
        env.reset()
        env.unwrapped.state = before
        np.testing.assert_allclose(env.step(int(action[0]))[0], after, atol=1e-6)


def test_the_seed_decides_the_log():
    a, b, c = (
        mbctl.collect(gym.make("Pendulum-v1"), episodes=2, steps=5, seed=s).to_frame()
        for s in (0, 0, 1)
    )
    assert a.equals(b) and not set(a.obs2) & set(c.obs2)


def test_each_file_is_an_episode_and_an_empty_cell_is_missing(tmp_path):
    (tmp_path / "a.csv").write_text("time,u,y\n0,1,2\n1.5,3,\n")
    (tmp_path / "b.csv").write_text("y,time,u\n5,0,4\n6,2,4\n")
    frame = mbctl.read_log(
        [tmp_path / "a.csv", tmp_path / "b.csv"], inputs=["u"], outputs=["y"]
    ).to_frame()
    expected = {
        "time": [0, 1.5, 0, 2],
        "episode": [0, 0, 1, 1],
        "u": [1.0, 3, 4, 4],
        "y": [2, None, 5, 6],
    }
    pd.testing.assert_frame_equal(frame, pd.DataFrame(expected))


def test_a_missing_column_is_named():
    with pytest.raises(mbctl.InputError, match=r"'aer'.*'air'"):
        mbctl.read_log(
            pd.DataFrame({"time": [0, 1], "air": 1, "o2": 2}), inputs=["aer"], outputs=["o2"]
        )
