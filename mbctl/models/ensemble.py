"""Several Fe-NODEs as one model."""

from collections.abc import Iterator

import numpy as np

from mbctl.kernel.ops import Ops, Vector
from mbctl.models.fenode import FeNode
from mbctl.system.equations import Equations


class Ensemble(Equations, frozen=True, kw_only=True, tag="ensemble"):
    """Members run side by side on the same drivers; the output is the mean of theirs.

    The state and the parameters are the members', end to end.
    """

    members: tuple[FeNode, ...]

    @property
    def states(self) -> int:
        return sum(member.states for member in self.members)

    @property
    def parameter_count(self) -> int:
        return sum(member.parameter_count for member in self.members)

    @property
    def linear(self) -> bool:
        return all(member.linear for member in self.members)

    def field(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        return ops.concat([m.field(own, x, u, theta) for m, own, x in self._parts(ops, x)])

    def step(self, ops: Ops, x: Vector, u: Vector, h: Vector, theta: Vector) -> Vector:
        return ops.concat([m.step(own, x, u, h, theta) for m, own, x in self._parts(ops, x)])

    def limited(self, ops: Ops, free: Vector, theta: Vector) -> Vector:
        return ops.concat([m.limited(own, x, theta) for m, own, x in self._parts(ops, free)])

    def output(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        first, *rest = (m.output(own, x, u, theta) for m, own, x in self._parts(ops, x))
        return sum(rest, first) * (1 / len(self.members))

    def _parts(self, ops: Ops, x: Vector) -> Iterator[tuple[FeNode, Ops, Vector]]:
        """Each member, operations that find its weights in theta, and its part of x."""
        state = offset = 0
        for member in self.members:
            yield member, ops.shifted(offset), ops.take(x, state + np.arange(member.states))
            state, offset = state + member.states, offset + member.parameter_count
