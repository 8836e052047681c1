"""Models of transfer functions, against SciPy and python-control."""

from dataclasses import replace

import control
import numpy as np
import pytest
from kinds import PATHS, paths
from scipy import signal

import mbctl
from mbctl.estimate.grid import Grid
from mbctl.estimate.prn.sequences import Sequences
from mbctl.models.linear import Transfer, paths_model
from mbctl.progress import silent
from mbctl.system.rollout import Run
from mbctl.system.sampled import Sampled
from mbctl.system.segments import Segments
from mbctl.system.sensitivity import jacobians
from mbctl.system.spread import Spread
from mbctl.system.timeline import Timeline

ONE = {"dt": 1.0, "inputs": {"u": (0, 2)}, "outputs": {"y": (10, 20)}}


def log_of(model, drivers, outputs=None):
    outputs = np.full((len(drivers), model.sizes[2]), np.nan) if outputs is None else outputs
    time = model.dt * np.arange(len(drivers))
    episode = mbctl.Episode(time=time, drivers=drivers, outputs=outputs)
    return mbctl.Log(signals=model.signals, episodes=(episode,))


def free_run(model, drivers, **options):
    return model.simulate(log_of(model, drivers), warmup=0, **options).episodes[0].outputs


def step_response(model, rows=80):
    """Of the only output, to a unit step in the only driver."""
    drivers = model.driver_spread.centre + (np.arange(rows + 1) > 0)[:, None]
    y = free_run(model, drivers)[:, 0]
    return y[1:] - y[0]


