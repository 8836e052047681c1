"""What the Kalman filter believes before its first reading: a mean and a covariance of z."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.kernel.machine import linearise
from mbctl.system.steady import Balance, steady_states
from mbctl.system.stochastic import StochasticSystem, Variances

_STILL = 1e6  # how much less a plant at rest moves than its state and its load are in doubt


def anywhere(
    system: StochasticSystem, variances: Variances, drivers: Floats
) -> tuple[Floats, Floats]:
    """The plant is anywhere near the steady state of `drivers`."""
    deviations = np.sqrt(np.delete(variances.start, system.layout.past))
    steady = steady_states(system.sampled.model, drivers[None])[0]
    mean = np.pad(steady, (0, len(deviations) - len(steady)))
    return _with_past(system, mean, np.diag(deviations), drivers)


def at_rest(
    system: StochasticSystem, near: Floats, drivers: Floats, outputs: Floats
) -> tuple[Floats, Floats] | None:
    """The plant is at rest under an unknown load.

    The mean is found from the state `near`, and gives `outputs` where they are not NaN. The
    covariance lies along the steady states, so that a reading moves the load with the state.
    Returns None if the system has no pushes, or the model is not finite on the way.
    """
    model, directions = system.sampled.model, system.pushes.directions
    n, drifts = directions.shape
    if not drifts:
        return None
    scale = model.state_spread.scale
    # A unit of load moves the state by about one scale in the plant's response time.
    pushes = np.linalg.norm(directions / scale[:, None], axis=0)
    units = np.r_[scale, 1 / (pushes * system.pushes.response)]
    balance = Balance(system.undelayed, model, units, outputs)
    point = np.r_[near, np.zeros(drifts), np.tile(drivers[model.channels], 2)][None]
    last_step = balance.settle(point, 20, growth=2.0)
    motion = balance.errors(point)[1][0, :n]
    if not np.isfinite(last_step.sum() + motion.sum()):
        return None
    _, speeds, axes = np.linalg.svd(motion)
    deviations = 1 / np.hypot(1, _STILL * np.r_[speeds, np.zeros(drifts)])
    root = units[:, None] * axes.T * deviations
    return _with_past(system, point[0, : n + drifts], root, drivers)


def _with_past(
    system: StochasticSystem, mean: Floats, root: Floats, drivers: Floats
) -> tuple[Floats, Floats]:
    """From the mean of (state, pushes) and a root of their covariance, to those of z."""
    model, lengths = system.sampled.model, system.sampled.output_taps.lengths
    n = model.sizes[0]
    point = np.r_[mean[:n], drivers[model.channels]][None]
    (y,), (jacobian,) = linearise(model.output_tape, point, n)
    root = np.vstack([root[:n], (jacobian @ root[:n]).repeat(lengths, 0), root[n:]])
    return np.r_[mean[:n], y.repeat(lengths), mean[n:]], root @ root.T
