"""What the Kalman filter believes before its first reading: a mean and a covariance of z."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.kernel.machine import linearise
from mbctl.system.steady import steady_states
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
    scale, output_scale = model.state_spread.scale, model.output_spread.scale
    # A unit of load moves the state by about one scale in the plant's response time.
    pushes = np.linalg.norm(directions / scale[:, None], axis=0)
    units, read = np.r_[scale, 1 / (pushes * system.pushes.response)], ~np.isnan(outputs)
    mean = np.r_[near, np.zeros(drifts)]
    for iteration in range(20):
        point = np.r_[mean[:n], drivers[model.channels]][None]
        (after,), (a,) = linearise(system.sampled.advance_tape, point, n)
        (y,), (c,) = linearise(model.output_tape, point, n)
        if not np.isfinite(after.sum() + a.sum() + y.sum() + c.sum()):
            return None
        motion = np.hstack([a - np.eye(n), directions]) * units / scale[:, None]
        seen = np.hstack([c, np.zeros((len(c), drifts))]) * units / output_scale[:, None]
        errors = np.r_[
            (after + directions @ mean[n:] - mean[:n]) / scale,
            ((y - outputs) / output_scale)[read],
        ]
        step = np.linalg.lstsq(np.vstack([motion, seen[read]]), errors, rcond=1e-8)[0]
        longest = np.abs(step).max()
        mean -= units * step / max(longest / 2**iteration, 1.0)
        if longest < 1e-9:
            break
    _, speeds, axes = np.linalg.svd(motion)
    deviations = 1 / np.hypot(1, _STILL * np.r_[speeds, np.zeros(drifts)])
    return _with_past(system, mean, units[:, None] * axes.T * deviations, drivers)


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
