from functools import partial

import numpy as np
import pandas as pd
import pytest
from plants import as_log, steps
from scipy.integrate import odeint

import mbctl
from mbctl.envs.scenario import Scenario
from mbctl.experiments.furnace import experiment

fit = partial(mbctl.fit, jobs=1)


def tank(**parameters):
    return mbctl.physical_model(
        dt=1.0,
        field=lambda x, u, p: {"y0": p.pump * u.u0 - p.outlet * np.sqrt(x.y0)},
        states={"y0": (1, 9)},
        inputs={"u0": (1, 3)},
        outputs=["y0"],
        parameters=parameters,
        limits={"y0": (0, 20)},
    )


def tank_log(seed, noise, leak=0.0):
    rng = np.random.default_rng(seed)
    u, levels = 2 + steps(rng, 600, hold=30)[:, 0], [4.0]
    for pump in u[:-1]:
        field = lambda y, t, pump=pump: 0.3 * pump - 0.28 * np.sqrt(y) - leak * np.sin(y)  # noqa: E731
        levels.append(odeint(field, levels[-1], [0, 1])[-1, 0])
    return as_log(
        pd.DataFrame({"time": np.arange(600), "u0": u, "y0": levels + rng.normal(0, noise, 600)})
    )


def test_parameters_are_recovered_from_a_poor_guess():
    model = fit(tank_log(0, 0.03), tank(pump=1.0, outlet=0.05))
    assert model.named_parameters == pytest.approx({"pump": 0.3, "outlet": 0.28}, rel=0.01)
    assert model.report.rmse["y0"] < 0.035 < model.report.linear_rmse["y0"]


def test_a_residual_learns_what_the_equations_lack(tmp_path):
    log, test = tank_log(0, 0.01, leak=0.04), tank_log(1, 0.0, leak=0.04)
    plain = fit(log, tank(pump=0.3, outlet=0.3))
    fit(log, plain, hidden=6).save(tmp_path / "model")
    mended = mbctl.load(tmp_path / "model")
    assert mbctl.evaluate(mended, test).rmse["y0"] < 0.2 * mbctl.evaluate(plain, test).rmse["y0"]
    assert mbctl.MPC(mended, targets={"y0": 6}).step({"y0": 4, "u0": 2}).inputs["u0"] > 2


def test_the_twins_air_demand_and_dead_time_come_from_the_analyser_alone():
    twin = mbctl.load("furnace").with_parameters(air_demand=5.5)
    model = fit(experiment(Scenario(), 0, episodes=2), twin, estimate=["air_demand"])
    assert model.named_parameters == pytest.approx(
        twin.named_parameters | {"air_demand": 5.834}, rel=2e-3
    )
    assert model.output_delays[-1] == pytest.approx(10, abs=1)
