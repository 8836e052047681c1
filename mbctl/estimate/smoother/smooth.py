"""The loop: smooth, then learn the variances and the outliers from the result, until it settles."""

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats
from mbctl.estimate.grid import Grid
from mbctl.estimate.smoother.arrays import Singles
from mbctl.estimate.smoother.drifting import Drifting
from mbctl.estimate.smoother.learning import Learning
from mbctl.estimate.smoother.passes import Smoother
from mbctl.models.model import Model
from mbctl.progress import Progress, part, silent
from mbctl.system.sampled import Sampled
from mbctl.threads import one_blas_thread

_MOST_PASSES = 30
_STRIDE = 0.6  # of a Gauss-Newton step; full ones cycle on a strongly nonlinear plant
_SECOND_OPINION, _MANY_OUTLIERS = 5, 0.005  # after this pass, above this share of the readings
_SETTLED = 0.02  # the change in a pass, in standard deviations of the estimate
_SETTLED_AFTER_SAMPLE = 0.5
_STRETCHES, _STRETCH = 10, 3000  # the sample of a long log that the variances first come from
_NEEDED = 0.5  # degrees of freedom in that sample


@dataclass(frozen=True, kw_only=True, eq=False)
class Smoothed:
    outputs: Floats  # (nodes, outputs)
    variances: Singles  # of those
    noise: Floats  # (outputs,) standard deviations
    trust: Singles  # (readings,) from 0, an outlier, to 1


@one_blas_thread()
def smooth(model: Model, grid: Grid, progress: Progress = silent) -> Smoothed:
    """The most likely outputs at each node, given all the readings."""
    drifting = Drifting(Sampled(model, grid.step), between=bool((grid.positions % 1).any()))
    learning = Learning(drifting, grid)
    is_long = len(grid) >= 3 * _STRETCHES * _STRETCH
    smoother = Smoother(drifting, _sample(grid) if is_long else grid)
    smoother.warm_up(learning)
    smoothed = _settle(smoother, learning, _SETTLED, part(progress, 0, 0.2 if is_long else 1))
    if not is_long:
        return smoothed
    # A pass costs the cube of the size. The pushes stay, for what the sample did not show.
    needed = np.ones(drifting.size, bool)
    needed[drifting.factors] = learning.freedom.sum(0)[drifting.factors] > _NEEDED
    learning.keep(needed)
    drifting = Drifting(
        drifting.sampled, between=drifting.between, factors=needed[drifting.factors]
    )
    return _settle(
        Smoother(drifting, grid), learning, _SETTLED_AFTER_SAMPLE, part(progress, 0.2, 1)
    )


def _settle(
    smoother: Smoother, learning: Learning, tolerance: float, progress: Progress
) -> Smoothed:
    grid, found = smoother.grid, smoother.found
    watched = slice(None, None, 1 + len(grid) // 50_000)
    for count in range(_MOST_PASSES):
        progress("smoothing", 1 - 0.8**count)
        before, variances = found.outputs[watched].copy(), learning.variances
        smoother.run(learning, 1.0 if count < 2 else _STRIDE)
        # The noise keeps the measure finite where the estimate is exact.
        allowed = found.variances[watched] + 1e-3 * variances.noise
        if count and np.mean((found.outputs[watched] - before) ** 2 / allowed) < tolerance**2:
            break
        trusted_next = smoother.judged(learning)
        learning.update(grid, found, smoother.trust, trusted_next)
        smoother.trust = trusted_next
        if count == _SECOND_OPINION and np.mean(smoother.trust < 0.5) > _MANY_OUTLIERS:
            smoother.doubt_the_starts(learning)
    return Smoothed(
        outputs=found.outputs,
        variances=found.variances,
        noise=np.sqrt(variances.noise),
        trust=smoother.trust,
    )


def _sample(grid: Grid) -> Grid:
    """Stretches spread over the log. Short episodes are kept whole, with their true starts."""
    starts = np.linspace(0, len(grid) - _STRETCH, _STRETCHES).astype(np.int64)
    begun = grid.edges[grid.edges.searchsorted(starts, "right") - 1]
    starts = np.where(starts - begun < _STRETCH, begun, starts)
    runs = [
        np.union1d([start, stop], grid.edges[(grid.edges > start) & (grid.edges < stop)])
        for start, stop in zip(starts, starts + _STRETCH, strict=True)
    ]
    firsts, ends = [run[:-1] for run in runs], [run[1:] for run in runs]
    return grid.part(np.concatenate(firsts), np.concatenate(ends))
