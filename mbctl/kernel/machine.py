"""The interpreter of tapes: values and Jacobians of any recorded function, eight points a pass."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mbctl.arrays import Floats
from mbctl.kernel.jit import kernel, lean
from mbctl.kernel.lanes import LANES, if_greater, load, splat, sqrt, store

Indices = NDArray[np.uint32]


class Op(IntEnum):
    """Each instruction acts on lists of registers `out`, `a` and `b`, element by element."""

    ACCUMULATE = 0  # out += a b
    PRODUCT = 1  # out = W a, with W a block of the parameters
    ADD_PRODUCT = 2  # out += W a
    OUTER = 3  # out += a b', flattened by rows
    PARAMETER = 4  # out = parameters[a]
    SQUASH = 5  # out = a / sqrt(1 + a²), and b = its derivative
    ADD = 6
    SUBTRACT = 7
    MULTIPLY = 8
    DIVIDE = 9
    MAXIMUM = 10
    MINIMUM = 11
    GREATER = 12
    SQRT = 13
    POWER = 14
    EXP = 15
    LOG = 16
    SIN = 17
    COS = 18
    TANH = 19


class Tape(NamedTuple):
    """A recorded function from `arguments` numbers to `len(results)` numbers.

    A row of `code` is (op, count, out, a, b, columns, offset, row stride, column stride), where
    out, a and b say where in `operands` their lists start. The code has four sections: values,
    partial derivatives, one reverse sweep, and that sweep's gradient in the parameters.

    The registers are the arguments and other values, then from `adjoints` on the adjoint of each,
    then from `2 * adjoints` on the gradient.
    """

    code: Indices
    operands: Indices
    results: Indices
    initial: Floats  # of the value registers; this is where constants come from
    parameters: Floats
    arguments: int
    adjoints: int
    ends: tuple[int, int, int, int, int]  # 0, then where each section ends


@kernel
def new_registers(tape: Tape) -> Floats:
    """Working memory for one thread's calls of `tape`."""
    registers = np.zeros((2 * tape.adjoints + len(tape.parameters), LANES))
    for row in range(len(tape.initial)):
        store(registers, row, splat(tape.initial[row]))
    return registers


@lean
def _elementary(op: int, a: float, b: float) -> Any:
    if op == Op.POWER:
        return a**b
    if op == Op.EXP:
        return np.exp(a)
    if op == Op.LOG:
        return np.log(a)
    if op == Op.SIN:
        return np.sin(a)
    return np.cos(a) if op == Op.COS else np.tanh(a)


@lean
def _run(code: Indices, at: Indices, weights: Floats, r: Floats, first: int, last: int) -> None:
    # Unsigned indices spare numba's check for negative ones, which costs a third of the time.
    index = np.uint64
    zero, one = splat(0.0), splat(1.0)
    for line in range(index(first), index(last)):
        op, count = code[line, 0], index(code[line, 1])
        out, a, b = index(code[line, 2]), index(code[line, 3]), index(code[line, 4])
        if op == Op.ACCUMULATE:
            for i in range(count):
                term = load(r, at[a + i]) * load(r, at[b + i])
                store(r, at[out + i], load(r, at[out + i]) + term)
        elif op == Op.PRODUCT or op == Op.ADD_PRODUCT:
            offset, down, across = index(code[line, 6]), index(code[line, 7]), index(code[line, 8])
            top = count - index(1)
            # Four rows at once keep the multipliers busy; spare ones repeat the last row.
            for i in range(index(0), count, index(4)):
                w0 = offset + i * down
                w1 = offset + min(i + index(1), top) * down
                w2 = offset + min(i + index(2), top) * down
                w3 = offset + min(i + index(3), top) * down
                s0 = s1 = s2 = s3 = zero
                for k in range(index(code[line, 5])):
                    value, column = load(r, at[a + k]), k * across
                    s0 = s0 + splat(weights[w0 + column]) * value
                    s1 = s1 + splat(weights[w1 + column]) * value
                    s2 = s2 + splat(weights[w2 + column]) * value
                    s3 = s3 + splat(weights[w3 + column]) * value
                for row in range(i, min(i + index(4), count)):
                    target = at[out + row]
                    store(r, target, s0 if op == Op.PRODUCT else s0 + load(r, target))
                    s0, s1, s2 = s1, s2, s3
        elif op == Op.MULTIPLY:
            for i in range(count):
                store(r, at[out + i], load(r, at[a + i]) * load(r, at[b + i]))
        elif op == Op.ADD:
            for i in range(count):
                store(r, at[out + i], load(r, at[a + i]) + load(r, at[b + i]))
        elif op == Op.SUBTRACT:
            for i in range(count):
                store(r, at[out + i], load(r, at[a + i]) - load(r, at[b + i]))
        elif op == Op.SQUASH:
            for i in range(count):
                x = load(r, at[a + i])
                shrink = one / sqrt(one + x * x)
                store(r, at[out + i], x * shrink)
                store(r, at[b + i], shrink * shrink * shrink)
        elif op == Op.OUTER:
            target = index(at[out])
            for i in range(count):
                x = load(r, at[a + i])
                for k in range(index(code[line, 5])):
                    store(r, target, load(r, target) + x * load(r, at[b + k]))
                    target += index(1)
        elif op == Op.PARAMETER:
            for i in range(count):
                store(r, at[out + i], splat(weights[at[a + i]]))
        else:
            for i in range(count):
                x, y = load(r, at[a + i]), load(r, at[b + i])
                if op == Op.DIVIDE:
                    store(r, at[out + i], x / y)
                elif op == Op.MAXIMUM:
                    store(r, at[out + i], if_greater(y, x, y, x))
                elif op == Op.MINIMUM:
                    store(r, at[out + i], if_greater(x, y, y, x))
                elif op == Op.GREATER:
                    store(r, at[out + i], if_greater(x, y, one, zero))
                elif op == Op.SQRT:
                    store(r, at[out + i], sqrt(x))
                else:
                    for lane in range(LANES):
                        result = _elementary(op, r[at[a + i], lane], r[at[b + i], lane])
                        r[at[out + i], lane] = result


