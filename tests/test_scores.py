import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plants import as_log, linear_frame, linear_model

import mbctl

A, B = [[-0.1, 0.2], [-0.2, -0.15]], [[0.0], [0.3]]


def test_pooled_errors_and_their_spread_are_those_of_simulate():
    frames = [
        linear_frame(A, B, 12, seed=i, outputs=2, noise=0.1).assign(episode=10 + i)
        for i in range(5)
    ]
    log = as_log(pd.concat(frames))
    model = replace(linear_model(A, B, outputs=2), state_is_measured=True)
    pairs = zip(model.simulate(log).episodes, log.episodes, strict=True)
    errors = np.array([(a.outputs - b.outputs)[1:] for a, b in pairs])  # episode, step, output
    scores = mbctl.evaluate(model, log)

    def rms(*axes):
        return np.sqrt(np.mean(errors**2, axes))

    assert scores.pooled_rmse == pytest.approx(rms(0, 1, 2))
    assert list(scores.by_episode.index) == [episode.label for episode in log.episodes]
    np.testing.assert_allclose(scores.by_episode, rms(1))
    np.testing.assert_allclose(scores.pooled_by_episode, rms(1, 2))
    np.testing.assert_allclose(scores.pooled_by_horizon, rms(0, 2))
    np.testing.assert_allclose(scores.quantile(0.5), np.median(np.abs(errors), 0))
    np.testing.assert_allclose(scores.pooled_quantile(1), rms(2).max(0))


def test_one_diverged_run_in_ten_shows_in_the_data_the_json_and_the_page(command):
    model = replace(linear_model([[1.0]], [[0.0]]), state_is_measured=True)
    frames = [
        pd.DataFrame({"time": np.arange(20.0), "episode": i, "u0": 0.0, "y0": float(i == 3)})
        for i in range(10)
    ]
    scores = mbctl.evaluate(model, as_log(pd.concat(frames)))
    assert (
        scores.pooled_rmse == scores.quantile(0.9).y0[19] == scores.by_episode.y0.iloc[3] == np.inf
    )
    assert scores.diverged_by_horizon.tolist() == [0] * 13 + [1] * 6  # e^14 is the first over 1e6
    lines = {line.get_label(): line for line in mbctl.horizon_plot(scores).axes[0].lines}
    assert lines["the first of 1 diverged runs"].get_xdata()[0] == 14

    model.save("m.mbctl")
    pd.concat(frames).to_csv("log.csv", index=False)
    data = json.loads(command("evaluate m.mbctl log.csv --json --report page.html")[1])
    assert (data["rmse"], data["diverged"], data["runs"]) == ({"y0": None}, 1, 10)
    assert data["by_episode"]["diverged"] == [i == 3 for i in range(10)]
    assert data["by_horizon"]["diverged"] == scores.diverged_by_horizon.tolist()
    assert data["by_horizon"]["rmse"]["pooled"][0] == pytest.approx((np.e - 1) / 10**0.5, 0.01)
    assert "1 of 10 runs diverged" in Path("page.html").read_text()


def test_a_run_that_diverges_between_readings_and_returns_has_diverged():
    model = replace(linear_model([[-1.0]], [[1.0]]), state_is_measured=True)
    frame = pd.DataFrame({"time": np.arange(40.0), "u0": 0.0, "y0": np.nan})
    frame.loc[2, "u0"], frame.loc[[0, 39], "y0"] = 1e9, 0.0
    log = mbctl.read_log(frame, inputs="u0", outputs="y0", as_is=True)  # 1e9 is no sentinel here
    assert mbctl.evaluate(model, log).diverged == 1


def test_windows_keep_a_driver_that_is_logged_only_when_it_changes():
    frame = linear_frame(A, B, 100, seed=0, outputs=2, hold=25)
    frame["u0"] = frame.u0.where(frame.u0.diff() != 0)
    model = replace(linear_model(A, B, outputs=2), state_is_measured=True)
    assert mbctl.evaluate(model, as_log(frame), horizon=7).pooled_rmse < 1e-4


def test_windows_give_the_same_scores_a_few_at_a_time(monkeypatch):
    log = as_log(linear_frame(A, B, 100, seed=0, outputs=2, noise=0.1))
    model = replace(linear_model(A, B, outputs=2), state_is_measured=True)
    together = mbctl.evaluate(model, log, horizon=7).to_dict()
    monkeypatch.setattr("mbctl.models.evaluation._ROWS_AT_ONCE", 20)
    assert mbctl.evaluate(model, log, horizon=7).to_dict() == together
