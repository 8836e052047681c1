"""Linear paths from drivers to outputs, as sparse state equations."""

import functools

import numpy as np

from mbctl.arrays import Ints
from mbctl.kernel.ops import Ops, Vector
from mbctl.system.equations import Equations, rk4

Entries = tuple[tuple[int, int], ...]
"""The (row, column) of each entry of a sparse matrix. Every row has at least one."""


class Paths(Equations, frozen=True, kw_only=True, tag="paths"):
    """x' = F z and y = H z, where z = ((x, u) - centre, 1). theta is F's entries, then H's.

    The first states are the outputs, in physical units, less any feed-through. The rest belong to
    the paths, each of which has a channel of its own. A step costs as much as there are entries,
    which is a few for each state. `paths_model` makes the entries from transfer functions.
    """

    centre: tuple[float, ...]  # of the states, then the channels
    field_entries: Entries
    output_entries: Entries
    integrators: tuple[int, ...] = ()
    substeps: int = 1
    written: bool = False

    @property
    def states(self) -> int:
        return _row_count(self.field_entries)

    @property
    def parameter_count(self) -> int:
        return len(self.field_entries) + len(self.output_entries)

    @property
    def linear(self) -> bool:
        return True

    @property
    def loaded_states(self) -> tuple[int, ...]:
        return tuple(range(_row_count(self.output_entries)))

    def field(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        values = ops.take(theta, range(len(self.field_entries)))
        return self._times(ops, self.field_entries, values, x, u)

    def step(self, ops: Ops, x: Vector, u: Vector, h: Vector, theta: Vector) -> Vector:
        values = ops.take(theta, range(len(self.field_entries)))
        field = functools.partial(self._times, ops, self.field_entries, values, u=u)
        return rk4(field, x, h, self.substeps)

    def output(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        values = ops.take(theta, range(len(self.field_entries), self.parameter_count))
        return self._times(ops, self.output_entries, values, x, u)

    def _times(self, ops: Ops, entries: Entries, values: Vector, x: Vector, u: Vector) -> Vector:
        """The matrix with these `values` at its `entries`, times z."""
        z = ops.concat([ops.concat([x, u]) - ops.constant(self.centre), ops.constant(1.0)])
        columns, additions, totals = _recipe(entries)
        terms = values * ops.take(z, columns)
        for left, right, kept in additions:
            terms = ops.concat(
                [ops.take(terms, left) + ops.take(terms, right), ops.take(terms, kept)]
            )
        return ops.take(terms, totals)


def _row_count(entries: Entries) -> int:
    return len({row for row, _ in entries})


@functools.lru_cache(16)
def _recipe(entries: Entries) -> tuple[Ints, list[tuple[Ints, Ints, Ints]], Ints]:
    """How to sum each row's terms by adding vectors, two terms of a row at a time.

    Returns the entries' columns; for each round, the terms that are added and those that wait; and
    where each row's total ends up.
    """
    rows, columns = np.array(entries).T
    additions = []
    while len(rows) > len(set(rows)):
        order = np.argsort(rows, kind="stable")
        rank = np.arange(len(rows)) - rows[order].searchsorted(rows[order])
        seconds = np.flatnonzero(rank % 2)
        left, right = order[seconds - 1], order[seconds]
        kept = np.setdiff1d(order, np.r_[left, right])
        additions.append((left, right, kept))
        rows = rows[np.r_[left, kept]]
    return columns, additions, np.argsort(rows)
