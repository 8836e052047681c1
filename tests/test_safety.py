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


def test_rates_count_from_the_input_really_applied():
    mpc = settled()
    move = mpc.step({"u0": -0.6})
    assert move.inputs["u0"] == pytest.approx(-0.5) and "u0 jumped away" in move.status
    move = mpc.step({"u0": 1.35})
    assert move.inputs["u0"] == pytest.approx(1.25) and "u0 was outside its limits" in move.status
    assert mpc.step({}).inputs["u0"] == pytest.approx(1.15)


@pytest.mark.parametrize(("dead", "lower"), [(0.0, 400), (0.0, 100), (0.85, 400)])
def test_a_dead_readback_never_takes_the_command_along(dead, lower):
    limits = {"limits": {"air": (lower, 600)}, "rate_limits": {"air": 2.0}}
    mpc = mbctl.MPC(mbctl.load("furnace"), targets={"o2": 3.2}, **limits)
    for air in [512.0] * 5 + [dead] * 30:
        move = mpc.step({"o2": 3.2, "coal": 74.5, "air": air})
        assert move.inputs["air"] == pytest.approx(512, abs=2)
    assert move.status == "ignored an implausible reading of air"


def test_a_first_readback_is_believed_up_to_a_width_outside_its_range():
    assert controller().step({"u0": -5}).inputs["u0"] == pytest.approx(-4.9)
    move = controller().step({"y0": 0.5, "d0": 0, "u0": -7})
    assert move.inputs["u0"] == pytest.approx(0.5, abs=0.01) and "implausible" in move.status


def closed_loop(mpc, actuator=lambda u, command: command, error=lambda k: 0, steps=200):
    """The readbacks, the commands, the last output and the last status."""
    y, u, readbacks, commands = 0.0, 0.0, [], []
    for k in range(steps):
        readbacks.append(u + error(k))
        move = mpc.step({"y0": y, "d0": 0, "u0": readbacks[-1]})
        commands.append(move.inputs["u0"])
        u = actuator(u, commands[-1])
        y = DECAY * y + (1 - DECAY) * u
    return np.array(readbacks), np.array(commands), y, move.status


@pytest.mark.parametrize("bias", [-0.15, -0.05, -0.005, 0.05, 0.15])
@pytest.mark.parametrize("noise", [0, 0.02, 0.1])
def test_a_biased_readback_leaves_no_offset(bias, noise):
    errors = bias * np.random.default_rng(0).normal(1, noise, 200)
    _, commands, y, status = closed_loop(controller(), error=errors.item)
    assert np.abs(commands).max() <= 1
    assert y == pytest.approx(0.5, abs=0.01)
    assert status == "took a constant bias off the readback of u0"


@pytest.mark.parametrize("bias", [-0.15, 0.12, 0.3])
@pytest.mark.parametrize("noise", [0.03, 0.12])
@pytest.mark.parametrize("lag", [0, 0.5])
def test_a_very_noisy_biased_readback_is_learned_within_the_limits(bias, noise, lag):
    errors = np.random.default_rng(0).normal(bias, noise, 1000)
    errors[:20] -= bias  # from the very start, a large one cannot be told from a real jump
    mpc = controller()
    commands = closed_loop(mpc, lambda u, c: c - lag * (c - u), errors.item, steps=1000)[1]
    assert np.abs(commands[60:]).max() <= 1
    assert commands[500:].mean() == pytest.approx(0.5, abs=0.05)


def test_a_noisy_readback_does_not_take_the_command_past_a_limit_that_it_rides():
    errors = np.random.default_rng(0).normal(0, 0.1, 2000)
    mpc = controller(limits={"u0": (-1, 0.4)})
    errors[-1] = 0.15
    _, commands, _, status = closed_loop(mpc, error=errors.item, steps=2000)
    assert commands[20:].max() == 0.4 and status == "ok"


def test_an_operator_who_ramps_the_actuator_is_seldom_taken_for_a_bias():
    readbacks, commands, _, _ = closed_loop(controller(), lambda u, _: u + 0.003, steps=300)
    assert (np.abs(commands - readbacks) > 0.1 + 1e-12).sum() <= 5


def test_a_large_bias_does_not_run_away_and_is_forgotten_when_it_ends():
    _, commands, y, status = closed_loop(controller(), error=lambda k: -0.4 * (50 < k < 150))
    assert np.abs(commands).max() <= 1 and commands[150] == pytest.approx(0.5, abs=0.01)
    assert status == "ok" and y == pytest.approx(0.5, abs=5e-3)


@pytest.mark.parametrize(
    "actuator",
    [
        lambda u, command, rng: 0.45,
        lambda u, command, rng: 1.2,
        lambda u, command, rng: rng.normal(0, 0.003),
        lambda u, command, rng: u + np.clip(command - u, -0.02, 0.02),
        lambda u, command, rng: u + 0.3 * (command - u),
        lambda u, command, rng: u + 0.9 * (command - u),
        lambda u, command, rng: command + rng.uniform(-0.1, 0.1),
        lambda u, command, rng: rng.uniform(-1.6, 1.6),
    ],
)
def test_a_true_readback_is_not_taken_for_a_bias(actuator):
    rng = np.random.default_rng(0)
    readbacks, commands, _, status = closed_loop(
        controller(), lambda u, command: actuator(u, command, rng), steps=2000
    )
    assert np.abs(commands - readbacks).max() <= 0.1 + 1e-12 and "bias" not in status


def test_an_input_that_does_not_follow_is_named():
    assert closed_loop(controller(), lambda u, command: 0, steps=10)[3] == "ok"
    assert closed_loop(controller(), lambda u, command: 0)[3] == "u0 is not following its command"


@pytest.mark.parametrize("gap", [1, 30])
def test_an_output_that_falls_silent_is_named(gap):
    mpc = controller()
    for k in range(10 * gap + 1):
        assert mpc.step({"d0": 0, "u0": 0.5, "y0": np.nan if k % gap else 0.5}).status == "ok"
    statuses = [mpc.step({}).status for _ in range(10 * gap + 20)]
    assert statuses[10 * gap - 1] == "ok" and "y0 has not been read" in statuses[-1]
    assert mpc.step({"y0": 0.5}).status == "ok"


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
    moves = [mpc.step({}) for _ in range(30)]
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
        (lambda: mbctl.KalmanFilter(noise=0.1), "noise must be a dict"),
        (lambda: controller().step([70, 50]), "reading must be a dict"),
        (lambda: controller().step({}, targets=76), "targets must be a dict"),
        (lambda: mbctl.reconstruct(FRAME, controller().model), "read_log"),
        (lambda: mbctl.reconstruct(as_log(FRAME), "file.mbctl"), "mbctl.load"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, message):
    with pytest.raises(mbctl.InputError, match=message):
        call()
