"""Fitting where every state is measured without noise, as in a Gymnasium task's rollouts."""

from __future__ import annotations

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify.data import Data
from mbctl.identify.levenberg import minimise
from mbctl.identify.one_step import OneStepError, Transitions
from mbctl.identify.options import Options
from mbctl.identify.structure import reshaped
from mbctl.identify.training import weight_penalty
from mbctl.models.model import Model


def first_order(data: Data, transitions: Transitions) -> Model:
    """The linear model that the trapezoidal rule gives."""
    p, spread = len(data.signals.outputs), data.output_spread
    slopes = transitions.changes / transitions.points[:, -1:] / spread.scale
    middle = transitions.points[:, :p] + transitions.changes / 2
    drivers = (transitions.points[:, p:-1] - data.driver_spread.centre) / data.driver_spread.scale
    z = np.column_stack([np.ones(len(middle)), (middle - spread.centre) / spread.scale, drivers])
    rate = np.maximum(np.sqrt(np.mean(slopes**2, 0)), 1e-9 / data.dt)
    return data.linear_model(np.linalg.lstsq(z, slopes / rate, rcond=1e-8)[0].T, rate)


def unexplained(model: Model, transitions: Transitions) -> Floats:
    """Each state's one-step error, as a share of its usual change."""
    squares = np.mean(transitions.errors(model) ** 2, 0) / np.mean(transitions.changes**2, 0)
    return np.asarray(np.sqrt(squares))


def fit_measured(data: Data, transitions: Transitions, options: Options) -> Model:
    rng = np.random.default_rng(options.seed)
    degree = options.degree or 3
    model = reshaped(
        first_order(data, transitions),
        rng,
        degree=degree,
        hidden=(12,) if options.hidden is None else options.hidden,
        limits=data.limits,
        spill_degree=1,
    )
    for decay in (1e-2, 1e-3, 1e-4, 1e-5):
        noise = (
            np.sqrt(np.mean(transitions.errors(model) ** 2, 0)) + 1e-12 * data.output_spread.scale
        )
        objective = OneStepError(
            transitions=transitions, noise=noise, penalty=weight_penalty(model, decay)
        )
        model = minimise(objective, model, iterations=15, tolerance=0.02)[0]
        if unexplained(model, transitions).max() > 0.2:
            break
    return model
