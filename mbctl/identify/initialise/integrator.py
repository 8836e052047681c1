"""Plants that integrate: a level or a position that nothing else depends on."""

import numpy as np

from mbctl.identify.initialise.structure import (
    fenode,
    linear_weights,
    recoordinated,
    reshaped,
    scaled_points,
    system_matrix,
)
from mbctl.identify.objectives.training import begin
from mbctl.identify.prepare.data import Data
from mbctl.models.model import Model


def integrating(linear: Model, data: Data, levels: tuple[int, ...]) -> Model:
    """`linear` with nothing depending on the outputs `levels`."""
    for level in levels:
        linear = _apart_from(linear, data, level)
    model = reshaped(linear, np.random.default_rng(0), integrators=levels)
    linear_weights(model)[:, [1 + level for level in levels]] = 0.0
    return model


def _apart_from(linear: Model, data: Data, level: int) -> Model:
    """In hidden states that do not move along the slowest real pole that `level` shows most."""
    n, _, p = linear.sizes
    poles, vectors = np.linalg.eig(system_matrix(linear))
    shown = np.flatnonzero((np.abs(vectors[:p]).argmax(0) == level) & (poles.imag == 0))
    run = begin(linear, data, data.everything)
    if not (len(shown) and np.abs(run.states).max() < 1e50):
        return linear
    direction, points = vectors[:, shown[np.abs(poles[shown]).argmin()]].real, scaled_points(run)
    change, hidden = np.eye(points.shape[1]), slice(1 + p, 1 + n)
    change[hidden, 1 + level] = -direction[p:] / (direction[level] or 1.0)
    moved = points @ change[hidden].T
    change[hidden, 0] = -moved.mean(0)
    change[hidden] /= moved.std(0)[:, None] + 1e-12
    return recoordinated(linear, data, change, points)


def balanced(model: Model, data: Data) -> Model:
    """With each integrator's mean load over the log in its constant term.

    Prediction errors hardly see that mean, and a free run adds it up without end.
    """
    if not (levels := model.equations.integrators):
        return model
    run, parameters = begin(model, data, data.everything), model.parameters.copy()
    readings, timeline, equations = run.readings, data.timeline, fenode(model)
    age = timeline.time[readings.row] - timeline.time[readings.row - timeline.age[readings.row]]
    for level in levels:
        own = readings.output == level
        drift = age[own] @ run.errors[own] / (age[own] @ age[own])
        equations.weights(parameters)["readout"][level, 0] -= drift / equations.rate[level]
    return model.with_numbers(parameters=parameters) if np.isfinite(parameters).all() else model
