"""A model at a fixed period, with its dead times as whole and fractional samples."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError
from mbctl.kernel.machine import Tape, linearise
from mbctl.kernel.ops import Ops, Vector, casadi_ops, torch_ops
from mbctl.kernel.record import record
from mbctl.system.delays import Taps
from mbctl.system.dynamics import Dynamics
from mbctl.system.timeline import step_counts

MOST_SUBSTEPS = 1000


class Sampled:
    """`model` with a period of `dt`, in two forms.

    For a caller that keeps the history itself, such as a filter or a solver, `advance` and
    `advance_tape` take the equations' state and the *channels*, as `model.output_tape` does.
    `driver_taps` has a tap for each channel, which says what driver it carries and how late. Where
    the drivers are constant, the channels are `drivers[model.channels]`.

    For an export, `step` and `output` take the *drivers*, and their state holds that history.
    """

    def __init__(self, model: Dynamics, dt: float) -> None:
        if not 0 < dt <= MOST_SUBSTEPS * model.dt:
            raise InputError(
                f"dt must be positive and at most {MOST_SUBSTEPS} times the model's sample time "
                f"of {model.dt:g} s, not {dt!r}"
            )
        self.model, self.dt = model, dt
        self.parameters = model.parameters  # the theta that `advance` takes
        self.substeps = int(step_counts(np.array([dt]), model.dt, model.equations.continuous)[0])
        _, m, p = model.sizes
        self.driver_taps = Taps.of(model.driver_delays, dt, model.channels, m)
        self.output_taps = Taps.of(model.output_delays, dt, np.arange(p), p)

    def advance(self, ops: Ops, x: Vector, u: Vector, theta: Vector) -> Vector:
        """One period of the equations; u is the channels, after their dead times."""
        for _ in range(self.substeps):
            x = self.model.equations.step(ops, x, u, ops.constant(self.dt / self.substeps), theta)
        return x

    @cached_property
    def advance_tape(self) -> Tape:
        """(x, channels) -> x one period later."""
        return record(self.advance, self.model.point_sizes, self.parameters)

    def usual_jacobians(self, count: int = 64) -> Floats:
        """(count, states, states + channels): of `advance`, at points in the middle of the data."""
        usual = self.model.point_spread
        offsets = np.random.default_rng(0).uniform(-1, 1, (count, len(usual.scale)))
        points = np.clip(usual.centre + usual.scale * offsets, usual.lower, usual.upper)
        return linearise(self.advance_tape, points, len(usual.scale))[1]

    @property
    def as_fitted(self) -> Sampled:
        """Without whatever a subclass changes beyond the model's data."""
        return self

    @property
    def states(self) -> int:
        """The size of the state of `step`: the equations', past drivers, and past outputs."""
        return self.model.sizes[0] + self.driver_taps.size + self.output_taps.size

    def step(self, ops: Ops, state: Vector, u: Vector, theta: Vector) -> Vector:
        """One period of the whole model, dead times included."""
        x, past_u, past_y = self._parts(ops, state)
        arrived = self.driver_taps.delayed(ops, u, past_u)
        y = self.model.equations.output(ops, x, arrived, theta)
        return ops.concat(
            [
                self.advance(ops, x, arrived, theta),
                self.driver_taps.shifted(ops, u, past_u),
                self.output_taps.shifted(ops, y, past_y),
            ]
        )

    def output(self, ops: Ops, state: Vector, u: Vector, theta: Vector) -> Vector:
        """What the sensors read."""
        x, past_u, past_y = self._parts(ops, state)
        y = self.model.equations.output(ops, x, self.driver_taps.delayed(ops, u, past_u), theta)
        return self.output_taps.delayed(ops, y, past_y)

    def to_casadi(self) -> tuple[Any, Any]:
        import casadi

        ops = casadi_ops()
        x, u = casadi.MX.sym("x", self.states), casadi.MX.sym("u", self.model.sizes[1])
        theta = ops.constant(self.parameters)
        return (
            casadi.Function("step", [x, u], [self.step(ops, x, u, theta)], ["x", "u"], ["next_x"]),
            casadi.Function("output", [x, u], [self.output(ops, x, u, theta)], ["x", "u"], ["y"]),
        )

    def to_torch(self, device: Any) -> tuple[Any, Any]:
        import torch

        ops, sizes = torch_ops(device), ((self.states,), (self.model.sizes[1],))
        theta = ops.constant(self.parameters)

        def call(function: Callable[..., Vector], x: Any, u: Any) -> Vector:
            x, u = (torch.as_tensor(each, dtype=theta.dtype, device=device) for each in (x, u))
            if (x.shape[-1:], u.shape[-1:]) != sizes:
                raise InputError(
                    f"at dt={self.dt:g}, the last axes of x and u must have {sizes[0][0]} and "
                    f"{sizes[1][0]} values; the shapes are {tuple(x.shape)} and {tuple(u.shape)}"
                )
            return function(ops, x, u, theta)

        return partial(call, self.step), partial(call, self.output)

    def _parts(self, ops: Ops, state: Vector) -> list[Vector]:
        ends = np.cumsum([self.model.sizes[0], self.driver_taps.size])
        return [ops.take(state, part) for part in np.split(np.arange(self.states), ends)]
