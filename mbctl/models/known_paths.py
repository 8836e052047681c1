"""`linear_model`: a model from the gains, lags and dead times that an engineer knows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from mbctl.errors import InputError, require_by_name, require_kind, require_known
from mbctl.logs.signals import Signals
from mbctl.models.greybox import Ranges
from mbctl.models.linear import Transfer, paths_model
from mbctl.models.model import Model
from mbctl.system.spread import Spread


def linear_model(
    paths: Mapping[tuple[str, str], Mapping[str, Any]],
    *,
    dt: float,
    inputs: Ranges,
    outputs: Ranges,
    disturbances: Ranges | None = None,
    integrating: Sequence[str] = (),
    units: Mapping[str, str] | None = None,
) -> Model:
    """Make a `Model` of transfer functions, at rest in the middle of each signal's range.

    Each path is gain (1 + lead s) exp(-dead_time s) / ((1 + lags[0] s) (1 + lags[1] s) ...).

    Args:
        paths: For each pair (input or disturbance, output), its `gain` and any of `lags`,
            `dead_time` and `lead`, in seconds. A negative lead is an inverse response. Pairs that
            are left out are zero.
        dt: The sample time in seconds.
        inputs, outputs, disturbances: Each signal's usual range, which sets scale-free defaults.
        integrating: The outputs whose rate of change the paths give. Their gains are per second.
        units: By signal name.

    Raises:
        InputError: If a name is unknown or a number is impossible.
    """
    disturbances, units = disturbances or {}, units or {}
    require_by_name(inputs=inputs, outputs=outputs, disturbances=disturbances, units=units)
    require_kind(Mapping, "a dict by (input, output)", paths=paths)
    if not (_is_number(dt) and dt > 0):
        raise InputError(f"dt must be a positive number of seconds, not {dt!r}")
    signals = Signals(
        inputs=tuple(inputs),
        disturbances=tuple(disturbances),
        outputs=tuple(outputs),
        units=dict(units),
    )
    if not (signals.drivers and signals.outputs):
        raise InputError("a model needs an output, and an input or a disturbance")
    require_known(units, signals.names, "signal")
    if not isinstance(integrating, list | tuple | set):
        raise InputError(f"integrating must be a list of outputs, not {integrating!r}")
    require_known(integrating, signals.outputs, "output")

    driver_spread, output_spread = _spread({**inputs, **disturbances}), _spread(outputs)
    transfers = [_transfer(signals, pair, path) for pair, path in paths.items()]
    integrates = np.array([name in integrating for name in signals.outputs])
    model = paths_model(
        signals,
        dt,
        [transfer for transfer in transfers if transfer.numerator[0]],
        np.where(integrates, 0.0, output_spread.centre),
        np.flatnonzero(integrates).tolist(),
        driver_spread,
        output_spread,
    )
    return replace(model, equations=msgspec.structs.replace(model.equations, written=True))


def _transfer(signals: Signals, pair: tuple[str, str], path: Mapping[str, Any]) -> Transfer:
    if not (isinstance(pair, tuple) and len(pair) == 2):
        raise InputError(f"a path's key must be a pair (input, output), not {pair!r}")
    require_known(pair[:1], signals.drivers, "input or disturbance")
    require_known(pair[1:], signals.outputs, "output")
    where = f"the path from {pair[0]!r} to {pair[1]!r}"
    if not isinstance(path, Mapping):
        raise InputError(
            f"{where} must be a dict such as {{'gain': 2, 'lags': [60]}}, not {path!r}"
        )
    require_known(path, ("gain", "lags", "dead_time", "lead"), f"key in {where}:")
    if "gain" not in path:
        raise InputError(f"{where} needs a gain")
    gain, dead_time, lead = (path.get(key, 0.0) for key in ("gain", "dead_time", "lead"))
    for key, value in {"gain": gain, "dead_time": dead_time, "lead": lead}.items():
        if not _is_number(value):
            raise InputError(f"the {key} of {where} must be a finite number, not {value!r}")
    if dead_time < 0:
        raise InputError(f"the dead_time of {where} must be 0 or more, not {dead_time!r}")
    lags = path.get("lags", ())
    if not (_are_numbers(lags) and all(lag >= 0 for lag in lags)):
        raise InputError(f"the lags of {where} must be a list of seconds, 0 or more, not {lags!r}")
    if lead and not any(lags):
        raise InputError(f"{where} has a lead, so it needs a lag too")
    denominator = np.ones(1)
    for lag in lags:
        denominator = np.convolve(denominator, [1.0, lag])
    return Transfer(
        driver=signals.drivers.index(pair[0]),
        output=signals.outputs.index(pair[1]),
        numerator=(float(gain), float(gain * lead)),
        denominator=tuple(denominator.tolist()),
        dead_time=float(dead_time),
    )


def _spread(ranges: Ranges) -> Spread:
    for name, ends in ranges.items():
        if not (_are_numbers(ends) and len(ends) == 2 and ends[0] < ends[1]):
            raise InputError(f"the range of {name!r} must be two rising numbers, not {ends!r}")
    lower, upper = np.array(list(ranges.values()), float).T
    return replace(Spread.of(np.linspace(lower, upper, 64)), centre=(lower + upper) / 2)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _are_numbers(values: Any) -> bool:
    listed = values.tolist() if isinstance(values, np.ndarray) else values
    return isinstance(listed, list | tuple) and all(map(_is_number, listed))
