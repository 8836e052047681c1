"""The stage-wise quadratic programme of one Gauss-Newton step, and two ways to solve it.

A Riccati recursion on a guessed active set takes microseconds and nearly always settles at once.
Where it does not, the condensed problem goes to daqp.
"""

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.models.compiled.jit import kernel

_GUESSES = 12


class StageQp(NamedTuple):
    """States s[k + 1] = a[k] s[k] + b[k] move[k] + gap[k], from s[0] = 0.

    Each stage has rows r = value + (slopes s[k + 1], move[k]). The cost is the sum of
    weight (r - target)² + stiffness excess(r)², where excess is the distance outside lower and
    upper. The rows from `soft` on are hard limits, which their stiffness stands for in Riccati.
    """

    a: Floats
    b: Floats
    gap: Floats
    slopes: Floats
    value: Floats
    weight: Floats
    target: Floats
    lower: Floats
    upper: Floats
    stiffness: Floats
    soft: int
    side: Ints  # the active set: -1 below lower, 1 above upper. A guess on entry.
    states: Floats  # the solution
    moves: Floats
    rows: Floats
    gains: Floats  # move = gains (s, 1)

    @classmethod
    def sized(cls, stages: int, states: int, moves: int, soft: int, stiffness: Floats) -> "StageQp":
        def zeros(*shape: int) -> Floats:
            return np.zeros((stages, *shape))

        rows = len(stiffness)
        return cls(
            a=zeros(states, states),
            b=zeros(states, moves),
            gap=zeros(states),
            slopes=zeros(rows - moves, states),
            value=zeros(rows),
            weight=zeros(rows),
            target=zeros(rows),
            lower=zeros(rows),
            upper=zeros(rows),
            stiffness=stiffness,
            soft=soft,
            side=np.zeros((stages, rows), np.int64),
            states=np.zeros((stages + 1, states)),
            moves=zeros(moves),
            rows=zeros(rows),
            gains=zeros(moves, states + 1),
        )


@kernel
def solve_riccati(qp: StageQp) -> bool:
    """Solve, and say whether the active set settled."""
    stages, rows = qp.value.shape
    for _ in range(_GUESSES):
        _backward(qp)
        follow(qp, True)
        settled = True
        for k in range(stages):
            for r in range(rows):
                row, lower, upper = qp.rows[k, r], qp.lower[k, r], qp.upper[k, r]
                side = 1 if row > upper or lower == upper else -1 if row < lower else 0
                if side != qp.side[k, r]:
                    # A row that only grazes its limit costs the same on either side.
                    limit = upper if side + qp.side[k, r] > 0 else lower
                    grazes = (
                        side * qp.side[k, r] == 0 and qp.stiffness[r] * (row - limit) ** 2 < 1e-16
                    )
                    settled &= grazes
                    qp.side[k, r] = side
        if settled:
            return True
    return False


@kernel
def _row_cost(qp: StageQp, k: int, r: int) -> tuple[float, float]:
    """Half the curvature and half the slope of a row's cost, at its `value`."""
    curvature = qp.weight[k, r]
    slope = curvature * (qp.value[k, r] - qp.target[k, r])
    limit = qp.upper[k, r] if qp.side[k, r] > 0 else qp.lower[k, r]
    if qp.side[k, r] != 0 and np.isfinite(limit):
        return curvature + qp.stiffness[r], slope + qp.stiffness[r] * (qp.value[k, r] - limit)
    return curvature, slope


