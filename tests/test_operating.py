"""Switching on, changing a running controller, and saving it."""

import json
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from plants import linear_model, random_model
from sites import NOISE, Site, close, confined, events, on_target, swings
from stored_files import STORED

import mbctl

SOLVERS = ["rti", "sqp", "casadi", "shooting", "sampling"]
ONE, TWO = Site.drawn(0), Site.drawn(1, 2, 2)
MEASURED = {"noise": np.full(2, 1e-7), "state_is_measured": True}


def at(sample, action):
    def step(k, mpc, reading):
        if k == sample:
            action(mpc)
        return mpc.step(reading)

    return {"step": step}


@pytest.mark.parametrize(
    ("site", "fields"),
    [(TWO, {}), (TWO, MEASURED), (TWO.integrating(), {}), (TWO, {"output_delays": np.r_[2.5, 0]})],
    ids=["noisy", "measured", "integrating", "late"],
)
@pytest.mark.parametrize(
    "hooks",
    [
        {},
        at(20, mbctl.MPC.reset),
        at(20, lambda mpc: mpc.update(model=mpc.model)),
        at(20, lambda mpc: mpc.update(limits={"u0": (-9, 9)}, weights={"y0": 30})),
        {"step": lambda k, mpc, reading: mpc.step(reading, manual=["u1"] if k < 20 else [])},
        {"sensor": lambda k, y: np.where([k % 7 == 3, k % 20 == 12], y, np.nan)},
        {"step": lambda k, mpc, reading: mpc.step(reading | ({} if k > 4 else {"d0": np.nan}))},
    ],
    ids=["on", "reset", "model", "settings", "manual", "sparse", "late disturbance"],
)
def test_nothing_moves_on_a_plant_that_is_on_target_under_a_load(site, fields, hooks):
    """The inputs rest beyond the data, and the disturbance is read 0.7 from where it acts."""
    rest, step = np.array([3.0, -0.8]), hooks.get("step", lambda k, mpc, r: mpc.step(r))
    hooks = hooks | {"step": lambda k, mpc, reading: step(k, mpc, reading | {"d0": 0.7})}
    run = close(
        site, mbctl.MPC(site.model(**fields), **on_target(site)), 45, rest=rest, noise=0, **hooks
    )
    assert np.abs(run.commands - rest).max() < 1e-4


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_starts_without_a_bump_on_a_nonlinear_model(solver):
    model = random_model(1, degree=2, hidden=(5,))
    mpc = mbctl.MPC(model, targets={"y0": 0.4, "y1": -3}, horizon=10, solver=solver)
    for _ in range(5):
        move = mpc.step({"y0": 0.4, "y1": -3, "u0": 2.6, "u1": 0.9})
        assert move.inputs == pytest.approx({"u0": 2.6, "u1": 0.9}, abs=1e-3)


def test_a_load_adds_nothing_to_the_noise_of_switching_on():
    runs = [close(TWO, mbctl.MPC(TWO.model(), **on_target(TWO)), 150, rest=r) for r in (0, 1.2)]
    assert np.abs(runs[1].y).max() < min(1.1 * np.abs(runs[0].y).max(), NOISE)


def test_a_plant_in_motion_is_not_taken_to_be_at_rest_for_long():
    """It starts 1.5 from where its input is taking it, which at rest would need a large load."""
    mpc, y = mbctl.MPC(linear_model([[-0.1]], [[0.1]]), targets={"y0": 0}), 1.5
    for k in range(15):
        move, y = mpc.step({"y0": y, "u0": 0}, manual=["u0"]), np.exp(-0.1) * y
        assert k < 5 or move.plan["y0"][-1] == pytest.approx(0, abs=0.02)


def test_an_output_with_no_sensor_is_not_assumed_to_be_on_target_for_ever():
    mpc = mbctl.MPC(ONE.model(noise=np.zeros(1)), targets={"y0": 0.5})
    run = close(ONE, mpc, 200, sensor=lambda k, y: y * np.nan)
    assert run.y[-1, 0] == pytest.approx(0.5, abs=0.01)
    assert events(run.moves[-1:]) == {("unread", "y0")}


def test_a_first_laboratory_result_may_take_its_time():
    hooks = {"rest": 1.5, "noise": 0, "sensor": lambda k, y: y if k == 150 else y * np.nan}
    run = close(ONE, mbctl.MPC(ONE.model(), **on_target(ONE)), 200, **hooks)
    assert np.abs(run.commands - 1.5).max() < 1e-6


