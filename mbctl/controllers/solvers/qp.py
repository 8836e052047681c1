"""The stage-wise quadratic programme of one Gauss-Newton step.

Every limit is a stiff penalty, so the cost is piecewise quadratic. A Riccati recursion minimises
the piece that a guessed active set picks, and nearly always the guess from the last sample is
right. Where new guesses do not settle, exact line searches make them converge.

Rows of matrices are padded to whole `Lanes`. Their columns are the state s, a 1, and the moves.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.controllers.problem import LOWER, PRICE, STIFFNESS, TARGET, UPPER, WEIGHT
from mbctl.controllers.situation import excess
from mbctl.kernel.jit import lean
from mbctl.kernel.lanes import LANES, load, splat, store
from mbctl.kernel.matrices import dot, padded

_GUESSES = 5  # that are taken in full


class Point(NamedTuple):
    states: Floats  # (stages + 1, width)
    rows: Floats  # (stages, rows)
    final: Floats  # (1, states): the residuals of the terminal cost


class StageQp(NamedTuple):
    """s[k + 1] = dynamics[k] (s[k], 1, move[k]) from s[0] = 0, with the rows
    value[k] + (jacobians[k] s[k + 1], move[k]) priced by `terms`, and |final (s[-1], 1)|² last.

    `dynamics` and `jacobians` keep stage k at `slots[k]`, so that a shift moves no matrix.
    """

    slots: Ints
    dynamics: Floats
    jacobians: Floats
    final: Floats
    value: Floats
    terms: Floats
    side: Ints  # the active set: -1 below, 1 above. A guess on entry.
    to_go: Floats  # row k + 1: half the cost's curvature and slope in s[k + 1], stage k's rows too
    product: Floats
    unit: Floats  # picks the column of the 1
    newton: Point
    solution: Point

    @classmethod
    def sized(cls, terms: Floats, value: Floats, states: int, moves: int) -> StageQp:
        stages, rows = value.shape
        width = padded(states + 1 + moves)

        def point() -> Point:
            return Point(np.zeros((stages + 1, width)), np.zeros_like(value), np.zeros((1, states)))

        return cls(
            slots=np.arange(stages + 1),
            dynamics=np.zeros((stages + 1, states, width)),
            jacobians=np.zeros((stages + 1, rows - moves, width)),
            final=np.zeros((states, width)),
            value=value,
            terms=terms,
            side=np.zeros((stages, rows), np.int64),
            to_go=np.zeros((stages + 1, states + 1 + moves, width)),
            product=np.zeros((states, width)),
            unit=np.eye(width)[states],
            newton=point(),
            solution=point(),
        )


@lean
def solve(qp: StageQp) -> bool:
    """Fill in `solution`, and say whether it is exact. If not, it is as far as the search came."""
    stages, rows = qp.value.shape
    old, new, terms = qp.solution, qp.newton, qp.terms
    for guess in range(50 + 4 * stages):
        _backward(qp)
        _forward(qp, old if guess < _GUESSES else new)
        if guess >= _GUESSES:
            length = _best_length(terms, old, new)
            _blend(old.states, new.states, length)
            _blend(old.rows, new.rows, length)
            _blend(old.final, new.final, length)
        settled = True
        for k in range(stages):
            for r in range(rows):
                row, lower, upper = old.rows[k, r], terms[k, r, LOWER], terms[k, r, UPPER]
                side = 1 if row > upper or lower == upper else -1 if row < lower else 0
                if side != qp.side[k, r]:
                    # A row that only grazes its limit costs the same on either side.
                    limit = upper if side + qp.side[k, r] > 0 else lower
                    cost = terms[k, r, STIFFNESS] * (row - limit) ** 2
                    settled &= side * qp.side[k, r] == 0 and cost < 1e-18
                    qp.side[k, r] = side
        if settled:
            return True
    return False


@lean
def _blend(old: Floats, new: Floats, length: float) -> None:
    for k in range(len(old)):
        for j in range(old.shape[1]):
            old[k, j] += length * (new[k, j] - old[k, j])


@lean
def _best_length(terms: Floats, old: Point, new: Point) -> float:
    """Where the cost is least between two points: the root of its piecewise linear slope."""
    length, short, long = 1.0, 0.0, 1.0
    for _ in range(50):
        slope = curvature = 0.0
        for i in range(old.final.shape[1]):
            change = new.final[0, i] - old.final[0, i]
            slope += change * (old.final[0, i] + length * change)
            curvature += change * change
        for k in range(len(old.rows)):
            for r in range(old.rows.shape[1]):
                change = new.rows[k, r] - old.rows[k, r]
                row = old.rows[k, r] + length * change
                outside = excess(terms, k, r, row)
                stiffness = terms[k, r, STIFFNESS] if outside else 0.0
                pull = terms[k, r, WEIGHT] * (row - terms[k, r, TARGET]) + terms[k, r, PRICE] / 2
                slope += change * (pull + stiffness * outside)
                curvature += change * change * (terms[k, r, WEIGHT] + stiffness)
        short, long = (short, length) if slope > 0 else (length, long)
        if not abs(slope) > 1e-12 * curvature * length or short == long:
            break
        length -= slope / curvature
        if not short < length < long:
            length = (short + long) / 2
    return length


@lean
def _piece(terms: Floats, side: Ints, value: Floats, k: int, r: int) -> tuple[float, float]:
    """Half the curvature and half the slope of a row's cost, at its `value`."""
    curvature = terms[k, r, WEIGHT]
    slope = curvature * (value[k, r] - terms[k, r, TARGET]) + terms[k, r, PRICE] / 2
    if side[k, r]:
        limit, stiffness = terms[k, r, UPPER if side[k, r] > 0 else LOWER], terms[k, r, STIFFNESS]
        if np.isfinite(limit):
            return curvature + stiffness, slope + stiffness * (value[k, r] - limit)
    return curvature, slope


