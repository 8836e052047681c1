"""The default fit on logs of plants whose truth is known."""

from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from plants import as_log, linear_frame, linear_model, steps

import mbctl
from mbctl.envs.scenario import Scenario
from mbctl.experiments.furnace import experiment
from mbctl.identify.options import Options
from mbctl.identify.prepare.data import Data
from mbctl.identify.select.whole_state import fit_measured
from mbctl.progress import silent

fit = partial(mbctl.fit, jobs=1)
A, B = [[-0.1, 0.2], [-0.2, -0.15]], [[0.0], [0.3]]
LINEAR = {"degree": 1, "hidden": 0}  # spares the nonlinear search where it is not the subject


def error(model, frame, **options):
    return mbctl.evaluate(model, as_log(frame), **options).rmse["y0"]


def test_a_linear_plant_with_a_hidden_state_gives_a_linear_model():
    frame = linear_frame(A, B, 3000, seed=0, noise=0.03)
    frame.loc[np.random.default_rng(0).random(3000) < 0.6, "y0"] = np.nan
    model = fit(as_log(frame))
    assert model.equations.linear
    assert model.noise == pytest.approx(0.03, rel=0.1)
    assert error(model, linear_frame(A, B, 400, seed=1)) < 0.005
    assert error(model, linear_frame(A, B, 400, seed=1, dt=0.37)) < 0.005
    assert error(model, linear_frame(A, B, 400, seed=1, dt=3.0)) < 0.005


def test_uneven_episodes_with_no_complete_row_and_spikes():
    field, rng = [[-0.2, 0.0], [0.1, -0.1]], np.random.default_rng(0)
    frames = []
    for episode, rows in enumerate((500, 90, 260)):
        frame = linear_frame(field, [[0.2], [0.0]], rows, seed=episode, outputs=2, noise=0.01)
        first = rng.random(rows) < 0.5
        frame.loc[first, "y0"] = frame.loc[~first, "y1"] = np.nan
        frame.loc[rng.random(rows) < 0.03, ["y0", "y1"]] += 40
        frames.append(
            frame[(frame.u0.diff() != 0) | (rng.random(rows) < 0.8)].assign(episode=episode)
        )
    model = fit(as_log(pd.concat(frames)), **LINEAR)
    test = linear_frame(field, [[0.2], [0.0]], 300, seed=9, outputs=2)
    assert mbctl.evaluate(model, as_log(test)).pooled_rmse < 0.005
    assert "Spikes left out" in model.report.choices


def test_the_furnaces_dead_time_is_found_between_samples():
    model = fit(experiment(Scenario().with_dead_time(7.3), 1), degree=2, hidden=0)
    assert model.driver_delays == pytest.approx(7.3, abs=1)
    assert [each.dead_time for each in model.report.responses] == pytest.approx([7.3, 7.3], abs=1)


def test_only_the_late_sensor_gets_a_dead_time():
    field, gain = [[-0.2, 0.0], [0.05, -0.1]], [[0.2], [0.1]]
    frame = linear_frame(field, gain, 3000, seed=0, outputs=2, dt=0.25, hold=40, noise=0.005)
    frame = frame.assign(y1=frame.y1.shift(22))[::4]
    model = fit(as_log(frame), states=2, **LINEAR)
    assert model.output_delays + model.driver_delays == pytest.approx([0, 5.5], abs=0.15)


def test_an_integrator_is_exact():
    field, gain = [[0.0, 0.1], [0.0, -0.3]], [[0.0], [0.3]]
    model = fit(as_log(linear_frame(field, gain, 1200, seed=0, noise=0.02)), **LINEAR)
    (response,) = model.report.responses
    assert (response.kind, response.gain) == ("integrates", pytest.approx(0.1, rel=0.02))
    far = linear_frame(field, gain, 400, seed=1)
    assert error(model, far.assign(y0=far.y0 + 50)) < 0.05


def test_an_instant_answer_becomes_feedthrough():
    def frame(seed, noise):
        plain = linear_frame([[-0.1]], [[0.1]], 600, seed=seed, noise=noise)
        return plain.assign(y0=plain.y0 + 0.5 * plain.u0)

    model = fit(as_log(frame(0, 0.01)), **LINEAR)
    assert model.report.responses[0].values[0] == pytest.approx(0.5, abs=0.01)
    assert model.report.trust == "yes" and error(model, frame(1, 0.0)) < 0.005