@kernel
def _backward(qp: StageQp) -> None:
    stages, n, m = qp.b.shape
    size = m + n + 1
    to_go = np.zeros((n, n + 1))  # the cost from s[k + 1] on: curvature, then slope
    dynamics, product = np.empty((n, size)), np.empty((n, size))
    joint = np.empty((m + n, size))  # the same in (move, s[k])
    for k in range(stages - 1, -1, -1):
        for r in range(qp.slopes.shape[1]):
            curvature, slope = _row_cost(qp, k, r)
            for i in range(n if curvature else 0):
                if qp.slopes[k, r, i] != 0.0:
                    for j in range(n):
                        to_go[i, j] += curvature * qp.slopes[k, r, i] * qp.slopes[k, r, j]
                    to_go[i, n] += slope * qp.slopes[k, r, i]
        for i in range(n):
            for j in range(m):
                dynamics[i, j] = qp.b[k, i, j]
            for j in range(n):
                dynamics[i, m + j] = qp.a[k, i, j]
            dynamics[i, m + n] = qp.gap[k, i]
        for i in range(n):
            for j in range(size):
                total = to_go[i, n] if j == m + n else 0.0
                for inner in range(n):
                    total += to_go[i, inner] * dynamics[inner, j]
                product[i, j] = total
        for i in range(m + n):
            for j in range(i, size):
                total = 0.0
                for inner in range(n):
                    total += dynamics[inner, i] * product[inner, j]
                joint[i, j] = total
        for i in range(m):  # eliminate the moves, in the upper triangle
            curvature, slope = _row_cost(qp, k, qp.slopes.shape[1] + i)
            joint[i, i] += curvature
            joint[i, m + n] += slope
            for later in range(i + 1, m + n):
                factor = joint[i, later] / joint[i, i]
                for j in range(later, size):
                    joint[later, j] -= factor * joint[i, j]
        for i in range(m - 1, -1, -1):
            for j in range(n + 1):
                total = joint[i, m + j]
                for later in range(i + 1, m):
                    total += joint[i, later] * qp.gains[k, later, j]
                qp.gains[k, i, j] = -total / joint[i, i]
        for i in range(n):
            for j in range(n + 1):
                to_go[i, j] = joint[m + min(i, j), m + max(i, j)]


@kernel
def follow(qp: StageQp, feedback: bool) -> None:
    """Fill in `states` and `rows`, from `gains` with `feedback` and else from `moves`."""
    stages, n, m = qp.b.shape
    first_move = qp.slopes.shape[1]
    for k in range(stages):
        for i in range(m):
            if feedback:
                total = qp.gains[k, i, n]
                for j in range(n):
                    total += qp.gains[k, i, j] * qp.states[k, j]
                qp.moves[k, i] = total
            qp.rows[k, first_move + i] = qp.value[k, first_move + i] + qp.moves[k, i]
        for i in range(n):
            total = qp.gap[k, i]
            for j in range(n):
                total += qp.a[k, i, j] * qp.states[k, j]
            for j in range(m):
                total += qp.b[k, i, j] * qp.moves[k, j]
            qp.states[k + 1, i] = total
        for r in range(first_move):
            total = qp.value[k, r]
            for j in range(n):
                total += qp.slopes[k, r, j] * qp.states[k + 1, j]
            qp.rows[k, r] = total


def solve_condensed(qp: StageQp) -> bool:
    """Solve with daqp, in the moves and one slack for each soft limit. Say whether it worked."""
    import daqp

    stages, n, m = qp.b.shape
    count = stages * m
    state = np.zeros((n, count + 1))  # affine in the moves
    rows = np.zeros((*qp.value.shape, count + 1))
    with np.errstate(all="ignore"):
        for k in range(stages):
            state = qp.a[k] @ state
            state[:, k * m : (k + 1) * m] += qp.b[k]
            state[:, -1] += qp.gap[k]
            rows[k, :-m] = qp.slopes[k] @ state
            rows[k, -m:, k * m : (k + 1) * m] = np.eye(m)
        slopes, value = rows[..., :-1], qp.value + rows[..., -1]
        weighted = (slopes * qp.weight[..., None]).reshape(-1, count)
        curvature = weighted.T @ slopes.reshape(-1, count)
        gradient = weighted.T @ (value - qp.target).ravel()
    if not (np.isfinite(curvature).all() and np.isfinite(gradient).all()):
        return False

    limited = np.isfinite(qp.lower) | np.isfinite(qp.upper)
    kinds = np.nonzero(limited)[1]
    slack = np.diag(qp.stiffness[kinds] ** -0.5)[:, kinds < qp.soft]
    unit = np.diag(curvature) ** -0.5  # daqp's tolerances are absolute
    hessian = np.eye(count + slack.shape[1])
    hessian[:count, :count] = curvature * unit * unit[:, None]
    constraints = np.hstack([slopes[limited] * unit, slack])
    length = np.maximum(np.linalg.norm(constraints, axis=1), 1e-300)
    solution, _, flag, info = daqp.solve(
        hessian,
        np.concatenate([gradient * unit, np.zeros(slack.shape[1])]),
        constraints / length[:, None],
        np.minimum((qp.upper - value)[limited] / length, 1e30),
        np.maximum((qp.lower - value)[limited] / length, -1e30),
        np.zeros(len(length), np.intc),
        primal_tol=1e-9,
    )
    if flag < 1:
        return False
    qp.moves[:] = (solution[:count] * unit).reshape(stages, m)
    qp.side[limited] = np.sign(info["lam"])
    follow(qp, False)
    return True
