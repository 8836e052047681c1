"""Limits and rates, readbacks, manual spells and stuck inputs."""

import numpy as np
import pytest
from path_plants import PathPlant, bent_model
from plants import random_model
from sites import Site, close, confined, events, swings

import mbctl

SITES = [Site.drawn(0), Site.drawn(1, 2, 2)]
SOLVERS = ["rti", "sqp", "casadi", "shooting", "sampling"]


def error(run, start=0):
    return np.abs(run.y[start:]).mean()


def random_limits(rng):
    lower = rng.uniform(-1.5, 0.5)
    sides = [lower, lower + rng.uniform(0, 1.5)]
    return tuple(None if rng.random() < 0.1 else side for side in sides)


@pytest.mark.parametrize(
    ("solver", "seed"),
    [(s, i) for s in SOLVERS for i in (range(30) if s == "rti" else (0, 1, 2, 20, 21))],
)
def test_every_command_is_within_its_limits_and_its_rate(solver, seed):
    """The oracle keeps its own books, from the calls alone."""
    rng = np.random.default_rng([seed, SOLVERS.index(solver)])
    m, p = rng.integers(1, 4), rng.integers(1, 3)
    if seed >= 20:
        model = bent_model(seed, p, m) if seed % 2 else PathPlant.drawn(seed, p, m).model()
    elif seed % 2:
        model = random_model(seed, drivers=m, outputs=p, degree=2, hidden=(4,))
    else:
        model = Site.drawn(seed, p, m).model()
    inputs = model.signals.inputs
    limits = {name: random_limits(rng) for name in inputs}
    rates = {name: rng.choice([0.02, 0.3, 10.0]) for name in inputs}
    settings = {"limits": limits, "rate_limits": rates, "horizon": 6, "solver": solver}
    mpc = mbctl.MPC(model, targets={"y0": 1.0}, **settings)

    last, manual, fault = dict.fromkeys(inputs), [], 0
    for _ in range(300 if solver == "rti" else 60):
        if rng.random() < 0.03:
            name = rng.choice(inputs).item()
            limits[name], rates[name] = random_limits(rng), rng.choice([0.0, 0.02, 0.3])
            mpc.update(limits=limits, rate_limits=rates, targets={"y0": rng.normal(0, 3)})
        if rng.random() < 0.01:
            mpc.update(model=model)
        if rng.random() < 0.06:
            manual, fault = [name for name in inputs if rng.random() < 0.4], rng.integers(4)
        reading = {name: rng.normal(0, 2) for name in model.signals.names}
        for name in reading:
            if name in inputs and (last[name] is None or name in manual):
                reading[name] = rng.uniform(-4, 4)
            elif fault == 1 and name in inputs:
                reading[name] = last[name]
            elif fault == 2:
                reading[name] = 0.3
            elif fault == 3:
                reading[name] = rng.choice([np.nan, np.inf, -9999, 1e300, 0, 25.0])
        move = mpc.step(reading, manual=manual)
        assert seed < 20 or ("solver_failed", None) not in events([move])

        for name, command in move.inputs.items():
            lower, upper = np.where(np.equal(limits[name], None), [-np.inf, np.inf], limits[name])
            if name in manual:
                assert command == np.clip(reading[name], lower, upper)
                last[name] = None
                continue
            before = np.clip(reading[name], lower, upper) if last[name] is None else last[name]
            reach = rates[name] * model.dt
            assert abs(command - before) <= reach + 1e-12
            if not lower <= command <= upper:  # narrowed limits are approached at the full rate
                assert command == (before + reach if command < lower else before - reach)
                assert ("returning", name) in events([move])
            last[name] = command