@lean
def compute_values(tape: Tape, registers: Floats) -> None:
    """Run the tape on the arguments that stand in the first rows of `registers`."""
    _run(tape.code, tape.operands, tape.parameters, registers, tape.ends[0], tape.ends[1])


@lean
def evaluate(
    tape: Tape, registers: Floats, points: Floats, values: Floats, jacobians: Floats
) -> None:
    """Fill `values` (points, results) and `jacobians` (points, results, columns) at `points`.

    The columns of `jacobians` are the derivatives in the first arguments, as many as fit, and then,
    if there is room, in all the parameters. With no columns, no derivative is computed.
    """
    code, operands, weights, ends = tape.code, tape.operands, tape.parameters, tape.ends
    results, arguments, adjoints = tape.results, tape.arguments, tape.adjoints
    columns = jacobians.shape[2]
    parameters = max(columns - arguments, 0)
    for first in range(0, len(points), LANES):
        used = min(LANES, len(points) - first)
        copies = (
            LANES // used
        )  # spare lanes repeat the points, to sweep for several results at once
        for lane in range(LANES):
            point = first + (lane if lane < used else lane % used)
            for j in range(arguments):
                registers[j, lane] = points[point, j]
        _run(code, operands, weights, registers, ends[0], ends[2] if columns else ends[1])
        for i in range(len(results)):
            for lane in range(used):
                values[first + lane, i] = registers[results[i], lane]
        for lowest in range(0, len(results) if columns else 0, copies):
            swept = range(lowest, min(lowest + copies, len(results)))
            for row in range(adjoints, 2 * adjoints + parameters):
                store(registers, row, splat(0.0))
            for i in swept:
                for k in range(used):
                    registers[adjoints + results[i], (i - lowest) * used + k] = 1.0
            _run(code, operands, weights, registers, ends[2], ends[4] if parameters else ends[3])
            for i in swept:
                for k in range(used):
                    point, lane = first + k, (i - lowest) * used + k
                    for j in range(columns - parameters):
                        jacobians[point, i, j] = registers[adjoints + j, lane]
                    for j in range(parameters):
                        jacobians[point, i, arguments + j] = registers[2 * adjoints + j, lane]


def linearise(tape: Tape, points: Floats, columns: int = 0) -> tuple[Floats, Floats]:
    """`evaluate` for callers in Python: returns the values and the Jacobians."""
    if points.shape[1] != tape.arguments or columns > tape.arguments + len(tape.parameters):
        raise ValueError(f"the tape takes {tape.arguments} arguments, not {points.shape[1]}")
    values = np.empty((len(points), len(tape.results)))
    jacobians = np.empty((*values.shape, columns))
    evaluate(tape, new_registers(tape), np.ascontiguousarray(points, float), values, jacobians)
    return values, jacobians
