"""What a controller carries from one sample to the next, and what it knows only within one.

The estimator and the solver keep their own memory, which they list in `remembered`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mbctl.arrays import Bools, Floats, Ints
from mbctl.controllers.problem import Problem

Records = NDArray[Any]

UNDECIDED, STUCK, ACTING = range(3)
"""What the outputs have shown of an input whose readback does not follow its command."""

# A record's fields, each with its first value, which also gives its type.
_SENSOR = {
    "last": np.nan,  # the last reading that was believed
    "streak": 0,  # readings in a row that were far outside the signal's range
    "repeats": 0,  # equal readings in a row
    "arrivals": 0,
    "unread": 0,  # samples since the last arrival
    "gap": 5.0,  # the usual samples between arrivals
    "assumed": False,  # the estimator started from a guess of it
    "out_of_reach": False,  # an output's target, when that was last checked
}
_ACTUATOR = {
    "command": np.nan,  # the last one, from which rates count
    "manual": True,  # at the last sample; before the first, someone else holds every input
    "lowest": np.inf,  # the input may go down to here and up to `highest`, even beyond the data
    "highest": -np.inf,
    "sent": np.nan,  # the command when it was last seen to follow
    "stood": np.nan,  # the readback then
    "bias": 0.0,  # the readback less the command, when it last answered a move
    "arrived": True,  # the last readback was near its command
    "astray": 0,  # readbacks that were not, since it last followed
    "shift": 0.0,  # the readback less the command, just before those
    "position": np.nan,  # the readback less that shift
    "verdict": UNDECIDED,
}
_CLOCK = {
    "started": False,
    "restart": True,  # the estimator is to start from this sample's readings
    "reach_due": 0,  # samples until the targets' reach may be checked again
}


class State(NamedTuple):
    sensors: Records  # by `Signals.names`; an input's sensor is its readback
    inputs_then: Floats  # (outputs, inputs): where they were when each output last changed
    actuators: Records  # by input
    history: Floats  # (age, drivers) as sent or read; row 0 is over the period that just ended
    targets: Floats  # (stages, `Problem.names`) from the next sample on, NaN for none
    clock: Records  # (1,)

    @classmethod
    def first(cls, problem: Problem) -> State:
        (_, drivers, p), m = problem.model.sizes, len(problem.reach)
        return cls(
            sensors=_records(_SENSOR, drivers + p),
            inputs_then=np.zeros((p, m)),
            actuators=_records(_ACTUATOR, m),
            history=np.full((problem.sampled.driver_taps.whole.max() + 2, drivers), np.nan),
            targets=problem.targets.copy(),
            clock=_records(_CLOCK, 1),
        )

    def take_over(self, other: State) -> None:
        """Go on from the state of a problem with the same signals, whose dead times may differ."""
        for own, given in zip(self, other, strict=True):
            own[:] = given[np.minimum(np.arange(len(own)), len(given) - 1)]


class Sample(NamedTuple):
    """Each step fills these anew, in this order."""

    values: Floats  # by `Signals.names`: as given, and NaN where the screen has refused one
    manual: Bools  # by input
    forecast: Floats  # (stages, disturbances), NaN for the present value
    flags: Ints  # by `Signals.names`
    acted: Floats  # the drivers that are believed to have acted over the period that just ended
    drivers: Floats  # the same, with the disturbances as they are now
    bounds: Floats  # (2, inputs): their limits, or the range of the data where there are none
    commands: Floats  # by input
    binding: Ints  # by `Problem.names`

    @classmethod
    def empty(cls, problem: Problem) -> Sample:
        (_, drivers, p), m = problem.model.sizes, len(problem.reach)
        return cls(
            values=np.zeros(drivers + p),
            manual=np.zeros(m, bool),
            forecast=np.zeros((problem.stages, drivers - m)),
            flags=np.zeros(drivers + p, np.int64),
            acted=np.zeros(drivers),
            drivers=np.zeros(drivers),
            bounds=np.zeros((2, m)),
            commands=np.zeros(m),
            binding=np.zeros(p + m, np.int64),
        )


def _records(fields: dict[str, Any], count: int) -> Records:
    kind = np.dtype([(name, type(value)) for name, value in fields.items()], align=True)
    return np.array([tuple(fields.values())] * count, kind)