def test_a_static_output_spoils_neither_itself_nor_its_neighbour():
    def frame(seed, noise):
        lag = linear_frame([[-0.2]], [[0.4]], 200, seed=seed, noise=noise)
        return lag.assign(y1=3 * lag.u0 + np.random.default_rng(seed).normal(0, noise, 200))

    model = fit(as_log(frame(0, 0.02)), **LINEAR)
    assert max(mbctl.evaluate(model, as_log(frame(1, 1e-6))).rmse.values()) < 0.02


def test_an_input_that_is_not_held_is_noticed():
    def frame(seed, noise):
        rng = np.random.default_rng(seed)
        time = np.arange(600.0)
        waves = list(zip(rng.uniform(0.05, 1.0, 12), rng.uniform(0, 6, 12), strict=True))
        u = sum(np.sin(w * time + phase) for w, phase in waves)
        y = sum((np.exp(1j * (w * time + phase)) / (1 + 4j * w)).imag for w, phase in waves)
        return pd.DataFrame({"time": time, "u0": u, "y0": y + rng.normal(0, noise, 600)})

    model = fit(as_log(frame(0, 0.01)), states=1, feedthrough=False, **LINEAR)
    assert model.report.choices["Between samples"] == "linear for u0"
    assert error(model, frame(1, 0.0)) < 0.03


def tanks(seed, noise):
    """Two tanks; the hidden upper one overflows, and the lower one's level stops at 9."""
    rng = np.random.default_rng(seed)
    u, levels, rows = 3 + 2.2 * steps(rng, 700, hold=25)[:, 0], np.array([5.0, 5.0]), []
    for pump in u:
        rows.append(levels[1])
        flows = 0.2 * np.sqrt(levels)
        levels = np.clip(
            levels + np.array([0.17 * pump - flows[0], flows[0] - flows[1]]), 0, [10, 9]
        )
    y = np.minimum(rows + rng.normal(0, noise, len(u)), 9)
    return pd.DataFrame({"time": np.arange(len(u)), "u0": u, "y0": y})


def test_saturating_tanks_beat_a_linear_model_and_the_ensemble_controls():
    known = {"states": 2, "dead_time": {}, "feedthrough": False}
    model = fit(as_log(tanks(0, 0.02)), members=3, tolerance=0.13, **known)
    assert "y0 (-inf to 9)" in model.report.choices["Saturating"]
    assert len(model.equations.members) == 3
    assert error(model, tanks(1, 0.0)) < 0.3 * model.report.linear_rmse["y0"]
    assert model.simulate(as_log(tanks(1, 0.0).assign(u0=5.0))).to_frame().y0.max() <= 9 + 1e-9
    mpc = mbctl.MPC(model, targets={"y0": 7}, limits={"u0": (1, 5)})
    assert mpc.step({"y0": 4.0, "u0": 2.35}).inputs["u0"] > 2.5


def test_an_unstable_plant_logged_under_feedback():
    rng = np.random.default_rng(0)
    x, rows = 0.0, []
    for k, dither in enumerate(steps(rng, 1000)[:, 0]):
        y = x + rng.normal(0, 0.01)
        rows.append((k, dither - 2 * y, y))
        x = 1.05 * x + 0.1 * rows[-1][1]
    model = fit(as_log(pd.DataFrame(rows, columns=["time", "u0", "y0"])), **LINEAR)
    step, _ = model.to_casadi()
    assert model.report.trust == "yes" and "Unstable" in model.report.choices
    assert model.sizes[0] == 1 and float(step(1, 0) - step(0, 0)) == pytest.approx(1.05, abs=0.005)


