import time
import tracemalloc

import numpy as np
import pytest
from plants import as_log, linear_frame, linear_model

import mbctl
from mbctl.controllers.solvers.newton import RealTimeIteration
from mbctl.experiments.abuse import abuse

DECAY = np.exp(-0.2)
FRAME = linear_frame([[-0.2]], [[0.2]], 50, seed=0)


class Failing(RealTimeIteration):
    failure = None

    def solve(self, deadline):
        return self.failure() if self.failure else super().solve(deadline)


def controller(**options):
    model = linear_model([[-0.2]], [[0.2, 0.1]], disturbances=1, noise=np.array([0.01]))
    limits = {"limits": {"u0": (-1, 1), "y0": (-0.8, 0.8)}, "rate_limits": {"u0": 0.1}}
    return mbctl.MPC(model, **{"horizon": 10, "targets": {"y0": 0.5}} | limits | options)


def settled(**options):
    mpc = controller(**options)
    for _ in range(30):
        assert mpc.step({"y0": 0.5, "d0": 0, "u0": 0.5}).status == "ok"
    return mpc


@pytest.mark.parametrize(
    ("solver", "steps"),
    [("rti", 8000), ("sqp", 1000), ("sampling", 300), ("casadi", 100), ("shooting", 100)],
)
def test_abuse_never_brings_an_unsafe_move(solver, steps):
    outcome = abuse(solver, steps=steps, seed=1)
    assert outcome["unsafe moves"] == 0 and outcome["fallbacks"] > 0
    assert outcome["error after recovery"] < 0.1


def test_memory_does_not_grow():
    mpc, rng, sizes = settled(), np.random.default_rng(0), []
    tracemalloc.start()
    for _ in range(3):
        for y in rng.choice([0.5, 0.4, np.nan, -9999, 3.0], 1000):
            mpc.step({"y0": y, "d0": 0})
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 8000


@pytest.mark.parametrize("name", ["y0", "d0", "u0"])
@pytest.mark.parametrize("wild", [np.inf, -9999, 1e300, 10**400, "Bad", 7.5])
def test_one_wild_reading_changes_nothing_and_is_named(name, wild):
    mpc = settled()
    move = mpc.step({"y0": 0.5, "d0": 0, "u0": 0.5, name: wild})
    assert move.status == f"ignored an implausible reading of {name}"
    assert move.inputs["u0"] == pytest.approx(0.5, abs=1e-3)
    assert mpc.step({"y0": 0.5, "d0": 0}).inputs["u0"] == pytest.approx(0.5, abs=1e-3)


def test_a_spike_within_range_is_ignored_and_a_real_jump_is_followed():
    mpc = settled()
    assert "implausible" in mpc.step({"y0": -0.4, "d0": 0}).status
    assert mpc.step({"y0": 0.5, "d0": 0}).inputs["u0"] == pytest.approx(0.5, abs=1e-3)
    y, u = -0.7, 0.5
    for _ in range(4):
        move = mpc.step({"y0": y, "d0": 0})
        u = move.inputs["u0"]
        y = DECAY * y + (1 - DECAY) * u
    assert move.status == "ok" and move.plan["y0"][0] == pytest.approx(y, abs=0.01)


def test_a_frozen_sensor_does_not_wind_the_input_up():
    mpc = controller(limits={})
    moves = [mpc.step({"y0": 0.48, "d0": 0}) for _ in range(400)]
    assert "frozen" in moves[-1].status and moves[-1].inputs["u0"] < 1.3


@pytest.mark.parametrize("gap", [1, 30])
def test_an_output_that_falls_silent_is_named(gap):
    mpc = controller()
    for k in range(10 * gap + 1):
        assert mpc.step({"d0": 0, "u0": 0.5, "y0": np.nan if k % gap else 0.5}).status == "ok"
    statuses = [mpc.step({"d0": 0}).status for _ in range(10 * gap + 20)]
    assert statuses[10 * gap - 1] == "ok" and "y0 has not been read" in statuses[-1]
    assert mpc.step({"y0": 0.5, "d0": 0}).status == "ok"


