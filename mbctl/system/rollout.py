"""Free runs over segments of a timeline, and their errors."""

from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.kernel.jit import kernel
from mbctl.kernel.lanes import LANES
from mbctl.kernel.machine import Tape, compute_values, linearise, new_registers
from mbctl.system.dynamics import Dynamics
from mbctl.system.segments import Readings, Segments

Kind = TypeVar("Kind", bound=Dynamics, covariant=True)


class Run(Generic[Kind]):
    """`model` run over `segments` from `initial` (segments, states)."""

    def __init__(self, model: Kind, segments: Segments, initial: Floats) -> None:
        self.model, self.segments, self.initial = model, segments, initial
        n, self.arrivals = model.sizes[0], segments.arrivals(model.driver_delays, model.channels)
        self.points = np.empty((len(segments.rows), model.step_tape.arguments))  # x, u, h
        self.points[segments.edges[:-1], :n] = initial
        self.points[:, n:-1] = self.arrivals.means
        self.points[:, -1] = segments.steps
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
