"""Free runs by torchdiffeq's adaptive solvers, in place of the model's own fixed step."""

import numpy as np
import torch
from torchdiffeq import odeint

from mbctl.arrays import Bools, Floats, Ints
from mbctl.errors import InputError
from mbctl.kernel.machine import linearise
from mbctl.kernel.record import record
from mbctl.system.dynamics import Dynamics
from mbctl.system.rollout import Run
from mbctl.system.segments import Segments

_TOLERANCE = 1e-9  # of each state's error over a solver step, in units of its spread
_MOST_STEPS = 300  # in place of one fixed step; a run that needs more is blowing up
_FEW = 64  # runs, below which the solver's own overhead is most of the time
_EASY, _DECADES = 1e-8, 2.5  # of the fixed step's error: a grade takes 3 times the steps


class AdaptiveRun(Run[Dynamics]):
    """The solver starts anew at each sample, where the drivers jump and state limits apply."""

    def __init__(self, model: Dynamics, segments: Segments, initial: Floats, solver: str) -> None:
        equations, (n, m) = model.equations, model.point_sizes
        if not equations.continuous:
            raise InputError(f"this model is a map over one sample, so {solver} has no field")
        super().__init__(model, segments, initial)
        self._solver = solver
        self._field = record(equations.field, (n, m), model.parameters)
        limited = record(equations.limited, (n,), model.parameters)
        nodes, lasts = segments.edges[:-1], segments.edges[1:] - 1
        while (going := nodes < lasts).any():
            nodes, lasts = nodes[going], lasts[going]
            sound = np.isfinite(self.states[nodes]).all(1)
            free = np.full((len(nodes), n), np.nan)
            for rows in self._alike(self.points[nodes], sound):
                free[rows] = self._solve(self.points[nodes[rows]])
            nodes = nodes + 1
            self.states[nodes] = np.where(np.isnan(free), np.nan, linearise(limited, free)[0])

    def _alike(self, points: Floats, sound: Bools) -> list[Ints]:
        """The `sound` rows in groups. A group shares its steps, so one hard run would slow all."""
        if sound.sum() < _FEW:
            return [np.flatnonzero(sound)] if sound.any() else []
        n, tape, halved = self.model.sizes[0], self.model.step_tape, points.copy()
        halved[:, -1] /= 2
        for _ in range(2):
            halved[:, :n] = linearise(tape, halved)[0]
        with np.errstate(all="ignore"):
            errors = (linearise(tape, points)[0] - halved[:, :n]) / self.model.state_spread.scale
            worst = np.fmin(np.abs(errors).max(1), 1e3)
        grades = np.log10(np.maximum(worst, _EASY) / _EASY) // _DECADES
        return [np.flatnonzero(sound & (grades == grade)) for grade in np.unique(grades[sound])]

    def _solve(self, points: Floats) -> Floats:
        """The state at the end of each (x, u, h); NaN where the solver cannot get there."""
        n, scale = self.model.sizes[0], self.model.state_spread.scale
        x, u, h = points[:, :n], points[:, n:-1], points[:, -1:]

        def derivative(fraction: torch.Tensor, moved: torch.Tensor) -> torch.Tensor:
            with np.errstate(all="ignore"):
                field = linearise(self._field, np.hstack([x + scale * moved.numpy(), u]))[0]
                # The solver shortens a step with a huge error, and gives up on one with NaN.
                return torch.from_numpy(
                    np.nan_to_num(field * h / scale, nan=1e100).clip(-1e100, 1e100)
                )

        span = torch.tensor([0.0, 1.0], dtype=torch.float64)
        options = {
            "first_step": 1.0,
            "step_t": span[1:],
            "max_num_steps": _MOST_STEPS * self.model.equations.substeps,
            "norm": lambda error: error.abs().max(),  # so that no run hides in a mean
        }
        start = torch.zeros(x.shape, dtype=torch.float64)
        try:
            moved = odeint(
                derivative,
                start,
                span,
                rtol=_TOLERANCE,
                atol=_TOLERANCE,
                method=self._solver,
                options=options,
            )
        except AssertionError:  # how torchdiffeq gives up. The other runs must not suffer.
            if len(points) == 1:
                return np.full(x.shape, np.nan)
            return np.vstack([self._solve(half) for half in np.array_split(points, 2)])
        return np.asarray(x + scale * moved[-1].numpy())
