"""One set of equations gives the same values and Jacobians on every back end."""

import math

import numpy as np
import pytest
import torch
from kinds import MODELS, points

import mbctl
from mbctl.kernel.machine import linearise
from mbctl.kernel.ops import NUMPY, torch_ops
from mbctl.models.fenode import all_terms, monomials
from mbctl.system.equations import rk4


@pytest.mark.parametrize("count", [1, 11])
@pytest.mark.parametrize("name", MODELS)
def test_compiled_jacobians_equal_autograd(name, count):
    model = MODELS[name]()
    (x, u), h = points(model, count), np.full((count, 1), model.dt)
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


@pytest.mark.parametrize("name", [name for name in MODELS if name != "paths"])
def test_casadi_gives_the_same_step_and_output(name):
    model = MODELS[name]()
    (x,), (u,) = points(model, 1)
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
