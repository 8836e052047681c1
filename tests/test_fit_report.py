"""What a fit says about itself: warnings, step responses and bands."""

import numpy as np
import pandas as pd
import pytest
from plants import as_log, linear_frame, steps
from scipy.signal import lfilter

import mbctl

A, B = [[-0.1]], [[0.2, -0.05]]
WARNINGS = "never moved", "move together", "under feedback", "may be off", "single sine", "wraps"


def fit(frame):
    return mbctl.fit(as_log(frame), degree=1, hidden=0, states=1, jobs=1)


def closed_loop(*, gain=0.0, pole=0.9, ratio=None, drift=0.02, excitation=1.0, rows=1200):
    """u0 may answer the output, and u1 may follow u0."""
    rng = np.random.default_rng(0)
    x, unmeasured, table = 0.0, 0.0, []
    for k, (first, second) in enumerate(steps(rng, rows, 2, hold=40)):
        y = x + rng.normal(0, 0.05)
        u = excitation * first - gain * y
        table.append((k, u, second if ratio is None else ratio * u, y))
        unmeasured = 0.99 * unmeasured + rng.normal(0, drift)
        x = pole * x + 0.1 * (u + 0.5 * table[-1][2] + unmeasured)
    return pd.DataFrame(table, columns=["time", "u0", "u1", "y0"])


def one_sine():
    frame = closed_loop().drop(columns="u1").assign(u0=np.sin(0.15 * np.arange(1200)))
    noise = np.random.default_rng(0).normal(0, 0.01, 1200)
    return frame.assign(y0=lfilter([0, 0.1], [1, -0.9], frame.u0) + noise)[200:]


@pytest.mark.parametrize("options", [{}, {"degree": 1, "hidden": 0, "states": 1}])
@pytest.mark.parametrize(
    ("frame", "trust", "expected"),
    [
        (closed_loop(), "yes", set()),
        (closed_loop(gain=3.0), "yes", set()),
        (closed_loop(gain=3.0, pole=1.04, drift=0.0), "yes", set()),
        (closed_loop().assign(u2=3.0), "doubtful", {"never moved"}),
        (closed_loop(drift=0.25), "doubtful", {"may be off"}),
        (closed_loop(ratio=7.0), "no", {"move together"}),
        (closed_loop(gain=3.0, excitation=0.0), "no", {"under feedback"}),
        (one_sine(), "no", {"single sine"}),
    ],
)
def test_the_verdict_names_its_cause_and_no_other(frame, trust, expected, options):
    model = mbctl.fit(as_log(frame), jobs=1, **{"degree": 1, "hidden": 0} | options)
    report = model.report
    found = {key for key in WARNINGS if key in " ".join(report.warnings)}
    assert (report.trust, found) == (trust, expected)
    if trust == "no":
        with pytest.raises(mbctl.InputError, match=f"{expected.copy().pop()}.* Record "):
            mbctl.MPC(model, targets={"y0": 0.1})
    mbctl.MPC(model, targets={"y0": 0.1}, explore=trust == "no")


def test_an_output_that_no_input_moves_is_refused():
    noise = np.random.default_rng(0).normal(size=1200)
    report = mbctl.fit(as_log(closed_loop().assign(y0=noise)), jobs=1).report
    assert report.trust == "no" and "No input" in report.verdict


def test_an_angle_that_wraps_is_named():
    frame = linear_frame([[0.0]], [[0.4]], 400, seed=0, noise=0.002)
    report = fit(frame.assign(y0=(frame.y0 + np.pi) % (2 * np.pi) - np.pi)).report
    assert report.trust == "no" and "wraps" in report.verdict


@pytest.fixture(scope="module")
def model():
    frame = linear_frame(A, B, 1500, seed=0, noise=0.02, hold=15)
    return fit(frame.assign(u1=frame.u1.shift(-6)).dropna())


def test_step_responses_give_gain_time_constant_and_dead_time(model):
    figures = [(each.gain, each.time_constant, each.dead_time) for each in model.report.responses]
    np.testing.assert_allclose(figures, [(2, 10, 0), (-0.5, 10, 6)], rtol=0.03, atol=0.1)
    assert model.report.ranges["u0"] == pytest.approx((-1, 1), abs=0.1)


def test_a_slow_plant_in_a_short_log_is_not_taken_for_an_integrator():
    frame = linear_frame([[-1 / 60]], [[2 / 60]], 120, seed=0, noise=0.002, hold=40)
    (response,) = fit(frame).report.responses
    assert (response.gain, response.time_constant) == pytest.approx((2, 60), rel=0.1)


def test_the_report_survives_the_file_and_makes_a_page(model, tmp_path):
    model.save(tmp_path / "model")
    report = mbctl.load(tmp_path / "model").report
    assert report == model.report and "A linear model" in str(report)
    report.to_html(tmp_path / "report.html")
    assert f"{report.rmse['y0']:.4g}" in (tmp_path / "report.html").read_text("utf-8")


def test_bands_cover_what_they_say_under_an_unmeasured_disturbance():
    frame = closed_loop(rows=12000)
    test = as_log(frame[4000:])
    lower, upper = (each.to_frame().y0 for each in fit(frame[:4000]).bands(test))
    assert test.to_frame().y0.between(lower, upper).mean() == pytest.approx(0.9, abs=0.06)


def test_an_integrators_band_widens():
    frame = linear_frame([[0.0]], [[0.05]], 1500, seed=0, noise=0.01)
    frame["y0"] += np.random.default_rng(0).normal(0, 0.01, 1500).cumsum()
    lower, upper = (each.to_frame().y0 for each in fit(frame).bands(as_log(frame)))
    assert (upper - lower).iloc[-1] > 4 * (upper - lower).iloc[55]
