"""A guess at the signals' roles, for a log that is read without them."""

import re
from collections.abc import Mapping

import numpy as np

from mbctl.arrays import Floats
from mbctl.logs.signals import Signals

_INPUT = re.compile(r"(?i)(?:^|[\W_])(?:u|mv|op|sp|cmd|action|input|set_?point)\d*(?:$|[\W_])")


def guess_roles(values: Mapping[str, Floats]) -> Signals:
    """Inputs are named so; or else move seldom and in large steps; or else often stand still.

    Constants are disturbances.
    """
    steps = {name: np.diff(each[~np.isnan(each)]) for name, each in values.items()}
    steps = {name: each[each != 0] for name, each in steps.items() if each.any()}
    counters = [name for name, each in steps.items() if len(each) > 20 and (each > 0).all()]
    moving = [name for name in steps if name not in counters or len(counters) + 1 >= len(steps)]
    most = max(map(len, steps.values()), default=0)
    named = [name for name in moving if _INPUT.search(name)]
    stepping = [
        name
        for name in moving
        if len(steps[name]) < 0.3 * most
        and np.abs(steps[name]).mean() > 0.05 * (np.nanmax(values[name]) - np.nanmin(values[name]))
    ]
    resting = [name for name in moving if len(steps[name]) < 0.7 * np.isfinite(values[name]).sum()]
    inputs = named or stepping or (resting if len(resting) < len(moving) else [])
    return Signals(
        inputs=tuple(inputs),
        disturbances=tuple(name for name in values if name not in moving),
        outputs=tuple(name for name in moving if name not in inputs),
    )
