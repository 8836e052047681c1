"""Single shooting: descend on the inputs alone, along gradients from torch's autograd.

Plain gradient steps take hundreds of iterations on a long horizon. Three things bring that to a
few. Autograd differentiates all stages in one batch, and the chain rule joins them. The gradient
is projected onto the limits in the Gauss-Newton metric. A rollout tries 16 step lengths at once.
"""

import math
from collections.abc import Callable

import daqp
import numpy as np
import torch

from mbctl.arrays import Floats
from mbctl.controllers.problem import LOWER, PRICE, STIFFNESS, TARGET, UPPER, WEIGHT, Problem
from mbctl.controllers.situation import Situation
from mbctl.controllers.solvers.local import LocalSolver, laps
from mbctl.controllers.solvers.rollouts import Rollouts
from mbctl.errors import InputError
from mbctl.kernel.ops import Vector, torch_ops

MOST_UNKNOWNS = 1000  # the metric is a dense matrix of this size
_ITERATIONS, _PRECISION = 8, 0.02
_LENGTHS = np.append(0.55 ** np.arange(15), 0.0)[:, None, None]


class GradientShooting(LocalSolver):
    name = "shooting"
    _STARTS = 1

    def __init__(self, problem: Problem, situation: Situation) -> None:
        super().__init__(problem, situation)
        stages, m = problem.stages, len(problem.reach)
        if stages * m > MOST_UNKNOWNS:
            raise InputError(
                f"the solver 'shooting' takes {MOST_UNKNOWNS} inputs times steps at most, "
                f"not {stages * m}: use 'rti'"
            )
        self._ops, self._theta = torch_ops(), torch.tensor(problem.sampled.parameters)
        self._tried, self._objective = Rollouts(problem, situation, len(_LENGTHS)), math.inf
        # How the inputs at stages -1 to `stages` depend on the unknowns.
        levels = torch.eye(stages * m, dtype=torch.float64).reshape(stages, m, -1)
        self._levels = torch.cat([0 * levels[:1], levels, levels[-1:]])
        self._slopes()  # torch's first pass is slow

    def _descend(self, deadline: float) -> bool:
        self._try(np.zeros(1))
        for _ in laps(_ITERATIONS if self._objective < math.inf else 0, deadline):
            before = self._objective
            self._try(self._direction())
            if before - self._objective <= _PRECISION * abs(before) + 1e-9:
                break
        return self._objective < math.inf

    def _cost(self) -> float:
        return self._objective

    def _try(self, direction: Floats) -> None:
        tried = self._tried
        tried.inputs[:] = self.rows[:, self.problem.inputs] + _LENGTHS * direction
        tried.run()
        best = tried.costs.argmin()
        self.states[:], self.rows[:] = tried.states[:-1, best], tried.rows[:, best]
        self._onward, self._objective = tried.states[-1, best] - self.states[-1], tried.costs[best]

    def _jacobians(
        self, function: Callable[..., Vector], count: int, x: Floats, u: Floats
    ) -> Vector:
        """(points, count, states + inputs), by one backward pass over `count` copies."""
        n = x.shape[1]
        with torch.enable_grad():
            points = torch.from_numpy(np.hstack([x, u])).repeat(count, 1, 1).requires_grad_()
            values = function(self._ops, points[..., :n], points[..., n:], self._theta)
            (slopes,) = torch.autograd.grad(values.diagonal(dim1=0, dim2=2).sum(), points)
        return slopes.transpose(0, 1)[..., : n + len(self.problem.reach)]

    def _slopes(self) -> tuple[Floats, Floats]:
        """The derivatives in the unknowns of all rows, and of the step after the last."""
        problem, fraction, levels = self.problem, self.situation.fraction, self._levels
        n, m = self.states.shape[1], len(problem.reach)
        drivers = self.situation.drivers.copy()
        drivers[1:, :m] = self.rows[:, problem.inputs]
        newer = np.vstack([drivers[1:], drivers[-1:]])
        step = self._jacobians(
            problem.sampled.advance, n, self.states, newer + fraction * (drivers - newer)
        )
        row = self._jacobians(problem.rows, problem.inputs.stop, self.states[1:], drivers[1:])
        pushes = step[..., n:] @ torch.lerp(
            levels[1:], levels[:-1], torch.tensor(fraction[:m, None])
        )
        states = [0 * pushes[0]]
        for push, carried in zip(pushes, step[..., :n], strict=True):
            states.append(torch.addmm(push, carried, states[-1]))
        rows = row @ torch.cat([torch.stack(states[1:-1]), levels[1:-1]], 1)
        rows = torch.cat([rows, levels[1:-1] - levels[:-2]], 1)
        return rows.numpy(), (states[-1] - states[-2]).numpy()

    def _direction(self) -> Floats:
        problem, terms, terminal = self.problem, self.situation.terms, self.situation.terminal
        slopes, onward = self._slopes()
        errors = self.rows - terms[..., TARGET]
        outside = self.rows - np.clip(self.rows, terms[..., LOWER], terms[..., UPPER])
        outside[:, problem.inputs.start :] = 0
        stiffness = terms[..., STIFFNESS] * (outside != 0)
        pull = terms[..., WEIGHT] * errors + terms[..., PRICE] / 2 + stiffness * outside
        flat = slopes.reshape(pull.size, -1)
        with np.errstate(all="ignore"):
            final = terminal @ np.vstack([onward, slopes[-1, : problem.inputs.stop]])
            residuals = terminal @ np.r_[self._onward, errors[-1, : problem.inputs.stop]]
            gradient = pull.ravel() @ flat + residuals @ final
            metric = flat.T * (terms[..., WEIGHT] + stiffness).ravel() @ flat + final.T @ final
        if not np.isfinite(metric).all():
            return np.zeros(1)
        unit = np.diag(metric) ** -0.5  # daqp's tolerances are absolute
        moves = slopes[:, problem.moves].reshape(len(unit), -1) * unit
        sizes = np.r_[unit, np.linalg.norm(moves, axis=1)]
        upper, lower = (
            np.concatenate(
                [
                    (terms[:, g, side] - self.rows[:, g]).ravel()
                    for g in (problem.inputs, problem.moves)
                ]
            )
            for side in (UPPER, LOWER)
        )
        step, _, flag, _ = daqp.solve(
            metric * unit * unit[:, None] + 1e-12 * np.eye(len(unit)),
            gradient * unit,
            moves / sizes[len(unit) :, None],
            np.minimum(upper / sizes, 1e30),
            np.maximum(lower / sizes, -1e30),
            np.zeros(len(sizes), np.intc),
        )
        return np.asarray((step if flag > 0 else -gradient * unit) * unit).reshape(
            problem.stages, -1
        )
