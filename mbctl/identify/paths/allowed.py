"""The options and what is known, as bounds on one output's paths."""

import numpy as np

from mbctl.arrays import Bools
from mbctl.identify.options import Options
from mbctl.identify.paths.response import DEAD, GAIN, LAG, LEAD, SECOND
from mbctl.identify.paths.row import LONGEST_DEAD_TIME, NOT_HELD, SHORTEST_LAG, Allowed
from mbctl.identify.prepare.data import Data

_NOT_ZERO = 1e-9  # the least gain of a path with a known sign


def allowed_paths(data: Data, options: Options, feedback: Bools, output: int) -> Allowed:
    """An input under `feedback` is computed from its own row, so it cannot act within that row."""
    name, longest, count = data.signals.outputs[output], data.everything.longest, len(feedback)
    shortest, slowest = np.log(SHORTEST_LAG), np.log(2 * longest)
    lower = np.tile([-np.inf, -np.inf, shortest, shortest, 0.0], (count, 1))
    latest = min(LONGEST_DEAD_TIME, longest // 3)
    upper = np.tile([np.inf, np.inf, slowest, slowest, latest], (count, 1))
    if options.between_samples != "held":
        lower[~feedback, DEAD] = NOT_HELD
    if options.dead_time is not None:
        drivers, outputs = options.given_delays(data.signals, data.dt)
        lower[:, DEAD] = upper[:, DEAD] = (drivers + outputs[output]) / data.dt
    lower[~data.moved, GAIN] = upper[~data.moved, GAIN] = 0.0

    integrates, required = name in options.integrating, np.zeros(count, bool)
    unit = data.output_spread.scale[output] / (data.dt if integrates else 1.0)
    gains = [facts.get("gain") for pair, facts in options.known.items() if pair[1] == name]
    for j, driver in enumerate(data.signals.drivers):
        facts, fixed = options.known.get((driver, name), {}), {}
        if "sign" in facts and data.moved[j]:
            (lower if facts["sign"] > 0 else upper)[j, GAIN] = facts["sign"] * _NOT_ZERO
        if "gain" in facts:
            fixed[GAIN] = facts["gain"] * data.driver_spread.scale[j] / unit
        if "dead_time" in facts:
            fixed[DEAD] = facts["dead_time"] / data.dt
        if "lags" in facts:
            first, second = np.r_[facts["lags"], 0.0, 0.0][:2] / data.dt
            with np.errstate(divide="ignore"):
                logs = np.log([first + second, first * second / (first + second or 1)])
            fixed |= {LEAD: 0.0, LAG: logs[0], SECOND: logs[1]}
        lower[j, list(fixed)] = upper[j, list(fixed)] = list(fixed.values())
        required[j] = bool(facts) and bool(lower[j, GAIN] or upper[j, GAIN])
    return Allowed(
        lower=lower,
        upper=upper,
        required=required,
        instant=~feedback & (options.feedthrough is not False),
        # A known gain is per second only for an output that is known to integrate.
        integrates=True if integrates else False if any(gains) else None,
        # A plant that integrates seldom runs for long without a controller. A slow lag does.
        integrator_cost=0 if feedback.any() else 6,
    )
