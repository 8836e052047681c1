"""Recording a function of `Ops` vectors as a `Tape`, with its reverse-mode derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mbctl.arrays import Floats, Ints
from mbctl.kernel.machine import Op, Tape
from mbctl.kernel.ops import NUMPY, TINY, Ops, Positions, Vector

_NONE = np.zeros(0, np.int64)


def record(
    function: Callable[..., Vector], sizes: Sequence[int], parameters: Floats | None = None
) -> Tape:
    """Record `function(ops, *vectors, parameters)`, given the size of each vector.

    The tape's arguments are the vectors, end to end. It serves any values of the parameters:
    `tape._replace(parameters=...)`.
    """
    parameters = np.zeros(0) if parameters is None else np.array(parameters, float)
    recorder = _Recorder(len(parameters))
    vectors = [recorder.allocate(size) for size in sizes]
    results = function(recorder.ops, *vectors, _PARAMETERS)
    return recorder.finish(results, sum(sizes), parameters)


def _operator(name: str, *, swapped: bool = False) -> Callable[[Registers, Any], Registers]:
    def method(self: Registers, other: Any) -> Registers:
        return self.recorder.apply(name, *((other, self) if swapped else (self, other)))

    return method


@dataclass(frozen=True, eq=False)
class Registers:
    """A vector under recording: the registers that will hold its elements."""

    recorder: _Recorder
    rows: Ints

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __pow__ = _operator("power")
    __array_ufunc__ = None  # NumPy's scalars then defer to the operators above

    def __neg__(self) -> Registers:
        return self * -1.0


_PARAMETERS = object()


class _Instruction(NamedTuple):
    op: Op
    out: Ints
    a: Ints
    b: Ints = _NONE
    offset: int = 0
    strides: tuple[int, int] = (0, 0)


# The partial derivatives of z = op(a, b) in a and in b, written with the same operations.
_PARTIALS: dict[Op, tuple[Callable[..., Any], ...]] = {
    Op.ADD: (lambda f, a, b, z: 1.0, lambda f, a, b, z: 1.0),
    Op.SUBTRACT: (lambda f, a, b, z: 1.0, lambda f, a, b, z: -1.0),
    Op.MULTIPLY: (lambda f, a, b, z: b, lambda f, a, b, z: a),
    Op.DIVIDE: (lambda f, a, b, z: 1.0 / b, lambda f, a, b, z: -z / b),
    Op.POWER: (
        lambda f, a, b, z: b * a ** (b - 1.0),
        lambda f, a, b, z: z * f("log", f("maximum", a, TINY)),
    ),
    Op.MAXIMUM: (
        lambda f, a, b, z: 1.0 - f("greater", b, a),
        lambda f, a, b, z: f("greater", b, a),
    ),
    Op.MINIMUM: (
        lambda f, a, b, z: 1.0 - f("greater", a, b),
        lambda f, a, b, z: f("greater", a, b),
    ),
    Op.GREATER: (),
    Op.SQUASH: (lambda f, a, b, z: b,),
    Op.SQRT: (lambda f, a, b, z: 0.5 / f("maximum", z, TINY),),
    Op.EXP: (lambda f, a, b, z: z,),
    Op.LOG: (lambda f, a, b, z: 1.0 / a,),
    Op.SIN: (lambda f, a, b, z: f("cos", a),),
    Op.COS: (lambda f, a, b, z: -f("sin", a),),
    Op.TANH: (lambda f, a, b, z: 1.0 - z * z,),
}


class _Recorder:
    def __init__(self, parameter_count: int) -> None:
        self.parameter_count = parameter_count
        self.size = 0
        self.constants: dict[float, int] = {}
        self.code: list[_Instruction] = []
        self.ops = Ops(
            constant=self.constant,
            take=self.take,
            concat=lambda vectors: Registers(self, np.concatenate([v.rows for v in vectors])),
            product=self.product,
            apply=self.apply,
            squash=self.squash,
        )

    def allocate(self, count: int) -> Registers:
        self.size += count
        return Registers(self, np.arange(self.size - count, self.size))

    def constant(self, values: ArrayLike | Registers) -> Registers:
        if isinstance(values, Registers):
            return values
        numbers = NUMPY.constant(values).tolist()
        for number in numbers:
            if number not in self.constants:
                self.constants[number] = int(self.allocate(1).rows[0])
        return Registers(self, np.array([self.constants[number] for number in numbers], np.int64))

    def emit(self, op: Op, count: int, *operands: Any) -> Registers:
        out = self.allocate(count)
        if count:
            self.code.append(_Instruction(op, out.rows, *operands))
        return out

    def take(self, vector: Any, positions: Positions) -> Registers:
        wanted = np.array(positions, np.int64)
        if vector is _PARAMETERS:
            return self.emit(Op.PARAMETER, len(wanted), np.arange(self.parameter_count)[wanted])
        return Registers(self, vector.rows[wanted])

    def product(self, parameters: Any, offset: int, rows: int, v: Registers) -> Registers:
        if offset + rows * len(v.rows) > self.parameter_count:
            raise IndexError("the equations need more parameters than there are")
        return self.emit(Op.PRODUCT, rows, v.rows, _NONE, offset, (len(v.rows), 1))

    def apply(self, name: str, *vectors: Any) -> Registers:
        a, b = np.broadcast_arrays(self.constant(vectors[0]).rows, self.constant(vectors[-1]).rows)
        return self.emit(Op[name.upper()], len(a), a, b)

    def squash(self, v: Registers) -> Registers:
        return self.emit(Op.SQUASH, len(v.rows), v.rows, self.allocate(len(v.rows)).rows)

    def finish(self, results: Registers, arguments: int, parameters: Floats) -> Tape:
        """Append the partial derivatives, the reverse sweep and the parameters' gradient."""
        one = self.constant(1.0).rows
        values = list(self.code)
        varies = np.ones(self.size, bool)
        varies[list(self.constants.values())] = False
        edges = [self._edges(instruction, varies) for instruction in values]
        adjoints = self.size

        sweep, gradient = [], []
        for (op, out, a, _, offset, strides), partials in zip(
            values[::-1], edges[::-1], strict=True
        ):
            seed = out + adjoints
            if op == Op.PRODUCT:
                back = _Instruction(
                    Op.ADD_PRODUCT, a + adjoints, seed, _NONE, offset, strides[::-1]
                )
                sweep.append(back)
                gradient.append(_Instruction(Op.OUTER, np.array([2 * adjoints + offset]), seed, a))
            elif op == Op.PARAMETER:
                gradient.append(
                    _Instruction(Op.ACCUMULATE, 2 * adjoints + a, seed, one.repeat(len(a)))
                )
            for operand, used, partial in partials:
                sweep.append(_Instruction(Op.ACCUMULATE, operand + adjoints, seed[used], partial))

        initial = np.zeros(adjoints)
        initial[list(self.constants.values())] = list(self.constants)
        sweep = _merged(sweep)
        code, operands = _assembled(self.code + sweep + gradient)
        return Tape(
            code=code,
            operands=operands,
            results=results.rows.astype(np.uint32),
            initial=initial,
            parameters=parameters,
            arguments=int(arguments),
            adjoints=adjoints,
            ends=(0, len(values), len(self.code), len(self.code) + len(sweep), len(code)),
        )

    def _edges(self, instruction: _Instruction, varies: Any) -> list[tuple[Ints, Any, Ints]]:
        """For each operand: its varying registers, which elements those are, and their partials."""
        op, out, a, b = instruction[:4]
        edges = []
        for operand, rule in zip((a, b), _PARTIALS.get(op, ()), strict=False):
            if (used := varies[operand]).any():
                vectors = (Registers(self, rows[used]) for rows in (a, b, out))
                partial = self.constant(rule(self.apply, *vectors)).rows
                edges.append((operand[used], used, np.broadcast_to(partial, used.sum())))
        return edges


def _merged(code: list[_Instruction]) -> list[_Instruction]:
    """Join each run of ACCUMULATE into one instruction, whose elements run in the same order."""
    merged: list[_Instruction] = []
    for instruction in code:
        if merged and merged[-1].op == instruction.op == Op.ACCUMULATE:
            out, a, b = map(np.concatenate, zip(merged[-1][1:4], instruction[1:4], strict=True))
            merged[-1] = _Instruction(Op.ACCUMULATE, out, a, b)
        else:
            merged.append(instruction)
    return merged


def _assembled(code: list[_Instruction]) -> tuple[Any, Any]:
    rows, operands, size = [], [_NONE], 0
    for op, out, a, b, offset, strides in code:
        count, columns = (len(a), len(b)) if op == Op.OUTER else (len(out), len(a))
        starts = size, size + len(out), size + len(out) + len(a)
        rows.append((op, count, *starts, columns, offset, *strides))
        operands += [out, a, b]
        size = starts[-1] + len(b)
    return np.array(rows, np.uint32).reshape(-1, 9), np.concatenate(operands).astype(np.uint32)