@pytest.mark.parametrize(
    ("task", "within"), [("Pendulum-v1", 1e-3), ("CartPole-v1", 1e-5), ("MountainCar-v0", 1e-6)]
)
def test_clean_rollouts_give_a_model_whose_state_is_its_outputs(task, within):
    env = gym.make(task)
    model = fit(mbctl.collect(env, episodes=30, steps=100, seed=0))
    episode = mbctl.collect(env, episodes=1, steps=100, seed=1).episodes[0]
    step, _ = model.to_casadi()
    predicted = step(episode.outputs[:-1].T, episode.drivers[:-1].T).full().T
    assert np.abs(predicted - episode.outputs[1:]).max() < within


def test_a_few_very_fast_steps_are_not_given_up():
    log = mbctl.collect(gym.make("Acrobot-v1"), episodes=40, steps=500, seed=0)
    polynomial, _ = fit_measured(Data.of(log), Options(hidden=(), jobs=1), silent)
    assert mbctl.evaluate(polynomial.model, log, warmup=1, horizon=1).pooled_rmse < 0.01


def test_a_tolerance_ends_the_search_early():
    log = mbctl.collect(gym.make("mbctl/Example2-v0"), episodes=12, steps=50)
    rough, exact = fit(log, tolerance=1e-2), fit(log)
    assert max(exact.report.rmse.values()) < 1e-6 < max(rough.report.rmse.values()) < 2e-2
    assert len(rough.parameters) < len(exact.parameters)


def test_choices_can_be_fixed():
    model = fit(
        as_log(linear_frame(A, B, 300, seed=0, noise=0.03)),
        degree=2,
        hidden=np.int64(3),
        states=3,
        dead_time={"u0": 0.75, "y0": 0.1},
        between_samples="linear",
        feedthrough=True,
        regularisation=0.5,
        members=1,
    )
    equations = model.equations
    assert (equations.degree, equations.hidden, equations.states) == (2, (3,), 3)
    assert equations.feedthrough and model.report.choices["Regularisation"] == "0.5"
    assert (*model.driver_delays, *model.output_delays) == (0.25, 0.1)


def test_a_constant_input_has_no_effect():
    frame = linear_frame(A, B, 400, seed=0, noise=0.02).assign(u1=7.3)
    model = fit(as_log(frame), hidden=2, states=2, degree=1)
    a, b = (model.simulate(as_log(frame.assign(u1=v))).to_frame().y0 for v in (7.3, 20))
    pd.testing.assert_series_equal(a, b)
    assert error(model, frame) < 1.2 * error(linear_model(A, B), frame)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda frame: frame[:6], {}, "too few rows"),
        (lambda frame: frame.assign(y0=2.0), {}, "'y0' is constant"),
        (lambda frame: frame.assign(u0=np.nan), {}, "'u0' has no reading"),
        (lambda frame: frame, {"states": 0}, "states"),
        (lambda frame: frame, {"states": 2.5}, "states must be a whole number"),
        (lambda frame: frame, {"hidden": [4, 0]}, "in each layer"),
        (lambda frame: frame, {"dead_time": 3.0}, "a dict by signal name"),
        (lambda frame: frame, {"model": "furnace"}, "must be a Model"),
        (lambda frame: frame, {"degree": 200}, "20,301 features"),
        (lambda frame: frame, {"dead_time": {"u9": 1}}, "'u9'"),
        (lambda frame: frame, {"dead_time": {"u0": -1}}, "dead time"),
        (lambda frame: frame, {"estimate": ["k"]}, "physical model"),
    ],
)
def test_what_cannot_be_fitted_says_why(change, options, cause):
    with pytest.raises(mbctl.InputError, match=cause):
        fit(as_log(change(linear_frame(A, B, 100, seed=0))), **options)


def test_clean_rollouts_stay_clean_when_the_held_out_one_goes_further():
    rng, frames = np.random.default_rng(0), []
    for episode in range(6):
        u, y = rng.uniform(-1, 1, 100), np.zeros(100)
        u[50:54] += 3 * (episode == 5)  # the last is held out
        for k in range(99):
            y[k + 1] = y[k] + 0.2 * (u[k] - np.sin(2 * y[k]) / 2 - y[k])
        frames.append(pd.DataFrame({"time": np.arange(100), "episode": episode, "u0": u, "y0": y}))
    stages = set()
    model = fit(as_log(pd.concat(frames)), progress=lambda stage, _: stages.add(stage))
    assert model.state_is_measured and "choosing the structure" not in stages
