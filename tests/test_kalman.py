from dataclasses import replace

import numpy as np
import pytest
from plants import linear_model

import mbctl
from mbctl.estimate.kalman import KalmanFilter
from mbctl.estimate.smoother.drifting import Drifting
from mbctl.kernel import kalman
from mbctl.kernel.matrices import padded
from mbctl.system.loads import Loads
from mbctl.system.sampled import Sampled


@pytest.mark.parametrize("seed", range(3))
def test_on_a_linear_model_it_is_the_kalman_filter(seed):
    rng = np.random.default_rng(seed)
    field, gain = rng.normal(0, 0.1, (3, 3)) - 0.3 * np.eye(3), rng.normal(size=(3, 1))
    noise, state_noise = np.array([0.1, 0.3]), np.array([0.05, 0.02, 0.1])
    model = linear_model(field, gain, outputs=2, noise=noise, state_noise=state_noise)
    tracker = KalmanFilter(drift=0).start(Sampled(model, 1.0))

    series = sum(np.linalg.matrix_power(field, k) / f for k, f in enumerate((1, 2, 6, 24)))
    a, b = np.eye(3) + field @ series, series @ gain  # RK4's own polynomial
    x, covariance, u = np.zeros(3), np.eye(3), np.zeros(1)
    for k in range(40):
        y = np.where(rng.random(2) < 0.6, x[:2] + 0.1 * rng.normal(size=2), np.nan)
        if k:
            u = 0.1 * rng.normal(size=1)
            x, covariance = a @ x + b @ u, a @ covariance @ a.T + np.diag(state_noise**2)
        read = ~np.isnan(y)
        c = np.eye(2, 3)[read]
        kalman = covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + np.diag(noise[read] ** 2))
        x, covariance = x + kalman @ (y[read] - c @ x), covariance - kalman @ c @ covariance
        np.testing.assert_allclose(tracker.update(u, u, y)[0], x, atol=1e-10)
    np.testing.assert_allclose(tracker.belief.covariance[:, :3], covariance, atol=1e-10)


def test_a_late_sensor_gives_the_state_now():
    model = linear_model([[0.0]], [[1.0]], output_delays=np.array([2.5]), noise=np.array([1e-3]))
    tracker = KalmanFilter(drift=0).start(Sampled(model, 1.0))
    for k in range(10):  # x = 0.7 + k from k = 0 on, and at rest before
        u = np.array([float(k > 0)])
        estimate = tracker.update(u, u, np.array([0.7 + max(k - 2.5, 0) if k > 4 else np.nan]))
    assert estimate[0, 0] == pytest.approx(9.7, abs=1e-4)


def loaded(*intensities):
    """Two outputs with a noise of 0.01, whose loads are random walks."""
    paths = {("u", y): {"gain": 1, "lags": [lag]} for y, lag in (("a", 9.5), ("b", 29.5))}
    model = mbctl.linear_model(
        paths, dt=1, inputs={"u": (0, 1)}, outputs={"a": (0, 1), "b": (0, 1)}
    )
    loads = Loads(intensity=np.array(intensities), pace=np.full(2, 1e9), lag=np.zeros(2))
    return replace(model, noise=np.full(2, 0.01), loads=loads)


def test_the_disturbances_walk_as_the_learned_loads_do_but_never_stand_still(tmp_path):
    loaded(4e-4, 0.0).save(tmp_path / "model")
    sampled = Sampled(mbctl.load(tmp_path / "model"), 1.0)
    # A variance of 4e-4 a second is 4 noise variances. The response times are 10 and 30 samples.
    assert KalmanFilter().start(sampled).variances.walk[-2:] == pytest.approx([4, 0.7**2 / 30])
    given = KalmanFilter(drift=0.7).start(sampled).variances.walk[-2:]
    assert given == pytest.approx([0.7**2 / 10, 0.7**2 / 30])
    unit = 0.2 * sampled.model.output_spread.scale[0]
    assert Drifting(sampled, between=False).usual.walk[-2] == pytest.approx(4e-4 / unit**2)


def test_learned_loads_make_the_filter_predict_better():
    rng, model = np.random.default_rng(0), loaded(4e-4, 4e-4)
    outputs = 0.5 + rng.normal(0, 0.02, (1000, 2)).cumsum(0) + rng.normal(0, 0.01, (1000, 2))

    def error(**options):
        tracker, u, errors = KalmanFilter(**options).start(Sampled(model, 1.0)), np.full(1, 0.5), []
        for y in outputs:
            tracker.update(u, u, y)
            errors.append(tracker.belief.innovations.copy())
        return np.std(errors[100:])

    assert error() < 0.7 * error(drift=0.7)


@pytest.mark.parametrize("size", [5, 43])
def test_the_core_is_the_textbooks_on_dense_and_sparse_models(size):
    rng, moving, width = np.random.default_rng(size), size - 2, padded(size)
    a, root, walk = np.eye(size), rng.normal(size=(size, size)), rng.random(size)
    a[:moving] = rng.normal(size=(moving, size)) * (rng.random((moving, size)) < 4 / size)
    covariance = np.pad(root @ root.T, [(0, 0), (0, width - size)])
    kalman.predict(covariance, a[:moving], walk, np.zeros((moving, width)))
    expected = a @ root @ root.T @ a.T + np.diag(walk)
    np.testing.assert_allclose(covariance[:, :size], expected, atol=1e-10)

    row, mean, gain = a[:1], np.zeros(size), np.zeros((1, width))
    kalman.correct(mean, covariance, gain, 2.0, kalman.project(covariance, row, gain) + 0.5)
    posterior = np.linalg.inv(np.linalg.inv(expected) + row.T @ row / 0.5)
    np.testing.assert_allclose(covariance[:, :size], posterior, atol=1e-8)
    np.testing.assert_allclose(mean, posterior @ row[0] * 2.0 / 0.5, atol=1e-8)
