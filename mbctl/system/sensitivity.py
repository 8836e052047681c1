"""How a free run's errors change with its first states, dead times and parameters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mbctl.arrays import Bools, Floats, Ints
from mbctl.kernel.jit import lean
from mbctl.kernel.lanes import LANES
from mbctl.kernel.machine import Tape, evaluate, new_registers
from mbctl.system.dynamics import Dynamics
from mbctl.system.rollout import Run

_BLOCK = 100_000  # numbers in a block of Jacobians: it stays in cache, however long the log
_NONE = np.zeros(0, np.int64)


class _Columns(NamedTuple):
    """The free unknowns, in their order after the first state."""

    channels: Ints  # whose dead time is free
    outputs: Ints
    parameters: Ints


class _Function:
    """A tape's Jacobians at up to `size` points a time, in memory that is used again."""

    def __init__(self, tape: Tape, size: int, states: int, free: _Columns) -> None:
        self._tape, self._registers = tape, new_registers(tape)
        has_gradient = tape.ends[-1] > tape.ends[-2] and len(free.parameters) > 0
        self.parameters = (
            tape.arguments + free.parameters if has_gradient else _NONE
        )  # in the Jacobian
        columns = tape.arguments if len(free.channels) else states
        columns = tape.arguments + len(tape.parameters) if has_gradient else columns
        self._values = np.empty((size, len(tape.results)))
        self._jacobians = np.empty((size, len(tape.results), columns))

    def at(self, points: Floats) -> Floats:
        """Further columns of `points` than the tape's arguments are not read."""
        evaluate(self._tape, self._registers, points, self._values, self._jacobians)
        return self._jacobians


