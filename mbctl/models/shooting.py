"""Free runs over segments of a timeline, and how their errors change with what was assumed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.models.compiled.jit import kernel
from mbctl.models.compiled.lanes import LANES
from mbctl.models.compiled.machine import Tape, compute_values, evaluate, linearise, new_registers
from mbctl.models.model import Model
from mbctl.models.timeline import Timeline

_BLOCK = 100_000  # numbers in a block of Jacobians: it stays in cache, however long the log


class Segments:
    """Stretches of a timeline, each run from a state of its own.

    Segment s owns rows `starts[s]:stops[s]`. Its nodes are those rows and, within the episode,
    the next, which a delayed reading may need.
    """

    def __init__(self, timeline: Timeline, starts: Ints, stops: Ints) -> None:
        self.timeline, self.starts, self.stops = timeline, starts, stops
        lengths = stops - starts + ~np.isin(stops, timeline.edges)
        self.edges = np.concatenate([[0], np.cumsum(lengths)])  # of each segment's nodes
        self.segment = np.arange(len(starts)).repeat(lengths)  # of each node
        self.rows = np.arange(self.edges[-1]) + (starts - self.edges[:-1])[self.segment]
        owned = np.flatnonzero(self.rows < stops[self.segment])
        self.node = np.full(len(timeline), -1)  # of each row
        self.node[self.rows[owned]] = owned
        self._readings: tuple[bytes, Readings] | None = None

    @classmethod
    def cut_at(cls, timeline: Timeline, rows: Ints) -> Segments:
        """Cover the timeline, starting anew at each episode and at each of `rows`."""
        bounds = np.union1d(timeline.edges, rows).astype(np.int64)
        return cls(timeline, bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def readings(self, delays: Floats) -> Readings:
        """The readings that left the plant within the segments, given the outputs' dead times."""
        if self._readings is None or self._readings[0] != delays.tobytes():
            sources, weights = self.timeline.sources(delays)
            rows, outputs = np.nonzero(~np.isnan(self.timeline.outputs) & (self.node[sources] >= 0))
            order = np.argsort(self.node[sources[rows, outputs]], kind="stable")
            at = rows[order], outputs[order]
            found = Readings(
                at[0], self.node[sources[at]], at[1], weights[at], self.timeline.outputs[at]
            )
            self._readings = delays.tobytes(), found
        return self._readings[1]


@dataclass(frozen=True, eq=False)
class Readings:
    """One entry a reading, in order of node. It lies `weight` of the way to the next node."""

    row: Ints  # of the timeline, where it was read
    node: Ints
    output: Ints
    weight: Floats
    value: Floats


