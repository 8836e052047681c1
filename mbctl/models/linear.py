"""A model from transfer functions, each with a dead time of its own."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import polynomial

from mbctl.arrays import Floats
from mbctl.logs.signals import Signals
from mbctl.models.model import Model
from mbctl.models.paths import Paths
from mbctl.system.spread import Spread

_ACCURACY = 5e-4  # of each mode's integration, so that a few together stay near 1e-3 of the gain
_MOST_SUBSTEPS = 16
_SHORTEST_LAG = 1 / 12  # samples; it takes 7 substeps, and has died out within one sample


@dataclass(frozen=True)
class Transfer:
    """numerator(s) / denominator(s) * exp(-dead_time s), from a driver to an output by position.

    Coefficients are in rising powers of s, in seconds and physical units. The denominator's first
    is 1, and the numerator has no more than it has. A dead time of -dt / 2 stands for an input that
    was not held.
    """

    driver: int
    output: int
    numerator: tuple[float, ...]
    denominator: tuple[float, ...]
    dead_time: float


def paths_model(
    signals: Signals,
    dt: float,
    transfers: Sequence[Transfer],
    levels: Sequence[float] | Floats,
    integrating: Sequence[int],
    driver_spread: Spread,
    output_spread: Spread,
) -> Model:
    """The model in which each of `transfers` is a path G, and has the channel of its position.

    With g the sum of G (u - the driver's centre) over an output's paths, y' = level + g if it is
    `integrating`, and otherwise y = level + g + w. There w fades with the output's typical lag, so
    that a push on the output's state is an unmeasured load that acts through such a lag.
    """
    paths = [_integrable(each, dt, each.output in integrating) for each in transfers]
    channels = np.array([path.driver for path in paths] or range(len(signals.drivers)), np.int64)
    inflow, p = driver_spread[channels], len(signals.outputs)
    effects = np.array([path.numerator[0] * driver_spread.scale[path.driver] for path in paths])
    lags = _typical_lags(paths, np.abs(effects), p, dt)
    firsts = p + np.cumsum([0, *(len(path.denominator) - 1 for path in paths)])
    n, settles = int(firsts[-1]), ~np.isin(np.arange(p), integrating)
    centre = np.r_[np.where(settles, levels, output_spread.centre), np.zeros(n - p), inflow.centre]

    field: dict[tuple[int, int], float] = defaultdict(float)
    output: dict[tuple[int, int], float] = defaultdict(float)
    for i in range(p):
        output[i, i], output[i, len(centre)] = 1.0, centre[i]
        if settles[i]:
            field[i, i] = -1 / lags[i]
        else:
            field[i, len(centre)] = levels[i]
    for j, path in enumerate(paths):
        i, states = path.output, range(firsts[j], firsts[j + 1])
        dynamics, readout = _realised(path, inflow.scale[j])
        direct = np.zeros_like(readout)
        if settles[i]:
            direct[-1], readout[-1] = readout[-1], 0.0
            readout = readout[:-1] @ dynamics + readout / lags[i]
        for matrix, rows, block in (
            (field, [*states, i], [*dynamics, readout]),
            (output, [i], [direct]),
        ):
            for row, column in zip(*np.nonzero(block), strict=True):
                matrix[rows[row], [*states, n + j][column]] += block[row][column]

    poles = np.concatenate([-1 / lags[settles], *(_poles(path) for path in paths)])
    equations = Paths(
        centre=tuple(centre.tolist()),
        field_entries=tuple(field),
        output_entries=tuple(output),
        integrators=tuple(np.flatnonzero(~settles).tolist()),
        substeps=_substeps(poles * dt),
    )
    # An output's state goes as far as its paths can take it, which may be beyond its usual range.
    reach = np.sqrt(np.bincount([path.output for path in paths], effects**2, p)) * settles
    states_spread = replace(output_spread, scale=np.maximum(output_spread.scale, reach))
    return Model(
        signals=signals,
        dt=float(dt),
        equations=equations,
        parameters=np.array([*field.values(), *output.values()]),
        channels=channels,
        driver_delays=np.array([path.dead_time for path in paths], float),
        state_spread=states_spread.padded(n - p),
        driver_spread=driver_spread,
        output_spread=output_spread,
    )


def _poles(path: Transfer) -> Floats:
    """Slowest first. They may be complex."""
    poles = polynomial.polyroots(path.denominator)
    return np.asarray(poles[np.argsort(np.abs(poles))])


def _integrable(path: Transfer, dt: float, integrating: bool) -> Transfer:
    """With each lag that is too short to integrate folded into the dead time."""
    numerator, denominator = (
        tuple(polynomial.polytrim(each).tolist()) for each in (path.numerator, path.denominator)
    )
    path = replace(path, numerator=numerator, denominator=denominator)
    poles, shortest = _poles(path), _SHORTEST_LAG * dt
    fast = np.abs(poles) * shortest > 1
    if not fast.any():
        return path
    # Folding must not make a feed-through, which would answer a sample early. The shortest lag
    # takes the place of those that prevent one.
    needed = min(len(numerator) - integrating, len(poles))
    if (missing := needed - int((~fast).sum())) > 0:
        kept, folded = np.r_[poles[~fast], np.full(missing, -1 / shortest)], 0.0
    else:
        kept, folded = poles[~fast], float(-(1 / poles[fast]).sum().real)
    slower = polynomial.polyfromroots(kept).real
    return replace(path, denominator=tuple(slower / slower[0]), dead_time=path.dead_time + folded)


def _typical_lags(paths: Sequence[Transfer], weights: Floats, outputs: int, dt: float) -> Floats:
    """Each output's weighted mean of its paths' lags; the plant's mean where it has no path."""
    lags = np.array([np.sum(1 / np.abs(_poles(path))) for path in paths])
    owners = np.array([path.output for path in paths], np.int64)
    totals = np.bincount(owners, weights, outputs)
    means = np.full(outputs, lags.mean() if len(lags) else dt)
    np.divide(np.bincount(owners, weights * lags, outputs), totals, out=means, where=totals > 0)
    return np.asarray(np.maximum(means, dt))


def _realised(path: Transfer, scale: float) -> tuple[Floats, Floats]:
    """[A, B] and [C, D] in the controllable canonical form, for a driver of this `scale`.

    State k is the k-th derivative of u / (scale denominator(s)), times the k longest time
    constants. Each is then about 1 in size, however far apart those are.
    """
    lags = 1 / np.abs(_poles(path))
    order, sizes = len(lags), np.r_[1.0, np.cumprod(lags)]
    denominator = np.array(path.denominator) / sizes
    numerator = np.pad(path.numerator, (0, order + 1 - len(path.numerator))) / sizes
    # Row k gives the scaled k-th derivative from the states and the driver.
    derivatives = np.eye(order + 1)
    derivatives[-1] = np.r_[-denominator[:-1], 1 / scale] / denominator[-1]
    return derivatives[1:] / lags[:, None], scale * numerator @ derivatives


def _substeps(poles: Floats) -> int:
    """The fewest with which `rk4` follows each mode. `poles` are in radians a sample."""
    # A mode that grows is judged by its relative error, which its mirror image has too.
    modes = np.unique(-np.abs(poles.real) + 1j * np.abs(poles.imag))[:, None]
    samples = 2 ** np.arange(11)
    for substeps in range(1, _MOST_SUBSTEPS):
        growth = polynomial.polyval(modes / substeps, [1, 1, 1 / 2, 1 / 6, 1 / 24])
        if (np.abs(growth) <= 1 + 1e-12).all():
            errors = growth ** (substeps * samples) - np.exp(modes * samples)
            if np.abs(errors).max(initial=0) <= _ACCURACY:
                return substeps
    return _MOST_SUBSTEPS