def moves(model, rows=60):
    steps = np.random.default_rng(0).normal(size=(rows // 5, model.sizes[1])).repeat(5, 0)
    steps[:5] = 0.0
    return model.driver_spread.centre + model.driver_spread.scale * steps


def expected(model, drivers):
    """By SciPy, one path at a time. A fraction of a sample mixes two samples of the driver."""
    signals, time = model.signals, np.arange(len(drivers), dtype=float)
    outputs = np.tile(model.output_spread.centre, (len(time), 1))
    for (driver, output), path in PATHS.items():
        j = signals.drivers.index(driver)
        sent = drivers[:, j] - model.driver_spread.centre[j]
        arrived = np.interp(time - path.get("dead_time", 0), time, sent)
        denominator = np.poly1d([1.0, 0.0] if output == "level" else [1.0])
        for lag in path.get("lags", ()):
            denominator *= np.poly1d([lag, 1.0])
        numerator = path["gain"] * np.poly1d([path.get("lead", 0.0), 1.0])
        if len(denominator.coeffs) == 1:
            response = path["gain"] * arrived
        else:
            system = numerator.coeffs, denominator.coeffs
            response = signal.lsim(system, arrived, time, interp=False)[1]
        outputs[:, signals.outputs.index(output)] += response
    return outputs


@pytest.mark.parametrize(
    ("numerator", "denominator"),
    [
        ((2,), (1, 8)),
        ((2,), (1, 0.3)),
        ((2,), (1, 0.1)),
        ((2,), (1, 0.001)),
        ((2,), (1, 3, 3, 1)),
        ((2, -10), (1, 14, 40)),
        ((2, 6), (1, 5)),
        ((2,), (1, 0.2, 1)),
        ((2, 1, 4), (1, 1.5, 9)),
        ((2,), (1, 1000.5, 500)),
        ((2,), (1, 20.02, 0.4)),
    ],
)
def test_a_step_response_is_scipys(numerator, denominator):
    usual = Spread.of(np.array([[10.0], [30.0]]))
    transfer = Transfer(0, 0, numerator, denominator, 3.0)
    signals = mbctl.Signals(inputs=("u",), outputs=("y",))
    model = paths_model(signals, 1.0, [transfer], [25.0], [], usual, usual)
    truth = signal.step((numerator[::-1], denominator[::-1]), T=np.arange(77.0))[1]
    np.testing.assert_allclose(step_response(model), np.r_[0, 0, 0, truth], atol=3e-3)
    assert model.steady_state().values["y"] == pytest.approx(25)


@pytest.mark.parametrize(("solver", "within"), [("rk4", 2e-3), ("dopri5", 1e-7)])
def test_each_path_has_its_own_dead_time(solver, within):
    model = paths()
    drivers = moves(model)
    found = free_run(model, drivers, solver=solver)
    np.testing.assert_allclose(found, expected(model, drivers), atol=within)


def test_the_exports_run_as_the_model_does():
    model = paths()
    drivers, rest = moves(model), model.steady_state({"heat": 50, "cool": 1, "idle": 0.5})
    truth = expected(model, drivers)
    # Each driver has one shift register: of 4 samples for heat, 1 for cool and 2 for feed.
    assert len(rest.x) == model.sizes[0] + 7
    linear = control.forced_response(model.linearise(rest).to_control(), U=(drivers - rest.u).T)
    np.testing.assert_allclose(linear.outputs.T + truth[0], truth, atol=2e-3)
    for step, output in (model.to_casadi(), model.to_torch()):
        x = rest.x
        for u, y in zip(drivers, truth, strict=True):
            np.testing.assert_allclose(np.asarray(output(x, u)).ravel(), y, atol=2e-3)
            x = step(x, u)


def test_a_steady_state_may_lie_beyond_the_ranges():
    model = mbctl.linear_model({("u", "y"): {"gain": 100, "lags": [5]}}, **ONE)
    assert model.steady_state({"y": 515}).values["u"] == pytest.approx(6, abs=1e-6)
    assert free_run(model, np.full((3, 1), 2.0)) == pytest.approx(115)


def test_a_model_may_have_no_path():
    assert free_run(mbctl.linear_model({}, **ONE), np.arange(5.0)[:, None]) == pytest.approx(15)


def test_the_jacobian_in_each_channels_dead_time():
    model = replace(paths(), driver_delays=paths().driver_delays + 0.2)
    drivers, count = moves(model), len(model.channels)
    timeline = Timeline.of(log_of(model, drivers, expected(model, drivers)), model.dt)
    segments, start = Segments.cut_at(timeline, np.zeros(0, int)), model.state_spread.centre[None]
    run = Run(model, segments, start)
    free = np.arange(count + model.sizes[2] + len(model.parameters)) < count
    found = np.vstack([block for _, block in jacobians(run, np.ones(len(run.errors)), free)])
    for change, column in zip(1e-4 * np.eye(count), found.T[-count:], strict=True):
        later = Run(model.with_numbers(driver_delays=model.driver_delays + change), segments, start)
        np.testing.assert_allclose(column, (later.errors - run.errors) / 1e-4, atol=1e-7)


def test_the_filter_finds_a_load_on_each_output_and_adds_no_state_for_a_dead_time():
    model = paths()
    drivers, (n, _, p) = moves(model, 400), model.sizes
    outputs = expected(model, drivers) + np.array([0.3, -0.2, 0.0, 0.1])
    outputs[:, 2] += 0.002 * np.arange(400)
    tracker = mbctl.KalmanFilter().start(Sampled(model, 1.0))
    for k, y in enumerate(outputs):
        _, push = tracker.update(drivers[max(k - 1, 0)], drivers[k], y)
    assert len(tracker.belief.mean) == n + p and not push[p:].any()
    assert push[2] == pytest.approx(0.002, abs=1e-4)
    np.testing.assert_allclose(tracker.belief.innovations, 0, atol=2e-3)


def test_reconstruction_takes_channels():
    model, rng = paths(), np.random.default_rng(1)
    drivers = moves(model, 200)
    truth = expected(model, drivers)
    read = truth + 0.01 * rng.normal(size=truth.shape)
    log = log_of(model, drivers, np.where(rng.random(truth.shape) < 0.3, read, np.nan))
    assert np.abs(mbctl.reconstruct(log, model).episodes[0].outputs - truth).mean() < 0.01

    prn = mbctl.fit_reconstructor(log, model, form="prn-ncde-published", iterations=1)
    sequences, _ = Sequences.of(model, Grid.of(log, model, 1.0), prn.form, silent)
    np.testing.assert_allclose(sequences.reference, truth, atol=2e-3)
    estimate = prn.start(Sampled(model, 1.0)).update(drivers[0], drivers[0], truth[0])
    assert np.isfinite(estimate).all()


def test_a_step_costs_in_proportion_to_the_paths():
    def work(size):
        inputs, outputs = ({f"{kind}{i}": (0, 1) for i in range(size)} for kind in "uy")
        path = {"gain": 1, "lags": [9, 4], "dead_time": 2}
        pairs = {(u, y): path for u in inputs for y in outputs}
        model = mbctl.linear_model(pairs, dt=1, inputs=inputs, outputs=outputs)
        return len(model.step_tape.operands)

    assert work(20) < 4.1 * work(10)


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ({"lags": [1]}, {}, "needs a gain"),
        ({"gain": 1, "lag": 3}, {}, "did you mean 'lags'"),
        ({"gain": 1, "lags": 3}, {}, "list of seconds"),
        ({"gain": 1, "lags": [-3]}, {}, "0 or more"),
        ({"gain": 1, "dead_time": -1}, {}, "0 or more"),
        ({"gain": "1"}, {}, "finite number"),
        ({"gain": 1, "lead": 2, "lags": [0]}, {}, "needs a lag"),
        (2.0, {}, "must be a dict"),
        ({"gain": 1}, {"dt": 0}, "dt must be"),
        ({"gain": 1}, {"inputs": {"u": (1, 1)}}, "range of 'u'"),
        ({"gain": 1}, {"inputs": {"v": (0, 1)}}, "unknown input or disturbance 'u'"),
        ({"gain": 1}, {"outputs": ["y"]}, "dict by signal name"),
        ({"gain": 1}, {"integrating": "y"}, "list of outputs"),
        ({"gain": 1}, {"integrating": ["u"]}, "unknown output 'u'"),
    ],
)
def test_a_mistake_is_named(path, options, cause):
    with pytest.raises(mbctl.InputError, match=cause):
        mbctl.linear_model({("u", "y"): path}, **ONE | options)
