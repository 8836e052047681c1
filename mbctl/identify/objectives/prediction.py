"""Prediction error over segments, each with a free first state: the objective for real logs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.objectives.noise import Noise, NoiseFit
from mbctl.identify.objectives.whitening import Times, Whitening
from mbctl.identify.prepare.data import FEWEST_READINGS
from mbctl.models.model import Model
from mbctl.system.levenberg import Penalty, damping_scales, solve_damped
from mbctl.system.rollout import Run
from mbctl.system.sensitivity import add_by_segment, jacobians

_START_WIDTH = 3.0  # state scales: the prior on each segment's first state


def unknowns(model: Model) -> Floats:
    """What is fitted, in the order of `jacobians`: dead times, then parameters."""
    return np.concatenate([model.driver_delays, model.output_delays, model.parameters])


def by_output(run: Run[Model], errors: Floats, statistic: Callable[[Floats], Any]) -> Floats:
    """Of each output's errors: infinite where the run diverged, NaN where there is no reading."""
    parts = (errors[run.readings.output == i] for i in range(run.model.sizes[2]))
    with np.errstate(all="ignore"):
        return np.array(
            [np.fmin(statistic(part), np.inf) if len(part) else np.nan for part in parts]
        )


def rms_by_output(run: Run[Model], errors: Floats) -> Floats:
    return by_output(run, errors, lambda errors: np.sqrt(np.mean(errors**2)))


Noises = Mapping[int, Floats]
"""The `Noise.values` of each output that carries a load."""


def learned_noise(run: Run[Model], guesses: Noises | None = None) -> Noises:
    """What is most likely, given the run's errors."""
    found = {}
    for i, scale in enumerate(run.model.output_spread.scale):
        own = run.readings.output == i
        errors = run.errors[own] / scale
        if len(errors) >= FEWEST_READINGS and np.abs(errors).max() < 1e50:
            fit, calm = NoiseFit(_times(run, own)), np.zeros((len(errors), 2))
            if guesses and i in guesses:
                noise = fit.fitted(Noise(guesses[i], calm), errors, 6)[0]
            else:
                noise = fit.best(errors)
            if noise.free.any():
                found[i] = noise.values
    return found


def _times(run: Run[Model], own: Bools) -> Times:
    readings, segments = run.readings, run.segments
    time = segments.timeline.time[readings.row[own]] / run.model.dt
    return Times.of(time, segments.segment[readings.node[own]])


class Whitener:
    """Whitens blocks of rows, one for each of a run's readings. They must come in their order."""

    def __init__(self, run: Run[Model], noises: Noises) -> None:
        self._outputs, self._filters = run.readings.output, {}
        for i, noise in noises.items():
            if (own := self._outputs == i).any():
                whitening = Whitening(_times(run, own), noise, np.zeros((own.sum(), 2)))
                self._filters[i] = whitening, own.cumsum() - own
        self._memory: dict[int, Floats] = {}

    def __call__(self, which: slice, block: Floats) -> Floats:
        """It overwrites `block`."""
        for i, (whitening, earlier) in self._filters.items():
            if (own := self._outputs[which] == i).any():
                if not (first := int(earlier[which][0])):
                    self._memory[i] = np.zeros((2, block.shape[1]))
                block[own] = whitening(block[own], first, self._memory[i]) * whitening.volume
        return block


def innovations(run: Run[Model], noises: Noises) -> Floats:
    """The run's one-step prediction errors. Without a load they are its free run's errors."""
    if not noises:
        return run.errors
    return Whitener(run, noises)(slice(None), run.errors[:, None].copy())[:, 0]


