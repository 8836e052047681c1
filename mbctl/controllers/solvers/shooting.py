"""Single shooting: descend on the inputs alone, along gradients from torch's autograd.

Plain gradient steps take hundreds of iterations on a long horizon. Three things bring that to a
few. Autograd differentiates all stages in one batch, and the chain rule joins them. The gradient
is projected onto the limits in the Gauss-Newton metric. A rollout tries 16 step lengths at once.
"""

from collections.abc import Callable

import torch

from mbctl.arrays import Floats
from mbctl.controllers.solvers.condensed import Condensed
from mbctl.kernel.ops import Vector, torch_ops


class GradientShooting(Condensed):
    name = "shooting"
    _STARTS = 1
    _MOST_KNOTS = 1000
    _ITERATIONS = _FOLLOWING = 8
    _PRECISION = 0.02

    def _jacobians(self, steps: Floats, rows: Floats) -> tuple[Floats, Floats]:
        problem = self.problem
        return (
            self._by_autograd(problem.advance, problem.model.sizes[0], steps),
            self._by_autograd(problem.rows, problem.inputs.stop, rows),
        )

    def _by_autograd(self, function: Callable[..., Vector], count: int, points: Floats) -> Floats:
        """(points, count, states + taps), by one backward pass over `count` copies."""
        n, theta = self.states.shape[1], torch.tensor(self.problem.sampled.parameters)
        with torch.enable_grad():
            copies = torch.from_numpy(points).repeat(count, 1, 1).requires_grad_()
            values = function(torch_ops(), copies[..., :n], copies[..., n:], theta)
            (jacobians,) = torch.autograd.grad(values.diagonal(dim1=0, dim2=2).sum(), copies)
        return jacobians.transpose(0, 1).numpy()