def jacobians(
    run: Run[Dynamics], scales: Floats, free: Bools | None = None
) -> Iterator[tuple[slice, Floats]]:
    """Blocks of the Jacobian of `scales * run.errors`, each with the readings that it is for.

    The first columns are the state that the reading's segment starts from. Then come those that
    are `free` among the channels' delays, the outputs' delays and the parameters.
    """
    model, readings, nodes = run.model, run.readings, len(run.points)
    (n, m), p = model.point_sizes, model.sizes[2]
    free = np.zeros(0, bool) if free is None else free
    columns = _Columns(*(part.nonzero()[0] for part in (free[:m], free[m : m + p], free[m + p :])))
    width = n + sum(map(len, columns))
    size = min(max(_BLOCK // ((n + p) * (n + len(free))) // LANES, 8) * LANES, nodes)
    step = _Function(model.step_tape, size, n, columns)
    output = _Function(model.output_tape, size + 1, n, columns)
    fresh, delay_derivatives = np.zeros(nodes, bool), run.arrivals.derivatives
    fresh[run.segments.edges[:-1]] = True

    # d(state)/d(unknowns) at the node before the block, at its own nodes, and at the next.
    states, scratch, begin = np.empty((size + 2, n, width)), np.empty(width), 0
    for first in range(0, nodes, size):
        stop, before = min(first + size, nodes), max(first - 1, 0)
        states[:2] = states[-2:]
        _propagate(
            step.at(run.points[first:stop]),
            delay_derivatives[first:stop],
            columns.channels,
            step.parameters,
            fresh[first:stop],
            states[1:],
        )
        # The last node's readings may lie towards the next, so they wait for the next block.
        end = int(readings.node.searchsorted(stop - (stop < nodes)))
        which, block = slice(begin, end), np.empty((end - begin, width))
        _read(
            output.at(run.points[before:stop]),
            delay_derivatives[before:stop],
            columns.channels,
            output.parameters,
            states[before - first + 1 :],
            (readings.node[which] - before, readings.output[which]),
            (readings.weight[which], scales[which]),
            scratch,
            block,
        )
        if len(columns.outputs):
            rows, own = np.nonzero(readings.output[which, None] == columns.outputs)
            derivatives = _output_delay_derivatives(run, which) * scales[which]
            block[rows, n + len(columns.channels) + own] = derivatives[rows]
        yield which, block
        begin = end


def _output_delay_derivatives(run: Run[Dynamics], which: slice) -> Floats:
    segments, readings = run.segments, run.readings
    node, output = readings.node[which], readings.output[which]
    later = node + (readings.weight[which] > 0)
    earlier = np.maximum(later - 1, segments.edges[segments.segment[node]])
    change = run.outputs[later, output] - run.outputs[earlier, output]
    return np.asarray(-change / segments.steps[earlier])


@lean
def _chain(
    jacobian: Floats,
    delay_derivatives: Floats,
    channels: Ints,
    parameters: Ints,
    state: Floats,
    out: Floats,
) -> None:
    """out = d(a result)/d(unknowns), from its own `jacobian` and `state` = d(state)/d(unknowns).

    `channels` are those whose delay is unknown, and `parameters` are places in `jacobian`.
    """
    n, width = state.shape
    first_parameter = width - len(parameters)
    for c in range(first_parameter):
        out[c] = 0.0
    for c in range(len(channels)):
        out[n + c] = jacobian[n + channels[c]] * delay_derivatives[channels[c]]
    target = out[first_parameter:]
    for c in range(len(parameters)):
        target[c] = jacobian[np.uint64(parameters[c])]  # unsigned, it needs no check for wrapping
    for j in range(n):
        if jacobian[j] != 0.0:
            factor, source = jacobian[j], state[j]
            for c in range(width):
                out[c] += factor * source[c]


@lean
def _propagate(
    jacobian: Floats,
    delay_derivatives: Floats,
    channels: Ints,
    parameters: Ints,
    fresh: Bools,
    states: Floats,
) -> None:
    """Carry d(state)/d(unknowns) from each node to the next, and anew from a `fresh` one."""
    _, n, width = states.shape
    for k in range(len(fresh)):
        now = states[k]
        # What a stable plant has forgotten would decay into slow denormals.
        for i in range(n if fresh[k] or k % 16 == 0 else 0):
            for c in range(width):
                if fresh[k]:
                    now[i, c] = i == c
                elif abs(now[i, c]) < 1e-60:
                    now[i, c] = 0.0
        for i in range(n):
            _chain(
                jacobian[k, i], delay_derivatives[k], channels, parameters, now, states[k + 1, i]
            )


@lean
def _read(
    jacobian: Floats,
    delay_derivatives: Floats,
    channels: Ints,
    parameters: Ints,
    states: Floats,
    places: tuple[Ints, Ints],
    factors: tuple[Floats, Floats],
    scratch: Floats,
    block: Floats,
) -> None:
    """Fill `block` with a row for each reading, given its (node, output) and (weight, scale)."""
    (nodes, outputs), (weights, scales), later = places, factors, scratch
    for r in range(len(block)):
        k, i, row, weight, scale = nodes[r], outputs[r], block[r], weights[r], scales[r]
        _chain(jacobian[k, i], delay_derivatives[k], channels, parameters, states[k], row)
        if weight > 0:
            _chain(
                jacobian[k + 1, i],
                delay_derivatives[k + 1],
                channels,
                parameters,
                states[k + 1],
                later,
            )
            for c in range(len(row)):
                later[c] = weight * (later[c] - row[c])
            for c in range(len(row)):
                row[c] += later[c]
        for c in range(len(row)):
            row[c] *= scale


@lean
def add_by_segment(
    block: Floats, errors: Floats, segment: Ints, by_start: Floats, gradient: Floats
) -> None:
    """Add each row of a Jacobian block to its segment's first state's rows of J'J and J'r."""
    for k in range(len(block)):
        row = block[k]
        for i in range(gradient.shape[1]):
            if row[i] != 0.0:
                factor, target = row[i], by_start[segment[k], i]
                gradient[segment[k], i] += factor * errors[k]
                for c in range(len(row)):
                    target[c] += factor * row[c]
