"""One set of equations gives the same values and Jacobians on every back end."""

import math

import numpy as np
import pytest
import torch
from plants import random_model

import mbctl
from mbctl.models.compiled.machine import linearise
from mbctl.models.ensemble import Ensemble
from mbctl.models.equations import rk4
from mbctl.models.fenode import all_terms, monomials
from mbctl.models.model import Model
from mbctl.models.ops import NUMPY, torch_ops


def _ensemble():
    a, b = random_model(0, hidden=(3,)), random_model(1, degree=2, feedthrough=True)
    return Model(
        **vars(a)
        | {
            "equations": Ensemble(members=(a.equations, b.equations)),
            "parameters": np.concatenate([a.parameters, b.parameters]),
            "state_spread": a.state_spread.padded(3),
            "state_noise": np.zeros(6),
        }
    )


def _every_function(x, u, p):
    return {
        "a": np.sin(x.a) * np.cos(x.b) - np.tanh(p.k * u.u) + np.exp(-(x.b**2)) / (2 + abs(x.a)),
        "b": np.sqrt(np.maximum(x.a, 0.1))
        + np.log(3 + x.b**2) ** p.k
        - np.minimum(u.u, x.b) * (x.a > 0),
    }


def _physical():
    ranges = {"a": (-1, 1), "b": (-1, 1)}
    return mbctl.physical_model(
        dt=0.1,
        field=_every_function,
        states=ranges,
        inputs={"u": (-1, 1)},
        outputs=["b"],
        parameters={"k": 0.7},
    )


MODELS = {
    "linear": lambda: random_model(0),
    "network": lambda: random_model(1, degree=2, network_degree=2, hidden=(7,), feedthrough=True),
    "deep": lambda: random_model(2, degree=3, hidden=(5, 6), substeps=2),
    "sparse": lambda: random_model(3, extra_terms=((0, 0, 4), (1, 2))),
    "limited": lambda: random_model(4, limits=((0, -0.2, 0.2), (2, -np.inf, 0.0)), spill_degree=2),
    "ensemble": _ensemble,
    "physical": _physical,
    "furnace": lambda: mbctl.load("furnace"),
}


def _points(model, count):
    rng = np.random.default_rng(count)
    spreads = model.state_spread, model.driver_spread
    return [rng.uniform(each.lower, each.upper, (count, len(each.lower))) for each in spreads]


@pytest.mark.parametrize("count", [1, 11])
@pytest.mark.parametrize("name", MODELS)
def test_compiled_jacobians_equal_autograd(name, count):
    model = MODELS[name]()
    (x, u), h = _points(model, count), np.full((count, 1), model.dt)
    for function, tape, vectors in (
        (model.equations.step, model.step_tape, (x, u, h)),
        (model.equations.output, model.output_tape, (x, u)),
    ):
        values, slopes = linearise(tape, np.hstack(vectors), tape.arguments + len(model.parameters))
        np.testing.assert_allclose(values, function(NUMPY, *vectors, model.parameters), rtol=1e-12)
        for k in {0, count - 1}:
            tensors = (*(torch.tensor(v[k]) for v in vectors), torch.tensor(model.parameters))
            expected = torch.autograd.functional.jacobian(
                lambda *v, f=function: f(torch_ops(), *v), tensors
            )
            np.testing.assert_allclose(slopes[k], np.hstack(expected), rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("name", MODELS)
def test_casadi_gives_the_same_step_and_output(name):
    model = MODELS[name]()
    (x,), (u,) = _points(model, 1)
    step, output = model.to_casadi()
    expected = model.equations.step(NUMPY, x, u, np.array([model.dt]), model.parameters)
    np.testing.assert_allclose(step(x, u).full().ravel(), expected, rtol=1e-12)
    expected = model.equations.output(NUMPY, x, u, model.parameters)
    np.testing.assert_allclose(output(x, u).full().ravel(), expected, rtol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_loads_the_same(name, tmp_path):
    model = MODELS[name]()
    model.save(tmp_path / "model")
    loaded = mbctl.load(tmp_path / "model")
    assert (loaded.signals, loaded.equations, loaded.dt) == (
        model.signals,
        model.equations,
        model.dt,
    )
    np.testing.assert_array_equal(loaded.parameters, model.parameters)
    np.testing.assert_array_equal(loaded.state_spread.scale, model.state_spread.scale)


def test_rk4_is_of_fourth_order():
    exact = 1 / (1 + 9 * math.exp(-2))  # the logistic curve from 0.1
    errors = [abs(rk4(lambda x: x * (1 - x), 0.1, 2.0, substeps) - exact) for substeps in (16, 32)]
    assert math.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.15)


def test_monomials_are_the_products_of_their_variables():
    z, terms = np.array([2.0, 3.0, 5.0]), (*all_terms(3, 2), (0, 1, 1, 2))
    assert monomials(NUMPY, z, 3, terms).tolist() == [1, 2, 3, 5, 4, 6, 10, 9, 15, 25, 90]


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        (lambda x, u, p: {"x": u.u if x.x > 0 else 0}, "branch"),
        (lambda x, u, p: {"x": math.sqrt(x.x)}, "NumPy"),
        (lambda x, u, p: {"x": np.arcsinh(x.x)}, "arcsinh"),
        (lambda x, u, p: {"z": u.u}, "states"),
    ],
)
def test_equations_that_cannot_be_traced_say_why(field, cause):
    with pytest.raises(mbctl.InputError, match=cause):
        mbctl.physical_model(
            dt=1, field=field, states={"x": (0, 1)}, inputs={"u": (0, 1)}, outputs=["x"]
        )
