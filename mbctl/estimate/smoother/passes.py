"""Passes of the smoother over one grid, each linearised along the last."""

import numpy as np

from mbctl.errors import InputError
from mbctl.estimate.grid import Grid
from mbctl.estimate.smoother import outliers
from mbctl.estimate.smoother.arrays import Found, Given, Singles
from mbctl.estimate.smoother.drifting import Drifting
from mbctl.estimate.smoother.learning import Learning
from mbctl.estimate.smoother.sweep import sweep
from mbctl.kernel.machine import linearise
from mbctl.system.steady import steady_under

_DIVERGED = 1e6  # output scales from the centre


class Smoother:
    """Each `run` linearises the model along the result of the last, and believes by `trust`."""

    def __init__(self, drifting: Drifting, grid: Grid) -> None:
        self.drifting, self.grid, self._cautious = drifting, grid, False
        model, shape = drifting.model, (len(grid), drifting.model.sizes[2])
        self.found = Found(
            path=np.zeros((len(grid), drifting.size), np.float32),
            outputs=np.zeros(shape),
            variances=np.zeros(shape, np.float32),
            errors=np.zeros(len(grid.values), np.float32),
            doubts=np.zeros(len(grid.values), np.float32),
            evidence=np.zeros((2, 2, drifting.size)),
        )
        self.read = [(i, own) for i, own in enumerate(grid.by_output()) if own.stop > own.start]
        self.trust = np.empty(len(grid.values), np.float32)
        for i, own in self.read:
            self.trust[own] = outliers.first_trust(grid.values[own], model.output_spread.scale[i])
        self._episode = np.full(len(grid), -1, np.int32)
        self._episode[grid.edges[:-1]] = np.arange(len(grid.edges) - 1)
        self._nominal = steady_under(model, grid.drivers[grid.edges[:-1]])
        self._join_the_dots()

    def _join_the_dots(self) -> None:
        """The first path. A filter's own estimate can lose a fast plant between sparse readings."""
        grid, model = self.grid, self.drifting.model
        states, scale = model.state_spread, model.output_spread.scale
        usual = model.point_spread.centre[None]
        (level,), (jacobian,) = linearise(model.output_tape, usual, model.sizes[0])
        seen = [(i, own) for i, own in self.read if self.trust[own].any()]
        scaled = (jacobian * states.scale / scale[:, None])[[i for i, _ in seen]]
        self.found.path[:] = np.pad(states.centre, (0, self.drifting.size - model.sizes[0]))
        for (i, own), column in zip(seen, np.linalg.pinv(scaled, 1e-2).T, strict=True):
            sound = self.trust[own] > 0
            line = np.interp(
                np.arange(len(grid)), grid.positions[own][sound], grid.values[own][sound]
            )
            for state in np.flatnonzero(column):
                gain = column[state] * states.scale[state] / scale[i]
                self.found.path[:, state] += gain * (line - level[i])

    def run(self, learning: Learning, stride: float = 1.0) -> None:
        grid, found, model = self.grid, self.found, self.drifting.model
        firsts, spread, variances = grid.edges[:-1], model.output_spread, learning.variances
        drifts = (found.path[firsts] * learning.followed)[:, model.sizes[0] :]
        origins, jacobian = self.drifting.steady(self._nominal, grid.drivers[firsts], drifts)
        given = Given(
            drivers=grid.drivers,
            episode=self._episode,
            positions=grid.positions,
            values=grid.values,
            groups=grid.groups,
            origins=np.ascontiguousarray(origins),
            origin_jacobians=np.ascontiguousarray(jacobian),
            start=variances.start,
            walk=variances.walk,
            noise=variances.noise,
            trust=self.trust,
            followed=learning.followed,
            region=self.drifting.region(cautious=self._cautious),
            stride=stride,
        )
        sweep(self.drifting.tape, given, found)
        extremes = np.array([found.outputs.min(0), found.outputs.max(0)])
        sound = (np.abs(extremes - spread.centre) < _DIVERGED * spread.scale).all()
        if sound and np.isfinite(found.evidence).all():
            return
        if self._cautious:
            raise InputError(
                "the model diverges on this log: check that the log has the model's units, and "
                "split it into episodes at long gaps"
            )
        self._cautious = True
        self._join_the_dots()
        self.warm_up(learning)
        self.run(learning)

    def warm_up(self, learning: Learning) -> None:
        """A pass with no factors. On a path that holds the readings' noise, they would fit that."""
        self.run(learning.without(start=self.drifting.factors, walk=self.drifting.factors))

    def doubt_the_starts(self, learning: Learning) -> None:
        """Judge the readings as if each episode began at rest.

        Outliers among the first readings can pass for a transient, and then vouch for one another.
        A true transient's readings win their trust back in the next pass.
        """
        self.run(learning.without(start=slice(self.drifting.model.sizes[0])), stride=0.0)
        self.trust = self.judged(learning)

    def judged(self, learning: Learning) -> Singles:
        """The trust that the last pass gives each reading."""
        trust, found, noise = np.empty_like(self.trust), self.found, learning.variances.noise
        for i, own in self.read:
            trust[own] = outliers.trust(found.errors[own], found.doubts[own] + noise[i])
        return trust
