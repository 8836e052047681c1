"""The state at the start of a segment, from the readings in it."""

from collections.abc import Callable

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.system.dynamics import Dynamics
from mbctl.system.levenberg import Descent
from mbctl.system.rollout import Run
from mbctl.system.segments import Segments
from mbctl.system.sensitivity import add_by_segment, jacobians
from mbctl.system.steady import steady_states

_PRIOR_WIDTH = 2.0  # in state scales
_SETTLED = 1e-2  # a step that is expected to gain less, in noise variances
_MANY = 512  # segments, above which it pays to go on with the unsettled ones alone


def fit_starts(model: Dynamics, segments: Segments) -> Floats:
    """The most likely first state of each segment, (segments, states), by Levenberg-Marquardt.

    What the readings leave open stays near the steady state of the first drivers.
    """
    timeline, spread = segments.timeline, model.state_spread
    if len(members := model.members()) > 1:  # together, their errors could cancel for a while
        return np.hstack([fit_starts(member, segments) for member in members])
    if model.state_is_measured and not np.isnan(timeline.outputs[segments.starts]).any():
        return timeline.outputs[segments.starts]
    prior = steady_states(model, timeline.drivers[segments.starts], iterations=8)
    if not model.equations.written:  # a learned state is never far from where it was
        lowest, highest = spread.widened(0.25)
        seen = (lowest <= prior) & (prior <= highest)
        prior = np.where(seen.all(1, keepdims=True), prior, spread.centre)
    # A long run from a poor guess can diverge or slip a cycle, so the reach grows.
    x, reach = prior, 4
    while True:
        stops = np.minimum(segments.stops, segments.starts + reach)
        last = bool((stops == segments.stops).all())
        heads = Segments(timeline, segments.starts, stops)
        x = _refine(model, heads, x, prior, np.zeros(len(x)), 25 if last else 3)
        if last:
            return x
        reach *= 4


def _refine(
    model: Dynamics, segments: Segments, x: Floats, prior: Floats, damping: Floats, iterations: int
) -> Floats:
    with np.errstate(all="ignore"):
        descent = _BySegment(Run(model, segments, x), prior, damping)
        for left in reversed(range(iterations)):
            descent.attempt()
            moving = ~(descent.expected < _SETTLED)
            if not (left and moving.any()):
                break
            if len(x) > _MANY and moving.mean() < 0.5:
                rest = Segments(segments.timeline, segments.starts[moving], segments.stops[moving])
                x, damping = descent.point.initial.copy(), descent.damping[moving]
                x[moving] = _refine(model, rest, x[moving], prior[moving], damping, left)
                return x
    return descent.point.initial


class _Misfit:
    """Each segment's weighted errors, and its first state's distance from the prior."""

    def __init__(self, run: Run[Dynamics], prior: Floats) -> None:
        """The noise is the model's own, or what `run` leaves unexplained if that is more."""
        model, count, p = run.model, len(prior), run.model.sizes[2]
        self._prior, self._width = prior, _PRIOR_WIDTH * model.state_spread.scale
        self._segment = run.segments.segment[run.readings.node]
        group = self._segment * p + run.readings.output  # each segment's readings of each output
        sizes = np.maximum(np.bincount(group, minlength=count * p), 1)
        variance = (np.bincount(group, run.errors**2, count * p) / sizes).reshape(count, p)
        least = np.maximum(model.noise, 1e-7 * model.output_spread.scale) ** 2
        most = model.output_spread.scale**2 / 100
        self._weights = (np.fmax(np.fmin(variance, most), least) ** -0.5).take(group)

    def cost(self, run: Run[Dynamics]) -> Floats:
        fit = np.bincount(self._segment, (self._weights * run.errors) ** 2, len(self._prior))
        distance = (((run.initial - self._prior) / self._width) ** 2).sum(1)
        return np.asarray(np.fmin(fit + distance, np.inf))

    def stepper(self, run: Run[Dynamics]) -> Callable[[Floats], tuple[Run[Dynamics], Floats]]:
        x, width, errors = run.initial, self._width, self._weights * run.errors
        identity = np.eye(len(width))
        normal, gradient = identity[None].repeat(len(x), 0), (x - self._prior) / width
        for which, block in jacobians(run, self._weights):
            add_by_segment(block * width, errors[which], self._segment[which], normal, gradient)
        lost = ~(np.abs(normal).sum((1, 2)) + np.abs(gradient).sum(1) < 1e100)
        normal[lost], gradient[lost] = identity, 0.0

        def step(damping: Floats) -> tuple[Run[Dynamics], Floats]:
            damped = normal * (1 + (damping[:, None, None] + 1e-14) * identity)
            change = np.linalg.solve(damped, gradient[..., None])[..., 0]
            return Run(run.model, run.segments, x - change * width), (change * gradient).sum(1)

        return step


class _BySegment(Descent[Run[Dynamics]]):
    """Each segment keeps a step only if its own cost falls. Its noise is then estimated anew."""

    least_after_failure = 1e-2

    def __init__(self, run: Run[Dynamics], prior: Floats, damping: Floats) -> None:
        super().__init__(_Misfit(run, prior), run, damping)
        self._prior = prior

    def accept(self, trial: Run[Dynamics], cost: Floats, better: Bools) -> None:
        kept = np.where(better[:, None], trial.initial, self.point.initial)
        self.point = trial if better.all() else Run(trial.model, trial.segments, kept)
        self.objective = _Misfit(self.point, self._prior)
        self.cost = self.objective.cost(self.point)
