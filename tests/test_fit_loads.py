"""Logs with drift, upsets and feedback, and what an engineer knows of the plant."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from plants import as_log, steps
from process_plants import DT, covered, draw, step_responses, told
from scipy.signal import lfilter

import mbctl

fit = partial(mbctl.fit, jobs=1)
TELLING = "clean", "drift", "upsets", "feedback", "level"


@cache
def fitted(kind, seed):
    case = draw(kind, seed)
    return case, fit(mbctl.read_log(case.frame(), **case.roles))


@pytest.mark.parametrize("kind", TELLING)
def test_the_fit_is_near_one_that_was_told_the_structure(kind):
    cases = [fitted(kind, seed) for seed in range(3)]
    errors = [case.error(step_responses(model, case)) for case, model in cases]
    assert np.mean(errors) < 1.5 * np.mean([case.error(told(case)) for case, _ in cases])
    assert sum(model.report.trust == "yes" for _, model in cases) >= 2


def test_the_intervals_hold_the_true_gains():
    cases = (fitted(kind, seed) for kind in TELLING for seed in range(3))
    assert 0.88 <= np.mean([held for case, model in cases for held in covered(model, case)]) < 1


def test_each_path_has_its_own_dead_time_or_is_zero():
    case, model = fitted("clean", 2)
    for each in model.report.responses:
        gain, _, second, _, dead = case.paths[int(each.output[1:]), case.names.index(each.driver)]
        assert (each.kind == "no effect") == (gain == 0)
        if gain and not second:
            assert each.dead_time == pytest.approx(DT * dead, abs=DT)


@pytest.mark.parametrize("seed", range(2))
def test_feedback_alone_does_not_tell_the_plant(seed):
    report = fitted("blind", seed)[1].report
    assert report.trust == "no" and "under feedback" in report.verdict


def lagged(u):
    return u[0] + lfilter([0, 1 - np.exp(-0.1)], [1, -np.exp(-0.1)], u - u[0])


def step_test(seed, rows=1000, *, drift=0.0, actuator=lambda u: u):
    """Gain 2 and a lag of 10 s. The load is a random walk through that lag."""
    rng = np.random.default_rng(seed)
    u, load = 50 + 10 * steps(rng, rows, hold=25)[:, 0], rng.normal(0, drift, rows).cumsum()
    y = 20 + lagged(2 * actuator(u) + load) + rng.normal(0, 0.1, rows)
    return pd.DataFrame({"time": np.arange(rows), "u0": u, "y0": y})


def under_pi(seed, rows, swing, plant=lambda u: 2 * u, limits=(0, 100)):
    rng, pole = np.random.default_rng(seed), np.exp(-0.1)
    x, integral, load, found = 100.0, 50.0, 0.0, []
    for k in range(rows):
        load, y = 0.99 * load + 0.4 * rng.normal(), 20 + x + 0.1 * rng.normal()
        error = 120 + swing * np.sign(np.sin(k / 40)) - y
        integral = np.clip(integral + 0.06 * error, *limits)
        found.append((k, np.clip(integral + 0.5 * error, *limits), y))
        x = pole * x + (1 - pole) * (plant(found[-1][1]) + load)
    return pd.DataFrame(found, columns=["time", "u0", "y0"]).round(2)


def test_the_size_of_a_load_is_learned_and_quickens_the_estimator():
    model = fit(as_log(step_test(0, drift=0.4)), degree=1, hidden=0)
    assert model.report.responses[0].gain == pytest.approx(2, rel=0.05)
    assert model.noise == pytest.approx(0.1, rel=0.15)
    assert model.loads.change(100.0) == pytest.approx(0.4 * 90**0.5, rel=0.25)

    def error(estimator):
        rng, y, errors = np.random.default_rng(1), 120.0, []
        mpc = mbctl.MPC(model, targets={"y0": 120}, limits={"u0": (0, 100)}, estimator=estimator)
        for load in rng.normal(0, 0.4, 500).cumsum():
            u = mpc.step({"y0": y + rng.normal(0, 0.1)}).inputs["u0"]
            y += (20 + 2 * u + load - y) * (1 - np.exp(-0.1))
            errors.append(abs(y - 120))
        return np.mean(errors)

    assert error(None) < 0.85 * error(mbctl.KalmanFilter(drift=0.7))


@pytest.mark.parametrize(("seed", "rows", "every"), [(4, 3000, 5), (1, 600, 1)])
def test_the_inverse_of_the_controller_is_not_taken_for_the_plant(seed, rows, every):
    assert fit(as_log(under_pi(seed, rows, swing=0)[::every])).report.trust == "no"


@pytest.mark.parametrize("logged", [lambda u: (u / 0.3).round() * 0.3, lambda u: u])
def test_a_controller_is_known_through_rounding_and_limits(logged):
    frame = under_pi(2, 1200, swing=0, limits=(48.5, 51.5))
    report = fit(as_log(frame.assign(u0=logged(frame.u0)))).report
    assert report.trust == "no" and "under feedback" in report.verdict


@pytest.mark.parametrize(
    "follow", [lambda u: lfilter([0.3], [1, -0.7], u - 50), lambda u: np.r_[u[:3], u[:-3]]]
)
def test_ratio_control_is_known_through_a_lag_or_a_dead_time(follow):
    frame = step_test(0, drift=0.1)
    frame["u1"] = 0.8 * follow(frame.u0.to_numpy())
    report = fit(as_log(frame), degree=1, hidden=0).report
    assert report.trust == "no" and "move together" in report.verdict


def first_order(**parameters):
    return mbctl.physical_model(
        dt=1.0,
        field=lambda x, u, p: {"y0": (p.level + p.gain * (u.u0 - 50) - x.y0) / p.lag},
        states={"y0": (100, 140)},
        inputs={"u0": (40, 60)},
        outputs=["y0"],
        parameters=parameters,
    )


@pytest.mark.parametrize("frame", [step_test(1, drift=0.6), under_pi(0, 3000, swing=3)])
def test_your_own_equations_are_fitted_by_prediction_error(frame):
    model = fit(as_log(frame), first_order(level=110.0, gain=1.0, lag=20.0))
    found = model.named_parameters
    assert (found["gain"], found["lag"]) == pytest.approx((2, 10), rel=0.12)


def test_a_bent_plant_under_feedback():
    def bent(u):
        return 2 * u + 0.06 * (u - 50) ** 2

    model = fit(as_log(under_pi(0, 3000, swing=8, plant=bent)), states=1, degree=2, hidden=0)
    low, middle, high = (model.steady_state({"u0": u}).values["y0"] for u in (46, 50, 54))
    assert (middle - low, high - middle) == pytest.approx((7.04, 8.96), rel=0.08)


def test_play_in_a_valve_is_found_and_does_not_make_the_loop_cycle():
    def stems(commands, stem=50.0):
        return np.array([stem := np.clip(stem, u - 1, u + 1) for u in commands])

    model, rng = fit(as_log(step_test(4, 800, actuator=stems))), np.random.default_rng(0)
    assert model.play == pytest.approx(2, rel=0.05)
    assert mbctl.evaluate(model, as_log(step_test(5, actuator=stems))).rmse["y0"] < 0.3
    mpc, y, stem, seen = mbctl.MPC(model, targets={"y0": 124}), 120.0, 50.0, []
    for _ in range(800):
        (stem,) = stems([mpc.step({"y0": y + rng.normal(0, 0.1)}).inputs["u0"]], stem)
        seen.append(y := y + (20 + 2 * stem - y) * (1 - np.exp(-0.1)))
    assert np.ptp(seen[300:]) < 0.6


def test_what_is_known_is_kept():
    frame = step_test(0, drift=0.1).assign(d0=steps(np.random.default_rng(9), 1000, hold=30))
    known = {("u0", "y0"): {"sign": 1, "dead_time": 0.4, "lags": [10]}, ("d0", "y0"): {"gain": 0}}
    own, other = fit(as_log(frame), known=known, degree=1, hidden=0).report.responses
    assert (own.time_constant, own.dead_time) == pytest.approx((10, 0.4), abs=0.1)
    assert own.gain == pytest.approx(2, rel=0.05) and other.gain_interval == (0, 0)
    exact = fit(as_log(frame), known={("u0", "y0"): {"gain": 2.1}}, degree=1, hidden=0)
    assert exact.report.responses[0].gain == pytest.approx(2.1, rel=1e-3)


@pytest.mark.parametrize("facts", [{"sign": -1}, {"lags": [40]}, {"gain": 0}])
def test_what_is_known_wrongly_is_named(facts):
    report = fit(as_log(step_test(0)), degree=1, hidden=0, known={("u0", "y0"): facts}).report
    assert report.trust != "yes" and "contradicts what is known" in report.warnings[0]


def test_an_output_that_is_wrongly_said_to_integrate_gets_no_ramp():
    model = fit(as_log(step_test(0)), degree=1, hidden=0, integrating=["y0"])
    assert model.report.responses[0].gain == pytest.approx(0, abs=1e-3)
    assert mbctl.evaluate(model, as_log(step_test(1))).rmse["y0"] < 0.3


def test_an_output_that_is_said_to_integrate_does(command):
    step_test(0, 60).to_csv("short.csv", index=False)
    options = "--inputs u0 --outputs y0 --degree 1 --hidden 0 --jobs 1 -o model"
    assert not command(f"fit short.csv {options} --integrating y0 --known u0,y0,dead_time=0")[0]
    assert mbctl.load("model").equations.integrators == (0,)
    assert "INPUT,OUTPUT" in command(f"fit short.csv {options} --known u0,sign=1")[2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"known": {"u0": {"sign": 1}}}, "entries such as"),
        ({"known": {("y0", "u0"): {"sign": 1}}}, "unknown input or disturbance"),
        ({"known": {("u0", "y0"): {"delay": 1}}}, "unknown fact"),
        ({"known": {("u0", "y0"): {"sign": 0}}}, "1 or -1"),
        ({"known": {("u0", "y0"): {"sign": 1, "gain": -2}}}, "contradict"),
        ({"known": {("u0", "y0"): {"lags": 10}}}, "a list of up to two"),
        ({"known": {("u0", "y0"): {"dead_time": 1e5}}}, "longer than"),
        ({"integrating": ["level"]}, "unknown output"),
    ],
)
def test_a_mistake_in_what_is_known_is_named(options, cause):
    with pytest.raises(mbctl.InputError, match=cause):
        fit(as_log(step_test(0, 100)), **options)
