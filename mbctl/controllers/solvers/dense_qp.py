"""The quadratic programme of one Gauss-Newton step, condensed to the inputs alone.

The states are eliminated by the chain rule, which leaves a dense programme for daqp. Its cost does
not grow with the number of states, and a tap may read any earlier stage of the plan.
"""

from __future__ import annotations

from typing import NamedTuple

import daqp
import numpy as np

from mbctl.arrays import Bools, Floats, Ints
from mbctl.controllers.problem import LOWER, PRICE, STIFFNESS, TARGET, UPPER, WEIGHT, Problem
from mbctl.controllers.situation import Situation
from mbctl.kernel.jit import bound, lean

_FEWEST_KNOTS = 8
_ACTIVE, _AT_LOWER, _SOFT = 1, 2, 8  # daqp's flags on a constraint
_NEGLIGIBLE = 1e-12  # curvature, against 1 along each unknown


class Knots(NamedTuple):
    """The unknowns: each is the change of one input at one stage, against a given plan.

    Every stage at which an input is free has one, unless that makes more than `most`. Then they
    thin out along the horizon, and the change between two is linear.
    """

    stage: Ints
    input: Ints
    shapes: Floats  # (stages, inputs, knots): how each changes the plan

    @classmethod
    def of(cls, problem: Problem, most: int) -> Knots:
        stages, m = problem.stages, len(problem.reach)
        free = stages - problem.arrivals.latest
        each = stages if free.sum() <= most else max(most // m, _FEWEST_KNOTS)
        places, shapes = [], []
        for j, (first, length) in enumerate(zip(problem.delays, free, strict=True)):
            count = min(length, each)
            skipped = np.round((length - count) * np.linspace(0, 1, count) ** 4).astype(np.int64)
            knots = first + np.arange(count) + skipped
            for stage, unit in zip(knots, np.eye(count), strict=True):
                places.append((stage, j))
                shapes.append(np.interp(np.arange(stages), knots, unit, left=0))
        at, inputs = np.array(places).T
        return cls(at, inputs, np.transpose(shapes)[:, None] * (inputs == np.arange(m)[:, None]))

    def movable(self, problem: Problem, situation: Situation) -> Bools:
        """Which knots are free at this sample: not those of an input that is held."""
        rows = problem.moves.start + self.input
        lower, upper = (situation.terms[self.stage, rows, side] for side in (LOWER, UPPER))
        return np.asarray(lower < upper)


class Sensitivities(NamedTuple):
    """Jacobians in the knots."""

    rows: Floats  # (stages, rows, knots)
    onward: Floats  # (states, knots): of the step that the state would take after the last stage

    @classmethod
    def of(
        cls, problem: Problem, situation: Situation, knots: Knots, steps: Floats, rows: Floats
    ) -> Sensitivities:
        """From each stage's Jacobians in (state, taps). `steps` has the further step too."""
        stages, m, count = knots.shapes.shape
        n, positions = steps.shape[1], problem.arrivals.positions(stages)
        shapes = np.vstack([knots.shapes.reshape(-1, count), np.zeros(count)])
        positions = np.minimum(positions, stages * m)  # No knot changes what is known.
        found, state = np.empty((stages, problem.moves.stop, count)), np.zeros((n, count))
        fraction, newer = situation.fraction[:, None], shapes[positions[0]]
        for k in range(stages + 1):
            older, newer, before = newer, shapes[positions[k + 1]], state
            move = newer - older
            state = steps[k] @ np.concatenate([state, newer - fraction * move])
            if k < stages:
                found[k, :-m], found[k, -m:] = rows[k] @ np.concatenate([state, newer]), move[:m]
        return cls(found, state - before)


class DenseQp:
    """It is factorised for the weights, the terminal cost and the held inputs of this sample.

    Limits on inputs and rates are constraints, and those on outputs are daqp's soft constraints.
    """

    def __init__(
        self, problem: Problem, situation: Situation, knots: Knots, jacobians: Sensitivities
    ) -> None:
        terms, (stages, rows, count) = situation.terms, jacobians.rows.shape
        self._terms, self._terminal = terms.reshape(stages * rows, -1), situation.terminal
        self._flat, self._free = (
            jacobians.rows.reshape(-1, count),
            knots.movable(problem, situation),
        )
        self._last = np.vstack([jacobians.onward, jacobians.rows[-1, : problem.inputs.stop]])
        self._gradient = bound(_gradient, self._terms, self._flat, then=(np.zeros(1),) * 2)

        weighed = self._terms[:, WEIGHT] > 0
        roots = np.sqrt(self._terms[weighed, WEIGHT, None])
        errors = np.vstack([roots * self._flat[weighed], self._terminal @ self._last])[
            :, self._free
        ]
        hessian = errors.T @ errors
        self._unit = np.diag(hessian) ** -0.5  # daqp's tolerances are absolute.
        hessian = hessian * self._unit * self._unit[:, None] + _NEGLIGIBLE * np.eye(len(hessian))

        # An input's limits at its knots are plain bounds, which daqp takes first.
        places, inputs = (rows * knots.stage + knots.input)[self._free], knots.input[self._free]
        rates = (places + problem.moves.start)[np.isfinite(problem.reach[inputs])]
        outputs = np.flatnonzero(np.isfinite(problem.limits[:, : problem.own_rows.start]).any(0))
        general = np.r_[rates, (rows * np.arange(stages)[:, None] + outputs).ravel()]
        matrix = self._flat[general][:, self._free] * self._unit
        sizes = np.linalg.norm(matrix, axis=1)
        moved = self._terms[general, STIFFNESS] * sizes**2 > _NEGLIGIBLE  # Dead time shields some.
        self._limited = np.r_[places + problem.inputs.start, general[moved]]
        self._sizes = np.r_[self._unit, sizes[moved]]
        self._kinds = np.where(self._limited % rows < problem.inputs.start, _SOFT, 0).astype(
            np.intc
        )
        has_next = np.isin(self._limited + rows, self._limited)
        self._successors = self._limited + rows * has_next

        self._solver = None
        if len(hessian) and np.isfinite(hessian).all():
            self._solver, wide = daqp.Model(), np.ones(len(self._sizes))
            matrix = np.ascontiguousarray(matrix[moved] / sizes[moved, None])
            self._solver.setup(hessian, 0 * self._unit, matrix, wide, -wide, self._kinds.copy())
            give = 1 / (self._terms[self._limited, STIFFNESS] * self._sizes**2)
            self._solver.soft_weights(rho_l=give, rho_u=give)

    def shift(self, active: Ints) -> None:
        """Move an active set on by a sample."""
        active[self._limited] = active[self._successors]

    def solve(self, rows: Floats, onward: Floats, active: Ints) -> tuple[Floats, bool]:
        """The knots' best changes to a plan with these `rows`, and whether they were found.

        `onward` is the step that its state would take after the last stage. `active` is a guess of
        the active set, flat by stage and row, which is replaced by the true one. If daqp fails, the
        changes are those of steepest descent.
        """
        step, flat = np.zeros(len(self._free)), rows.reshape(-1)
        if self._solver is None:
            return step, not self._free.any()
        errors = (flat - self._terms[:, TARGET])[-rows.shape[1] :]
        last = np.concatenate([onward, errors])[: len(self._last)]
        gradient = self._terminal @ last @ self._terminal @ self._last
        self._gradient(flat, gradient)
        lower, upper = (
            (self._terms[self._limited, side] - flat[self._limited]) / self._sizes
            for side in (LOWER, UPPER)
        )
        pull, guess = gradient[self._free] * self._unit, active[self._limited]
        active[:] = 0
        for sense in (self._kinds | guess, self._kinds):  # A guess may hold dependent constraints.
            self._solver.update(f=pull, bupper=upper, blower=lower, sense=sense.astype(np.intc))
            found, _, flag, details = self._solver.solve()
            if flag > 0:
                multipliers = details["lam"]
                active[self._limited] = _ACTIVE * (multipliers != 0) + _AT_LOWER * (multipliers < 0)
                break
        step[self._free] = (found if flag > 0 else -pull) * self._unit
        return step, flag > 0


@lean
def _gradient(terms: Floats, jacobian: Floats, rows: Floats, total: Floats) -> None:
    """Add half the gradient of the rows' cost, without that of their limits."""
    for r in range(len(rows)):
        pull = terms[r, WEIGHT] * (rows[r] - terms[r, TARGET]) + terms[r, PRICE] / 2
        for j in range(len(total) if pull else 0):
            total[j] += pull * jacobian[r, j]
