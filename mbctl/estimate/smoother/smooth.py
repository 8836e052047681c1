"""The loop: smooth, then learn the variances and the outliers from the result, until it settles."""

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError
from mbctl.estimate.grid import Grid
from mbctl.estimate.smoother import outliers
from mbctl.estimate.smoother.drifting import Drifting
from mbctl.estimate.smoother.learning import Learning
from mbctl.estimate.smoother.sweep import Found, Given, Singles, sweep
from mbctl.models.model import Model
from mbctl.models.sampled import Sampled
from mbctl.models.steady import steady_states
from mbctl.progress import Progress, part, silent

_MOST_PASSES = 30
_SETTLED = 0.02  # the change in a pass, in standard deviations of the estimate
_SETTLED_AFTER_SAMPLE = 0.5
_STRETCHES, _STRETCH = 10, 3000  # the sample of a long log that the variances first come from
_NEEDED = 0.5  # degrees of freedom in that sample
_DIVERGED = 1e6  # output scales from the centre


@dataclass(frozen=True, kw_only=True, eq=False)
class Smoothed:
    outputs: Floats  # (nodes, outputs)
    variances: Singles  # of those
    noise: Floats  # (outputs,) standard deviations
    trust: Singles  # (readings,) from 0, an outlier, to 1


def smooth(model: Model, grid: Grid, progress: Progress = silent) -> Smoothed:
    """The most likely outputs at each node, given all the readings."""
    drifting = Drifting(Sampled(model, grid.step), between=bool((grid.positions % 1).any()))
    learning = Learning(drifting)
    if len(grid) < 3 * _STRETCHES * _STRETCH:
        return _settle(Smoother(drifting, grid), learning, _SETTLED, progress)
    _settle(Smoother(drifting, _sample(grid)), learning, _SETTLED, part(progress, 0, 0.2))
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


def free_run(model: Model, grid: Grid) -> Floats:
    """The model's own outputs at each node, with each episode beginning at rest."""
    smoother = Smoother(Drifting(Sampled(model, grid.step), between=True), grid)
    smoother.run(Learning(smoother.drifting), np.zeros(len(grid.values), np.float32))
    return smoother.found.outputs


class Smoother:
    """Each `run` linearises the model along the result of the last."""

    def __init__(self, drifting: Drifting, grid: Grid) -> None:
        self.drifting, self.grid, self._on_path = drifting, grid, False
        shape = len(grid), drifting.model.sizes[2]
        self.found = Found(
            path=np.zeros((len(grid), drifting.size), np.float32),
            outputs=np.zeros(shape),
            variances=np.zeros(shape, np.float32),
            errors=np.zeros(len(grid.values), np.float32),
            doubts=np.zeros(len(grid.values), np.float32),
            evidence=np.zeros((2, 2, drifting.size)),
        )
        self._episode = np.full(len(grid), -1, np.int32)
        self._episode[grid.edges[:-1]] = np.arange(len(grid.edges) - 1)
        self._nominal = steady_states(drifting.model, grid.drivers[grid.edges[:-1]])

    def run(self, learning: Learning, trust: Singles) -> None:
        grid, found, model = self.grid, self.found, self.drifting.model
        firsts, spread, variances = grid.edges[:-1], model.output_spread, learning.variances
        drifts = (found.path[firsts] * learning.followed)[:, model.sizes[0] :]
        origins, slopes = self.drifting.steady(self._nominal, grid.drivers[firsts], drifts)
        given = Given(
            drivers=grid.drivers,
            episode=self._episode,
            positions=grid.positions,
            values=grid.values,
            groups=grid.groups,
            origins=np.ascontiguousarray(origins),
            origin_slopes=np.ascontiguousarray(slopes),
            start=variances.start,
            walk=variances.walk,
            noise=variances.noise,
            trust=trust,
            followed=learning.followed,
        )
        # Where the last path leads astray, the filter's own estimate is the safer point.
        for on_path in [True, False] if self._on_path else [False]:
            sweep(self.drifting.tape, given, found, on_path=on_path)
            extremes = np.array([found.outputs.min(0), found.outputs.max(0)])
            sound = (np.abs(extremes - spread.centre) < _DIVERGED * spread.scale).all()
            if sound and np.isfinite(found.evidence).all():
                self._on_path = True
                return
        raise InputError(
            "the model diverges on this log: check that the log has the model's units, and split "
            "it into episodes at long gaps"
        )


def _settle(
    smoother: Smoother, learning: Learning, tolerance: float, progress: Progress
) -> Smoothed:
    grid, found = smoother.grid, smoother.found
    read = [(i, own) for i, own in enumerate(grid.by_output()) if own.stop > own.start]
    trust = np.empty(len(grid.values), np.float32)
    for i, own in read:
        scale = smoother.drifting.model.output_spread.scale[i]
        trust[own] = outliers.first_trust(grid.values[own], scale)
    watched = slice(None, None, 1 + len(grid) // 50_000)
    for count in range(_MOST_PASSES):
        progress("smoothing", 1 - 0.8**count)
        before, variances = found.outputs[watched].copy(), learning.variances
        smoother.run(learning, trust)
        # The noise keeps the measure finite where the estimate is exact.
        allowed = found.variances[watched] + 1e-3 * variances.noise
        if count and np.mean((found.outputs[watched] - before) ** 2 / allowed) < tolerance**2:
            break
        trusted_next = np.empty_like(trust)
        for i, own in read:
            trusted_next[own] = outliers.trust(
                found.errors[own].astype(float), found.doubts[own] + variances.noise[i]
            )
        learning.update(grid, found, trust, trusted_next)
        trust = trusted_next
    return Smoothed(
        outputs=found.outputs,
        variances=found.variances,
        noise=np.sqrt(variances.noise),
        trust=trust,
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
    return grid.part(*(np.concatenate([run[k] for run in runs]) for k in (np.s_[:-1], np.s_[1:])))
