"""What the user asks of a controller, by signal name, and the checks that put it in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from mbctl.arrays import Floats
from mbctl.controllers.cost import Formula
from mbctl.errors import InputError, require_known
from mbctl.logs.signals import Signals
from mbctl.models.model import Model

Limits = Mapping[str, tuple[float | None, float | None]]
Changes = Mapping[str, Mapping[str, Any]]
"""New values by option and then by signal name. None removes one."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `MPC` that make up its problem."""

    horizon: int
    targets: Mapping[str, ArrayLike]
    weights: Mapping[str, float]
    move_weights: Mapping[str, float]
    cost: Formula | None
    until: Formula | None
    terminal_cost: bool
    limits: Limits
    rate_limits: Mapping[str, float]
    explore: bool
    restarts: bool
    time_budget: float
    safe_inputs: Mapping[str, float]

    def changed(self, changes: Changes) -> Settings:
        merged: dict[str, Any] = {}
        for option, values in changes.items():
            both = {**getattr(self, option), **values}
            merged[option] = {name: value for name, value in both.items() if value is not None}
        return replace(self, **merged)


def amounts(
    given: Mapping[str, float], names: tuple[str, ...], default: Floats, what: str
) -> Floats:
    """A number that is 0 or more for each name. Only what may be unlimited by default may be so."""
    require_known(given, names, f"signal for a {what}")
    for name, value in given.items():
        if not (isinstance(value, Real) and value >= 0 and (value < np.inf or value in default)):
            raise InputError(f"the {what} of {name!r} must be a number, 0 or more, not {value!r}")
    return np.array([given.get(*pair) for pair in zip(names, default, strict=True)], float)


def ranges(given: Limits, names: tuple[str, ...], signals: Signals) -> Floats:
    """(2, names): lower and upper limits. An input also keeps to what the plant declares."""
    require_known(given, names, "signal for a limit")
    limits = np.array([_pair(name, given.get(name, (None, None))) for name in names]).T
    for name in signals.inputs:
        pair, levels = limits[:, names.index(name)], signals.levels.get(name, ())
        low, high = (min(levels), max(levels)) if levels else signals.bounds.get(name, pair)
        pair[:] = max(pair[0], low), min(pair[1], high)
        permitted = [level for level in levels or pair if pair[0] <= level <= pair[1]]
        if not permitted:
            raise InputError(f"the limits of {name!r} leave it no value that the plant takes")
        pair[:] = min(permitted), max(permitted)
    return np.ascontiguousarray(limits)


def _pair(name: str, pair: Any) -> tuple[float, float]:
    try:
        lower, upper = pair
        lower = -np.inf if lower is None else float(lower)
        upper = np.inf if upper is None else float(upper)
    except (TypeError, ValueError) as error:
        raise InputError(f"the limits of {name!r} must be (lower, upper), not {pair}") from error
    if np.isnan([lower, upper]).any():
        raise InputError(
            f"the limits of {name!r} must be numbers, or None for an open side: {pair}"
        )
    if lower > upper or lower == np.inf or upper == -np.inf:
        raise InputError(f"the limits of {name!r} are crossed: lower {lower}, upper {upper}")
    return lower, upper


def with_levels(model: Model, levels: Mapping[str, Sequence[float]]) -> Model:
    """A log that was read from a file does not say which inputs are discrete."""
    require_known(levels, model.signals.inputs, "input")
    given = {name: tuple(map(float, np.ravel(values))) for name, values in levels.items()}
    if not all(values and np.isfinite(values).all() for values in given.values()):
        raise InputError(f"levels must be lists of finite numbers, not {dict(levels)}")
    signals = msgspec.structs.replace(model.signals, levels=model.signals.levels | given)
    return model.with_numbers(signals=signals)


def reaches(given: Mapping[str, float], signals: Signals, dt: float, limits: Floats) -> Floats:
    """The most that each input may change in one sample. `limits` are (2, inputs)."""
    reach = dt * amounts(given, signals.inputs, np.full(len(signals.inputs), np.inf), "rate limit")
    for j, name in enumerate(signals.inputs):
        levels = np.unique(signals.levels.get(name, ()))
        gaps = np.diff(levels[(limits[0, j] <= levels) & (levels <= limits[1, j])])
        if len(levels):
            reach[j] *= 1 + 1e-14  # so that rounding forbids no switch
        if len(gaps) and reach[j] < gaps.min():
            raise InputError(
                f"the rate limit of {name!r} forbids every switch: its nearest levels are "
                f"{gaps.min():g} apart, which needs {gaps.min() / dt:g} a second"
            )
    return reach


def level_table(signals: Signals) -> Floats:
    """(inputs, levels): the values that each discrete input takes, padded with NaN."""
    levels = [signals.levels.get(name, ()) for name in signals.inputs]
    table = np.full((len(levels), max(map(len, levels))), np.nan)
    for row, values in zip(table, levels, strict=True):
        row[: len(values)] = values
    return table


def series(value: Any, length: int, what: str) -> Floats:
    """A number or an array as `length` values. An array's last value stays."""
    try:
        values = np.array(value, float, ndmin=1)[:length]
    except (TypeError, ValueError, OverflowError):
        values = np.zeros(0)
    if values.ndim != 1 or not len(values):
        raise InputError(f"{what} must be a number or a list of them")
    return np.concatenate([values, np.full(length - len(values), values[-1])])
