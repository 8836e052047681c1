"""The optimal control problem that every solver is given."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mbctl.arrays import Floats
from mbctl.controllers.arrivals import Arrivals
from mbctl.controllers.bends import bends
from mbctl.controllers.cost import OwnCost
from mbctl.controllers.settings import Settings, amounts, level_table, ranges, reaches, series
from mbctl.errors import InputError, require_known
from mbctl.estimate.kalman import NEGLIGIBLE
from mbctl.kernel.machine import Tape, linearise
from mbctl.kernel.ops import Ops, Vector
from mbctl.kernel.record import record
from mbctl.system.sampled import Sampled
from mbctl.system.spread import Spread

LONGEST_HORIZON = 1000
WEIGHT, TARGET, PRICE, LOWER, UPPER, STIFFNESS = range(6)
"""A row r costs weight (r - target)² + price r + stiffness (distance outside its limits)²."""

_MOVE_WEIGHT = 1.0  # on a move of one input scale, against 1 on an error of one output scale
# Each of these is for one scale of its signal, against the largest weight.
_LEAST_MOVE_WEIGHT = 1e-10  # keeps a move that changes nothing from being arbitrary
_SOFT = 1e3
_HARD = 1e8  # for a solver that treats a hard limit as a penalty


class Problem:
    """Minimise the price of every stage's rows, plus a terminal cost, within the inputs' limits.

    Stage k leads from x[k] to x[k + 1] under the inputs v[k]. Its rows are the outputs at
    x[k + 1], the terms of the user's cost, v[k], and v[k] - v[k - 1]. The limits of the last two
    groups are hard.

    Dead time adds no state. v[k] is the command that *arrives* at stage k, so for an input that is
    d samples late the first d stages are given and the move to make now is v[d]. Where its
    paths differ in dead time, d is the shortest, and `Arrivals` feeds the others. The input is then
    held over its last stages, so that every move has arrived everywhere when the plan ends.

    A problem never changes. New settings make a new one.
    """

    def __init__(self, sampled: Sampled, settings: Settings) -> None:
        model, signals = sampled.model, sampled.model.signals
        inputs, p, m = signals.inputs, len(signals.outputs), len(signals.inputs)
        horizon, cost, until = settings.horizon, settings.cost, settings.until
        if not inputs:
            raise InputError("the model has no input to control with")
        if horizon not in range(1, LONGEST_HORIZON + 1):
            raise InputError(f"horizon must be 1 to {LONGEST_HORIZON} steps, not {horizon}")
        if not settings.time_budget > 0:
            raise InputError(f"time_budget must be more than 0 seconds, not {settings.time_budget}")
        self.sampled, self.model, self.settings = sampled, model, settings
        self.restarts, self.time_budget = settings.restarts, settings.time_budget
        self.horizon, self.ends = int(horizon), until is not None
        self.arrivals = Arrivals.of(sampled)
        self.delays = self.arrivals.whole[:m]
        self.stages = self.horizon + int(self.arrivals.latest.max())
        self.levels = level_table(signals)
        self.own = None if cost is until is None else OwnCost.of(cost, until, signals)
        self.own_rows = slice(p, first := p + (len(self.own.weights) if self.own else 0))
        self.inputs, self.moves = slice(first, first + m), slice(first + m, first + 2 * m)

        # These are by `names`.
        self.names = signals.outputs + inputs
        self.columns = np.r_[:p, self.inputs]  # the row of each
        named = Spread.joined(model.output_spread, model.driver_spread[:m])
        self.scale, self.usual = named.scale, np.array([named.lower, named.upper])
        self.limits = ranges(settings.limits, self.names, signals)
        weights = amounts(settings.weights, self.names, self.scale**-2, "weight")
        self.targets = np.full((self.stages, p + m), np.nan)
        weighted_inputs = dict.fromkeys(set(settings.weights) & set(inputs), 0.0)
        for name, value in {**weighted_inputs, **settings.targets}.items():
            column, values = self.target(name, value)
            if not np.isfinite(values).all():
                raise InputError(f"the target of {name!r} must be finite")
            self.targets[:, column] = values

        # An output that is this near to its target is on it.
        self.tolerance = np.maximum(model.noise, NEGLIGIBLE * self.scale[:p])

        # These are by input.
        self.reach = reaches(settings.rate_limits, signals, sampled.dt, self.limits[:, p:])
        data = named[p:].widened()
        self.margin = data[1] - named.upper[p:]
        lower, upper = limits = self.limits[:, p:]
        edges = np.minimum(data[0], upper - self.margin), np.maximum(data[1], lower + self.margin)
        self.bounds = np.where(np.isfinite(limits) | settings.explore, limits, edges)
        smooth = np.array([name not in signals.levels for name in inputs])
        usual_move_weights = smooth * _MOVE_WEIGHT / self.scale[p:] ** 2
        self.terms = self._terms(
            weights, amounts(settings.move_weights, inputs, usual_move_weights, "move weight")
        )

    def target(self, name: str, value: ArrayLike) -> tuple[int, Floats]:
        """A signal's place in `names`, and its target at each stage."""
        require_known([name], self.names, "signal for a target")
        return self.names.index(name), series(value, self.stages, f"the target of {name!r}")

    def aims(self, targets: Floats) -> Floats:
        """Of `targets` by name, those of the outputs, with NaN for one that has no weight."""
        p = self.own_rows.start
        return np.where(self.terms[:p, WEIGHT] > 0, targets[:p], np.nan)

    def has_aim(self, targets: Floats) -> bool:
        """Whether, with `targets` by stage and name, any plan is better than holding the inputs."""
        weighed = np.isfinite(targets[0]) & (self.terms[self.columns, WEIGHT] > 0)
        limited = np.isfinite(self.limits[:, : self.own_rows.start])
        return bool(weighed.any() or limited.any() or self.settings.cost is not None)

    def advance(self, ops: Ops, x: Vector, taps: Vector, theta: Vector) -> Vector:
        """The state that a stage ends in, from the one that it begins in."""
        return self.sampled.advance(ops, x, ops.take(taps, self.arrivals.channels), theta)

    def rows(self, ops: Ops, x: Vector, taps: Vector, theta: Vector) -> Vector:
        """A stage's rows but the moves, from the state that it ends in."""
        y = self.model.equations.output(ops, x, ops.take(taps, self.arrivals.channels), theta)
        drivers = ops.take(taps, range(self.arrivals.drivers))
        own = [self.own.equations.output(ops, y, drivers, theta)] if self.own else []
        return ops.concat([y, *own, ops.take(taps, range(len(self.reach)))])

    @cached_property
    def step_tape(self) -> Tape:
        if np.array_equal(self.arrivals.channels, np.arange(self._point_sizes[1])):
            return self.sampled.advance_tape  # It outlasts a change of settings.
        return record(self.advance, self._point_sizes, self.sampled.parameters)

    @cached_property
    def row_tape(self) -> Tape:
        return record(self.rows, self._point_sizes, self.model.parameters)

    @property
    def _point_sizes(self) -> tuple[int, int]:
        return self.model.sizes[0], len(self.arrivals.driver)

    def held_at(self, tape: Tape, point: Floats) -> tuple[Floats, Floats]:
        """One of the tapes at (state, drivers) with the drivers constant.

        Returns its values, and their Jacobian in the state and the inputs.
        """
        n = self.model.sizes[0]
        tapped = np.concatenate([point[:n], point[n:][self.arrivals.driver]])
        (values,), (jacobian,) = linearise(tape, tapped[None], len(tapped))
        return values, self.arrivals.summed(jacobian)

    @cached_property
    def bends(self) -> Floats:
        return bends(self.sampled.as_fitted)

    @property
    def is_quadratic(self) -> bool:
        """Whether it has the same curvature everywhere, apart from its limits."""
        return self.model.equations.linear and self.own is None

    def require_smooth(self, solver: str) -> None:
        """Refuse what a solver that follows derivatives cannot honour."""
        if self.levels.size or self.ends:
            part = "a discrete input" if self.levels.size else "`until`"
            raise InputError(f"the solver {solver!r} cannot take {part}: use 'sampling'")

    def _terms(self, weights: Floats, move_weights: Floats) -> Floats:
        """(rows, 6). A signal's weight counts only once it has a target."""
        p = self.model.sizes[2]
        terms = np.zeros((self.moves.stop, 6))
        terms[:, LOWER], terms[:, UPPER] = -np.inf, np.inf
        terms[self.columns, WEIGHT] = weights
        if self.own:
            terms[self.own_rows, WEIGHT] = self.own.weights
            terms[self.own_rows, PRICE] = self.own.prices
        sizes = np.r_[weights * self.scale**2, move_weights * self.scale[p:] ** 2, 1.0]
        largest = sizes.max() / self.scale**2
        terms[self.moves, WEIGHT] = np.maximum(move_weights, _LEAST_MOVE_WEIGHT * largest[p:])

        limits = terms[:, LOWER : UPPER + 1].T
        limits[:, :p], terms[:p, STIFFNESS] = self.limits[:, :p], _SOFT * largest[:p]
        limits[:, self.inputs] = self.bounds
        limits[:, self.moves] = -self.reach, self.reach
        terms[self.inputs.start :, STIFFNESS] = np.tile(_HARD * largest[p:], 2)
        return terms
