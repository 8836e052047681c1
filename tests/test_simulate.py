from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from plants import as_log, linear_frame, linear_model, random_model, steps
from scipy.integrate import solve_ivp

import mbctl
from mbctl.models.ensemble import Ensemble
from mbctl.system.rollout import Run
from mbctl.system.segments import Segments
from mbctl.system.sensitivity import jacobians
from mbctl.system.timeline import Timeline

A, B = [[-0.1, 0.2], [-0.2, -0.15]], [[0.0], [0.3]]


def test_a_warm_up_finds_the_hidden_state():
    frame = linear_frame(A, B, 300, seed=0)[40:]
    assert mbctl.evaluate(linear_model(A, B), as_log(frame), warmup=10).rmse["y0"] < 1e-4


@pytest.mark.parametrize("warmup", [0, 1, 20, 260])
def test_no_output_after_the_warm_up_is_read(warmup):
    frame = linear_frame(A, B, 300, seed=0, noise=0.05)
    spoiled = frame.assign(y0=frame.y0.where(frame.index < warmup, 99.0))
    model = linear_model(A, B, output_delays=np.array([2.5]))
    a, b = (model.simulate(as_log(each), warmup=warmup).to_frame() for each in (frame, spoiled))
    pd.testing.assert_frame_equal(a, b, check_exact=True)
    assert a.time.equals(frame.time) and a.y0.notna().all()


def test_uneven_times_and_dead_times_match_an_adaptive_solver():
    rng = np.random.default_rng(0)
    time, u = np.cumsum(rng.uniform(0.05, 0.9, 60)), steps(rng, 60, hold=3)[:, 0]

    def field(t, x):
        return A @ x + np.ravel(B) * u[max(np.searchsorted(time, t - 1.3, "right") - 1, 0)]

    rest = -np.linalg.solve(A, np.ravel(B) * u[0])
    exact = solve_ivp(
        field, time[[0, -1]], rest, max_step=0.05, rtol=1e-9, atol=1e-9, dense_output=True
    ).sol
    model = linear_model(
        A, B, dt=0.1, driver_delays=np.array([1.3]), output_delays=np.array([0.75])
    )
    predicted = model.simulate(as_log(pd.DataFrame({"time": time, "u0": u})), warmup=0)
    np.testing.assert_allclose(
        predicted.to_frame().y0, exact(np.maximum(time - 0.75, time[0]))[0], atol=3e-4
    )


def test_casadi_carries_dead_times_as_states():
    model = linear_model(A, B, driver_delays=np.array([2.3]), output_delays=np.array([1.6]))
    frame = linear_frame(A, B, 40, seed=1)
    frame.loc[0, "u0"] = 0.0
    step, output = model.to_casadi()
    x, outputs = np.zeros(step.size1_in(0)), []
    for u in frame.u0:
        outputs.append(float(output(x, u)))
        x = step(x, u)
    np.testing.assert_allclose(
        outputs, model.simulate(as_log(frame), warmup=0).to_frame().y0, atol=1e-12
    )


@pytest.mark.parametrize("feedthrough", [True, False])
def test_the_jacobian_of_a_free_run_matches_differences(monkeypatch, feedthrough):
    monkeypatch.setattr("mbctl.system.sensitivity._BLOCK", 1)
    frame = linear_frame(-np.eye(2), np.eye(2), 200, seed=0, outputs=2, dt=0.2)
    frame.loc[::3, "y1"] = np.nan
    segments = Segments.cut_at(Timeline.of(as_log(frame), 0.2), np.array([64, 150]))
    model = random_model(0, hidden=(2,), feedthrough=feedthrough)

    def run(v):
        numbers = {"driver_delays": v[3:5], "output_delays": v[5:7], "parameters": v[7:]}
        return Run(model.with_numbers(**numbers), segments, np.tile(v[:3], (3, 1)))

    point = np.concatenate([[0.1, 0.2, 0.3], [0.33, -0.05], [0.07, 0.5], model.parameters])
    differences = [
        (run(point + h).errors - run(point - h).errors) / 2e-6 for h in 1e-6 * np.eye(len(point))
    ]
    scales = np.linspace(0.5, 1, len(run(point).errors))
    expected = (scales * differences).T
    for every in (1, 2, 3):
        free = np.arange(len(point) - 3) % every == 0
        jacobian = np.vstack([block for _, block in jacobians(run(point), scales, free)])
        np.testing.assert_allclose(jacobian, expected[:, np.r_[[True] * 3, free]], atol=1e-7)


