"""Fe-NODE: a neural ODE on polynomial features of the state and the drivers."""

import functools
import math
from itertools import chain, combinations_with_replacement, groupby
from typing import Literal

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.kernel.ops import Ops, Vector
from mbctl.system.equations import Equations, rk4

Term = tuple[int, ...]
"""A monomial, as its variables in rising order: (0, 0, 2) is z0² z2."""


def feature_count(variables: int, degree: int) -> int:
    """The number of monomials up to `degree`, the constant included."""
    return math.comb(variables + degree, degree)


@functools.lru_cache(64)
def all_terms(variables: int, degree: int) -> tuple[Term, ...]:
    """Every monomial up to `degree`, in order of degree."""
    levels = (combinations_with_replacement(range(variables), d) for d in range(degree + 1))
    return tuple(chain.from_iterable(levels))


@functools.lru_cache(64)
def _recipe(terms: tuple[Term, ...], variables: int) -> tuple[list[Ints], list[int]]:
    """How to build `terms` a degree at a time, each as one of the degree below times a variable."""
    needed = {term[:end] for term in terms for end in range(2, len(term) + 1)}
    order = [*all_terms(variables, 1), *sorted(needed, key=lambda term: (len(term), term))]
    place = {term: i for i, term in enumerate(order)}
    levels = [
        np.array([(place[term[:-1]], place[term[-1:]]) for term in level]).T
        for _, level in groupby(order[1 + variables :], len)
    ]
    return levels, [place[term] for term in terms]


def monomials(ops: Ops, z: Vector, variables: int, terms: tuple[Term, ...]) -> Vector:
    """The value of each of `terms` at z."""
    levels, wanted = _recipe(terms, variables)
    built = ops.concat([ops.constant(1.0), z])
    for lower, last in levels:
        built = ops.concat([built, ops.take(built, lower) * ops.take(built, last)])
    return ops.take(built, wanted)


class FeNode(Equations, frozen=True, kw_only=True, tag="fe-node"):
    """x' = rate * W [features, network(features)], features = monomials(((x, u) - centre) / scale).

    The first states are the outputs, in physical units, less any feed-through. The rest are hidden.
    A state that would pass its limit stops there, and what it overshot by acts on the other states
    through learned weights: an overflowing tank fills the next, a speed limit holds back the angle.
    """

    outputs: int
    centre: tuple[float, ...]  # of the states, then the drivers
    scale: tuple[float, ...]
    rate: tuple[float, ...]  # the typical size of each state's derivative
    degree: int = 1  # every monomial up to this degree is a feature
    extra_terms: tuple[Term, ...] = ()  # and so are these higher ones
    hidden: tuple[int, ...] = ()  # units in each layer of the network
    network_degree: int = 1  # the network sees the features up to this degree
    activation: Literal["step", "kink"] = "step"  # smooth forms of sign(s) and of |s|
    feedthrough: bool = False
    integrators: tuple[int, ...] = ()
    spill_degree: int = 1  # of the weights through which an overshoot acts, in the state
    substeps: int = 1

    @property
    def states(self) -> int:
        return len(self.rate)

    @property
    def drivers(self) -> int:
        return len(self.centre) - self.states

    @property
    def linear(self) -> bool:
        return self.degree == 1 and not (self.extra_terms or self.hidden or self.limits)

    @property
    def terms(self) -> tuple[Term, ...]:
        return all_terms(len(self.centre), self.degree) + self.extra_terms

    @property
    def blocks(self) -> dict[str, tuple[int, int, int]]:
        """The offset, rows and columns of each weight matrix in theta."""
        variables = len(self.centre)
        shapes = {}
        width = feature_count(variables, self.network_degree)
        for layer, units in enumerate(self.hidden):
            shapes[f"layer{layer}"] = units, width
            width = units + 1
        features = feature_count(variables, self.degree) + len(self.extra_terms)
        shapes["readout"] = self.states, features + sum(self.hidden[-1:])
        if self.feedthrough:
            shapes["feedthrough"] = self.outputs, self.drivers
        if self.limits:
            terms = feature_count(self.states + 1, self.spill_degree)
            shapes["spill"] = self.states, len(self.limits) * terms
        blocks, offset = {}, 0
        for name, (rows, columns) in shapes.items():
            blocks[name] = offset, rows, columns
            offset += rows * columns
        return blocks

    @property
    def parameter_count(self) -> int:
        return sum(rows * columns for _, rows, columns in self.blocks.values())

    def weights(self, theta: Floats) -> dict[str, Floats]:
        """Each weight matrix, as a view of theta."""
        return {
            name: theta[offset : offset + rows * columns].reshape(rows, columns)
            for name, (offset, rows, columns) in self.blocks.items()
        }

    def features(self, ops: Ops, xu: Vector) -> Vector:
        seen = 1 / np.array(self.scale)
        seen[list(self.integrators)] = 0.0
        z = (xu - ops.constant(self.centre)) * ops.constant(seen)
        return monomials(ops, z, len(self.centre), self.terms)

    def field(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        variables = len(self.centre)
        terms = self.features(ops, ops.concat([x, u]))
        if self.hidden:
            units = ops.take(terms, range(feature_count(variables, self.network_degree)))
            for layer in range(len(self.hidden)):
                below = ops.concat([ops.constant(1.0), units]) if layer else units
                sums = self._product(ops, f"layer{layer}", below, theta)
                units = ops.squash(sums) * sums if self.activation == "kink" else ops.squash(sums)
            terms = ops.concat([terms, units])
        return self._product(ops, "readout", terms, theta) * ops.constant(self.rate)

    def step(self, ops: Ops, x: Vector, u: Vector, h: Vector, theta: Vector) -> Vector:
        return self.limited(ops, self.integrate(ops, x, u, h, theta), theta)

    def integrate(self, ops: Ops, x: Vector, u: Vector, h: Vector, theta: Vector) -> Vector:
        """Where the field alone takes the state, with no limit."""
        return rk4(lambda state: self.field(ops, state, u, theta), x, h, self.substeps)

    def limited(self, ops: Ops, free: Vector, theta: Vector) -> Vector:
        if not self.limits:
            return free
        spill = self._product(ops, "spill", self.spill_features(ops, free), theta)
        return self._clipped(ops, free + spill * ops.constant(self.scale[: self.states]))

    def spill_features(self, ops: Ops, free: Vector) -> Vector:
        """For each limit, its overshoot times the monomials of the state and that overshoot."""
        states, terms = slice(self.states), all_terms(self.states + 1, self.spill_degree)
        clipped = self._clipped(ops, free)
        overshoots = (free - clipped) * ops.constant(1 / np.array(self.scale[states]))
        z = self._scaled(ops, clipped, states)
        overs = [ops.take(overshoots, [state]) for state, _, _ in self.limits]
        return ops.concat(
            [over * monomials(ops, ops.concat([z, over]), self.states + 1, terms) for over in overs]
        )

    def output(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        y = ops.take(x, range(self.outputs))
        if not self.feedthrough:
            return y
        direct = self._product(
            ops, "feedthrough", self._scaled(ops, u, slice(self.states, None)), theta
        )
        return y + direct * ops.constant(self.scale[: self.outputs])

    def _scaled(self, ops: Ops, v: Vector, which: slice) -> Vector:
        return (v - ops.constant(self.centre[which])) * ops.constant(
            1 / np.array(self.scale[which])
        )

    def _product(self, ops: Ops, block: str, v: Vector, theta: Vector) -> Vector:
        offset, rows, _ = self.blocks[block]
        return ops.product(theta, offset, rows, v)
