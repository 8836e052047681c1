"""The cross-entropy method: needs no derivative, so it takes discrete inputs and any cost."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.problem import Problem
from mbctl.controllers.situation import Situation
from mbctl.controllers.solvers.local import laps
from mbctl.controllers.solvers.rollouts import Rollouts
from mbctl.memory import Remembers

_SAMPLES, _ELITES = 96, 8
_ROUNDS, _FIRST_ROUNDS = 4, 20
_BANK = 2048  # shapes of noise that are drawn once, as drawing costs more than a rollout


class CrossEntropy(Remembers):
    """Each round keeps the best few plans and samples the next from three families: around their
    mean with their spread; one of them nudged over a stretch of the horizon, at any scale, which
    is what steadies an unstable plant; and one of them with a stretch replaced by a bang-bang plan.
    """

    note = ""
    remembered = ("_rng", "_elites", "_kept")

    def __init__(self, problem: Problem, situation: Situation) -> None:
        self._situation, self._sampled = situation, Rollouts(problem, situation, _SAMPLES)
        rng, stages, m = np.random.default_rng(0), problem.stages, len(problem.reach)
        self._noise = rng.normal(size=(_BANK, stages, m))
        memory = np.exp(-(float(stages) ** -rng.random((_BANK, 1))))  # from 1 stage to all
        for k in range(1, stages):
            self._noise[:, k] = (
                memory * self._noise[:, k - 1] + np.sqrt(1 - memory**2) * self._noise[:, k]
            )
        length = float(stages) ** rng.random((_BANK, 1, 1))
        start = rng.uniform(-length / 2, stages - length / 2)
        along = np.arange(stages)[:, None] + 0.5 - start
        stretch = (along >= 0) & (along <= length)
        self._width = np.ptp(self._sampled.range, axis=0)
        least = np.where(np.isfinite(problem.levels).any(1), 0.3, 1e-3)
        self._nudges = self._noise * stretch * self._width * least ** rng.random((_BANK, 1, 1))
        stretch |= (along >= 0) & (rng.random((_BANK, 1, 1)) < 0.3)
        self._patches = np.where(stretch, self._sampled.bang_bang(rng, _BANK), np.nan)
        self._elites = np.zeros((_ELITES, stages, m))
        self.reset()

    def reset(self) -> None:
        self._rng, self._kept = np.random.default_rng(1), 0

    def solve(self, deadline: float) -> Floats | None:
        sampled, elites = self._sampled, self._elites[: self._kept] if self._kept else None
        if elites is None:
            sampled.inputs[:] = sampled.bang_bang(self._rng, _SAMPLES)
            sampled.inputs[0] = self._situation.drivers[1:, : len(self._width)]
        else:
            elites[:, :-1] = elites[:, 1:]
        for _ in laps(_FIRST_ROUNDS if elites is None else _ROUNDS, deadline):
            if elites is not None:
                sampled.inputs[:] = self._draw(elites)
            sampled.run()
            order = np.unique(sampled.costs, return_index=True)[1][:_ELITES]
            elites = sampled.inputs[order]
        solved = sampled.costs[order[0]] < np.inf
        self._elites[: len(order)], self._kept = elites, len(order) if solved else 0
        return sampled.rows[:, order[0]] if solved else None

    def _draw(self, elites: Floats) -> Floats:
        gaussian = _SAMPLES // 6
        each = (_SAMPLES - gaussian - len(elites)) // 2
        shapes = self._rng.integers(_BANK, size=_SAMPLES - len(elites))
        parents = elites[(len(elites) * self._rng.random(len(shapes)) ** 3).astype(int)]
        patches = self._patches[shapes[each : 2 * each]]
        return np.concatenate(
            [
                elites,
                parents[:each] + self._nudges[shapes[:each]],
                np.where(np.isnan(patches), parents[each : 2 * each], patches),
                elites.mean(0) + elites.std(0) * self._noise[shapes[2 * each :]],
            ]
        )
