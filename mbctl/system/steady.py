"""Steady states."""

from dataclasses import dataclass, field

import numpy as np

from mbctl.arrays import Floats
from mbctl.kernel.machine import Tape, linearise
from mbctl.system.dynamics import Dynamics

_FURTHEST = 10.0  # state scales from the centre; beyond it a model has seen nothing
_CONVERGED = 1e-11  # the longest step, in units of the unknowns


@dataclass(frozen=True, eq=False)
class Balance:
    """The equations of rest: the next state is the state, and the outputs are their `targets`.

    `tape` takes a point that begins with the state to the next state, and then any outputs. A
    target of NaN leaves its output open. `units` are those of a point's first entries.
    """

    tape: Tape
    model: Dynamics
    units: Floats
    targets: Floats = field(default_factory=lambda: np.zeros(0))
    ridge: float = 1e-12  # leaves alone what nothing depends on, such as a state that integrates

    def errors(self, points: Floats) -> tuple[Floats, Floats]:
        """At each point, the errors in their scales, and their Jacobian in the `units`."""
        n, aimed = self.model.sizes[0], np.flatnonzero(~np.isnan(self.targets))
        rows = np.r_[:n, n + aimed]
        scale = np.r_[self.model.state_spread.scale, self.model.output_spread.scale[aimed]]
        values, jacobians = linearise(self.tape, points, len(self.units))
        errors = np.hstack(
            [values[:, :n] - points[:, :n], values[:, n + aimed] - self.targets[aimed]]
        )
        jacobians[:, :n] -= np.eye(n, len(self.units))
        return errors / scale, jacobians[:, rows] * self.units / scale[:, None]

    def cancelling(self, jacobians: Floats, errors: Floats) -> Floats:
        """The least changes that cancel each column of `errors`. NaN where either is not finite."""
        lost = ~np.isfinite(jacobians.sum((1, 2)) + errors.sum((1, 2)))[:, None, None]
        jacobians, errors = np.where(lost, 0.0, jacobians), np.where(lost, 0.0, errors)
        normal = jacobians.mT @ jacobians + self.ridge * np.eye(jacobians.shape[2])
        return np.where(lost, np.nan, -np.linalg.solve(normal, jacobians.mT @ errors))

    def settle(self, points: Floats, iterations: int, growth: float = 1.0) -> Floats:
        """Move each of `points` to rest by Newton's method, in the entries that have `units`.

        A step is at most 1 at first, and that limit grows by the factor `growth`. Returns each
        point's last step before the limit, which is NaN where the model is not finite.
        """
        for iteration in range(iterations):
            errors, jacobians = self.errors(points)
            steps = self.cancelling(jacobians, errors[..., None])[..., 0]
            longest = np.abs(steps).max(1)
            steps /= np.maximum(longest / growth**iteration, 1.0)[:, None]
            points[:, : len(self.units)] += self.units * np.nan_to_num(steps)
            if not (longest > _CONVERGED).any():
                break
        return np.asarray(longest)


def steady_states(model: Dynamics, drivers: Floats, iterations: int = 30) -> Floats:
    """The state that each row of `drivers` holds still."""
    return steady_under(model, drivers[:, model.channels], iterations)


def steady_under(model: Dynamics, u: Floats, iterations: int = 30) -> Floats:
    """The state that each row of channels `u` holds still, found from the usual state.

    A state that integrates stays near its usual value. Where the search fails, all of them do.
    """
    centre, scale = model.state_spread.centre, model.state_spread.scale
    points = np.column_stack([np.tile(centre, (len(u), 1)), u, np.full(len(u), model.dt)])
    last_steps = Balance(model.step_tape, model, scale).settle(points, iterations)
    x = points[:, : len(centre)]
    found = (last_steps < 1e-3) & (np.abs(x - centre) < _FURTHEST * scale).all(1)
    return np.where(found[:, None], x, centre)
