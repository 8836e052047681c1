"""What every kind of model provides: its equations, against the table of operations."""

from collections.abc import Callable

import msgspec
import numpy as np

from mbctl.kernel.ops import Ops, Vector


def rk4(field: Callable[[Vector], Vector], x: Vector, h: Vector, substeps: int = 1) -> Vector:
    """Integrate x' = field(x) over h by Kutta's 3/8 rule, which is also torchdiffeq's `rk4`."""
    h = h * (1 / substeps)
    third, eighth = h * (1 / 3), h * (1 / 8)
    for _ in range(substeps):
        k1 = field(x)
        k2 = field(x + third * k1)
        k3 = field(x + h * k2 - third * k1)
        k4 = field(x + h * (k1 - k2 + k3))
        x = x + eighth * (k1 + 3 * (k2 + k3) + k4)
    return x


class Equations(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """Equations in a state x, channels u and parameters theta.

    A channel is a driver after a dead time. The equations know nothing of either, and hold no
    numbers that are fitted.
    """

    limits: tuple[tuple[int, float, float], ...] = ()  # (state, lower, upper)

    @property
    def states(self) -> int:
        """The size of x."""
        raise NotImplementedError

    @property
    def parameter_count(self) -> int:
        """The size of theta."""
        raise NotImplementedError

    @property
    def continuous(self) -> bool:
        """True if there is a `field`; otherwise `step` is a map over the model's sample time."""
        return True

    @property
    def written(self) -> bool:
        """True if a person wrote them, so that no range of data bounds where they hold."""
        return False

    @property
    def linear(self) -> bool:
        """True if the step and the outputs are known to be affine in x and u."""
        return False

    @property
    def extrapolates(self) -> bool:
        """True if their form holds beyond the data."""
        return self.linear or self.written

    @property
    def members(self) -> tuple["Equations", ...]:
        """The equations that run side by side in these, with x and theta end to end."""
        return (self,)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """Of the first entries of theta. Learned weights have no names."""
        return ()

    @property
    def substeps(self) -> int:
        """How many steps of `rk4` make one `step`."""
        return 1

    @property
    def integrators(self) -> tuple[int, ...]:
        """The states that nothing depends on, such as a level or a position."""
        return ()

    @property
    def loaded_states(self) -> tuple[int, ...]:
        """For each output, the state that its unmeasured load pushes. Empty if they do not say."""
        return ()

    def field(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        """dx/dt."""
        raise NotImplementedError

    def step(self, ops: Ops, x: Vector, u: Vector, h: Vector, theta: Vector) -> Vector:
        """The state after h seconds with u held. h is at most about the model's sample time."""
        raise NotImplementedError

    def output(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        """The outputs, in physical units."""
        raise NotImplementedError

    def limited(self, ops: Ops, free: Vector, theta: Vector) -> Vector:
        """The state that a step ends in, given where it would end without limits."""
        return self._clipped(ops, free) if self.limits else free

    def _clipped(self, ops: Ops, x: Vector) -> Vector:
        lower, upper = np.full(self.states, -np.inf), np.full(self.states, np.inf)
        for state, low, high in self.limits:
            lower[state], upper[state] = low, high
        return ops.apply(
            "minimum", ops.apply("maximum", x, ops.constant(lower)), ops.constant(upper)
        )
