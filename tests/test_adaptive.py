from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from plants import as_log, linear_frame, linear_model, random_model

import mbctl
from mbctl.models.fenode import FeNode

FAST, B = [[-0.2, 1.5], [-1.5, -0.2]], [[0.0], [1.0]]


def measured(model):
    return replace(model, state_is_measured=True)


@pytest.mark.parametrize("solver", ["dopri5", "dopri8"])
def test_an_adaptive_solver_is_exact_where_the_fixed_step_is_not(solver):
    frames = [linear_frame(FAST, B, n, seed=n, outputs=2).assign(episode=n) for n in (12, 20)]
    log, model = as_log(pd.concat(frames)), measured(linear_model(FAST, B, outputs=2))
    assert mbctl.evaluate(model, log).pooled_rmse > 1e-3
    assert mbctl.evaluate(model, log, solver=solver).pooled_rmse < 1e-7


def test_dead_times_and_limits_act_as_with_the_fixed_step():
    model = random_model(0, degree=2, hidden=(3,), limits=((0, -0.1, 0.1),))
    model = replace(model, driver_delays=np.array([0.3, 0]), output_delays=np.array([0, 0.5]))
    log = as_log(linear_frame(-np.eye(2), np.eye(2), 40, seed=0, outputs=2, dt=0.2))
    fixed, adaptive = (model.simulate(log, solver=s).to_frame() for s in ("rk4", "dopri5"))
    assert adaptive.y0.abs().max() == pytest.approx(0.1)
    pd.testing.assert_frame_equal(fixed, adaptive, atol=1e-3)


@pytest.mark.parametrize("others", [1, 80])
def test_a_run_that_blows_up_spares_the_others(others):
    square = FeNode(outputs=1, centre=(0.0, 0.0), scale=(1.0, 1.0), rate=(1.0,), degree=2)
    model = replace(
        measured(linear_model([[0]], [[0]])), equations=square, parameters=np.eye(6)[3]
    )  # y' = y², so y = y0 / (1 - y0 t)
    starts, time = [0.4, *-np.geomspace(1e-3, 3, others)], np.arange(5.0)
    frames = [pd.DataFrame({"time": time, "u0": 0.0, "y0": y0, "episode": y0}) for y0 in starts]
    with pytest.warns(RuntimeWarning, match="diverged at time 3"):
        lost, *sound = model.simulate(as_log(pd.concat(frames)), solver="dopri5").episodes
    np.testing.assert_allclose(lost.outputs[:, 0], [0.4, 2 / 3, 2, np.nan, np.nan], rtol=1e-6)
    for episode, y0 in zip(sound, starts[1:], strict=True):
        np.testing.assert_allclose(episode.outputs[:, 0], y0 / (1 - y0 * time), rtol=1e-6)


def test_the_solver_is_an_option_of_the_commands(command):
    measured(linear_model(FAST, B, outputs=2)).save("m.mbctl")
    frame = linear_frame(FAST, B, 15, seed=0, outputs=2)
    frame.to_csv("log.csv", index=False)
    assert command("simulate m.mbctl log.csv --solver dopri5 -o out.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").y1, frame.y1, atol=1e-7)
    status, _, error = command("evaluate m.mbctl log.csv --solver dopri")
    assert status == 2 and "unknown solver" in error


def test_to_torch_steps_a_batch_as_casadi_does_and_has_its_gradient():
    model = replace(random_model(1, degree=2, hidden=(3,)), driver_delays=np.array([0.3, 0]))
    (step, output), (their_step, their_output) = model.to_torch(), model.to_casadi()
    rng = np.random.default_rng(0)
    x, u = rng.normal(size=(4, their_step.size1_in(0))), rng.normal(size=(4, 2))
    tensors = [torch.tensor(each, requires_grad=True) for each in (x, u)]
    for ours, theirs in ((step, their_step), (output, their_output)):
        np.testing.assert_allclose(ours(*tensors).detach(), theirs(x.T, u.T).full().T, atol=1e-12)
    assert torch.autograd.gradcheck(step, tensors, fast_mode=True)