@dataclass(frozen=True, kw_only=True, eq=False)
class PredictionError:
    """The mean of (innovation / noise)², plus a penalty on `unknowns`, of which `free` may change.

    An error beyond its output's `reach` counts linearly (Huber), so outliers have a bounded pull.
    """

    loads: Noises
    noise: Floats
    reach: Floats
    penalty: Penalty
    free: Bools
    lower: Floats
    floor: float  # of `damping_scales`

    def cost(self, run: Run[Model]) -> float:
        errors, noise = np.abs(innovations(run, self.loads)), self.noise[run.readings.output]
        within = np.minimum(errors, self._reach(run))
        starts = self._start_offsets(run)
        fit = (within / noise**2 @ (2 * errors - within) + (starts**2).sum()) / max(len(errors), 1)
        return float(fit) + self.penalty.cost(unknowns(run.model))

    def stepper(self, run: Run[Model]) -> Callable[[float], tuple[Run[Model], float]]:
        model, values = run.model, unknowns(run.model)
        n, m, p = model.sizes
        normal, gradient, by_start, start_gradient = self._normal_equations(run)
        self.penalty.add_to(normal, gradient, values, self.free)
        moving = np.flatnonzero((values > self.lower)[self.free] | (gradient <= 0))
        changed = np.flatnonzero(self.free)[moving]
        normal, gradient = normal.take(moving, 0).take(moving, 1), gradient[moving]
        own, cross = by_start[:, :, :n], by_start[:, :, n + moving]
        own_scales = own * np.eye(n)

        def eliminated(damping: float) -> tuple[Floats, Floats, Floats]:
            """The first states' equations, whitened: then the Schur complement is one product."""
            inverse = np.linalg.inv(np.linalg.cholesky(own + (damping + 1e-13) * own_scales))
            rows = (inverse @ cross).reshape(len(own) * n, len(moving))
            return inverse, rows, (inverse @ start_gradient[..., None]).ravel()

        scales = damping_scales(normal, self.floor)

        def step(damping: float) -> tuple[Run[Model], float]:
            inverse, rows, targets = eliminated(damping)
            change = solve_damped(
                normal - rows.T @ rows, damping * scales, gradient - rows.T @ targets
            )
            shift = -(inverse.mT @ (targets + rows @ change).reshape(-1, n, 1))[..., 0]
            expected = damping * (scales @ change**2 + (own_scales.sum(2) * shift**2).sum())
            expected -= gradient @ change + (start_gradient * shift).sum()
            after = values.copy()
            after[changed] = np.maximum(after[changed] + change, self.lower[changed])
            trial = model.with_numbers(
                driver_delays=after[:m], output_delays=after[m : m + p], parameters=after[m + p :]
            )
            return Run(trial, run.segments, run.initial + shift), float(expected)

        return step

    def _reach(self, run: Run[Model]) -> Floats:
        return np.maximum(self.reach, 0.3 * self.noise)[run.readings.output]

    def _start_offsets(self, run: Run[Model]) -> Floats:
        spread = run.model.state_spread
        return (run.initial - spread.centre) / (_START_WIDTH * spread.scale)

    def _normal_equations(self, run: Run[Model]) -> tuple[Floats, Floats, Floats, Floats]:
        """J'J and J'r for the free unknowns, then each segment's first state's rows of both."""
        n, size, readings = run.model.sizes[0], self.free.sum(), run.readings
        share = max(len(readings.node), 1) ** -0.5
        weights = share / self.noise[readings.output]
        errors, whitened = innovations(run, self.loads), Whitener(run, self.loads)
        weights /= np.maximum(np.abs(errors) / self._reach(run), 1.0) ** 0.5
        errors, segment = errors * weights, run.segments.segment[readings.node]
        normal, gradient = np.zeros((n + size, n + size)), np.zeros(n + size)
        by_start = np.zeros((len(run.segments), n, n + size))
        start_gradient = np.zeros((len(run.segments), n))
        for which, block in jacobians(run, np.ones(len(errors)), self.free):
            block = whitened(which, block)
            block *= weights[which, None]
            normal += block.T @ block
            gradient += errors[which] @ block
            add_by_segment(block, errors[which], segment[which], by_start, start_gradient)
        precision = share / (_START_WIDTH * run.model.state_spread.scale)
        by_start[:, :, :n] += np.diag(precision**2)
        start_gradient += share * precision * self._start_offsets(run)
        return normal[n:, n:], gradient[n:], by_start, start_gradient