def test_each_member_of_an_ensemble_starts_from_the_readings():
    a, b = linear_model(A, B), linear_model([[-0.02, 0.5], [0.0, -0.3]], B)
    both = replace(
        a,
        equations=Ensemble(members=(a.equations, b.equations)),
        parameters=np.append(a.parameters, b.parameters),
        state_spread=a.state_spread.padded(2),
        state_noise=np.zeros(4),
    )
    log = as_log(linear_frame(A, B, 100, seed=0, noise=0.02)[30:])
    first, second, mean = (m.simulate(log, warmup=10).to_frame().y0 for m in (a, b, both))
    np.testing.assert_allclose(mean, (first + second) / 2, atol=1e-12)


def test_scores_are_the_errors_of_simulate():
    frames = [
        linear_frame(A, B, rows, seed=rows, noise=0.1).assign(episode=rows) for rows in (60, 45)
    ]
    frames[0].loc[30, "y0"] = np.nan
    log, model = as_log(pd.concat(frames)), linear_model(A, B)
    predicted = model.simulate(log, warmup=10).to_frame()
    squares = ((predicted.y0 - log.to_frame().y0) ** 2)[predicted.time >= 10]
    scores = mbctl.evaluate(model, log, warmup=10)
    assert scores.rmse["y0"] == pytest.approx(squares.mean() ** 0.5)
    np.testing.assert_allclose(scores.by_horizon.y0, squares.groupby(predicted.time).mean() ** 0.5)
    assert len(mbctl.evaluate(model, log, warmup=10, horizon=7).by_horizon) == 7


def test_divergence_is_reported_and_never_dropped():
    model = replace(linear_model([[1.0]], [[1.0]]), state_is_measured=True)
    log = as_log(linear_frame([[-1]], [[1]], 100, seed=0))
    scores = mbctl.evaluate(model, log)
    assert (scores.rmse["y0"], scores.diverged) == (np.inf, 1)
    assert np.isfinite(scores.by_horizon.y0.iloc[0]) and np.isinf(scores.by_horizon.y0.iloc[-1])
    with pytest.warns(RuntimeWarning, match="diverged"):
        model.simulate(log)


def test_a_warm_up_that_leaves_nothing_is_refused():
    with pytest.raises(mbctl.InputError, match="warm-up of 30 rows"):
        mbctl.evaluate(linear_model(A, B), as_log(linear_frame(A, B, 30, seed=0)), warmup=50)
    with pytest.raises(mbctl.InputError, match="nothing to predict"):
        linear_model(A, B).simulate(as_log(linear_frame(A, B, 30, seed=0)), warmup=30)


def test_an_episode_that_is_all_warm_up_is_named():
    frames = [linear_frame(A, B, rows, seed=0).assign(episode=rows) for rows in (20, 60)]
    with pytest.warns(RuntimeWarning, match="all of episode 20:"):
        assert len(linear_model(A, B).simulate(as_log(pd.concat(frames)), warmup=30)) == 80


def test_many_episodes_start_as_well_when_the_settled_ones_drop_out(monkeypatch):
    model, rng = random_model(0, hidden=(4,), degree=2), np.random.default_rng(0)
    time, drivers = 0.2 * np.arange(12), rng.normal(size=(600, 12, 2))
    blank = [mbctl.Episode(time=time, drivers=u, outputs=u * np.nan) for u in drivers]
    timeline = Timeline.of(mbctl.Log(signals=model.signals, episodes=blank), 0.2)
    segments = Segments.cut_at(timeline, [])
    truth = Run(model, segments, rng.normal(size=(600, 3)) * rng.uniform(0, 2, (600, 1)))
    outputs = truth.outputs.reshape(600, 12, 2)
    episodes = [replace(each, outputs=y) for each, y in zip(blank, outputs, strict=True)]
    log = mbctl.Log(signals=model.signals, episodes=episodes)
    dropping = mbctl.evaluate(model, log, warmup=8).pooled_rmse
    monkeypatch.setattr("mbctl.system.starts._MANY", 600)
    together = mbctl.evaluate(model, log, warmup=8).pooled_rmse
    assert dropping != together and dropping == pytest.approx(together, rel=0.02)
