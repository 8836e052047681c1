"""One-step error: the objective for logs in which every state is measured without noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.identify.levenberg import Penalty, damping_scales, solve_damped
from mbctl.models.compiled.machine import linearise
from mbctl.models.model import Model
from mbctl.models.timeline import Timeline

_BLOCK = 500_000  # numbers in a block of the Jacobian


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


@dataclass(frozen=True, kw_only=True, eq=False)
class OneStepError:
    """The mean of (error / noise)² over `transitions`, plus a penalty on the parameters."""

    transitions: Transitions
    noise: Floats
    penalty: Penalty

    def cost(self, model: Model) -> float:
        errors = self.transitions.errors(model) / self.noise
        return float(np.mean(errors**2)) + self.penalty.cost(model.parameters)

    def stepper(self, model: Model) -> Callable[[float], tuple[Model, float]]:
        tape, count, transitions = model.step_tape, len(model.parameters), self.transitions
        weights = transitions.after.size**-0.5 / self.noise
        normal, gradient = np.zeros((count, count)), np.zeros(count)
        size = max(_BLOCK // (len(weights) * count), 64)
        for first in range(0, len(transitions), size):
            part = transitions[first : first + size]
            after, slopes = linearise(tape, part.points, tape.arguments + count)
            block = (slopes[:, :, tape.arguments :] * weights[:, None]).reshape(-1, count)
            normal += block.T @ block
            gradient += ((after - part.after) * weights).ravel() @ block
        self.penalty.add_to(normal, gradient, model.parameters)
        scales = damping_scales(normal)

        def step(damping: float) -> tuple[Model, float]:
            change = solve_damped(normal, damping * scales, gradient)
            expected = damping * scales @ change**2 - gradient @ change
            return model.with_numbers(parameters=model.parameters + change), float(expected)

        return step
