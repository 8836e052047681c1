"""The optimal control problem that every solver is given."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.bends import bends
from mbctl.controllers.cost import Formula, OwnCost
from mbctl.controllers.settings import Limits, amounts, level_table, ranges
from mbctl.errors import InputError
from mbctl.models.compiled.machine import Tape
from mbctl.models.compiled.record import record
from mbctl.models.ops import Ops, Vector
from mbctl.models.physical import Physical
from mbctl.models.sampled import Sampled
from mbctl.models.spread import Spread

LONGEST_HORIZON = 1000
WEIGHT, TARGET, PRICE, LOWER, UPPER, STIFFNESS = range(6)
"""A row r costs weight (r - target)² + price r + stiffness (distance outside its limits)²."""

_MOVE_WEIGHT = 1.0  # on a move of one input scale, against 1 on an error of one output scale
# Each of these is for one scale of its signal, against the largest weight.
_LEAST_MOVE_WEIGHT = 1e-10  # keeps a move that changes nothing from being arbitrary
_BEYOND_DATA = 10.0
_SOFT = 1e3
_HARD = 1e8  # for a solver that treats a hard limit as a penalty


class Problem:
    """Minimise the price of every stage's rows, plus a terminal cost, within the inputs' limits.

    Stage k leads from x[k] to x[k + 1] under the inputs v[k]. Its rows are the outputs at
    x[k + 1], the terms of the user's cost, copies of the outputs that need two pairs of
    limits, v[k], and v[k] - v[k - 1]. The limits of the last two groups are hard.

    Dead time adds no state. v[k] is the command that *arrives* at stage k, so for an input that is
    d samples late the first d stages are given and the move to make now is v[d].
    """

    def __init__(
        self,
        sampled: Sampled,
        *,
        horizon: int,
        weights: Mapping[str, float],
        move_weights: Mapping[str, float],
        limits: Limits,
        rate_limits: Mapping[str, float],
        cost: Formula | None,
        until: Formula | None,
        explore: bool,
        restarts: bool,
        time_budget: float,
    ) -> None:
        model, signals = sampled.model, sampled.model.signals
        inputs, p, m = signals.inputs, len(signals.outputs), len(signals.inputs)
        if not inputs:
            raise InputError("the model has no input to control with")
        if horizon not in range(1, LONGEST_HORIZON + 1):
            raise InputError(f"horizon must be 1 to {LONGEST_HORIZON} steps, not {horizon}")
        if not time_budget > 0:
            raise InputError(f"time_budget must be more than 0 seconds, not {time_budget}")
        self.sampled, self.model, self.horizon = sampled, model, int(horizon)
        self.restarts, self.time_budget, self.ends = restarts, time_budget, until is not None
        self.delays = sampled.driver_taps.whole[:m]
        self.stages = self.horizon + int(self.delays.max())
        self.levels = level_table(signals)
        self.own = None if cost is until is None else OwnCost.of(cost, until, signals)

        # These are by `names`.
        self.names = signals.outputs + inputs
        named = Spread.joined(model.output_spread, model.driver_spread[:m])
        self.scale = named.scale
        self.limits = ranges(limits, self.names, signals)
        self.usual = np.array([named.lower, named.upper])
        learned = not isinstance(model.equations, Physical)  # whose ranges only stand in for limits
        applies = learned | (np.isinf(self.limits) & (np.arange(p + m) >= p))
        self.trusted = _trusted(named, applies & (not explore))
        self.trusted_disturbances = _trusted(model.driver_spread[m:], learned and not explore)

        # The data's limits go on an output's own row, or on a copy where the user's are there.
        given = np.isfinite(self.limits[:, :p]).any(0)
        self._copied = np.flatnonzero(given & np.isfinite(self.trusted[0, :p]))
        self.own_rows = slice(p, p + (len(self.own.weights) if self.own else 0))
        first = self.own_rows.stop + len(self._copied)
        self.fences = np.where(np.isfinite(self.trusted[0, :p]), np.arange(p), -1)
        self.fences[self._copied] = np.arange(self.own_rows.stop, first)
        self.inputs, self.moves = slice(first, first + m), slice(first + m, first + 2 * m)
        self.columns = np.r_[:p, self.inputs]  # the row of each of `names`
        self.reach = amounts(rate_limits, inputs, np.full(m, np.inf), "rate limit") * sampled.dt
        smooth = np.array([name not in signals.levels for name in inputs])
        self.terms = self._terms(
            amounts(weights, self.names, self.scale**-2, "weight"),
            amounts(
                move_weights, inputs, smooth * _MOVE_WEIGHT / self.scale[p:] ** 2, "move weight"
            ),
        )

    def rows(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        """A stage's rows but the moves, from the state that it ends in and its drivers."""
        y = self.model.equations.output(ops, x, u, theta)
        own = [self.own.equations.output(ops, y, u, theta)] if self.own else []
        return ops.concat([y, *own, ops.take(y, self._copied), ops.take(u, range(len(self.reach)))])

    @cached_property
    def row_tape(self) -> Tape:
        return record(self.rows, self.model.sizes[:2], self.model.parameters)

    @cached_property
    def bends(self) -> Floats:
        return bends(self.sampled)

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
        fenced = np.flatnonzero(self.fences >= 0)
        limits[:, self.fences[fenced]] = self.trusted[:, fenced]
        terms[self.fences[fenced], STIFFNESS] = _BEYOND_DATA * largest[fenced]
        limits[:, self.inputs] = np.clip(self.trusted[:, p:], *self.limits[:, p:])
        limits[:, self.moves] = -self.reach, self.reach
        terms[self.inputs.start :, STIFFNESS] = np.tile(_HARD * largest[p:], 2)
        return terms


def _trusted(spread: Spread, applies: np.ndarray | bool) -> Floats:
    """(2, signals): how far a plan may go without leaving what the model knows."""
    return np.where(applies, spread.widened(), [[-np.inf], [np.inf]])
