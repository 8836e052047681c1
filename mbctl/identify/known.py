"""What an engineer knows of single paths, as `fit(known=)` takes it."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from mbctl.errors import InputError, require_kind, require_known
from mbctl.logs.signals import Signals
from mbctl.models.model import Model
from mbctl.models.report import Response

Known = Mapping[tuple[str, str], Mapping[str, Any]]
"""By (driver, output): any of a `sign`, a `gain`, a `dead_time` and up to two `lags`."""

_AGREES = 0.15  # of a known figure, by which a nonlinear model may differ at its usual point


def check_known(known: Known, signals: Signals) -> None:
    require_kind(Mapping, "a dict by (input, output)", known=known)
    for pair, facts in known.items():
        if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(facts, Mapping)):
            raise InputError(
                f"known takes entries such as ('steam', 'level'): {{'sign': -1}}, not {pair!r}: "
                f"{facts!r}"
            )
        require_known(pair[:1], signals.drivers, "input or disturbance in known:")
        require_known(pair[1:], signals.outputs, "output in known:")
        require_known(facts, ("sign", "gain", "dead_time", "lags"), "fact in known:")
        _check_facts(facts, f"from {pair[0]!r} to {pair[1]!r}")


def _check_facts(facts: Mapping[str, Any], path: str) -> None:
    def is_number(value: Any, least: float = -np.inf) -> bool:
        return isinstance(value, Real) and np.isfinite(float(value)) and float(value) >= least

    lags = facts.get("lags", ())
    valid = {
        "sign": (is_number(facts.get("sign")) and abs(facts["sign"]) == 1, "1 or -1"),
        "gain": (is_number(facts.get("gain")), "a number"),
        "dead_time": (is_number(facts.get("dead_time"), 0), "seconds, 0 or more"),
        "lags": (
            np.ndim(lags) == 1 and len(lags) <= 2 and all(is_number(lag, 0) for lag in lags),
            "a list of up to two time constants in seconds",
        ),
    }
    for name, value in facts.items():
        if not valid[name][0]:
            raise InputError(f"the {name} {path} must be {valid[name][1]}, not {value!r}")
    if "sign" in facts and facts["sign"] * facts.get("gain", facts["sign"]) <= 0:
        raise InputError(f"the sign and the gain {path} contradict each other")


def contradictions(known: Known, model: Model, responses: tuple[Response, ...]) -> Iterator[str]:
    """A warning for each known path that the model's step response does not bear out."""
    signals = model.signals
    for each in responses:
        facts, gain = known.get((each.driver, each.output), {}), each.gain or 0.0
        usual = model.output_spread.scale[signals.outputs.index(each.output)]
        usual /= model.driver_spread.scale[signals.drivers.index(each.driver)]
        wanted, dead_time = facts.get("gain", gain), each.dead_time or 0.0
        # A step response does not show where dead time ends and a short lag begins.
        time = dead_time + (each.time_constant or 0.0)
        slack = _AGREES * time + model.dt
        agrees = {
            "sign": facts.get("sign", 0) * gain > 0,
            "gain": abs(gain - wanted) <= _AGREES * (abs(wanted) or usual / 3),
            "dead_time": abs(dead_time - facts.get("dead_time", 0)) <= slack,
            "lags": abs(time - dead_time - sum(facts.get("lags", ()))) <= 2 * slack,
        }
        for name in facts:
            if not agrees[name]:
                yield (
                    f"The log does not bear out the known {name.replace('_', ' ')} from "
                    f"{each.driver!r} to {each.output!r}. Check it, or step {each.driver!r} alone."
                )
