"""A function along the horizon, linearised anew only where its point has moved.

From one sample to the next most of a plan stays put, so most stages can keep their tangent. The
error in a kept stage's value is of second order in the tolerance.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.controllers.bends import NUDGE
from mbctl.controllers.problem import Problem
from mbctl.kernel.jit import lean
from mbctl.kernel.machine import Tape, evaluate, new_registers

_BEND = 0.06  # the share by which a kept stage's Jacobian may be off
_LEAST = 0.01  # scales


def tolerances(problem: Problem) -> Floats:
    """How far each state and tap may move before a stage needs a new tangent."""
    model, arrivals, n = problem.model, problem.arrivals, problem.model.sizes[0]
    scale = np.concatenate([model.state_spread.scale, model.driver_spread.scale[arrivals.driver]])
    if problem.own:  # nothing says where a user's cost has its kinks
        return _LEAST * scale
    bends = np.zeros(len(scale))
    np.maximum.at(bends, np.r_[:n, n + arrivals.channels], problem.bends.max(0))
    return np.asarray(scale * np.clip(_BEND / (bends + 1e-9), _LEAST, NUDGE))


class Tangents(NamedTuple):
    points: Floats
    values: Floats
    jacobians: Floats

    @classmethod
    def sized(cls, tape: Tape, count: int) -> Tangents:
        shape = count, len(tape.results), tape.arguments
        return cls(np.full(shape[::2], np.nan), np.zeros(shape[:2]), np.zeros(shape))


class Lazy(NamedTuple):
    tape: Tape
    registers: Floats
    tolerance: Floats  # of each argument
    points: Floats  # by stage: write these, then `refresh`
    values: Floats
    kept: Tangents  # by slot
    fresh: Tangents
    stale: Ints

    @classmethod
    def of(cls, tape: Tape, count: int, slots: int, tolerance: Floats) -> Lazy:
        return cls(
            tape=tape,
            registers=new_registers(tape),
            tolerance=tolerance,
            points=np.zeros((count, tape.arguments)),
            values=np.zeros((count, len(tape.results))),
            kept=Tangents.sized(tape, slots),
            fresh=Tangents.sized(tape, count),
            stale=np.zeros(count, np.int64),
        )


@lean
def inherit(kept: Tangents, padded: Floats, slot: int, source: int) -> None:
    """Give a slot the tangent of another."""
    for j in range(kept.points.shape[1]):
        kept.points[slot, j] = kept.points[source, j]
    for i in range(kept.values.shape[1]):
        kept.values[slot, i] = kept.values[source, i]
        for j in range(kept.points.shape[1]):
            kept.jacobians[slot, i, j] = kept.jacobians[source, i, j]
        for j in range(padded.shape[2]):
            padded[slot, i, j] = padded[source, i, j]


@lean
def refresh(f: Lazy, slots: Ints, padded: Floats, columns: int) -> None:
    """Fill `values`, and keep the first `columns` of the Jacobians in `padded`, by slot."""
    points, kept, fresh = f.points, f.kept, f.fresh
    _, results, arguments = kept.jacobians.shape
    count = 0
    for k in range(len(points)):
        slot, near = max(slots[k], 0), True
        for j in range(arguments):
            near &= abs(points[k, j] - kept.points[slot, j]) <= f.tolerance[j]
        if near:
            for i in range(results):
                f.values[k, i] = kept.values[slot, i]
            for j in range(arguments):
                change = points[k, j] - kept.points[slot, j]
                for i in range(results):
                    f.values[k, i] += kept.jacobians[slot, i, j] * change
        else:
            for j in range(arguments):
                fresh.points[count, j] = kept.points[slot, j] = points[k, j]
            f.stale[count] = k
            count += 1
    evaluate(f.tape, f.registers, fresh.points[:count], fresh.values, fresh.jacobians)
    for each in range(count):
        k = max(f.stale[each], 0)
        slot = max(slots[k], 0)
        for i in range(results):
            f.values[k, i] = kept.values[slot, i] = fresh.values[each, i]
            for j in range(arguments):
                kept.jacobians[slot, i, j] = fresh.jacobians[each, i, j]
                if j < columns:
                    padded[slot, i, j] = fresh.jacobians[each, i, j]
