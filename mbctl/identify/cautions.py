"""Reasons not to trust a model, in plain words."""

from collections.abc import Iterator

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify.data import Data
from mbctl.identify.responses import OperatingPoint
from mbctl.identify.scoring import Errors
from mbctl.models.report import Response
from mbctl.system.timeline import held

_TOGETHER = 0.98  # of a driver's variance, explained by the others
_FEEDBACK = 0.1  # of what an input's own past leaves open, explained by the outputs' errors
_LAGS, _ERROR_LAGS = 8, 4
_GROWTH = 2.5  # e-foldings within an episode
_POOR = 0.5  # of an output's spread


def unmoved(data: Data) -> Iterator[str]:
    spread = data.driver_spread
    for name, lower, upper in zip(data.signals.drivers, spread.lower, spread.upper, strict=True):
        if lower == upper:
            yield f"{name!r} never moved from {lower:g}, so the log shows nothing of its effect."


def moving_together(data: Data) -> Iterator[str]:
    moved = np.flatnonzero(data.driver_spread.upper > data.driver_spread.lower)
    z, said = _scaled_drivers(data)[:, moved], set[int]()
    for j in range(len(moved) if len(moved) > 1 else 0):
        others = np.delete(np.arange(len(moved)), j)
        weights, left = _regress(np.insert(z[:, others], 0, 1.0, 1), z[:, j])
        if j not in said and left < (1 - _TOGETHER) * z[:, j].var():
            sizes = np.abs(weights[1:])
            group = sorted([j, *others[sizes > 0.2 * sizes.max()].tolist()])
            said.update(group)
            names = " and ".join(repr(data.signals.drivers[moved[i]]) for i in group)
            yield (
                f"{names} move together, so the log cannot tell their effects apart. Vary them "
                "separately before a controller does."
            )


def feedback(data: Data, residuals: Floats) -> Iterator[str]:
    """An input that answers the model's own errors answers something that the model cannot see."""
    z, edges = _scaled_drivers(data), data.timeline.edges
    errors = np.nan_to_num(held(residuals), posinf=0, neginf=0)
    rows = np.setdiff1d(np.flatnonzero(data.timeline.age >= _LAGS), edges[1:] - 1)
    past = [z[rows - k] for k in range(1, _LAGS + 1)]
    surprises = np.hstack([errors[rows - k] / (errors.std(0) + 1e-300) for k in range(_ERROR_LAGS)])
    for j, name in enumerate(data.signals.inputs):
        known = np.hstack([np.ones((len(rows), 1)), np.delete(z[rows], j, 1), *past])
        if len(rows) < 3 * (known.shape[1] + surprises.shape[1]):
            return
        without = _regress(known, z[rows, j])[1]
        explained = without - _regress(np.hstack([known, surprises]), z[rows, j])[1]
        by_chance = (3 * surprises.shape[1] + 20) / len(rows)
        if without > 1e-10 and explained > max(_FEEDBACK, by_chance) * without:
            yield (
                f"{name!r} reacts to the outputs, so the log was taken under feedback, and the "
                "model may have learned the controller. Add moves of the input or the set-point."
            )


def unstable(point: OperatingPoint, errors: Errors, longest: int) -> Iterator[str]:
    if np.isinf(errors.values).any() or point.rates.max() * longest > _GROWTH:
        yield "The free run is unstable. Unless the plant is too, trust it for a few steps only."


def poor(data: Data, errors: Errors) -> Iterator[str]:
    shares = errors.rms / data.output_spread.scale
    for name, share in zip(data.signals.outputs, shares, strict=True):
        if _POOR < share < np.inf:
            size = f"{share:.0%} of" if share < 2 else "well over all of"
            yield (
                f"The held-out error of {name!r} is {size} its spread. An input or a "
                "disturbance may be missing, or the log too short. Give an angle that wraps as its "
                "sine and cosine."
            )


def no_effect(data: Data, responses: tuple[Response, ...]) -> Iterator[str]:
    if all(each.kind == "no effect" for each in responses if each.driver in data.signals.inputs):
        yield "No input is seen to move an output, so there is nothing to control with."


def _scaled_drivers(data: Data) -> Floats:
    return (data.timeline.drivers - data.driver_spread.centre) / data.driver_spread.scale


def _regress(columns: Floats, target: Floats) -> tuple[Floats, float]:
    """The weights, and the mean square that is left."""
    weights = np.asarray(np.linalg.lstsq(columns, target, rcond=1e-9)[0], float)
    return weights, float(np.mean((columns @ weights - target) ** 2))
