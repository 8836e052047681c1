"""What the smoother assumes of a model: how it may be wrong, where it holds, and how it starts."""

from dataclasses import replace

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.system.pushes import Pushes
from mbctl.system.sampled import Sampled
from mbctl.system.steady import Balance
from mbctl.system.stochastic import StochasticSystem, Variances, sensor_noise

_PUSH_UNIT = 0.2  # output scales, by which a drift of 1 moves an output
_WALK_STEPS = 2000  # in which a drift is taken to move by 1, until the log says otherwise
_STATE_NOISE = 0.003  # state scales a step, likewise
_MARGIN = 0.25  # of a state's range
_RIDGE = 1e-9  # a mode slower than the root of this, in a step, is taken to integrate
_MOST_PACES = 8  # more states than this share one


class Drifting:
    """The stochastic system with every kind of drift, on a grid that has taken out the dead times.

    The outputs have offsets only where the pushes cannot move them all. `tape` is the system's
    joint one, and `between` says that some reading lies between two steps.
    """

    def __init__(self, sampled: Sampled, *, between: bool, factors: Bools | None = None) -> None:
        """`factors` says which parameters or paces have one; by default, all."""
        self.sampled, self.model, self.between = sampled, sampled.model, between
        (n, _, p), units = self.model.sizes, _PUSH_UNIT * self.model.output_spread.scale
        count = len(self.model.equations.parameter_names) or (n if n <= _MOST_PACES else 1)
        pushes = Pushes.of(sampled, units)
        self._system = system = StochasticSystem(
            sampled,
            pushes,
            delayed=False,
            factors=np.ones(count, bool) if factors is None else factors,
            offsets=units if len(pushes.response) < p else None,
        )
        self.size, self.factors = system.size, system.layout.factors
        self.tape = system.joint(between=between)

    def region(self, *, cautious: bool) -> Floats:
        """Bounds on z, beyond which the model is continued as a linear one.

        A learned model has seen nothing far from its states' range. Equations that a person wrote
        are held to that range only if `cautious`, and otherwise to their limits.
        """
        region, spread = np.outer([-np.inf, np.inf], np.ones(self.size)), self.model.state_spread
        equations = self.model.equations
        if cautious or not equations.written:
            margin = (
                0.0 if cautious else _MARGIN * np.maximum(spread.upper - spread.lower, spread.scale)
            )
            region[:, : equations.states] = spread.lower - margin, spread.upper + margin
        for state, lower, upper in equations.limits:
            inside = 1e-3 * spread.scale[state]  # a square root has no slope at its limit
            region[:, state] = region[:, state].clip(lower + inside, upper - inside)
        return region

    @property
    def usual(self) -> Variances:
        """What is assumed where the log says nothing."""
        model, walk = self.model, self.sampled.dt / self.model.dt / _WALK_STEPS
        least = _STATE_NOISE * model.state_spread.scale
        return self._system.variances(sensor_noise(model, {}), least, 1.0, walk)

    def steady(self, nominal: Floats, drivers: Floats, drifts: Floats) -> tuple[Floats, Floats]:
        """Steady states as `origin + jacobian @ d`, for d near `drifts`. Returns both, one a row.

        `nominal` are those without drift. An episode that begins at rest then needs no freedom
        in its first state, and its readings all go to finding the drifts.
        """
        n, scale = self.model.sizes[0], self.model.state_spread.scale
        points = np.hstack([nominal, drifts, drivers, drivers])
        balance = Balance(self.tape, self.model, scale, ridge=_RIDGE)
        balance.settle(points, 3)
        _, jacobians = replace(balance, units=np.r_[scale, np.ones(self.size - n)]).errors(points)
        moves = balance.cancelling(jacobians[..., :n], jacobians[..., n:])
        jacobian = scale[:, None] * np.nan_to_num(moves)
        return points[:, :n] - (jacobian @ drifts[..., None])[..., 0], jacobian
