import subprocess
import sys

import numpy as np
import pytest
from plants import discretised, linear_model
from scipy.linalg import solve_discrete_are
from stored_files import STORED

import mbctl
from mbctl.estimate.kalman import KalmanFilter

A, B = [[0.0, 1.0], [0.3, -0.2]], [[0.0], [1.0]]


def loop(mpc, a, b, steps, *, push=0.0, delay=0, **options):
    """Control x' = a x + b (u + push), reading the first state. Returns outputs and inputs."""
    a, b = discretised(a, b, mpc.dt)
    x, queue, rows = np.zeros(len(a)), [0.0] * (delay + 1), []
    for _ in range(steps):
        move = mpc.step({"y0": x[0], "u0": queue[-1]}, **options)
        assert "failed" not in move.status
        queue.append(move.inputs["u0"])
        rows.append((x[0], queue[-1]))
        x = a @ x + b[:, 0] * (queue[-1 - delay] + push)
    return np.array(rows).T


@pytest.mark.parametrize(("horizon", "terminal_cost"), [(200, False), (1, True), (4, True)])
def test_without_limits_it_is_the_lqr(horizon, terminal_cost):
    model = linear_model(A, B, outputs=2, dt=0.1, noise=np.full(2, 1e-9), state_noise=np.ones(2))
    mpc = mbctl.MPC(
        model,
        horizon=horizon,
        terminal_cost=terminal_cost,
        targets={"y0": 0, "y1": 0},
        weights={"y0": 3.0, "y1": 0.5, "u0": 0.2},
        move_weights={"u0": 0},
        estimator=KalmanFilter(drift=0),
    )
    a, b = discretised(A, B, 0.1)
    cost = solve_discrete_are(a, b, np.diag([3, 0.5]), 0.2)
    gain = np.linalg.solve(0.2 + b.T @ cost @ b, b.T @ cost @ a)
    for x in np.random.default_rng(0).uniform(-0.3, 0.3, (5, 2)):
        mpc.reset()
        assert mpc.step({"y0": x[0], "y1": x[1]}).inputs["u0"] == pytest.approx(
            -(gain @ x)[0], rel=1e-5
        )


@pytest.mark.parametrize(
    ("a", "b"), [([[-0.2]], [[0.3]]), ([[0.0]], [[0.3]]), ([[0, 0.2], [0, 0]], [[0], [0.2]])]
)
def test_no_offset_under_an_unmeasured_push(a, b):
    mpc = mbctl.MPC(linear_model(a, b), horizon=30, targets={"y0": 1})
    assert loop(mpc, a, 1.1 * np.array(b), 400, push=0.2)[0, -1] == pytest.approx(1, abs=1e-5)


def test_limits_hold_and_a_soft_limit_stops_the_output():
    limits = {"u0": (-0.6, 0.6), "y0": (-1, 0.5)}
    mpc = mbctl.MPC(
        linear_model([[-0.4]], [[0.4]], dt=0.5),
        targets={"y0": 1},
        limits=limits,
        rate_limits={"u0": 0.1},
    )
    y, u = loop(mpc, [[-0.4]], [[0.4]], 80)
    assert np.abs(np.diff(u, prepend=0)).max() == pytest.approx(0.05, abs=1e-12)
    assert u.max() <= 0.6 and y.max() == pytest.approx(0.5, abs=0.005)


def test_dead_time_only_delays_the_response():
    def response(delay):
        model = linear_model([[-0.2]], [[0.3]], driver_delays=np.array([float(delay)]))
        return loop(
            mbctl.MPC(model, horizon=20, targets={"y0": 1}), [[-0.2]], [[0.3]], 40, delay=delay
        )[0]

    np.testing.assert_allclose(response(6)[6:], response(0)[:-6], atol=1e-4)


