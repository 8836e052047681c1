"""A learned model beyond the range of its data."""

import numpy as np

from mbctl.kernel.ops import Ops, Vector
from mbctl.system.dynamics import Dynamics
from mbctl.system.sampled import Sampled


class Continued(Sampled):
    """With z = (x, u) and c the nearest point in the data's range, x+ = step(c) + J (z - c).

    Out there a polynomial may reverse its gain and a network loses it. J is the mean Jacobian over
    the middle of the data, because the tangent at the edge is the one that a fit knows least.
    """

    def __init__(self, model: Dynamics, dt: float) -> None:
        super().__init__(model, dt)
        self._range = model.point_spread.widened()
        self._as_fitted = Sampled(model, dt)
        jacobian = self._as_fitted.usual_jacobians().mean(0)
        self.parameters = np.concatenate([model.parameters, jacobian.ravel()])

    @property
    def as_fitted(self) -> Sampled:
        return self._as_fitted

    def advance(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        z, (lower, upper), n = ops.concat([x, u]), self._range, self.model.sizes[0]
        known = ops.apply(
            "minimum", ops.apply("maximum", z, ops.constant(lower)), ops.constant(upper)
        )
        parts = ops.take(known, range(n)), ops.take(known, range(n, len(lower)))
        beyond = ops.product(theta, len(self.model.parameters), n, z - known)
        return super().advance(ops, *parts, theta) + beyond
