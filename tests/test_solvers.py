from dataclasses import replace

import casadi
import gymnasium as gym
import numpy as np
import pytest
from plants import linear_model, random_model

import mbctl
from mbctl.models.ensemble import Ensemble

SMOOTH = ["rti", "sqp", "casadi", "shooting"]


class Exact:
    """An estimator that is told the state."""

    def __init__(self, x):
        self.x = x

    def start(self, sampled):
        return self

    def update(self, previous, drivers, outputs):
        return np.array([self.x, 0 * self.x])


@pytest.mark.parametrize("seed", range(6))
def test_converged_sqp_matches_ipopt(seed):
    rng, steps = np.random.default_rng(seed), 12
    model = random_model(seed, degree=2, hidden=(6,))
    x0, target = rng.normal(0, 0.3, 3), rng.uniform(0.8, 1.5, 2) * [1, -1]
    weights, move_weight, top = rng.uniform(1, 5, 2), rng.uniform(0.01, 0.3), x0[0] + 0.1
    mpc = mbctl.MPC(
        model,
        horizon=steps,
        targets={"y0": target[0], "y1": target[1]},
        weights={"y0": weights[0], "y1": weights[1]},
        move_weights={"u0": move_weight, "u1": move_weight},
        limits={"u0": (-0.15, 0.15), "u1": (-1, 1), "y0": (None, top)},
        rate_limits={"u1": 0.5},
        terminal_cost=False,
        explore=True,
        solver="sqp",
        estimator=Exact(x0),
    )
    move = mpc.step({"u0": 0, "u1": 0})
    plan = np.array([move.plan["u0"], move.plan["u1"]])

    u = casadi.MX.sym("u", 2, steps)
    y = model.to_casadi()[0].mapaccum(steps)(x0, u)[:2, :]
    moves = casadi.diff(casadi.horzcat(np.zeros(2), u), 1, 1)
    cost = casadi.sum2(casadi.DM(weights).T @ (y - target) ** 2) + move_weight * casadi.sumsqr(
        moves
    )
    cost += 1e3 * weights.max() * casadi.sumsqr(casadi.fmax(y[0, :] - top, 0))
    options = {
        "print_level": 0,
        "sb": "yes",
        "tol": 1e-11,
        "bound_relax_factor": 0,
        "mu_init": 1e-5,
    }
    programme = {"x": casadi.vec(u), "f": cost, "g": moves[1, :].T}
    ipopt = casadi.nlpsol("oracle", "ipopt", programme, {"ipopt": options, "print_time": False})
    near = plan.T.ravel() + rng.normal(0, 0.02, plan.size)
    best = ipopt(x0=near, lbx=[-0.15, -1] * steps, ubx=[0.15, 1] * steps, lbg=-0.1, ubg=0.1)
    assert "solver" not in move.status
    assert casadi.norm_inf(casadi.vertcat(best["lam_x"], best["lam_g"])) > 1e-3
    ours = float(casadi.Function("cost", [u], [cost])(plan))
    assert ours == pytest.approx(float(best["f"]), rel=1e-7)


def awkward_model():
    """An ensemble with feed-through, a disturbance, and dead times that end between samples."""
    first, second = (random_model(s, drivers=3, hidden=(3,), feedthrough=True) for s in (0, 1))
    return replace(
        first,
        signals=mbctl.Signals(inputs=("u0", "u1"), disturbances=("d0",), outputs=("y0", "y1")),
        equations=Ensemble(members=(first.equations, second.equations)),
        parameters=np.r_[first.parameters, second.parameters],
        state_spread=first.state_spread.padded(3),
        state_noise=np.zeros(6),
        driver_delays=np.array([0.1, 0.5, 0.3]),
        output_delays=np.array([0.0, 0.3]),
    )


@pytest.mark.parametrize("solver", ["rti", "casadi", "shooting", "sampling"])
def test_every_solver_solves_the_same_problem(solver):
    def plan(solver):
        mpc = mbctl.MPC(
            awkward_model(),
            horizon=6,
            targets={"y0": np.linspace(0.2, 0.8, 6), "u1": 0.3},
            cost=lambda s: 0.5 * (s.y1 - s.d0) ** 2 + 0.1 * s.u0,
            limits={"u0": (-0.3, 0.3), "y1": (None, 0.9)},
            rate_limits={"u1": 0.4},
            solver=solver,
        )
        reading = {"y0": 0.1, "y1": 0.2, "d0": 0.1, "u0": 0.1, "u1": -0.1}
        move = mpc.step(reading, forecast={"d0": [0.1, 0.2, -0.2]})
        assert move.status == "ok"
        return np.array(list(move.plan.values()))

    np.testing.assert_allclose(
        plan(solver), plan("sqp"), atol=0.05 if solver == "sampling" else 2e-3
    )


@pytest.mark.parametrize("solver", SMOOTH)
def test_a_cost_of_your_own_is_minimised(solver):
    """At rest y = 1.5 u, so (y - 1)² + 0.3 u + 0.1 exp(u) is least at u = 0.5610."""
    cost = "(y0 - 1) ** 2 + 0.3 * u0 + 0.1 * exp(u0)"
    mpc = mbctl.MPC(linear_model([[-0.8]], [[1.2]]), horizon=30, cost=cost, solver=solver)
    assert mpc.step({"y0": 0.84, "u0": 0.56}).plan["u0"][12] == pytest.approx(0.5610, abs=1e-3)


def test_a_discrete_input_picks_the_sampling_solver_and_stays_on_its_levels():
    model, levels = linear_model([[-0.2]], [[0.2]]), {"u0": (0, 1)}
    mpc, y, seen = mbctl.MPC(model, horizon=8, targets={"y0": 0.4}, levels=levels), 0.0, []
    for _ in range(60):
        seen.append(mpc.step({"y0": y}).inputs["u0"])
        y += (1 - np.exp(-0.2)) * (seen[-1] - y)
    assert set(seen) == {0, 1} and np.mean(seen[20:]) == pytest.approx(0.4, abs=0.05)
    for solver in SMOOTH:
        with pytest.raises(mbctl.InputError, match="discrete"):
            mbctl.MPC(model, levels=levels, solver=solver)


@pytest.fixture(scope="module")
def pendulum():
    return mbctl.fit(mbctl.collect(gym.make("Pendulum-v1"), episodes=20, steps=100), jobs=1)


def swing(model, episodes, seed=0, **options):
    mpc = mbctl.MPC(
        model,
        horizon=40,
        targets={"obs0": 1, "obs1": 0, "obs2": 0},
        weights={"obs2": 0.1},
        limits={"action0": (-2, 2)},
        **options,
    )
    return mbctl.run(gym.make("Pendulum-v1"), mpc, episodes=episodes, seed=seed)


def test_the_defaults_swing_the_pendulum_up_nearly_as_well_as_can_be(pendulum):
    result = swing(pendulum, 20)
    assert result.returns.mean() > -134
    assert swing(pendulum, 2, seed=3).returns.tolist() == result.returns[3:5].tolist()


@pytest.mark.parametrize("solver", ["sqp", "sampling"])
def test_other_solvers_swing_it_up(pendulum, solver):
    assert swing(pendulum, 1, seed=4, solver=solver).log.episodes[0].outputs[-50:, 0].min() > 0.99
