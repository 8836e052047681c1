"""MPC on models with a dead time for each path."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from path_plants import PathPlant, bent_model
from scipy.optimize import LinearConstraint, minimize
from sites import events

import mbctl
from mbctl.controllers.solvers import condensed
from mbctl.controllers.solvers.newton import RealTimeIteration, Sqp

SOLVERS = ["rti", "sqp", "casadi", "shooting", "sampling"]


def path(gain, lag, dead_time):
    return {"gain": gain, "lags": [lag], "dead_time": dead_time}


# Wood and Berry (1973), with a sample a minute and the outputs in tens of per cent.
COLUMN = PathPlant(
    {
        ("u0", "y0"): path(1.28, 16.7, 1),
        ("u1", "y0"): path(-1.89, 21, 3),
        ("d0", "y0"): path(0.38, 14.9, 8.1),
        ("u0", "y1"): path(0.66, 10.9, 7),
        ("u1", "y1"): path(-1.94, 14.4, 3),
        ("d0", "y1"): path(0.49, 13.2, 3.4),
    }
)
DRUM = PathPlant(
    {
        ("u0", "y0"): path(0.03, 3, 2.5),
        ("u1", "y0"): path(-0.02, 5, 9),
        ("d0", "y0"): path(-0.02, 2, 4),
        ("u0", "y1"): path(-0.4, 12, 11),
        ("u1", "y1"): path(1.1, 9, 1),
    },
    integrating=("y0",),
)
TARGETS = {"y0": 0.3, "y1": -0.2}


def faults(moves):
    return {kind for kind, _ in events(moves)} & {"solver_failed", "not_converged"}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("plant", [COLUMN, DRUM, PathPlant.drawn(0, 2, 2)])
def test_the_plan_is_that_of_a_dense_programme_on_step_responses(plant, solver):
    """Some moves and a change in the disturbance are on their way, and another is forecast."""
    horizon, now, floor = 6, 5, -0.05
    mpc = mbctl.MPC(
        plant.model(),
        horizon=horizon,
        targets=TARGETS,
        weights={"y0": 4, "y1": 2},
        move_weights={"u0": 0.5, "u1": 0.8},
        limits={"u0": (-0.45, 0.45), "u1": (-2, 2), "y1": (floor, None)},
        rate_limits={"u1": 0.05},
        terminal_cost=False,
        solver=solver,
    )
    forecast = {"d0": [0.1, 0.1, -0.1]}
    run = plant.close(
        mpc,
        now + 1,
        disturbance=lambda k: 0.1 * (k > 2),
        step=lambda k, mpc, reading: mpc.step(reading, forecast=forecast if k == now else None),
    )

    late = [[p["dead_time"] for (u, _), p in plant.paths.items() if u == j] for j in ("u0", "u1")]
    latest = np.array([int(max(each)) for each in late])
    stages = horizon + latest.max()
    end, free = now + stages + 1, np.arange(stages)[:, None] < stages - latest
    responses, known = plant.responses(end), np.zeros((end, 3))
    known[:now, :2] = np.diff(run.commands[:now], axis=0, prepend=0)
    known[3, 2], known[now + 2, 2] = 0.1, -0.2

    def predicted(moves):
        changes = known.copy()
        changes[now:-1, :2][free] = moves
        y = [np.einsum("kij,kj->i", responses[k::-1], changes[: k + 1]) for k in range(end)]
        return np.array(y)[now + 1 :], changes.cumsum(0)[now:-1, :2]

    def cost(moves):
        y, weights = predicted(moves)[0], np.broadcast_to([0.5, 0.8], free.shape)[free]
        below = np.minimum(y[:, 1] - floor, 0)
        return ((y - [0.3, -0.2]) ** 2 @ [4, 2]).sum() + weights @ moves**2 + 4e3 * below @ below

    of_first = np.nonzero(free)[1] == 0
    room = np.array([-0.45, 0.45]) - run.commands[now - 1, 0]
    best = minimize(
        cost,
        np.zeros(free.sum()),
        method="SLSQP",
        bounds=[(None, None) if first else (-0.05, 0.05) for first in of_first],
        constraints=LinearConstraint(np.tril(np.ones(len(of_first)))[of_first] * of_first, *room),
        options={"ftol": 1e-11, "maxiter": 500},
    )
    plan, expected = run.moves[-1].plan, np.hstack(predicted(best.x))[:horizon]
    found = np.transpose([plan[name] for name in ("y0", "y1", "u0", "u1")])
    np.testing.assert_allclose(found, expected, atol=0.15 if solver == "sampling" else 1e-3)


@pytest.mark.parametrize("solver", ["rti", "casadi", "shooting", "sampling"])
@pytest.mark.parametrize(
    ("model", "cost"),
    [(bent_model(1, 2, 2), "0.5 * (y1 - d0) ** 2 + 0.1 * u0"), (DRUM.model(), None)],
)
def test_all_solvers_agree_with_a_terminal_cost(model, cost, solver):
    def plan(solver):
        mpc = mbctl.MPC(
            model,
            horizon=5,
            targets={"y0": 0.3, "u1": 0.1},
            cost=cost,
            limits={"u0": (-0.3, 0.3), "y1": (None, 0.9)},
            rate_limits={"u1": 0.2},
            solver=solver,
        )
        reading = {"y0": 0.1, "y1": 0.2, "d0": 0.1, "u0": 0.1, "u1": -0.1}
        move = mpc.step(reading, forecast={"d0": [0.1, 0.2, -0.2]})
        assert not faults([move])
        return np.array(list(move.plan.values()))

    np.testing.assert_allclose(
        plan(solver), plan("sqp"), atol=0.08 if solver == "sampling" else 3e-3
    )


@pytest.mark.parametrize(("solver", "horizon"), [("rti", 50), ("rti", 3), ("shooting", 8)])
@pytest.mark.parametrize("plant", [COLUMN, DRUM], ids=["column", "drum"])
def test_no_offset_stays_after_a_load_and_a_disturbance(plant, solver, horizon):
    mpc = mbctl.MPC(plant.model(), targets=TARGETS, horizon=horizon, solver=solver)
    run = plant.close(
        mpc, 400, load=lambda k: np.r_[0.2, -0.1] * (k > 60), disturbance=lambda k: 0.4 * (k > 30)
    )
    assert np.abs(run.y[-20:] - [0.3, -0.2]).max() < 5e-3
    assert run.moves[-1].ok and not faults(run.moves)


def test_a_soft_limit_stops_an_output_short_of_its_target():
    limits = {"y0": (None, 0.2), "u0": (-1, 1)}
    mpc = mbctl.MPC(COLUMN.model(), targets=TARGETS, limits=limits, rate_limits={"u0": 0.03})
    run = COLUMN.close(mpc, 200)
    assert run.y[:, 0].max() < 0.202 and run.y[-1] == pytest.approx([0.2, -0.2], abs=2e-3)
    assert run.moves[-1].binding == {"y0": "upper"} and not faults(run.moves)


@pytest.mark.parametrize("told", [True, False], ids=["manual", "stuck"])
def test_the_other_input_takes_over(told):
    mpc = mbctl.MPC(COLUMN.model(), targets={"y0": 0.9}, limits={"u0": (-3, 3)})
    run = COLUMN.close(
        mpc,
        400,
        actuator=lambda k, position, command: np.r_[0, command[1]],
        step=lambda k, mpc, reading: mpc.step(reading, manual=["u0"] if told else []),
    )
    assert run.commands[-1, 1] == pytest.approx(0.9 / -1.89, abs=5e-3)
    assert events(run.moves[-1:]) == (set() if told else {("not_following", "u0")})
    assert np.ptp(run.moves[-1].plan["u0"]) < 1e-12


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_driver_may_have_no_channel(solver):
    ranges = {"inputs": {"u0": (-1, 1), "u1": (-1, 1)}, "disturbances": {"d0": (-1, 1)}}
    model = mbctl.linear_model(
        {("u1", "y0"): path(2, 3, 2)}, dt=1, outputs={"y0": (-1, 1)}, **ranges
    )
    mpc = mbctl.MPC(model, targets={"y0": 0.5, "u0": 0.2}, horizon=20, solver=solver)
    plan = mpc.step(dict.fromkeys(model.signals.names, 0.0)).plan
    assert (plan["u0"][-1], plan["y0"][-1]) == pytest.approx((0.2, 0.5), abs=0.1)


def test_a_restart_goes_on_exactly_after_updates_and_a_manual_spell():
    settings = {"limits": {"y0": (None, 0.2)}, "rate_limits": {"u0": 0.02}, "horizon": 15}
    build = partial(mbctl.MPC, COLUMN.model(), targets=TARGETS, **settings)

    def commands(restarts):
        running = [build()]

        def step(k, _, reading):
            if k == 20:
                running[0].update(model=DRUM.model(), limits={"u1": (0.1, 0.5)})
            if k in restarts:
                saved, running[0] = json.dumps(running[0].state(), allow_nan=False), build()
                running[0].restore(json.loads(saved))
            return running[0].step(reading, manual=["u1"] if 8 < k < 14 else [])

        return COLUMN.close(None, 40, noise=0.02, step=step).commands

    np.testing.assert_array_equal(commands({0, 3, 10, 14, 15, 30}), commands(()))


def test_a_target_that_a_step_brings_counts_at_once():
    late, early = (
        mbctl.MPC(COLUMN.model(), targets=each) for each in ({"y0": 0}, {"y0": 0, "y1": 0})
    )
    rest = dict.fromkeys(late.signals.names, 0.0)
    for mpc in (late, early):
        mpc.step(rest)
    moves = [mpc.step(rest, targets=TARGETS).inputs for mpc in (late, early)]
    assert moves[0] == pytest.approx(moves[1])


def test_fewer_knots_change_the_loop_little(monkeypatch):
    def run():
        mpc = mbctl.MPC(COLUMN.model(), targets=TARGETS, horizon=100, rate_limits={"u0": 0.03})
        return COLUMN.close(mpc, 150).y

    exact = run()
    monkeypatch.setattr(condensed, "MOST_KNOTS", 40)
    assert 0 < np.abs(run() - exact).max() < 0.01


def test_a_time_budget_that_has_run_out_still_allows_one_step():
    hurried, calm = (
        COLUMN.close(mbctl.MPC(COLUMN.model(), targets=TARGETS, time_budget=budget), 5)
        for budget in (1e-12, None)
    )
    np.testing.assert_array_equal(hurried.commands, calm.commands)
    assert events(hurried.moves) == {("over_budget", None)}


def test_many_states_are_condensed_with_the_same_moves():
    plant = PathPlant.drawn(2, 4, 4, longest=0)
    settings = {"targets": TARGETS, "limits": {"u0": (-0.1, 0.1), "y2": (-0.01, 0.01)}}
    dense, riccati = (
        mbctl.MPC(plant.model(), horizon=15, solver=s, **settings) for s in ("rti", Sqp)
    )
    assert isinstance(dense.solver, condensed.CondensedLinear)
    np.testing.assert_allclose(*(plant.close(m, 20).commands for m in (dense, riccati)), atol=1e-5)


def test_the_riccati_solver_refuses_what_it_cannot_honour():
    with pytest.raises(mbctl.InputError, match="several dead times"):
        mbctl.MPC(COLUMN.model(), solver=RealTimeIteration)


def test_the_default_solver_imports_no_heavy_library(tmp_path):
    COLUMN.model().save(tmp_path / "column")
    code = (
        "import sys, mbctl; mbctl.MPC(mbctl.load(sys.argv[1]), targets={'y0': 1}).step({'y0': 0});"
        "print({'torch', 'casadi', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, tmp_path / "column"]
    assert subprocess.check_output(command, text=True) == "set()\n"