def test_an_output_with_no_sensor_is_named_only_if_it_matters():
    def status(**options):
        mpc = mbctl.MPC(mbctl.load("furnace"), targets={"o2": 3.2}, **options)
        return [mpc.step({"coal": 70, "o2": 3.2 + 1e-6 * k}) for k in range(60)][-1].status

    assert status() == "ok"
    assert status(limits={"pressure": (0, 200)}).startswith("pressure has not been read")
    mpc = controller(limits={})
    assert "y0 has not been read" in [mpc.step({"d0": 0}) for _ in range(60)][-1].status


def test_a_limit_that_cannot_be_kept_is_named():
    move = controller().step({"y0": 1.5, "d0": 0, "u0": 1})
    assert move.status == "y0 is or will be above its upper limit"


@pytest.mark.parametrize("failure", [lambda: None, lambda: 1 / 0, lambda: np.full((10, 4), np.nan)])
@pytest.mark.parametrize("safe", [None, {"u0": -0.2}])
def test_a_failing_solver_falls_back_and_recovers(failure, safe):
    mpc = controller(solver=Failing, safe_inputs=safe)
    plan = mpc.step({"y0": 0, "d0": 0, "u0": 0}).plan["u0"]
    mpc.solver.failure = failure
    moves = [mpc.step({"d0": 0}) for _ in range(30)]
    assert [move.inputs["u0"] for move in moves[:9]] == pytest.approx(plan[1:])
    assert "solver failed" in moves[0].status and "last good plan" in moves[0].status
    assert ("safe inputs" if safe else "holding") in moves[9].status
    assert moves[-1].inputs["u0"] == pytest.approx(-0.2 if safe else plan[-1])
    mpc.solver.failure = None
    assert mpc.step({}).status == "ok"


def test_bad_targets_and_forecasts_are_set_aside():
    move = settled().step({"y0": 0.5}, targets={"y0": np.nan}, forecast={"d0": [0, -9999, np.nan]})
    assert "target of y0" in move.status and "forecast of d0" in move.status
    assert move.inputs["u0"] == pytest.approx(0.5, abs=1e-3)


def test_a_time_budget_stops_the_iterations(monkeypatch):
    """On a clock that ticks at each look, so that the machine's speed plays no part."""
    mpc, start = controller(solver="sqp", time_budget=3.5), time.perf_counter()
    ticks = iter(range(10**6))
    for module in ("mpc", "solvers.local"):
        monkeypatch.setattr(f"mbctl.controllers.{module}.perf_counter", lambda: start + next(ticks))
    move = mpc.step({"y0": 0, "d0": 0, "u0": 0})
    assert move.status == "solver stopped before it converged; over the time budget"
    assert next(ticks) < 10 and move.inputs["u0"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mbctl.MPC("file.mbctl"), "mbctl.load"),
        (lambda: controller(targets=76), "targets must be a dict"),
        (lambda: controller(rate_limits=1), "rate_limits must be a dict"),
        (lambda: controller(limits=(0, 1)), "limits must be a dict"),
        (lambda: controller(estimator="kalman"), "estimator must be a KalmanFilter"),
        (lambda: controller(estimator=mbctl.KalmanFilter), "write KalmanFilter()"),
        (lambda: controller(limits={"u0": (np.nan, 1)}), "None for an open side"),
        (lambda: mbctl.KalmanFilter(noise=0.1), "noise must be a dict"),
        (lambda: controller().step([70, 50]), "reading must be a dict"),
        (lambda: controller().step({}, manual={"u0": False}), "manual must be a list"),
        (lambda: controller().step({}, manual=["y0"]), "input in manual 'y0'"),
        (lambda: controller().step({}, targets=76), "targets must be a dict"),
        (lambda: mbctl.reconstruct(FRAME, controller().model), "read_log"),
        (lambda: mbctl.reconstruct(as_log(FRAME), "file.mbctl"), "mbctl.load"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, message):
    with pytest.raises(mbctl.InputError, match=message):
        call()
