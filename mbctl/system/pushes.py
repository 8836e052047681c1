"""Disturbance states: constant offsets to each step, which take up what the model leaves out.

With one for each output, the filter's steady error is zero, and so MPC has no offset.
"""

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats
from mbctl.kernel.machine import linearise
from mbctl.system.loads import Loads
from mbctl.system.sampled import Sampled
from mbctl.system.steady import steady_states

_LONGEST_RESPONSE = 2000  # samples that are looked at
_INTEGRATOR_RESPONSE = 20  # samples that stand for the response time where it never settles


@dataclass(frozen=True, kw_only=True, eq=False)
class Pushes:
    """x+ = step(x, u) + directions d. A unit of d moves some output by one of its `units`."""

    directions: Floats  # (states, pushes)
    response: Floats  # (pushes,) the samples that this takes
    effects: Floats  # (outputs, pushes) how far it moves each output, in those units
    units: Floats  # (outputs,)

    @classmethod
    def none(cls, states: int, units: Floats) -> "Pushes":
        directions, effects = np.zeros((states, 0)), np.zeros((len(units), 0))
        return cls(directions=directions, response=np.zeros(0), effects=effects, units=units)

    @classmethod
    def of(cls, sampled: Sampled, units: Floats) -> "Pushes":
        model = sampled.model
        n, _, p = model.sizes
        drivers = model.driver_spread.centre[None]
        point = np.hstack([steady_states(model, drivers), drivers[:, model.channels]])
        scale, output_scale = model.state_spread.scale, model.output_spread.scale
        jacobian = linearise(sampled.advance_tape, point, point.shape[1])[1][0] / scale[:, None]
        a, b = jacobian[:, :n] * scale, jacobian[:, n:]
        c = linearise(model.output_tape, point, n)[1][0] * scale / output_scale[:, None]
        if loaded := model.equations.loaded_states:
            chosen = np.eye(n)[:, loaded]
        else:
            # On an integrating plant, an offset on an output looks just like the state, and one on
            # a driver does not. So drivers come first, then what outputs see, then single states.
            chosen = _detectable(a, c, [b, np.linalg.pinv(c), np.eye(n)], p)
        seen = c * (output_scale / units)[:, None]
        effects, times = np.empty((p, chosen.shape[1])), np.empty(chosen.shape[1])
        for j, direction in enumerate(chosen.T):
            effects[:, j], times[j] = _response(a, seen, direction)
        sizes = np.abs(effects).max(0)
        directions = scale[:, None] * chosen / sizes
        return cls(directions=directions, response=times, effects=effects / sizes, units=units)

    def reach(self, loads: Loads, dt: float) -> Floats:
        """How far each push must walk in its response time, for the outputs to move as `loads` do.

        Where pushes have nearly the same effect, it would take huge ones to move one output alone.
        So none goes further than the largest load.
        """
        changes = np.array([loads.change(samples * dt) / self.units for samples in self.response])
        changes = changes.reshape(self.effects.T.shape)
        needed = np.linalg.norm(np.linalg.pinv(self.effects) * changes, axis=1)
        return np.asarray(np.minimum(needed, changes.max(1)))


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


def _response(a: Floats, c: Floats, direction: Floats) -> tuple[Floats, int]:
    """The outputs' peak response to a step in `direction`, and the samples to 63 % of it."""
    reached = direction != 0
    while (further := reached | a[:, reached].any(1)).sum() > reached.sum():
        reached = further
    x, power, c = direction[None, reached], a[np.ix_(reached, reached)], c[:, reached]
    with np.errstate(all="ignore"):
        while len(x) < _LONGEST_RESPONSE:  # x[m + k] = x[m] + a^m x[k] doubles the run
            x, power = np.vstack([x, x[-1] + x @ power.T]), power @ power
    bounded = np.logical_and.accumulate(np.abs(x[:_LONGEST_RESPONSE]).max(1) < 1e100)
    outputs = x[: bounded.sum()] @ c.T
    sizes = np.abs(outputs).max(1)
    if sizes.max() > 1.5 * sizes[: len(sizes) // 2 + 1].max():
        return outputs[sizes[:_INTEGRATOR_RESPONSE].argmax()], _INTEGRATOR_RESPONSE
    return outputs[sizes.argmax()], int(np.argmax(sizes >= 0.63 * sizes.max())) + 1
