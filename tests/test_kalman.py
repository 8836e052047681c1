import numpy as np
import pytest
from plants import linear_model

from mbctl.estimate.kalman import KalmanFilter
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
    np.testing.assert_allclose(tracker.belief.covariance, covariance, atol=1e-10)


def test_a_late_sensor_gives_the_state_now():
    model = linear_model([[0.0]], [[1.0]], output_delays=np.array([2.5]), noise=np.array([1e-3]))
    tracker = KalmanFilter(drift=0).start(Sampled(model, 1.0))
    for k in range(10):  # x = 0.7 + k from k = 0 on, and at rest before
        u = np.array([float(k > 0)])
        estimate = tracker.update(u, u, np.array([0.7 + max(k - 2.5, 0) if k > 4 else np.nan]))
    assert estimate[0, 0] == pytest.approx(9.7, abs=1e-4)
