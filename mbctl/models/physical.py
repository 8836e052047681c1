"""Equations that a person wrote, traced once into a list of operations that a file can hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from mbctl.errors import InputError
from mbctl.kernel.ops import BINARY, UNARY, Ops, Vector
from mbctl.models.fenode import FeNode
from mbctl.system.equations import Equations, rk4

Node = float | tuple[str, tuple[int, ...]]
"""A constant, or an operation on earlier values. Values count from x, u and theta, then nodes."""


class Physical(Equations, frozen=True, kw_only=True, tag="physical"):
    """A field, or a map over one sample, with named states and parameters."""

    state_names: tuple[str, ...]
    parameter_names: tuple[str, ...]
    drivers: int
    nodes: tuple[Node, ...]
    changes: tuple[int, ...]  # the values that are the field, or the next state
    readings: tuple[int, ...]  # the values that are the outputs
    is_field: bool
    substeps: int = 1
    residual: FeNode | None = None  # added to the field; its weights follow the named parameters

    def __post_init__(self) -> None:
        for node in self.nodes:
            if isinstance(node, tuple) and node[0] not in UNARY + BINARY:
                raise InputError(f"unknown operation {node[0]!r}")

    @property
    def states(self) -> int:
        return len(self.state_names)

    @property
    def parameter_count(self) -> int:
        return len(self.parameter_names) + (self.residual.parameter_count if self.residual else 0)

    @property
    def written(self) -> bool:
        return True

    @property
    def continuous(self) -> bool:
        return self.is_field

    def field(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        written = self._replay(ops, self.changes, x, u, theta)
        return written + self._correction(ops, x, u, theta) if self.residual else written

    def step(self, ops: Ops, x: Vector, u: Vector, h: Vector, theta: Vector) -> Vector:
        if self.is_field:
            x = rk4(lambda state: self.field(ops, state, u, theta), x, h, self.substeps)
        else:
            written = self._replay(ops, self.changes, x, u, theta)
            x = written + h * self._correction(ops, x, u, theta) if self.residual else written
        return self.limited(ops, x, theta)

    def output(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        return self._replay(ops, self.readings, x, u, theta)

    def _correction(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        assert self.residual is not None
        return self.residual.field(ops.shifted(len(self.parameter_names)), x, u, theta)

    def _replay(self, ops: Ops, wanted: tuple[int, ...], *vectors: Vector) -> Vector:
        sizes = self.states, self.drivers, len(self.parameter_names)
        leaves = [(v, i) for v, size in zip(vectors, sizes, strict=True) for i in range(size)]
        needed = set(wanted)
        for index, node in reversed(list(enumerate(self.nodes, len(leaves)))):
            if index in needed and isinstance(node, tuple):
                needed.update(node[1])
        values = {}
        for index in sorted(needed):
            if index < len(leaves):
                values[index] = ops.take(leaves[index][0], [leaves[index][1]])
            elif isinstance(node := self.nodes[index - len(leaves)], tuple):
                values[index] = ops.apply(node[0], *(values[operand] for operand in node[1]))
            else:
                values[index] = ops.constant(node)
        return ops.concat([values[index] for index in wanted])


class Trace:
    """The operations that have been done on its symbols."""

    def __init__(self, leaves: int) -> None:
        self.leaves = leaves
        self.nodes: dict[Node, int] = {}

    def symbol(self, value: Any) -> Symbol:
        """`value` if it is a symbol already, else a constant."""
        return value if isinstance(value, Symbol) else self._add(float(value))

    def apply(self, name: str, *operands: Any) -> Symbol:
        return self._add((name, tuple(self.symbol(operand).index for operand in operands)))

    def _add(self, node: Node) -> Symbol:
        return Symbol(self, self.nodes.setdefault(node, self.leaves + len(self.nodes)))


_COMPOSED: dict[str, Callable[..., Any]] = {
    "negative": lambda a: -1.0 * a,
    "absolute": lambda a: np.maximum(a, -a),
    "square": lambda a: a * a,
    "less": lambda a, b: np.greater(b, a),
    "sign": lambda a: np.greater(a, 0.0) - np.less(a, 0.0),
    "tan": lambda a: np.sin(a) / np.cos(a),
    "clip": lambda a, low, high: np.minimum(np.maximum(a, low), high),
    "greater_equal": lambda a, b: 1.0 - np.less(a, b),
    "less_equal": lambda a, b: 1.0 - np.greater(a, b),
}


@dataclass(frozen=True, eq=False)
class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A number under tracing. It takes Python's arithmetic and NumPy's elementary functions."""

    trace: Trace
    index: int

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__  # `x += 1` passes out=x, and Python then rebinds x to the result
        if name in _COMPOSED:
            return _COMPOSED[name](*operands)
        if name not in UNARY + BINARY:
            known = ", ".join((*UNARY, *BINARY, *_COMPOSED))
            raise InputError(f"equations cannot use numpy.{name}; they can use {known}")
        if name == "power" and isinstance(operands[1], int) and 1 < operands[1] <= 4:
            return (
                operands[0] * operands[0] ** (operands[1] - 1) if operands[1] > 2 else self * self
            )
        return self.trace.apply(name, *operands)

    def clip(self, low: Any, high: Any, **options: Any) -> Any:
        return _COMPOSED["clip"](self, low, high)

    def __bool__(self) -> NoReturn:
        raise InputError(
            "equations cannot branch on a signal: use numpy.maximum, numpy.minimum, "
            "or multiply by a comparison such as (x > 0)"
        )

    def __float__(self) -> NoReturn:
        raise InputError("equations need NumPy's functions (numpy.sqrt), not those of `math`")
