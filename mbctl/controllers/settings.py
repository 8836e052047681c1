"""Settings given by signal name, checked and put in order."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_known
from mbctl.logs.signals import Signals
from mbctl.models.model import Model

Limits = Mapping[str, tuple[float | None, float | None]]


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
        if pair[0] > pair[1] or (levels and not any(pair[0] <= v <= pair[1] for v in levels)):
            raise InputError(f"the limits of {name!r} leave it no value that the plant takes")
    return np.ascontiguousarray(limits)


def _pair(name: str, pair: Any) -> tuple[float, float]:
    try:
        lower, upper = pair
        lower = -np.inf if lower is None else float(lower)
        upper = np.inf if upper is None else float(upper)
    except (TypeError, ValueError) as error:
        raise InputError(f"the limits of {name!r} must be (lower, upper), not {pair}") from error
    if not lower <= upper or lower == np.inf or upper == -np.inf:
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
