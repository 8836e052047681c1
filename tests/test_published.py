import json

import gymnasium as gym
import numpy as np
import pytest
from plants import as_log, linear_frame

import mbctl
from mbctl.logs.log import Episode, Log

A, B = [[-0.1, 0.2], [-0.2, -0.15]], [[0.0], [0.3]]


def example(seed, episodes=10):
    return mbctl.collect(gym.make("mbctl/Example2-v0"), episodes=episodes, steps=50, seed=seed)


def clean_frame(seed=0, **options):
    return linear_frame(A, B, 250, seed=seed, outputs=2, hold=2, **options)


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_adam_learns_a_nonlinear_plant(loss, tmp_path):
    model = mbctl.fit(example(0), method="adam", hidden=[16, 16], loss=loss)
    assert model.state_is_measured and not model.report.warnings
    assert model.report.rmse["obs2"] < model.report.linear_rmse["obs2"] / 2
    model.save(tmp_path / "m.mbctl")
    assert mbctl.evaluate(mbctl.load(tmp_path / "m.mbctl"), example(1)).pooled_rmse < 0.03


def test_units_and_offsets_do_not_matter_despite_single_precision():
    frame = clean_frame()
    moved = frame.assign(time=frame.time * 3600, y0=1e7 + frame.y0, y1=1e-6 * frame.y1)
    a, b = (mbctl.fit(as_log(f), method="adam", epochs=20, hidden=4).report for f in (frame, moved))
    assert b.rmse == pytest.approx({"y0": a.rmse["y0"], "y1": 1e-6 * a.rmse["y1"]}, rel=0.02, abs=0)


def test_each_step_has_its_own_length_and_gaps_are_skipped():
    rng = np.random.default_rng(0)
    time, u, y = np.cumsum(rng.uniform(0.8, 1.2, 250)), rng.uniform(-1, 1, 250), np.zeros(250)
    for k, h in enumerate(np.diff(time)):
        y[k + 1] = u[k] + (y[k] - u[k]) * np.exp(-0.3 * h)
    y[::7] = np.nan
    log = Log(
        signals=mbctl.Signals(inputs=("u",), outputs=("y",)),
        episodes=(Episode(time=time, drivers=u[:, None], outputs=y[:, None]),),
    )
    model = mbctl.fit(log, method="adam", degree=1, hidden=0, epochs=400)
    assert model.report.rmse["y"] < 1e-3


def test_the_seed_and_the_loss_decide_the_result():
    log = as_log(clean_frame())
    first, again, other_seed, other_loss = (
        mbctl.fit(log, method="adam", epochs=3, **options).parameters
        for options in ({}, {}, {"seed": 1}, {"loss": "squared"})
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other_seed) and not np.allclose(first, other_loss)


def test_a_noisy_log_gets_a_warning():
    model = mbctl.fit(as_log(clean_frame(noise=0.2)), method="adam", hidden=4)
    assert "noise" in model.report.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "adma"}, "did you mean 'adam'"),
        ({"loss": "huber"}, "unknown loss"),
        ({"epochs": 0}, "epochs must be"),
        ({"device": "abacus"}, "cannot use the device"),
        ({"device": "meta"}, "cannot use the device"),
        ({"states": 3}, "the states are the 2 outputs"),
        ({"tolerance": 0.1}, "takes only degree"),
        ({"degree": 10**9}, "degree must be 1 to 8"),
        ({"hidden": [2000, 2000]}, "are 30,000 and 2,000,000"),
        ({"method": "levenberg-marquardt", "epochs": 5}, "'adam' only"),
        ({"method": "levenberg-marquardt", "hidden": [100, 100]}, "adam"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(mbctl.InputError, match=message):
        mbctl.fit(as_log(clean_frame()), **{"method": "adam", **options})


def test_outputs_that_are_never_read_together_are_refused():
    frame = clean_frame()
    frame.loc[::2, "y1"] = np.nan
    with pytest.raises(mbctl.InputError, match="consecutive rows"):
        mbctl.fit(as_log(frame), method="adam")


def test_the_command_takes_the_same_options(command):
    clean_frame().to_csv("log.csv", index=False)
    status, out, _ = command(
        "fit log.csv --inputs u0 --outputs y0,y1 -o m.mbctl --json "
        "--method adam --degree 3 --hidden 5,4 --epochs 2 --loss squared --device cpu"
    )
    assert status == 0
    expected = {
        "Method": "Adam, 2 epochs, squared loss",
        "States": "2",
        "Degree": "3 (20 features)",
        "Hidden units": "5 x 4 (step)",
    }
    assert json.loads(out)["choices"].items() >= expected.items()
