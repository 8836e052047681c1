"""What a plant is taken to have been doing before the estimator starts, so that nothing bumps."""

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.problem import Problem
from mbctl.controllers.safety.actuators import PLAY
from mbctl.controllers.state import UNDECIDED, Sample, State
from mbctl.controllers.steady import attainable, implied_inputs


def assume_the_past(problem: Problem, state: State, sample: Sample) -> None:
    """Take each driver to have long been where it is first read.

    An unread disturbance is at its usual value, and an unread input where the outputs imply.
    """
    m, count = len(state.actuators), len(sample.drivers)
    read, outputs = state.sensors["last"][:count], sample.values[count:]
    drivers = np.where(np.isnan(read), problem.model.driver_spread.centre, read)
    state.sensors["assumed"][m:count] = np.isnan(read[m:])
    state.history[:, m:] = drivers[m:]
    state.actuators["astray"][state.actuators["verdict"] == UNDECIDED] = 0
    if not state.clock["started"][0]:
        bounds = np.where(np.isnan(read[:m]), problem.bounds, read[:m])
        drivers[:m] = np.clip(drivers[:m], *bounds)
        if np.isnan(read[:m]).any() and np.isfinite(outputs).any():
            drivers[:m] = implied_inputs(problem, outputs, drivers, bounds)
        state.history[:, :m] = drivers[:m]


def outputs_at_rest(problem: Problem, state: State, sample: Sample) -> tuple[Floats | None, bool]:
    """The outputs if the plant is at rest under a load, and whether to presume that it is.

    An unread output is then on its target. With no input known, no load can be told: None.
    """
    m, p, first = len(state.actuators), problem.model.sizes[2], not state.clock["started"][0]
    if first and np.isnan(sample.values[:m]).all():
        return None, False
    sensors, targets = state.sensors[-p:], problem.aims(state.targets[0])
    if first:
        sensors["assumed"] = np.isnan(sensors["last"]) & np.isfinite(targets)
    rest = np.where(sensors["assumed"], targets, sensors["last"])

    clipped_by = np.abs(state.actuators["command"] - state.history[0, :m])
    if ((clipped_by > PLAY * problem.scale[p:]) & ~sample.manual).any():
        return rest, False  # a readback that is well outside its limits may be false
    if not problem.model.state_is_measured:
        return rest, True
    # An exact state can show that it moves: it is off target, and no input would hold it there.
    if not (problem.own or (np.abs(rest - targets) > problem.tolerance).any()):
        return rest, True
    anywhere = np.tile([[-np.inf], [np.inf]], m)
    held = attainable(
        problem, rest, outputs=rest, drivers=sample.drivers, bounds=anywhere, drift=0.0
    )
    return rest, bool(held.all())