def test_a_valve_that_rests_on_its_limit_may_read_just_past_it():
    mpc = mbctl.MPC(TWO.model(), **on_target(TWO, limits={"u0": (1.51, 2)}))
    assert np.abs(close(TWO, mpc, 60, rest=1.5, noise=0).commands - 1.5).max() < 0.02


def test_an_exact_state_that_is_a_little_off_target_gets_a_little_move():
    mpc = mbctl.MPC(TWO.model(**MEASURED), targets={"y0": 0.03, "y1": 0})
    assert np.abs(close(TWO, mpc, 60, rest=1.5, noise=0).commands - 1.5).max() < 0.15


def test_narrowed_limits_are_approached_at_the_full_rate():
    hooks = at(100, lambda mpc: mpc.update(limits={"u0": (-0.1, 0.25)}))
    mpc = mbctl.MPC(ONE.model(), **confined(ONE) | {"targets": {"u0": 1.0}})
    run = close(ONE, mpc, 120, **hooks)
    assert run.commands[99:110, 0] == pytest.approx(np.maximum(1 - 0.1 * np.arange(11), 0.25))
    assert run.moves[100].binding == {"u0": "rate"} and run.moves[-1].binding == {"u0": "upper"}
    assert events(run.moves[100:101]) == {("returning", "u0")} and run.moves[-1].ok


def test_an_update_gives_the_controller_that_would_have_been_built():
    first = {"targets": {"y0": 1, "y1": 1}, "limits": {"u0": (0, 1)}, "weights": {"y0": 3}}
    changed = mbctl.MPC(replace(TWO, b=2 * TWO.b).model(), **first)
    changed.step({"y0": 0.3}, targets={"y0": 5})
    changed.update(targets={"y1": None}, limits={"u0": None, "u1": (-0.2, 0.2)})
    changed.update(move_weights={"u0": 0.1}, rate_limits={"u0": 0.05}, model=TWO.model())
    changed.update(weights={"y0": None})
    changed.reset()
    options = {"move_weights": {"u0": 0.1}, "rate_limits": {"u0": 0.05}}
    built = mbctl.MPC(TWO.model(), targets={"y0": 1}, limits={"u1": (-0.2, 0.2)}, **options)
    np.testing.assert_allclose(*(close(TWO, mpc, 50).commands for mpc in (changed, built)))


def test_an_update_keeps_the_target_that_a_step_gave():
    mpc = mbctl.MPC(ONE.model(), targets={"y0": 0})
    mpc.step({"y0": 0, "u0": 0}, targets={"y0": 0.5})
    mpc.update(move_weights={"u0": 0.1})
    assert mpc.step({"y0": 0}).plan["y0"][-1] == pytest.approx(0.5, abs=0.01)


def test_an_input_that_loses_its_target_does_not_head_for_0():
    mpc = mbctl.MPC(ONE.model(), targets={"y0": 0, "u0": 1}, weights={"u0": 5})
    mpc.update(targets={"u0": None})
    assert mpc.step({"y0": 0, "d0": 0, "u0": 1}).inputs["u0"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"limits": {"u0": (1, -1)}}, "crossed"),
        ({"limits": {"U0": None}}, "'U0'"),
        ({"targets": {"y0": None}}, "nothing to aim for"),
        ({"weights": {"y0": 0}}, "nothing to aim for"),
        ({"targets": {"y0": np.nan}}, "finite"),
        ({"rate_limits": 3}, "must be a dict"),
        ({"model": TWO.model()}, "same signals"),
        ({"model": "file.mbctl"}, "mbctl.load"),
    ],
)
def test_a_refused_update_changes_nothing(changes, cause):
    mpc = mbctl.MPC(ONE.model(), **confined(ONE))
    close(ONE, mpc, 10)
    before = mpc.state()
    with pytest.raises(mbctl.InputError, match=cause):
        mpc.update(**{"move_weights": {"u0": 2}} | changes)
    assert mpc.state() == before


@pytest.mark.parametrize("name", ["limits", "targets", "dt", "model", "horizon"])
def test_assigning_to_a_controller_raises(name):
    with pytest.raises(AttributeError, match="update"):
        setattr(mbctl.MPC(ONE.model()), name, 1)