class Run:
    """`model` run over `segments` from `initial` (segments, states)."""

    def __init__(self, model: Model, segments: Segments, initial: Floats) -> None:
        self.model, self.segments, self.initial = model, segments, initial
        timeline, n = segments.timeline, model.sizes[0]
        arrived, self._delay_slopes = timeline.arrived(model.driver_delays)
        self.points = np.empty((len(segments.rows), model.step_tape.arguments))  # x, u, h
        self.points[segments.edges[:-1], :n] = initial
        self.points[:, n:-1] = arrived[segments.rows]
        self.points[:, -1] = timeline.step[segments.rows]
        _roll_out(model.step_tape, segments.edges, self.points)

    @property
    def states(self) -> Floats:
        """(nodes, states)."""
        return self.points[:, : self.model.sizes[0]]

    @cached_property
    def outputs(self) -> Floats:
        """(nodes, outputs), before the outputs' dead times."""
        return linearise(self.model.output_tape, self.points[:, :-1])[0]

    @property
    def readings(self) -> Readings:
        return self.segments.readings(self.model.output_delays)

    @cached_property
    def errors(self) -> Floats:
        """Prediction less reading, for each of `readings`."""
        readings = self.readings
        return self._between(readings.node, readings.output, readings.weight) - readings.value

    def predictions(self) -> Floats:
        """What the sensors would read, (timeline rows, outputs). Segments must cover the rows."""
        rows, weights = self.segments.timeline.sources(self.model.output_delays)
        return self._between(self.segments.node[rows], np.arange(rows.shape[1]), weights)

    def _between(self, node: Ints, output: Ints, weight: Floats) -> Floats:
        here = self.outputs[node, output]
        if not self.model.output_delays.any():
            return here
        with np.errstate(all="ignore"):
            return here + weight * (self.outputs[node + (weight > 0), output] - here)

    def jacobians(self, *, everything: bool) -> Iterator[tuple[slice, Floats]]:
        """Blocks of the Jacobian of `errors`, each with the readings that it is for.

        The columns are the state that the reading's segment starts from. With `everything`, the
        drivers' delays, the outputs' delays and the parameters follow.
        """
        model, segments, readings = self.model, self.segments, self.readings
        (n, m, p), count = model.sizes, len(model.parameters)
        width = n + m + p + count if everything else n
        size = max(_BLOCK // ((n + p) * width) // LANES, 8) * LANES
        tapes = model.step_tape, model.output_tape
        registers = [new_registers(tape) for tape in tapes]
        slopes = [
            np.empty((size, len(tape.results), tape.arguments + count if everything else n))
            for tape in tapes
        ]
        values = [np.empty((size, len(tape.results))) for tape in tapes]
        state = np.zeros((n, width))
        sensitivity = np.zeros((size + 1, p, width))  # row 0 is the node before the block
        # A reading is complete at the node after its own if it lies between the two.
        due = readings.node + (readings.weight > 0)
        begin = 0
        for first in range(0, len(self.points), size):
            points = self.points[first : first + size]
            for i, tape in enumerate(tapes):
                arguments = np.ascontiguousarray(points[:, : tape.arguments])
                evaluate(tape, registers[i], arguments, values[i], slopes[i])
            nodes = slice(first, first + len(points))
            rows = segments.rows[nodes]
            fresh = rows == segments.starts[segments.segment[nodes]]
            sensitivity[0] = sensitivity[-1]
            _propagate(slopes[0], slopes[1], self._delay_slopes[rows], fresh, state, sensitivity)
            # The last node's readings wait for the next block, unless there is none.
            end = np.searchsorted(readings.node, nodes.stop - (nodes.stop < len(self.points)))
            which = slice(begin, begin := int(end))
            node, output = readings.node[which], readings.output[which]
            block = sensitivity[node - first + 1, output]
            if model.output_delays.any():
                after = sensitivity[due[which] - first + 1, output]
                block += readings.weight[which, None] * (after - block)
            if everything:
                block[np.arange(len(block)), n + m + output] = self._output_delay_slopes(which)
            yield which, block

    def _output_delay_slopes(self, which: slice) -> Floats:
        segments, readings = self.segments, self.readings
        node, output = readings.node[which], readings.output[which]
        later = node + (readings.weight[which] > 0)
        earlier = np.maximum(later - 1, segments.edges[segments.segment[node]])
        change = self.outputs[later, output] - self.outputs[earlier, output]
        return np.asarray(-change / self.points[earlier, -1])


@kernel
def _roll_out(tape: Tape, edges: Ints, points: Floats) -> None:
    """Fill in the states of `points` after each segment's first, a segment in each lane."""
    registers, n = new_registers(tape), len(tape.results)
    node, last = np.zeros(LANES, np.int64), np.zeros(LANES, np.int64)
    waiting = 0
    while True:
        busy = 0
        for lane in range(LANES):
            while node[lane] == last[lane] and waiting < len(edges) - 1:
                node[lane], last[lane] = edges[waiting], edges[waiting + 1] - 1
                waiting += 1
            if node[lane] < last[lane]:
                busy = lane + 1
                for j in range(tape.arguments):
                    registers[j, lane] = points[node[lane], j]
        if not busy:
            return
        compute_values(tape, registers)
        for lane in range(busy):
            if node[lane] < last[lane]:
                node[lane] += 1
                for i in range(n):
                    points[node[lane], i] = registers[tape.results[i], lane]


@kernel
def _chain(slopes: Floats, delay_slopes: Floats, state: Floats, gap: int, out: Floats) -> None:
    """out = d(function)/d(unknowns), from its own slopes and d(state)/d(unknowns).

    The parameters are the last columns of both, and lie `gap` further along in `out`.
    """
    (n, width), m = state.shape, len(delay_slopes)
    for i in range(len(out)):
        row, own = out[i], slopes[i]
        row[:] = 0.0
        if width > n:
            for j in range(m):
                row[n + j] = own[n + j] * delay_slopes[j]
            count = width - n - m - gap
            target, source = row[width - count :], own[len(own) - count :]
            for c in range(count):
                target[c] = source[c]
        for j in range(n):
            if own[j] != 0.0:
                factor, source = own[j], state[j]
                for c in range(width):
                    row[c] += factor * source[c]


@kernel
def _propagate(
    step: Floats,
    output: Floats,
    delay_slopes: Floats,
    fresh: np.ndarray,
    state: Floats,
    sensitivity: Floats,
) -> None:
    """Carry d(state)/d(unknowns) along the nodes, and fill in d(outputs)/d(unknowns)."""
    n, p = len(state), sensitivity.shape[1]
    now, after = state.copy(), state.copy()
    for k in range(len(fresh)):
        if fresh[k]:
            now[:] = 0.0
            for i in range(n):
                now[i, i] = 1.0
        elif k % 16 == 0:  # what a stable plant has forgotten would decay into slow denormals
            for i in range(n):
                for c in range(now.shape[1]):
                    if abs(now[i, c]) < 1e-60:
                        now[i, c] = 0.0
        _chain(output[k], delay_slopes[k], now, p, sensitivity[k + 1])
        _chain(step[k], delay_slopes[k], now, p, after)
        now, after = after, now
    for i in range(n):
        for c in range(state.shape[1]):
            state[i, c] = now[i, c]


@kernel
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
