"""What a move says of itself, and what happens beyond the model's data."""

import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from plants import linear_model
from sites import NOISE, Site, close, confined, events, on_target, swings

import mbctl
from mbctl.controllers.events import Kind
from mbctl.models.fenode import FeNode

ONE, TWO = Site.drawn(0), Site.drawn(1, 2, 2)


@pytest.mark.parametrize("site", [ONE, TWO, ONE.integrating()])
@pytest.mark.parametrize("noise", [0, NOISE, 2.5 * NOISE])
def test_a_healthy_loop_is_always_ok(site, noise):
    def step(k, mpc, reading):
        return mpc.step(reading, targets={"y0": 0.4 * (k // 300 % 2)})

    mpc = mbctl.MPC(site.model(), **confined(site, rate=0.03))
    run = close(site, mpc, 1500, noise=noise, disturbance=lambda k: swings(k) / 2, step=step)
    assert {move.status for move in run.moves} == {"ok"} and run.moves[-1].ok


@pytest.mark.parametrize("site", [ONE, TWO])
@pytest.mark.parametrize("gain", [-1, 0, 12])
def test_lost_control_is_not_ok(site, gain):
    mpc = mbctl.MPC(site.model(), **confined(site) | {"targets": {"y0": 0.4}})
    run = close(site, mpc, 600, gain=gain)
    assert np.abs(run.y[300:, 0] - 0.4).mean() > 0.2 and not any(m.ok for m in run.moves[150:])


@pytest.mark.parametrize(
    ("options", "manual", "missed"),
    [
        ({"limits": {"u0": (-0.1, 0.1), "u1": (-0.1, 0.1)}}, [], True),
        ({"limits": {"y0": (None, 0.3)}}, [], True),
        ({}, ["u0"], True),
        ({"rate_limits": {"u0": 0.001, "u1": 0.001}, "horizon": 3}, [], False),
    ],
    ids=["inputs' limits", "output's limit", "too few inputs", "only slow"],
)
def test_a_target_is_named_if_it_is_out_of_reach(options, manual, missed):
    mpc = mbctl.MPC(TWO.model(), targets={"y0": 0.6, "y1": 0}, **options)
    run = close(TWO, mpc, 100, step=lambda k, mpc, reading: mpc.step(reading, manual=manual))
    assert {("out_of_reach", "y0") in events([move]) for move in run.moves} == {missed}


def test_a_level_that_cannot_be_balanced_is_out_of_reach():
    site = ONE.integrating()
    run = close(site, mbctl.MPC(site.model(), **confined(site, 0.1)), 60, disturbance=lambda k: 1)
    assert ("out_of_reach", "y0") in events(run.moves[-1:])


def test_errors_are_the_new_readings_less_their_predictions():
    mpc = mbctl.MPC(TWO.model(), **on_target(TWO))
    plan = close(TWO, mpc, 30).moves[-1].plan
    assert mpc.step({"y0": 0.05, "d0": 0}).errors == pytest.approx({"y0": 0.05 - plan["y0"][0]})


def test_the_limits_that_bind_are_named():
    model, reading = linear_model([[-0.2]], [[0.2]]), {"y0": 0, "u0": 0}

    def binding(**options):
        return mbctl.MPC(model, targets={"y0": -1}, **options).step(reading).binding

    assert binding() == {}
    assert binding(limits={"u0": (-0.1, 1)}) == {"u0": "lower"}
    assert binding(limits={"y0": (-0.5, 1)}, rate_limits={"u0": 0.1}) == {
        "y0": "lower",
        "u0": "rate",
    }


def test_a_disturbance_that_goes_unread_is_named():
    mpc = mbctl.MPC(ONE.model(), **on_target(ONE))
    assert events([mpc.step({"y0": 0})]) == {("unread", "d0")}
    assert all(mpc.step({"y0": 0, "d0": 0}).ok for _ in range(10))
    moves = [mpc.step({"y0": 0, "d0": np.nan}) for _ in range(25)]
    assert moves[10].ok and events(moves[-1:]) == {("unread", "d0")}


@pytest.mark.parametrize("key", ["Air", "AIR ", "O2", "coal_"])
def test_a_key_that_is_nearly_a_name_is_refused_at_any_time(key):
    signals = mbctl.Signals(inputs=("air",), disturbances=("coal",), outputs=("o2",))
    mpc = mbctl.MPC(replace(ONE.model(), signals=signals), targets={"o2": 0})
    assert mpc.step({"o2": 0, "coal": 0, "time": 1, "shift": "night"}).ok
    with pytest.raises(mbctl.InputError, match="did you mean"):
        mpc.step({"o2": 0, "coal": 0, key: 0})


def test_a_controller_needs_something_to_aim_for():
    for options in ({}, {"limits": {"u0": (0, 1)}}, {"targets": {"y0": 1}, "weights": {"y0": 0}}):
        with pytest.raises(mbctl.InputError, match="nothing to aim for"):
            mbctl.MPC(ONE.model(), **options).step({"y0": 0, "d0": 0})
    assert mbctl.MPC(ONE.model()).step({"y0": 0, "d0": 0}, targets={"y0": 0}).ok
    assert mbctl.MPC(ONE.model(), limits={"y0": (-1, 1)}).step({"y0": 0, "d0": 0}).ok


def test_the_manual_lists_every_kind_of_event():
    page = (Path(__file__).parents[1] / "docs/operating.md").read_text("utf-8")
    table = page[page.index("| `kind`") :].split("\n\n")[0]
    first_cells = "".join(row.split("|")[1] for row in table.splitlines()[2:])
    assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(get_args(Kind))


def settled(mpc, gain, target):
    """The last move and output on y' = 0.2 (gain(u) - y)."""
    y, u = 0.0, 0.0
    for _ in range(400):
        move = mpc.step({"y0": y, "u0": u}, targets={"y0": target})
        u = move.inputs["u0"]
        y += (1 - np.exp(-0.2)) * (gain(u) - y)
    return move, y


def test_given_limits_and_targets_are_followed_beyond_the_data():
    mpc = mbctl.MPC(linear_model([[-0.2]], [[0.2]]), limits={"u0": (-9, 9)})  # its data: -2 to 2
    move, y = settled(mpc, lambda u: u, 6)
    assert y == pytest.approx(6, abs=1e-3)
    assert events([move]) == {("beyond_data", "u0"), ("beyond_data", "y0")}


def test_the_data_bind_only_an_input_with_no_limits():
    model = linear_model([[-0.2]], [[0.2]])
    move, y = settled(mbctl.MPC(model, limits={"u0": (-9, None)}), lambda u: u, 6)
    assert y == pytest.approx(2.2) and move.binding == {"u0": "upper"}
    assert {("edge_of_data", "u0"), ("out_of_reach", "y0")} <= events([move])
    move, y = settled(mbctl.MPC(model, explore=True), lambda u: u, 6)
    assert y == pytest.approx(6, abs=1e-3) and move.ok


@pytest.mark.parametrize("solver", ["rti", "shooting"])
def test_a_polynomial_that_turns_back_beyond_its_data_still_controls(solver):
    """Up to 2, u - 0.05 u³ is near the true 3.5 tanh(u / 3.5). Past 2.6 its gain is reversed."""
    model = linear_model([[-0.2]], [[0.2]], noise=np.array([0.01]))
    equations = FeNode(outputs=1, centre=(0, 0), scale=(1, 1), rate=(1,), extra_terms=((1, 1, 1),))
    model = replace(model, equations=equations, parameters=np.r_[model.parameters, -0.01])
    mpc = mbctl.MPC(model, limits={"u0": (-9, 9)}, horizon=15, solver=solver)
    assert settled(mpc, lambda u: 3.5 * np.tanh(u / 3.5), 2.8)[1] == pytest.approx(2.8, abs=0.01)
