"""A model from a user's own equations."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from mbctl.errors import InputError, require_known
from mbctl.kernel.ops import NUMPY
from mbctl.logs.signals import Signals
from mbctl.models.model import Model
from mbctl.models.physical import Physical, Symbol, Trace
from mbctl.system.spread import Spread

Function = Callable[[Any, Any, Any], Mapping[str, Any]]
Ranges = Mapping[str, tuple[float, float]]


class _Named(SimpleNamespace):
    def __getattr__(self, name: str) -> None:
        require_known([name], vars(self), "name in the equations:")


def physical_model(
    *,
    dt: float,
    states: Ranges,
    inputs: Ranges,
    outputs: Sequence[str] | Function,
    field: Function | None = None,
    step: Function | None = None,
    disturbances: Ranges | None = None,
    parameters: Mapping[str, float] | None = None,
    limits: Ranges | None = None,
    units: Mapping[str, str] | None = None,
    substeps: int = 1,
) -> Model:
    """Make a `Model` of equations written with Python's arithmetic and NumPy's functions.

    Give `field(x, u, p)`, which returns each state's derivative by name, or `step(x, u, p)`, which
    returns each state `dt` seconds later. x, u and p hold the states, the inputs and disturbances,
    and the parameters as attributes. `outputs` is a function of the same form, or names of states.

    `states`, `inputs` and `disturbances` give each one's usual range, which sets scale-free
    defaults. `limits` are values that a state cannot pass.
    """
    dynamics = field or step
    if dynamics is None or (field and step):
        raise InputError("give either field= or step=")
    drivers = {**inputs, **(disturbances or {})}
    parameters, limits = parameters or {}, limits or {}
    require_known(limits, states, "state")
    for name, (low, high) in {**states, **drivers, **limits}.items():
        if not low < high:
            raise InputError(f"the range of {name!r} must rise, but is {low} to {high}")

    trace = Trace(len(states) + len(drivers) + len(parameters))
    leaves = (Symbol(trace, index) for index in range(trace.leaves))
    x, u, p = (
        _Named(**{name: next(leaves) for name in names}) for names in (states, drivers, parameters)
    )
    changes = dynamics(x, u, p)
    if not isinstance(changes, Mapping):
        raise InputError("the equations must return a dict with an entry for each state")
    if set(changes) != set(states):
        raise InputError(f"the equations give {sorted(changes)}; the states are {sorted(states)}")
    if callable(outputs):
        readings = outputs(x, u, p)
    else:
        require_known(outputs, states, "state")
        readings = {name: getattr(x, name) for name in outputs}

    equations = Physical(
        state_names=tuple(states),
        parameter_names=tuple(parameters),
        drivers=len(drivers),
        changes=tuple(trace.symbol(changes[name]).index for name in states),
        readings=tuple(trace.symbol(value).index for value in readings.values()),
        nodes=tuple(trace.nodes),
        is_field=field is not None,
        limits=tuple((list(states).index(name), *limit) for name, limit in limits.items()),
        substeps=substeps,
    )
    theta = np.array(list(parameters.values()), float)
    state_ranges = np.array(list(states.values()), float)
    driver_ranges = np.array(list(drivers.values()), float).reshape(-1, 2)
    # The outputs' usual ranges follow from the others'.
    x_samples, u_samples = (
        np.linspace(ranges[:, 0], ranges[:, 1], 64) for ranges in (state_ranges, driver_ranges)
    )
    shuffled = np.random.default_rng(0).permuted
    x_samples, u_samples = shuffled(x_samples, axis=0), shuffled(u_samples, axis=0)
    y_samples = equations.output(NUMPY, x_samples, u_samples, theta)
    return Model(
        signals=Signals(
            inputs=tuple(inputs),
            disturbances=tuple(disturbances or ()),
            outputs=tuple(readings),
            units=dict(units or {}),
        ),
        dt=float(dt),
        equations=equations,
        parameters=theta,
        state_spread=Spread.of(x_samples),
        driver_spread=Spread.of(u_samples),
        output_spread=Spread.of(y_samples),
    )
