import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from plants import as_log, linear_frame, linear_model

import mbctl

A, B = [[-0.1, 0.2], [-0.2, -0.15]], [[0.0], [0.3]]


def test_a_linear_plant_with_a_hidden_state_is_recovered_through_noise_and_gaps():
    frame = linear_frame(A, B, 1500, seed=0, noise=0.03)
    frame.loc[np.random.default_rng(0).random(1500) < 0.5, "y0"] = np.nan
    model = mbctl.fit(as_log(frame))
    assert model.sizes[0] == 2 and model.noise == pytest.approx(0.03, rel=0.1)
    assert mbctl.evaluate(model, as_log(linear_frame(A, B, 400, seed=1))).rmse["y0"] < 0.006


def test_clean_rollouts_give_a_model_whose_state_is_its_outputs():
    env = gym.make("Pendulum-v1")
    model = mbctl.fit(mbctl.collect(env, episodes=20, steps=100, seed=0))
    episode = mbctl.collect(env, episodes=1, steps=100, seed=1).episodes[0]
    step, _ = model.to_casadi()
    predicted = step(episode.outputs[:-1].T, episode.drivers[:-1].T).full().T
    assert np.abs(predicted - episode.outputs[1:]).max() < 1e-3


def test_choices_can_be_fixed():
    model = mbctl.fit(
        as_log(linear_frame(A, B, 300, seed=0, noise=0.03)), degree=2, hidden=3, states=3
    )
    assert (model.equations.degree, model.equations.hidden, model.sizes[0]) == (2, (3,), 3)


def test_the_number_of_jobs_changes_nothing():
    log = as_log(linear_frame(A, B, 300, seed=0, noise=0.03))
    one, two = (mbctl.fit(log, hidden=3, states=2, seed=3, jobs=jobs) for jobs in (1, 2))
    np.testing.assert_array_equal(one.parameters, two.parameters)


def test_a_constant_input_has_no_effect_and_is_named():
    frame = linear_frame(A, B, 400, seed=0, noise=0.02).assign(u1=7.3)
    model = mbctl.fit(as_log(frame))
    assert any("'u1'" in warning for warning in model.report.warnings)
    a, b = (model.simulate(as_log(frame.assign(u1=v))).to_frame().y0 for v in (7.3, 20))
    pd.testing.assert_series_equal(a, b)
    assert (
        mbctl.evaluate(model, as_log(frame)).rmse["y0"]
        < 1.2 * mbctl.evaluate(linear_model(A, B), as_log(frame)).rmse["y0"]
    )


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda frame: frame[:6], {}, "too few rows"),
        (lambda frame: frame.assign(y0=2.0), {}, "'y0' is constant"),
        (lambda frame: frame.assign(u0=np.nan), {}, "'u0' has no reading"),
        (lambda frame: frame, {"states": 0}, "states"),
        (lambda frame: frame, {"degree": 200}, "20,301 features"),
    ],
)
def test_what_cannot_be_fitted_says_why(change, options, cause):
    with pytest.raises(mbctl.InputError, match=cause):
        mbctl.fit(as_log(change(linear_frame(A, B, 100, seed=0))), **options)
