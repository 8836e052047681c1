"""The state at the start of a segment, from the readings in it."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.system.dynamics import Dynamics
from mbctl.system.rollout import Run
from mbctl.system.segments import Segments
from mbctl.system.sensitivity import add_by_segment, jacobians
from mbctl.system.steady import steady_states

_PRIOR_WIDTH = 2.0  # in state scales
_SETTLED = 1e-2  # a step that is expected to gain less, in noise variances
_MANY = 512  # segments, above which it pays to go on with the unsettled ones alone


def fit_starts(model: Dynamics, segments: Segments) -> Floats:
    """The most likely first state of each segment, (segments, states), by damped Gauss-Newton.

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
    """Each segment has a damping of its own, and keeps a step only if its own cost falls."""
    (count, n), p = x.shape, model.sizes[2]
    width, identity = _PRIOR_WIDTH * model.state_spread.scale, np.eye(n)
    run = Run(model, segments, x)
    segment = segments.segment[run.readings.node]
    group = segment * p + run.readings.output  # each segment's readings of each output
    sizes = np.maximum(np.bincount(group, minlength=count * p), 1)
    # The noise is the model's own, or what is left unexplained if that is more.
    least = np.maximum(model.noise, 1e-7 * model.output_spread.scale) ** 2
    most = model.output_spread.scale**2 / 100

    def cost(run: Run[Dynamics], weights: Floats) -> Floats:
        fit = np.bincount(segment, (weights * run.errors) ** 2, count)
        return np.asarray(np.fmin(fit + (((run.initial - prior) / width) ** 2).sum(1), np.inf))

    with np.errstate(all="ignore"):
        for left in reversed(range(iterations)):
            variance = (np.bincount(group, run.errors**2, count * p) / sizes).reshape(count, p)
            weights = (np.fmax(np.fmin(variance, most), least) ** -0.5).take(group)
            errors = weights * run.errors
            normal, gradient = identity[None].repeat(count, 0), (x - prior) / width
            for which, block in jacobians(run, weights):
                add_by_segment(block * width, errors[which], segment[which], normal, gradient)
            lost = ~(np.abs(normal).sum((1, 2)) + np.abs(gradient).sum(1) < 1e100)
            normal[lost], gradient[lost] = identity, 0.0
            normal *= 1 + (damping[:, None, None] + 1e-14) * identity
            change = np.linalg.solve(normal, gradient[..., None])[..., 0]
            tried = Run(model, segments, x - change * width)
            better = cost(tried, weights) <= cost(run, weights)
            x = np.where(better[:, None], tried.initial, x)
            moving = ~((change * gradient).sum(1) < _SETTLED)
            if not (left and moving.any()):
                break
            damping = np.where(better, damping / 10, np.maximum(damping * 10, 1e-2))
            if count > _MANY and moving.mean() < 0.5:
                rest = Segments(segments.timeline, segments.starts[moving], segments.stops[moving])
                x[moving] = _refine(model, rest, x[moving], prior[moving], damping[moving], left)
                break
            if better.any():
                run = tried if better.all() else Run(model, segments, x)
    return x
