"""One path's response to its driver, and the derivatives of that. Times are in samples.

A path is (gain + lead * lag * s) / (1 + lag * s + lag * second * s²) after a dead time. So `lag` is
the sum of its time constants, and `second` is about the shorter one; above a quarter of `lag`, the
path overshoots. Either may be 0. An integrating output takes the integral of all this.
"""

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.kernel.jit import lean
from mbctl.system.loads import transition
from mbctl.system.timeline import Timeline

GAIN, LEAD, LAG, SECOND, DEAD = range(5)
"""A path's numbers. `LAG` and `SECOND` are logarithms, and minus infinity where there is none."""
NONE = -np.inf
_NUDGE = 1e-6


def respond(driver: Timeline, path: Floats, integrates: bool, at_rest: bool = True) -> Floats:
    """(rows, 5): the response's derivatives in the path's numbers. `driver` has one column.

    The response is linear in the gain and the lead, so it is their two columns times them.
    Each episode begins `at_rest` under its first driver, or else under a driver of 0.
    """
    arrived, shifts = driver.arrived(path[DEAD:])
    columns = np.empty((len(arrived), 5))
    _respond(
        arrived,
        shifts,
        driver.step,
        driver.edges,
        path,
        integrates,
        at_rest,
        np.empty((4, 7)),
        columns,
    )
    return columns


@lean
def _respond(
    arrived: Floats,
    shifts: Floats,
    step: Floats,
    edges: Ints,
    path: Floats,
    integrates: bool,
    at_rest: bool,
    runs: Floats,
    columns: Floats,
) -> None:
    """Four runs side by side: the path, each time constant nudged, and the driver's `shifts`.

    A row of `runs` is a transition matrix, then the state, its rate and the driver's integral.
    """
    gain, lead, last = path[GAIN], path[LEAD], -1.0
    lag, second = np.exp(path[LAG]), np.exp(path[SECOND])
    for episode in range(len(edges) - 1):
        first = edges[episode]
        start = arrived[first, 0] * at_rest
        for i in range(4):
            runs[i, 4], runs[i, 5], runs[i, 6] = start * (i < 3), 0.0, 0.0
        for k in range(first, edges[episode + 1]):
            renew, base = lag > 0 and abs(step[k] - last) > 1e-7, 0.0
            for i in range(4):
                slow, quick = lag * (1 + _NUDGE * (i == 1)), second * (1 + _NUDGE * (i == 2))
                if renew:
                    runs[i, 0], runs[i, 1], runs[i, 2], runs[i, 3] = transition(
                        slow, quick, step[k]
                    )
                    last = step[k]
                u = arrived[k, 0] if i < 3 else shifts[k, 0]
                x, v = runs[i, 4] if lag > 0 else u, runs[i, 5]
                if integrates:
                    led = slow * (x - start * (i < 3))
                    held = runs[i, 6] - led - slow * v
                else:
                    held, led = x, v * slow / quick if second > 0 else u - x
                if i == 0:
                    columns[k, GAIN], columns[k, LEAD], base = held, led, gain * held + lead * led
                elif i < 3:
                    columns[k, 1 + i] = (gain * held + lead * led - base) / _NUDGE
                else:
                    columns[k, DEAD] = gain * held + lead * led
                runs[i, 6] += u * step[k]
                if lag > 0:
                    runs[i, 4] = u + runs[i, 0] * (x - u) + runs[i, 1] * v + 1e-100
                    runs[i, 5] = runs[i, 2] * (x - u) + runs[i, 3] * v + 1e-100
