"""Plants that integrate: a level or a position that nothing else depends on."""

import numpy as np

from mbctl.identify.data import Data
from mbctl.identify.structure import (
    linear_weights,
    recoordinated,
    reshaped,
    scaled_points,
    system_matrix,
)
from mbctl.identify.training import begin
from mbctl.models.model import Model

_DECAY = 2.0  # e-foldings within an episode; a slower pole may as well be at zero


def integrating(linear: Model, data: Data) -> Model | None:
    """`linear` with its slowest pole moved to zero, if it hardly decays and one output shows it."""
    n, _, p = linear.sizes
    poles, vectors = np.linalg.eig(system_matrix(linear))
    slowest = np.abs(poles).argmin()
    if poles[slowest].imag or poles[slowest].real * data.dt * data.everything.longest < -_DECAY:
        return None
    direction = vectors[:, slowest].real
    level = int(np.abs(direction[:p]).argmax())
    run = begin(linear, data, data.everything)
    if (
        abs(direction[level]) < 0.9 * np.linalg.norm(direction[:p])
        or not np.abs(run.states).max() < 1e50
    ):
        return None
    # Hidden states that do not move along that pole's direction, each of size 1 again.
    points = scaled_points(run)
    change, hidden = np.eye(points.shape[1]), slice(1 + p, 1 + n)
    change[hidden, 1 + level] = -direction[p:] / direction[level]
    moved = points @ change[hidden].T
    change[hidden, 0] = -moved.mean(0)
    change[hidden] /= moved.std(0)[:, None] + 1e-12
    model = recoordinated(linear, data, change, points)
    model = reshaped(model, np.random.default_rng(0), integrators=(level,))
    linear_weights(model)[:, 1 + level] = 0.0
    return model