def test_a_forecast_and_a_coming_target_move_the_input_early():
    model = linear_model([[-0.2]], [[0.2, 0.2]], disturbances=1)
    coming = np.repeat([0.0, 1.0], 10)

    def plan(**options):
        mpc = mbctl.MPC(model, horizon=20, targets={"y0": 0})
        return mpc.step({"y0": 0, "d0": 0, "u0": 0}, **options).plan["u0"]

    assert plan() == pytest.approx(0)
    assert plan(forecast={"d0": coming})[9] < -0.3 < 0.3 < plan(targets={"y0": coming})[8]


def test_a_clean_model_rejects_a_push_quickly():
    clean = {"noise": np.array([1e-9]), "state_noise": np.array([1e-8]), "state_is_measured": True}
    mpc = mbctl.MPC(linear_model([[-0.05]], [[0.1]], **clean), targets={"y0": 0})
    y = np.abs(loop(mpc, [[-0.05]], [[0.1]], 80, push=0.5)[0])
    assert y[-1] < 1e-3 * y.max()


def test_a_longer_control_period_has_no_offset():
    mpc = mbctl.MPC(linear_model([[-0.2]], [[0.3]]), dt=2.5, horizon=8, targets={"y0": 1})
    assert loop(mpc, [[-0.2]], [[0.3]], 100, push=0.2)[0, -1] == pytest.approx(1, abs=1e-6)


def test_an_unread_input_starts_from_what_the_outputs_imply():
    mpc = mbctl.MPC(mbctl.load("furnace"), targets={"o2": 3.2}, rate_limits={"air": 2})
    air = mpc.step({"o2": 3.2, "coal": 62}).inputs["air"]
    assert air == pytest.approx(5.834 * 62 / (1 - 3.2 / 21), abs=2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"limits": {"air": (600, 400)}}, "crossed"),
        ({"targets": {"O2": 3}}, "'O2'"),
        ({"weights": {"o2": -1}}, "weight"),
        ({"rate_limits": {"o2": 1}}, "'o2'"),
        ({"levels": {"air": [400, 600]}, "rate_limits": {"air": 2}}, "forbids every switch"),
        ({"horizon": 0}, "horizon"),
        ({"solver": "magic"}, "solver"),
        ({"dt": 0.5}, "whole multiples"),
        ({"targets": {"o2": np.nan}}, "finite"),
        ({"time_budget": 0}, "time_budget"),
        ({"safe_inputs": {"air": 300}, "limits": {"air": (400, 600)}}, "outside its limits"),
        ({"cost": "oxygen ** 2"}, "'oxygen'"),
        ({"cost": "__import__('os')"}, "function"),
        ({"cost": "o2 ^ 2"}, "power"),
        ({"cost": lambda s: [s.o2]}, "one number"),
        ({"until": "o2 > 3", "solver": "rti"}, "'sampling'"),
    ],
)
def test_a_bad_problem_is_refused(options, cause):
    with pytest.raises(mbctl.InputError, match=cause):
        mbctl.MPC(mbctl.load("furnace"), **options)


def test_a_misspelled_reading_is_refused():
    with pytest.raises(mbctl.InputError, match="'oxygen'"):
        mbctl.MPC(mbctl.load("furnace")).step({"oxygen": 3, "coal": 70})


CONTROL = """
import sys, mbctl
for path in sys.argv[1:]:
    model = mbctl.load(path)
    output = model.signals.outputs[0]
    move = mbctl.MPC(model, targets={output: 0.0}).step({output: model.output_spread.centre[0]})
    assert "failed" not in move.status
print({"torch", "casadi", "pandas", "matplotlib"} & set(sys.modules))
"""


def test_control_imports_no_heavy_library():
    kinds = ("linear", "ensemble", "discrete", "grey-box")
    paths = ["furnace", *(STORED / f"format-1/{kind}.mbctl" for kind in kinds)]
    assert subprocess.check_output([sys.executable, "-c", CONTROL, *paths], text=True) == "set()\n"
