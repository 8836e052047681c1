"""Disturbance states: constant offsets to each step, which take up what the model leaves out.

With one for each output, the filter's steady error is zero, and so MPC has no offset.
"""

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats
from mbctl.kernel.machine import linearise
from mbctl.system.sampled import Sampled
from mbctl.system.steady import steady_states

_LONGEST_RESPONSE = 2000  # samples that are looked at
_INTEGRATOR_RESPONSE = 20  # samples that stand for the response time where it never settles


@dataclass(frozen=True, kw_only=True, eq=False)
class Drift:
    """x+ = step(x, u) + directions d. A unit of d moves some output by one unit of its noise."""

    directions: Floats  # (states, drifts)
    response: Floats  # (drifts,) the samples that this takes

    @classmethod
    def of(cls, sampled: Sampled, noise: Floats) -> "Drift":
        model = sampled.model
        n, _, p = model.sizes
        drivers = model.driver_spread.centre[None]
        point = np.hstack([steady_states(model, drivers), drivers[:, model.channels]])
        scale, output_scale = model.state_spread.scale, model.output_spread.scale
        slopes = linearise(sampled.advance_tape, point, point.shape[1])[1][0] / scale[:, None]
        a, b = slopes[:, :n] * scale, slopes[:, n:]
        c = linearise(model.output_tape, point, n)[1][0] * scale / output_scale[:, None]
        if loaded := model.equations.loaded_states:
            chosen = np.eye(n)[:, loaded]
        else:
            # On an integrating plant, an offset on an output looks just like the state, and one on
            # a driver does not. So drivers come first, then what outputs see, then single states.
            chosen = _detectable(a, c, [b, np.linalg.pinv(c), np.eye(n)], p)
        responses = [_response(a, c * (output_scale / noise)[:, None], each) for each in chosen.T]
        sizes, times = np.array(responses).reshape(-1, 2).T
        return cls(directions=scale[:, None] * chosen / sizes, response=times)


def _detectable(a: Floats, c: Floats, groups: list[Floats], most: int) -> Floats:
    """Up to `most` directions whose steady effects differ from each other's and the state's."""
    n = len(a)
    explained = np.vstack([np.eye(n) - a, c])
    chosen = np.zeros((n, 0))
    for group in groups:
        lengths = np.linalg.norm(group, axis=0)
        candidates = group[:, lengths > 0] / lengths[lengths > 0]
        while chosen.shape[1] < most and candidates.size:
            effects = np.vstack([candidates, np.zeros((len(c), candidates.shape[1]))])
            left = effects - explained @ np.linalg.lstsq(explained, effects, rcond=1e-10)[0]
            novelty = np.linalg.norm(left, axis=0)
            if novelty.max() < 0.02:
                break
            best = novelty.argmax()
            chosen = np.column_stack([chosen, candidates[:, best]])
            explained = np.column_stack([explained, effects[:, best]])
    return chosen


def _response(a: Floats, c: Floats, direction: Floats) -> tuple[float, int]:
    """The size of the outputs' response to a step in `direction`, and the samples to 63 % of it."""
    reached = direction != 0
    while (further := reached | a[:, reached].any(1)).sum() > reached.sum():
        reached = further
    x, power, c = direction[None, reached], a[np.ix_(reached, reached)], c[:, reached]
    with np.errstate(all="ignore"):
        while len(x) < _LONGEST_RESPONSE:  # x[m + k] = x[m] + a^m x[k] doubles the run
            x, power = np.vstack([x, x[-1] + x @ power.T]), power @ power
    bounded = np.logical_and.accumulate(np.abs(x[:_LONGEST_RESPONSE]).max(1) < 1e100)
    peak = np.maximum.accumulate(np.abs(x[: bounded.sum()] @ c.T).max(1))
    if peak[-1] > 1.5 * peak[len(peak) // 2]:
        return float(peak[:_INTEGRATOR_RESPONSE][-1]), _INTEGRATOR_RESPONSE
    return float(peak[-1]), int(np.argmax(peak >= 0.63 * peak[-1])) + 1
