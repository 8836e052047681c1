from dataclasses import replace

import control
import numpy as np
import pytest
from plants import discretised, linear_model

import mbctl


def pendulum():
    return mbctl.physical_model(
        dt=0.01,
        field=lambda x, u, p: {"angle": x.speed, "speed": u.torque - 10 * np.sin(x.angle)},
        states={"angle": (-1, 1), "speed": (-3, 3)},
        inputs={"torque": (-10, 10)},
        outputs=["angle"],
    )


def test_the_input_that_holds_an_output_is_found():
    steady = mbctl.load("furnace").steady_state({"o2": 3.2, "coal": 70})
    assert steady.values["air"] == pytest.approx(5.834 * 70 / (1 - 3.2 / 21), rel=1e-8)
    step, output = mbctl.load("furnace").to_casadi()
    np.testing.assert_allclose(step(steady.x, steady.u).full().ravel(), steady.x, rtol=1e-10)
    assert float(output(steady.x, steady.u)[3]) == pytest.approx(3.2)


@pytest.mark.parametrize("angle", [0.0, 0.7, np.pi])
def test_the_poles_are_those_of_the_equations(angle):
    linear = pendulum().linearise({"angle": angle}, dt=0.05)
    assert linear.at.values["torque"] == pytest.approx(10 * np.sin(angle), abs=1e-6)
    a, b = discretised([[0, 1], [-10 * np.cos(angle), 0]], [[0], [1]], 0.05)
    system = control.ss(*linear)
    np.testing.assert_allclose(np.c_[system.A, system.B], np.c_[a, b], atol=1e-7)
    assert system.dt == 0.05


def test_python_control_sees_the_names_the_gain_and_the_dead_times():
    model = linear_model([[-0.1]], [[0.2, -0.05]], disturbances=1)
    model = replace(
        model,
        signals=mbctl.Signals(inputs=("FC1.OP",), disturbances=("load",), outputs=("level",)),
        driver_delays=np.array([3.0, 0.0]),
        output_delays=np.array([2.0]),
    )
    linear = model.linearise({"FC1.OP": 0.5, "load": 1})
    np.testing.assert_allclose(linear.at.x, 0.5)
    response = control.step_response(linear.to_control()["level", "FC1_OP"], np.arange(60.0))
    expected = 2 * (1 - np.exp(-0.1 * np.maximum(response.time - 5, 0)))
    np.testing.assert_allclose(response.outputs, expected, atol=1e-5)


@pytest.mark.parametrize("rate", [1.0, 1e-5])
def test_an_integrating_plant_is_balanced(rate):
    tank = linear_model([[0]], [[rate, -2 * rate]], disturbances=1)
    assert tank.steady_state({"d0": 0.3, "y0": 1}).values == pytest.approx(
        {"u0": 0.6, "d0": 0.3, "y0": 1}
    )
    with pytest.raises(mbctl.InputError, match=r"no steady state with u0 = 1, d0 = 0\.3"):
        tank.steady_state({"u0": 1, "d0": 0.3})


@pytest.mark.parametrize(
    ("at", "cause"),
    [
        ({"angel": 1}, "did you mean 'angle'"),
        ({"angle": np.nan}, "finite"),
        ([1], "dict"),
        ({"torque": 20}, "no steady state"),
        ({"angle": 1, "torque": 0}, "no steady state"),
    ],
)
def test_a_point_that_cannot_be_is_refused(at, cause):
    with pytest.raises(mbctl.InputError, match=cause):
        pendulum().linearise(at)


def test_a_learned_model_extrapolates_only_when_asked():
    model = linear_model([[-1]], [[0.5]])  # which knows -2 to 2
    with pytest.raises(mbctl.InputError, match="u0 = 3, and the model knows only -2 to 2"):
        model.linearise({"y0": 1.5})
    steady = model.steady_state({"y0": 1.5}, explore=True)
    assert model.linearise(steady).at.values == pytest.approx({"u0": 3, "y0": 1.5})


def test_torch_refuses_a_state_for_another_period():
    model = replace(linear_model([[-1]], [[1]]), driver_delays=np.array([4.0]))
    steady = model.steady_state({"y0": 1})
    np.testing.assert_allclose(model.to_torch()[0](steady.x, steady.u), steady.x)
    with pytest.raises(mbctl.InputError, match="must have 3 and 1 values"):
        model.to_torch(dt=2)[0](steady.x, steady.u)
