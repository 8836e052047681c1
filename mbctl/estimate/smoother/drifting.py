"""A model with a state for each way in which it may be wrong."""

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.estimate.drift import Drift
from mbctl.estimate.system import sensor_noise
from mbctl.kernel.machine import linearise
from mbctl.kernel.ops import Ops, Vector
from mbctl.kernel.record import record
from mbctl.system.sampled import Sampled

_FACTOR_UNIT = 0.05  # a drift of 1 changes a parameter or a pace by 5 %
_PUSH_UNIT = 0.2  # and an output by this much of its scale
_WALK_STEPS = 2000  # in which a drift is taken to move by 1, until the log says otherwise
_STATE_NOISE = 0.003  # state scales a step, likewise
_MARGIN = 0.25  # of a state's range
_MOST_PACES = 8  # more states than this share one


@dataclass(frozen=True, kw_only=True, eq=False)
class Variances:
    start: Floats  # of each state about its steady value, and of each drift, as an episode begins
    walk: Floats  # of what is added to each of them at a step
    noise: Floats  # of each output


class Drifting:
    """z = (the model's state, drifts). A drift is a random walk, and is one of these:

    - a factor on a named parameter;
    - where there are no names, a factor on a state's pace, which is a wrong time constant;
    - a push on the states, as in the Kalman filter;
    - an offset on an output, where the pushes cannot move every output.

    `tape` takes z, the channels and the next ones to the next state, the outputs and, if
    `between`, the next outputs, which a reading between two steps needs.
    """

    def __init__(self, sampled: Sampled, *, between: bool, factors: Bools | None = None) -> None:
        """`factors` says which of the first two kinds to keep; by default, all."""
        self.sampled, self.model, self.between = sampled, sampled.model, between
        model, (n, m), p = self.model, self.model.point_sizes, self.model.sizes[2]
        self._directions = Drift.of(sampled, _PUSH_UNIT * model.output_spread.scale).directions
        named, pushes = len(model.equations.parameter_names), self._directions.shape[1]
        paces = 0 if named else n if n <= _MOST_PACES else 1
        factors = np.ones(named + paces, bool) if factors is None else factors
        places = np.where(factors, factors.cumsum(), 0)  # among 1 and the kept factors
        self._sizes = n, int(factors.sum()), pushes, p if pushes < p else 0
        self.factors = slice(n, n + self._sizes[1])  # where they are in z
        self.size = sum(self._sizes)

        def function(ops: Ops, z: Vector, u: Vector, next_u: Vector, theta: Vector) -> Vector:
            parts = np.split(np.arange(self.size), np.cumsum(self._sizes)[:-1])
            x, kept, push, offsets = (ops.take(z, part) for part in parts)
            factor = ops.take(ops.concat([ops.constant(1.0), _factor(ops, kept)]), places)
            own = ops.take(theta, range(named)) * factor if named else theta
            after = sampled.advance(ops, x, u, own)
            if paces:
                after = x + factor * (after - x)
            if pushes:
                after = after + ops.product(theta, len(model.parameters), n, push)
            points = [(x, u), (after, next_u)][: 1 + between]
            outputs = [model.equations.output(ops, *point, own) for point in points]
            if pushes < p:
                offsets = offsets * ops.constant(_PUSH_UNIT * model.output_spread.scale)
                outputs = [y + offsets for y in outputs]
            return ops.concat([after, *outputs])

        theta = np.concatenate([model.parameters, self._directions.ravel()])
        self.tape = record(function, (self.size, m, m), theta)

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
        model, drifts = self.model, np.ones(self.size - self.model.sizes[0])
        scale, share = model.state_spread.scale, self.sampled.dt / model.dt
        state_noise = np.maximum(model.state_noise, _STATE_NOISE * scale)
        return Variances(
            start=np.concatenate([scale**2, drifts]),
            walk=share * np.concatenate([state_noise**2, drifts / _WALK_STEPS]),
            noise=sensor_noise(model, {}) ** 2,
        )

    def steady(self, nominal: Floats, drivers: Floats, drifts: Floats) -> tuple[Floats, Floats]:
        """Steady states as `origin + slopes @ d`, for d near `drifts`. Returns both, one a row.

        `nominal` are those without drift. An episode that begins at rest then needs no freedom
        in its first state, and its readings all go to finding the drifts.
        """
        n, scale = self.model.sizes[0], self.model.state_spread.scale
        points = np.hstack([nominal, drifts, drivers, drivers])
        for _ in range(3):
            after, slopes = linearise(self.tape, points, self.size)
            gap = (after[:, :n] - points[:, :n])[..., None]
            terms = np.concatenate([slopes[:, :n], gap], 2) / scale[:, None]
            terms[~np.isfinite(terms).all((1, 2))] = 0.0
            # The ridge leaves alone a state that integrates.
            matrix = np.eye(n) - terms[..., :n] * scale
            normal = matrix.mT @ matrix + 1e-9 * np.eye(n)
            solved = np.linalg.solve(normal, matrix.mT @ terms[..., n:])
            points[:, :n] += scale * solved[..., -1].clip(-1, 1)
        slopes = scale[:, None] * solved[..., :-1]
        return points[:, :n] - (slopes @ drifts[..., None])[..., 0], slopes


def _factor(ops: Ops, drift: Vector) -> Vector:
    """Like an exponential, it stays positive; unlike one, it vectorises."""
    d = drift * _FACTOR_UNIT
    return d + ops.apply("sqrt", 1 + d * d)
