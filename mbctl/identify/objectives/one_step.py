"""One-step error: the objective for logs in which every state is measured without noise."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mbctl.arrays import Bools, Floats, Ints
from mbctl.identify.initialise.stepwise import independent_columns
from mbctl.identify.initialise.structure import fenode, linear_weights, reshaped
from mbctl.identify.objectives.training import weight_penalty
from mbctl.identify.prepare.data import Data
from mbctl.kernel.machine import Tape, linearise
from mbctl.models.model import Model
from mbctl.system.levenberg import Penalty, damping_scales, minimise, solve_damped
from mbctl.system.timeline import Timeline

_BLOCK = 500_000  # numbers in a block of the Jacobian
_DEAREST = 0.6  # effort of an iteration, beyond which it takes only a sample of the steps
_OPPOSED = 0.55  # of successive errors; independent ones give a half, and noise two thirds
_PARTS = 4  # summed in a fixed order, so that the number of threads changes nothing


@dataclass(frozen=True, eq=False)
class Transitions:
    """Steps whose both ends were measured in full."""

    rows: Ints  # where each begins in the timeline
    points: Floats  # (steps, x + u + h)
    after: Floats  # (steps, x)
    weights: Floats  # (steps, 1), on the errors in a fit

    @classmethod
    def of(cls, timeline: Timeline) -> Transitions:
        complete = ~np.isnan(timeline.outputs).any(1)
        usable = complete & np.roll(complete, -1)
        usable[timeline.edges[1:] - 1] = False
        rows = np.flatnonzero(usable)
        points = np.column_stack([timeline.outputs, timeline.drivers, timeline.step])
        return cls(rows, points[rows], timeline.outputs[rows + 1], np.ones((len(rows), 1)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: np.ndarray | slice) -> Transitions:
        return Transitions(*(column[which] for column in vars(self).values()))

    def levelled(self, model: Model) -> Transitions:
        """With less weight where `model` errs most, as under a Cauchy loss.

        Squares would let a few extreme steps pick terms that patch them and swing wildly beyond.
        """
        errors = np.fmin(np.abs(self.errors(model)) / model.output_spread.scale, 1e50)
        squares = ((errors / (np.median(errors, 0) + 1e-12)) ** 2).mean(1, keepdims=True)
        return replace(self, weights=(1 + squares / 9) ** -0.5)

    @property
    def changes(self) -> Floats:
        return self.after - self.points[:, : self.after.shape[1]]

    def errors(self, model: Model) -> Floats:
        return linearise(model.step_tape, self.points)[0] - self.after

    def are_followed_by(self, model: Model) -> bool:
        """Whether no step's error is far larger than any change that the state makes."""
        largest = np.abs(self.changes).max(0) + 1e-6 * model.output_spread.scale
        return bool((np.abs(self.errors(model)) <= 2 * largest).all())

    def show_sensor_noise(self, model: Model) -> bool:
        """A reading's noise ends one step and begins the next, whose errors then oppose."""
        errors, follows = self.errors(model), np.diff(self.rows) == 1
        with np.errstate(all="ignore"):
            opposed = np.mean(errors[1:][follows] * errors[:-1][follows] < 0, 0)
        return bool((opposed > _OPPOSED).all())

    def rms(self, model: Model) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(np.sqrt(np.mean((self.errors(model) * self.weights) ** 2, 0)))


