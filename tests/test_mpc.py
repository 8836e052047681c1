import subprocess
import sys

import numpy as np
import pytest
from plants import discretised, linear_model
from scipy.linalg import solve_discrete_are

import mbctl
from mbctl.controllers.qp import solve_condensed
from mbctl.estimate.kalman import KalmanFilter

A, B = [[0.0, 1.0], [0.3, -0.2]], [[0.0], [1.0]]


def loop(mpc, a, b, steps, *, push=0.0, delay=0, **options):
    """Control x' = a x + b (u + push), reading the first state. Returns outputs and inputs."""
    a, b = discretised(a, b, mpc.dt)
    x, queue, rows = np.zeros(len(a)), [0.0] * (delay + 1), []
    for _ in range(steps):
        move = mpc.step({"y0": x[0], "u0": queue[-1]}, **options)
        assert move.status == "ok"
        queue.append(move.inputs["u0"])
        rows.append((x[0], queue[-1]))
        x = a @ x + b[:, 0] * (queue[-1 - delay] + push)
    return np.array(rows).T


def test_without_limits_it_is_the_lqr():
    model = linear_model(A, B, outputs=2, dt=0.1, noise=np.full(2, 1e-9), state_noise=np.ones(2))
    mpc = mbctl.MPC(
        model,
        horizon=200,
        targets={"y0": 0, "y1": 0},
        weights={"y0": 3.0, "y1": 0.5, "u0": 0.2},
        move_weights={"u0": 0},
        estimator=KalmanFilter(drift=0),
    )
    a, b = discretised(A, B, 0.1)
    cost = solve_discrete_are(a, b, np.diag([3, 0.5]), 0.2)
    gain = np.linalg.solve(0.2 + b.T @ cost @ b, b.T @ cost @ a)
    for x in np.random.default_rng(0).uniform(-0.3, 0.3, (5, 2)):
        assert mpc.step({"y0": x[0], "y1": x[1]}).inputs["u0"] == pytest.approx(
            -(gain @ x)[0], rel=1e-5
        )


@pytest.mark.parametrize("seed", range(8))
def test_riccati_and_daqp_agree_with_limits_active(seed):
    rng = np.random.default_rng(seed)
    field, gain = rng.normal(0, 0.1, (3, 3)) - 0.2 * np.eye(3), rng.normal(0, 0.3, (3, 2))
    mpc = mbctl.MPC(
        linear_model(field, gain, outputs=2, driver_delays=np.array([0, 2.4])),
        horizon=15,
        targets={"y0": 1.5, "y1": -1},
        limits={"u0": (-0.5, 0.5), "y0": (None, 0.4)},
        rate_limits={"u1": 0.1},
    )
    mpc.step({"y0": 0, "y1": 0})
    qp = mpc._solver._qp
    riccati = qp.rows.copy()
    assert qp.side[3:].any() and solve_condensed(qp)
    np.testing.assert_allclose(qp.rows, riccati, atol=1e-4)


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


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"limits": {"air": (600, 400)}}, "crossed"),
        ({"targets": {"O2": 3}}, "'O2'"),
        ({"weights": {"o2": -1}}, "weight"),
        ({"rate_limits": {"o2": 1}}, "'o2'"),
        ({"horizon": 0}, "horizon"),
        ({"solver": "magic"}, "solver"),
        ({"dt": 0.5}, "whole multiples"),
    ],
)
def test_a_bad_problem_is_refused(options, cause):
    with pytest.raises(mbctl.InputError, match=cause):
        mbctl.MPC(mbctl.load("furnace"), **options)


def test_a_misspelled_reading_is_refused():
    with pytest.raises(mbctl.InputError, match="'oxygen'"):
        mbctl.MPC(mbctl.load("furnace")).step({"oxygen": 3, "coal": 70})


def test_control_imports_no_heavy_library():
    script = (
        "import sys, mbctl; mpc = mbctl.MPC(mbctl.load('furnace'), targets={'o2': 3.2});"
        "mpc.step({'o2': 3, 'coal': 70});"
        "print({'torch', 'casadi', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