def restarted(build, samples, also=lambda k, mpc: None):
    """A `step` that hands over to a new controller at each of `samples`."""
    running = [build()]

    def step(k, _, reading):
        also(k, running[0])
        if k in samples:
            saved = json.loads(json.dumps(running[0].state(), allow_nan=False))
            running[0] = build()
            running[0].restore(saved)
        return running[0].step(reading, manual=["u1"] if 8 < k < 14 else [])

    return step


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_restart_goes_on_exactly_where_it_stopped(solver):
    """Before the first step, while the start is in doubt, in manual, updated, and stuck."""
    model = replace(random_model(2, drivers=3, degree=2), signals=TWO.model().signals, dt=1.0)

    def build():
        return mbctl.MPC(model, horizon=5, solver=solver, **confined(TWO))

    def also(k, mpc):
        if k == 15:
            mpc.update(model=TWO.model(), limits={"u0": (None, 1.5)})
        if k == 40:
            mpc.update(targets={"y0": np.r_[0, 0.3]})

    def sticks(k, u, command):
        return np.r_[u[0] if k > 30 else command[0], command[1]]

    hooks = {"disturbance": swings, "actuator": sticks}
    broken, whole = (
        close(TWO, None, 110, step=restarted(build, samples, also), **hooks)
        for samples in ({0, 3, 10, 15, 45, 100}, ())
    )
    np.testing.assert_array_equal(broken.commands, whole.commands)
    assert [move.events for move in broken.moves] == [move.events for move in whole.moves]
    assert np.ptp(whole.moves[99].plan["u0"]) < 1e-9


@pytest.mark.parametrize("kind", ["prn-ncde", "prn-ncde-published"])
def test_a_restart_goes_on_with_prn_ncde(kind):
    prn = mbctl.load(STORED / f"format-1/{kind}.mbctl")
    model, rng = prn.model, np.random.default_rng(0)
    first, second = (
        mbctl.MPC(model, targets={model.signals.outputs[0]: 0.1}, estimator=prn) for _ in range(2)
    )
    for k in range(12):
        reading = {name: rng.normal(0, 0.1) for name in model.signals.names}
        if k == 6:
            second.restore(json.loads(json.dumps(first.state())))
        move = first.step(reading)
        assert k < 6 or second.step(reading).inputs == move.inputs


RESTORE = """
import json, sys, mbctl
mpc = mbctl.MPC(mbctl.load("furnace"), targets={"o2": 3.2}, limits={"air": (400, 520)})
mpc.restore(json.load(sys.stdin))
print(mpc.step({"o2": 2.9, "coal": 75}).inputs["air"])
"""


def test_a_state_opens_in_another_process_whose_own_limits_hold():
    mpc = mbctl.MPC(mbctl.load("furnace"), targets={"o2": 3.2}, limits={"air": (400, 600)})
    mpc.step({"o2": 3.0, "coal": 74.5, "air": 512})
    saved = json.dumps(mpc.state())
    assert mpc.step({"o2": 2.9, "coal": 75}).inputs["air"] > 521
    assert (
        float(subprocess.check_output([sys.executable, "-c", RESTORE], input=saved, text=True))
        == 520
    )


@pytest.mark.parametrize(
    ("options", "damage", "cause"),
    [
        ({"horizon": 20}, {}, "another horizon"),
        ({"solver": "sqp"}, {}, "another solver"),
        ({"model": Site.drawn(5).model()}, {}, "another model"),
        ({"estimator": mbctl.KalmanFilter(drift=0)}, {}, "not a state of this controller"),
        ({}, {"format": 2}, "upgrade"),
        ({}, {"memory": {}}, "damaged"),
        ({}, {"format": None}, "not a state"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(options, damage, cause):
    saved = mbctl.MPC(ONE.model(), **confined(ONE)).state() | damage
    mpc = mbctl.MPC(**{"model": ONE.model()} | confined(ONE) | options)
    close(ONE, mpc, 5)
    before = mpc.state()
    with pytest.raises(mbctl.InputError, match=cause):
        mpc.restore(saved)
    assert mpc.state() == before


@pytest.mark.parametrize("solver", SOLVERS)
def test_ctrl_c_gets_through(solver):
    mpc = mbctl.MPC(mbctl.load("furnace"), targets={"o2": 3.2}, horizon=20, solver=solver)
    rng, earlier = (
        np.random.default_rng(0),
        signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    mpc.step({"o2": 3.2, "coal": 74.5})
    for delay in rng.uniform(0.001, 0.03, 10):
        press = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            press.start()
            while press.is_alive():
                mpc.step({"o2": rng.normal(3.2, 0.1), "coal": 74.5})
            mpc.step({})
        press.join()
    signal.signal(signal.SIGINT, earlier)
