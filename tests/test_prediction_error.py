"""The parts of the prediction-error method, each against a dense or a library's calculation."""

import numpy as np
import pytest
from scipy import linalg, signal

from mbctl.identify.objectives.whitening import OUTLIER, Times, Whitening
from mbctl.identify.paths.response import DEAD, GAIN, LEAD, respond
from mbctl.identify.select.loop import climb
from mbctl.system.loads import Loads, transition
from mbctl.system.play import past_the_play
from mbctl.system.timeline import Timeline


def field(pace, lag):
    return np.array([[0, 1 / lag], [-1 / pace, -1 / lag]])


def load_covariance(intensity, pace, lag, time):
    """From Lyapunov's equation, for noise that adds `intensity` to the rate's variance."""
    steady = linalg.solve_continuous_lyapunov(field(pace, lag), -np.diag([0, intensity]))
    apart = np.abs(time[:, None] - time)
    return np.array(
        [[(linalg.expm(field(pace, lag) * h) @ steady)[0, 0] for h in r] for r in apart]
    )


@pytest.mark.parametrize(("pace", "lag"), [(30, 2), (8, 2), (3, 9), (1e7, 40), (5, 0.05)])
def test_a_transition_is_the_matrix_exponential(pace, lag):
    expected = linalg.expm(1.7 * field(pace, lag)).ravel()
    np.testing.assert_allclose(transition(float(pace), float(lag), 1.7), expected, atol=1e-7)


@pytest.mark.parametrize("start", [0.0, 50.0])
@pytest.mark.parametrize("seed", range(3))
def test_whitening_is_the_cholesky_factor_of_the_covariance(seed, start):
    rng = np.random.default_rng(seed)
    intensity, pace, lag, fading = rng.uniform([0.1, 3, 0.3, 2], [5, 60, 20, 6])
    time, errors = np.cumsum(rng.choice([1.0, 2.5], 30)), rng.normal(size=(30, 2))
    run, shocks = np.repeat([0, 1], 15), np.zeros((30, 2))
    shocks[7, OUTLIER] = 40.0
    times = Times.of(time, run)
    modes = (times.age[:, None] / fading) ** np.arange(3) * np.exp(-times.age[:, None] / fading)
    within = load_covariance(intensity, pace, lag, time) + start * modes @ modes.T
    covariance = within * (run[:, None] == run) + np.diag(1 + shocks[:, OUTLIER])
    with np.errstate(divide="ignore"):
        whitening = Whitening(times, np.log([intensity, pace, lag, 0, start, fading]), shocks)
    root = linalg.cholesky(covariance, lower=True)
    np.testing.assert_allclose(whitening(errors), linalg.solve(root, errors), atol=1e-8)
    assert whitening.volume == pytest.approx(np.exp(np.log(np.diag(root)).mean()))
    if not start:
        scores, information = whitening.evidence(whitening(errors)[:, 0])
        np.testing.assert_allclose(scores[:, OUTLIER], linalg.solve(covariance, errors[:, 0]))
        np.testing.assert_allclose(information[:, OUTLIER], np.diag(linalg.inv(covariance)))


def test_a_loads_change_follows_from_its_covariance():
    (now, later), _ = load_covariance(0.3, 40.0, 6.0, np.array([0.0, 11.0]))
    loads = Loads(intensity=np.r_[0.3], pace=np.r_[40.0], lag=np.r_[6.0])
    assert loads.change(11.0) == pytest.approx(np.sqrt(2 * (now - later)))


@pytest.mark.parametrize("integrates", [False, True])
@pytest.mark.parametrize(("lead", "lag", "second"), [(0, 9, 0), (-0.4, 12, 2), (0.3, 4, 6)])
def test_a_path_and_its_derivatives(lead, lag, second, integrates):
    u = np.r_[0.0, np.random.default_rng(0).normal(size=12).repeat(6)]
    timeline = Timeline.regular(u[:, None], 1.0, 0)

    def response(path):
        return respond(timeline, path, integrates)[:, [GAIN, LEAD]] @ path[[GAIN, LEAD]]

    with np.errstate(divide="ignore"):
        path = np.array([1.5, lead, np.log(lag), np.log(second), 3.0])
    bottom = np.trim_zeros([lag * second, lag, 1], "f") + [0] * integrates
    system = np.trim_zeros([lead * lag, 1.5], "f"), bottom
    expected = signal.lsim(system, np.r_[0, 0, 0, u[:-3]], np.arange(len(u)), interp=False)[1]
    np.testing.assert_allclose(response(path), expected, atol=1e-9)

    path[DEAD] = 3.4
    for i in np.flatnonzero(np.isfinite(path)):
        nudge = 1e-5 * np.eye(5)[i]
        change = (response(path + nudge) - response(path - nudge)) / 2e-5
        np.testing.assert_allclose(respond(timeline, path, integrates)[:, i], change, atol=1e-4)


def test_a_stem_waits_until_the_command_has_crossed_the_gap():
    commands = Timeline.regular(np.array([[5.0, 5.5, 8, 7, 5, 6, 9]]).T, 1.0, 0)
    assert past_the_play(commands, np.r_[2.0]).drivers[:, 0].tolist() == [5, 5, 7, 7, 6, 6, 8]


def test_a_rival_that_fails_numerically_loses():
    def fails(best):
        yield np.linalg.cholesky(-np.eye(1))

    def nearer(best):
        yield from (best - 1, best + 1)

    assert climb(0, [fails, nearer], lambda rival, best: abs(rival - 4) < abs(best - 4)) == 4