@lean
def _backward(qp: StageQp) -> None:
    to_go, dynamics, jacobians, product, unit = (
        qp.to_go,
        qp.dynamics,
        qp.jacobians,
        qp.product,
        qp.unit,
    )
    stages, size, n, rows = len(qp.value), to_go.shape[1], len(product), jacobians.shape[1]
    blocks = len(unit) // LANES
    for i in range(n):
        for b in range(blocks):
            row = splat(0.0)
            for j in range(n):
                row = row + splat(qp.final[j, i]) * load(qp.final, j * blocks + b)
            store(to_go, (stages * size + i) * blocks + b, row)
    for k in range(stages - 1, -1, -1):
        slot = max(qp.slots[k], 0)  # spares numba's check for negative indices
        for r in range(rows):
            curvature, slope = _piece(qp.terms, qp.side, qp.value, k, r)
            for b in range(blocks if curvature or slope else 0):
                row = splat(curvature) * load(jacobians, (slot * rows + r) * blocks + b)
                row = row + splat(slope) * load(unit, b)
                for i in range(n):
                    at = ((k + 1) * size + i) * blocks + b
                    store(to_go, at, load(to_go, at) + splat(jacobians[slot, r, i]) * row)
        for b in range(blocks):
            for i in range(n):
                row = splat(to_go[k + 1, i, n]) * load(unit, b)
                for j in range(n):  # one triangle only, or rounding grows on an unstable plant
                    entry = splat(to_go[k + 1, min(i, j), max(i, j)])
                    row = row + entry * load(dynamics, (slot * n + j) * blocks + b)
                store(product, i * blocks + b, row)
            for i in range(size):
                row = splat(0.0)
                for j in range(n):
                    row = row + splat(dynamics[slot, j, i]) * load(product, j * blocks + b)
                store(to_go, (k * size + i) * blocks + b, row)
        for move in range(size - 1, n, -1):  # eliminate the moves; their rows become the feedback
            curvature, slope = _piece(qp.terms, qp.side, qp.value, k, rows + move - n - 1)
            to_go[k, move, move] += curvature
            to_go[k, move, n] += slope
            inverse = 1 / to_go[k, move, move]
            for b in range(blocks):
                pivot = load(to_go, (k * size + move) * blocks + b) * splat(inverse)
                for i in range(move):
                    at = (k * size + i) * blocks + b
                    store(to_go, at, load(to_go, at) - splat(to_go[k, move, i]) * pivot)


@lean
def _forward(qp: StageQp, point: Point) -> None:
    to_go, z = qp.to_go, point.states
    stages, size, n, rows = len(qp.value), to_go.shape[1], len(qp.product), qp.jacobians.shape[1]
    blocks = len(qp.unit) // LANES
    for k in range(stages + 1):
        for b in range(blocks):
            store(z, k * blocks + b, load(qp.unit, b))
    for k in range(stages):
        for move in range(n + 1, size):
            z[k, move] = -dot(to_go, k * size + move, z, k) / to_go[k, move, move]
            point.rows[k, rows + move - n - 1] = qp.value[k, rows + move - n - 1] + z[k, move]
        for i in range(n):
            z[k + 1, i] = dot(qp.dynamics, qp.slots[k] * n + i, z, k)
    for k in range(stages):
        for r in range(rows):
            change = dot(qp.jacobians, qp.slots[k] * rows + r, z, k + 1)
            point.rows[k, r] = qp.value[k, r] + change
    for i in range(n):
        point.final[0, i] = dot(qp.final, i, z, stages)