def test_a_discrete_input_stays_on_its_levels_while_its_limits_are_narrowed():
    levels = {"levels": {"u0": [-1, -0.7, -0.4, -0.1, 0.2]}, "rate_limits": {"u0": 0.3}}
    mpc = mbctl.MPC(SITES[0].model(), targets={"u0": -1}, horizon=4, **levels)
    assert [mpc.step({"u0": -0.55}).inputs["u0"] for _ in range(3)] == [-0.7, -1, -1]
    mpc.update(limits={"u0": (0, 1)})
    assert [mpc.step({}).inputs["u0"] for _ in range(5)] == [-0.7, -0.4, -0.1, 0.2, 0.2]


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize(
    "readback",
    [
        lambda k, u: -3.5 if k == 100 else u,
        lambda k, u: -3 if k >= 100 else u,
        lambda k, u: 0.1 if k >= 100 else u,
        lambda k, u: u - 0.5 * (k > 0),
        lambda k, u: 0.2 * np.round(u / 0.2),
        lambda k, u: u + 0.3 * np.sin(k * k),
    ],
    ids=["glitch", "fails", "freezes", "biased", "coarse", "noisy"],
)
def test_a_false_readback_changes_no_command(site, readback):
    runs = [
        close(site, mbctl.MPC(site.model(), **confined(site)), 400, disturbance=swings, **hooks)
        for hooks in ({"readback": readback}, {})
    ]
    np.testing.assert_allclose(runs[0].commands[300:], runs[1].commands[300:], atol=1e-3)
    assert error(runs[0]) < 1.05 * error(runs[1])


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize(
    "actuator",
    [
        lambda k, u, command: u + 0.15 * (command - u),
        lambda k, u, command: np.where(abs(command - u) > 0.1, command, u),
    ],
    ids=["lag", "dead band"],
)
def test_an_ordinary_valve_is_left_to_follow(site, actuator):
    hooks = {"actuator": actuator, "disturbance": swings}
    read, unread = (
        close(site, mbctl.MPC(site.model(), **confined(site)), 400, readback=readback, **hooks)
        for readback in (lambda k, u: u, lambda k, u: np.nan if k else u)
    )
    np.testing.assert_array_equal(read.commands, unread.commands)
    assert "not_following" not in dict(events(read.moves))


@pytest.mark.parametrize("seed", range(4))
def test_a_load_does_not_make_a_frozen_readback_cost_the_loop(seed):
    site = Site.drawn(seed, 2, 2)
    hooks = {"load": lambda k: np.array([0.5, 0]) * (1 - np.exp(-max(k - 50, 0) / 10))}
    frozen, sound = (
        close(site, mbctl.MPC(site.model(), **confined(site)), 600, readback=readback, **hooks)
        for readback in (lambda k, u: np.r_[0, u[1]], lambda k, u: u)
    )
    assert error(frozen) < 1.3 * error(sound)
    assert events(frozen.moves[-1:]) == {("not_following", "u0")}


@pytest.mark.parametrize("readback", [305.0, 0.0, 0.85])
def test_no_readback_takes_the_furnaces_air_along(readback):
    limits = {"limits": {"air": (400, 600)}, "rate_limits": {"air": 2.0}}
    mpc = mbctl.MPC(mbctl.load("furnace"), targets={"o2": 3.2}, **limits)
    for air in [512.0] * 5 + [readback] * 30:
        move = mpc.step({"o2": 3.2, "coal": 74.5, "air": air})
        assert move.inputs["air"] == pytest.approx(512, abs=0.05)
    assert ("not_following", "air") in events([move])


def test_a_first_readback_is_clipped_or_if_far_past_a_limit_ignored():
    def first(u0, limits=(-1, 1)):
        mpc = mbctl.MPC(SITES[0].model(), **confined(SITES[0]) | {"limits": {"u0": limits}})
        return mpc.step({"y0": 0, "d0": 0, "u0": u0})

    assert -1 <= first(-5).inputs["u0"] <= -0.9
    assert first(-7).inputs["u0"] == pytest.approx(0, abs=1e-6)
    assert events([first(-7)]) == {("implausible", "u0")}
    assert first(-7, (None, 1)).inputs["u0"] == pytest.approx(-7)