@dataclass(frozen=True, kw_only=True, eq=False)
class OneStepError:
    """The mean of (error / noise)² over `transitions`, plus a penalty. Only `free` may change."""

    transitions: Transitions
    noise: Floats
    penalty: Penalty
    free: Bools
    threads: int

    def cost(self, model: Model) -> float:
        errors = self.transitions.errors(model) * self.transitions.weights / self.noise
        return float(np.mean(errors**2)) + self.penalty.cost(model.parameters)

    def stepper(self, model: Model) -> Callable[[float], tuple[Model, float]]:
        parts = [self.transitions[i::_PARTS] for i in range(_PARTS)]
        with ThreadPoolExecutor(self.threads) as pool:
            each = pool.map if self.threads > 1 else map
            sums = list(each(partial(self._normal_equations, model.step_tape), parts))
        normal, gradient = (np.sum(terms, 0) for terms in zip(*sums, strict=True))
        self.penalty.add_to(normal, gradient, model.parameters, self.free)
        scales = damping_scales(normal, 1.0 if fenode(model).hidden else 1e-9)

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
            block *= (weights * rows.weights)[..., None]
            block = block.reshape(-1, len(columns))
            normal += block.T @ block
            gradient += ((after - rows.after) * weights * rows.weights).ravel() @ block
        return normal, gradient


def first_order(data: Data, steps: Transitions, *, natural_zero: bool = False) -> Model:
    """The linear model that the trapezoidal rule gives.

    A law of physics is sparse about zero and dense about any other point, so with `natural_zero`
    a signal whose range takes in zero is not centred.
    """
    p, spreads = len(data.signals.outputs), (data.output_spread, data.driver_spread)
    slopes = steps.changes / steps.points[:, -1:] / data.output_spread.scale
    rate = np.maximum(np.sqrt(np.mean(slopes**2, 0)), 1e-9 / data.dt)
    model = data.linear_model(np.zeros((p, 1)), rate)
    spans_zero = np.concatenate([(s.lower < s.upper) & (s.lower * s.upper <= 0) for s in spreads])
    centre = np.where(spans_zero & natural_zero, 0.0, fenode(model).centre)
    scale = np.hypot(fenode(model).scale, centre - fenode(model).centre)
    scaling = {"centre": tuple(centre.tolist()), "scale": tuple(scale.tolist())}
    model = reshaped(model, np.random.default_rng(0), **scaling)
    middle = steps.points[:, :-1] + np.pad(steps.changes / 2, ((0, 0), (0, len(centre) - p)))
    z = np.column_stack([np.ones(len(middle)), (middle - centre) / scale])
    used = independent_columns(z)
    linear_weights(model)[:, used] = np.linalg.lstsq(z[:, used], slopes / rate)[0].T
    return replace(model, state_is_measured=True)


def unexplained(model: Model, steps: Transitions) -> Floats:
    """Each state's one-step error, as a share of its usual change."""
    change = np.sqrt(np.mean(steps.changes**2, 0)) + 1e-9 * model.output_spread.scale
    return np.asarray(steps.rms(model) / change + 1e-16)


def refine(
    model: Model,
    steps: Transitions,
    iterations: int,
    *,
    threads: int,
    decay: float = 0.0,
    free: Bools | None = None,
) -> tuple[Model, float]:
    """Lower the one-step error, by default in all weights but the polynomial's unused ones.

    Returns the model and the effort, which is roughly seconds on one core.
    """
    equations, scale = fenode(model), model.output_spread.scale
    if free is None:
        marks = np.ones(len(model.parameters))
        used = equations.weights(model.parameters)["readout"][:, : len(equations.terms)]
        equations.weights(marks)["readout"][:, : len(equations.terms)] = used
        free = marks != 0
    if not (size := free.sum()):
        return model, 0.0
    each_step = 1e-9 * len(scale) * (0.03 * size**2 + 6 * equations.substeps * len(free))
    if equations.hidden:
        enough = max(_DEAREST / each_step, 15 * size / len(scale))
        steps = steps[:: int(len(steps) / enough) or 1]
    relative = steps.rms(model) / scale
    objective = OneStepError(
        transitions=steps,
        noise=scale * np.maximum(relative, 0.03 * relative.max() + 1e-14),
        penalty=weight_penalty(model, decay),
        free=free,
        threads=threads,
    )
    damping = 1e-3 if equations.hidden else 1e-11  # a polynomial is nearly linear in its weights
    model, taken = minimise(
        objective, model, iterations=iterations, tolerance=0.02, damping=damping
    )
    return model, float(taken * (len(steps) * each_step + 3e-11 * size**3))
