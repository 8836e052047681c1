"""One-step error: the objective for logs in which every state is measured without noise."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from mbctl.arrays import Bools, Floats, Ints
from mbctl.identify.levenberg import Penalty, damping_scales, solve_damped
from mbctl.models.compiled.machine import Tape, linearise
from mbctl.models.model import Model
from mbctl.models.timeline import Timeline

_BLOCK = 500_000  # numbers in a block of the Jacobian
_PARTS = 4  # summed in a fixed order, so that the number of threads changes nothing


@dataclass(frozen=True, eq=False)
class Transitions:
    """Steps whose both ends were measured in full."""

    rows: Ints  # where each begins in the timeline
    points: Floats  # (steps, x + u + h)
    after: Floats  # (steps, x)

    @classmethod
    def of(cls, timeline: Timeline) -> Transitions:
        complete = ~np.isnan(timeline.outputs).any(1)
        usable = complete & np.roll(complete, -1)
        usable[timeline.edges[1:] - 1] = False
        rows = np.flatnonzero(usable)
        points = np.column_stack([timeline.outputs, timeline.drivers, timeline.step])
        return cls(rows, points[rows], timeline.outputs[rows + 1])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: np.ndarray | slice) -> Transitions:
        return Transitions(self.rows[which], self.points[which], self.after[which])

    @property
    def changes(self) -> Floats:
        return self.after - self.points[:, : self.after.shape[1]]

    def errors(self, model: Model) -> Floats:
        return linearise(model.step_tape, self.points)[0] - self.after

    def rms(self, model: Model) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(np.sqrt(np.mean(self.errors(model) ** 2, 0)))


@dataclass(frozen=True, kw_only=True, eq=False)
class OneStepError:
    """The mean of (error / noise)² over `transitions`, plus a penalty. Only `free` may change."""

    transitions: Transitions
    noise: Floats
    penalty: Penalty
    free: Bools
    threads: int

    def cost(self, model: Model) -> float:
        errors = self.transitions.errors(model) / self.noise
        return float(np.mean(errors**2)) + self.penalty.cost(model.parameters)

    def stepper(self, model: Model) -> Callable[[float], tuple[Model, float]]:
        parts = [self.transitions[i::_PARTS] for i in range(_PARTS)]
        with ThreadPoolExecutor(self.threads) as pool:
            sums = list(pool.map(partial(self._normal_equations, model.step_tape), parts))
        normal, gradient = (np.sum(terms, 0) for terms in zip(*sums, strict=True))
        self.penalty.add_to(normal, gradient, model.parameters, self.free)
        scales = damping_scales(normal, 1.0 if getattr(model.equations, "hidden", ()) else 1e-9)

        def step(damping: float) -> tuple[Model, float]:
            change = solve_damped(normal, damping * scales, gradient)
            parameters = model.parameters.copy()
            parameters[self.free] += change
            expected = damping * scales @ change**2 - gradient @ change
            return model.with_numbers(parameters=parameters), float(expected)

        return step

    def _normal_equations(self, tape: Tape, part: Transitions) -> tuple[Floats, Floats]:
        columns = tape.arguments + np.flatnonzero(self.free)
        weights = self.transitions.after.size**-0.5 / self.noise
        normal, gradient = np.zeros((len(columns), len(columns))), np.zeros(len(columns))
        size = max(_BLOCK // (len(weights) * len(self.free)), 64)
        for first in range(0, len(part), size):
            rows = part[first : first + size]
            after, slopes = linearise(tape, rows.points, tape.arguments + len(self.free))
            block = slopes.take(columns, 2)
            block *= weights[:, None]
            block = block.reshape(-1, len(columns))
            normal += block.T @ block
            gradient += ((after - rows.after) * weights).ravel() @ block
        return normal, gradient