def stuck_until(sample):
    return lambda k, u, command: np.r_[u[0] if k < sample else command[0], command[1:]]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("told", [True, False], ids=["manual", "stuck"])
def test_the_other_inputs_take_over(seed, told):
    site = Site.drawn(seed, 1, 2)
    mpc = mbctl.MPC(site.model(), **confined(site, 3) | {"targets": {"y0": 0.5}})
    run = close(
        site,
        mpc,
        700,
        actuator=stuck_until(400),
        disturbance=lambda k: 0.5 * (k > 500),
        step=lambda k, mpc, reading: mpc.step(reading, manual=["u0"] if told and k < 400 else []),
    )
    assert np.abs(run.y[200:400] - 0.5).max() < 0.05
    assert np.abs(run.y[400 if told else 470 : 500] - 0.5).max() < 0.05
    assert events(run.moves[399:400]) == (set() if told else {("not_following", "u0")})
    assert run.moves[-1].ok and np.ptp(run.moves[399].plan["u0"]) == 0


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_plans_around_a_manual_input(solver):
    """With u0 held at 0.3, only one u1 holds y0 at 0.2."""
    site = Site.drawn(3, 1, 2)
    mpc = mbctl.MPC(site.model(), targets={"y0": 0.2}, horizon=10, solver=solver)
    hooks = {"actuator": lambda k, u, command: np.r_[0.3, command[1]], "noise": 0}
    run = close(site, mpc, 100, step=lambda k, mpc, r: mpc.step(r, manual="u0"), **hooks)
    needed = -(0.2 * site.a[0, 0] + 0.3 * site.b[0, 0]) / site.b[0, 1]
    assert run.commands[-10:].mean(0) == pytest.approx([0.3, needed], abs=0.02)
    assert not {"solver_failed", "not_converged"} & dict(events(run.moves)).keys()
    assert mpc.step({"u0": 0.1, "u1": 0.2}, manual=["u0", "u1"]).inputs == {"u0": 0.1, "u1": 0.2}


def test_a_valve_that_comes_free_is_called_back_at_once():
    """Its command has gone to the limit, and only the readback shows that it was never there."""
    site = SITES[0]
    settings = {"targets": {"y0": 0.3}, "limits": {"u0": (-3, 3)}}
    read, unread = (
        close(site, mbctl.MPC(site.model(), **settings), 700, actuator=stuck_until(500), readback=r)
        for r in (lambda k, u: u, lambda k, u: np.nan if k else u)
    )
    assert np.abs(read.y[500:] - 0.3).max() < 0.5 * np.abs(unread.y[500:] - 0.3).max()
    assert events(read.moves[499:500]) == {("not_following", "u0"), ("out_of_reach", "y0")}
    assert read.moves[-1].ok and read.y[-1, 0] == pytest.approx(0.3, abs=0.04)


def test_a_sound_valve_that_looks_stuck_is_not_given_up():
    """Under a load that ramps, the command keeps moving and the output stands still."""
    site = SITES[0]
    settings, ramp = confined(site, 4), lambda k: max(k - 50, 0) / 250
    frozen, sound = (
        close(site, mbctl.MPC(site.model(), **settings), 900, load=ramp, readback=r)
        for r in (lambda k, u: 0, lambda k, u: u)
    )
    assert any("u0 is not following its command;" in move.status for move in frozen.moves)
    np.testing.assert_allclose(frozen.commands, sound.commands, atol=0.01)


def test_a_switch_is_named_if_its_readback_is_dead_but_not_if_it_is_late():
    site, past = SITES[0], [0.0]
    target = 0.4 * site.b[0, 0] / -site.a[0, 0]

    def named(readback):
        mpc = mbctl.MPC(site.model(), targets={"y0": target}, levels={"u0": [0, 1]}, horizon=10)
        return ("not_following", "u0") in events(close(site, mpc, 400, readback=readback).moves)

    assert named(lambda k, u: 0) and not named(lambda k, u: past.append(u) or past[-2])
