"""The state at the start of a segment, from the readings in it."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.models.model import Model
from mbctl.models.physical import Physical
from mbctl.models.shooting import Run, Segments, add_by_segment
from mbctl.models.steady import steady_states

_PRIOR_WIDTH = 2.0  # in state scales


def fit_starts(model: Model, segments: Segments) -> Floats:
    """The most likely first state of each segment, (segments, states), by damped Gauss-Newton.

    What the readings leave open stays near the steady state of the first drivers.
    """
    timeline, spread = segments.timeline, model.state_spread
    if len(members := model.members()) > 1:  # together, their errors could cancel for a while
        return np.hstack([fit_starts(member, segments) for member in members])
    if model.state_is_measured and not np.isnan(timeline.outputs[segments.starts]).any():
        return timeline.outputs[segments.starts]
    prior = steady_states(model, timeline.drivers[segments.starts], iterations=8)
    if not isinstance(model.equations, Physical):  # a learned state is never far from where it was
        margin = (spread.upper - spread.lower) / 4
        seen = (spread.lower - margin <= prior) & (prior <= spread.upper + margin)
        prior = np.where(seen.all(1, keepdims=True), prior, spread.centre)
    # A long run from a poor guess can diverge or slip a cycle, so the reach grows.
    x, reach = prior, 4
    while True:
        stops = np.minimum(segments.stops, segments.starts + reach)
        last = bool((stops == segments.stops).all())
        x = _refine(model, Segments(timeline, segments.starts, stops), x, prior, 25 if last else 3)
        if last:
            return x
        reach *= 4


def _refine(model: Model, segments: Segments, x: Floats, prior: Floats, iterations: int) -> Floats:
    (count, n), p = x.shape, model.sizes[2]
    width = _PRIOR_WIDTH * model.state_spread.scale
    run = Run(model, segments, x)
    segment = segments.segment[run.readings.node]
    group = segment * p + run.readings.output
    sizes = np.maximum(np.bincount(group, minlength=count * p), 1)
    floor = np.tile(np.maximum(model.noise, 1e-7 * model.output_spread.scale), count) ** 2

    def cost(run: Run, x: Floats) -> Floats:
        fit = np.bincount(segment, (weights * run.errors) ** 2, count)
        return np.asarray(np.fmin(fit + (((x - prior) / width) ** 2).sum(1), np.inf))

    damping = np.zeros(count)
    with np.errstate(all="ignore"):
        for _ in range(iterations):
            # The noise is the model's own, or what is left unexplained if that is more.
            variance = np.bincount(group, run.errors**2, count * p) / sizes
            ceiling = np.tile(model.output_spread.scale, count) ** 2 / 100
            weights = np.fmax(np.fmin(variance, ceiling), floor)[group] ** -0.5
            normal, gradient = np.tile(np.eye(n), (count, 1, 1)), (x - prior) / width
            for which, block in run.jacobians(everything=False):
                rows = block * weights[which, None] * width
                add_by_segment(
                    rows, weights[which] * run.errors[which], segment[which], normal, gradient
                )
            lost = ~(np.abs(normal).sum((1, 2)) + np.abs(gradient).sum(1) < 1e100)
            normal[lost], gradient[lost] = np.eye(n), 0.0
            normal *= 1 + (damping[:, None, None] + 1e-14) * np.eye(n)
            change = np.linalg.solve(normal, gradient[..., None])[..., 0]
            trial = x - change * width
            better = cost(tried := Run(model, segments, trial), trial) <= cost(run, x)
            x = np.where(better[:, None], trial, x)
            if (change * gradient).sum(1).max() < 1e-2:
                break
            damping = np.where(better, damping / 10, np.maximum(damping * 10, 1e-2))
            run = tried if better.all() else Run(model, segments, x)
    return x
