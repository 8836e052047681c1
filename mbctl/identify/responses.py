"""Step responses, and the gain, time constant and dead time that an engineer reads off them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify.data import Data
from mbctl.kernel.machine import linearise
from mbctl.models.model import Model
from mbctl.models.report import Response
from mbctl.system.rollout import Run
from mbctl.system.segments import Segments
from mbctl.system.steady import steady_states
from mbctl.system.timeline import Timeline

_STEP = 0.25  # driver scales, up and down
_LONGEST = 20_000  # samples
_POINTS = 60  # kept of each curve


@dataclass(frozen=True, eq=False)
class OperatingPoint:
    """The drivers at their means, and the state that they hold."""

    state: Floats
    drivers: Floats
    rates: Floats  # the real part of each pole, per sample

    @classmethod
    def of(cls, model: Model, data: Data) -> OperatingPoint:
        drivers, spread = data.driver_spread.centre, model.state_spread
        state = steady_states(model, drivers[None])[0]
        if model.state_is_measured:  # a mean of cosines and sines is no state; a reading is
            seen = data.timeline.outputs[~np.isnan(data.timeline.outputs).any(1)]
            distances = (((seen - state) / spread.scale) ** 2).sum(1)
            state = state if distances.min() < 1e-2 else seen[distances.argmin()]
        point = np.concatenate([state, drivers, [model.dt]])[None]
        slopes = np.nan_to_num(linearise(model.step_tape, point, len(state))[1][0])
        return cls(state, drivers, np.log(np.abs(np.linalg.eigvals(slopes)) + 1e-12))

    @property
    def memory(self) -> float:
        """The slowest time constant in samples; infinite for a plant that does not forget."""
        return float(-1 / self.rates.max()) if self.rates.max() < 0 else np.inf


def step_responses(model: Model, point: OperatingPoint, longest: int) -> tuple[Response, ...]:
    """For each driver that moved, until it settles or else for the log's `longest` episode."""
    spread, signals = model.driver_spread, model.signals
    delay = (model.driver_delays.max(initial=0) + model.output_delays.max()) / model.dt
    settles = 8 * point.memory < _LONGEST
    rows = int(np.clip((8 * point.memory if settles else longest) + delay, 20, _LONGEST))
    may_integrate = not settles and point.rates.max() * rows < 0.2
    time, found = np.arange(rows, dtype=float) * model.dt, []
    spaced = np.unique(np.linspace(0, rows - 1, _POINTS).round().astype(int))
    for j in np.flatnonzero(spread.upper > spread.lower).tolist():
        size = _STEP * spread.scale[j]
        up, down = (_run(model, point, j, sign * size, rows) for sign in (1, -1))
        with np.errstate(all="ignore"):
            curves = (up - down).T / (2 * size)
        for output, curve, scale in zip(
            signals.outputs, curves, model.output_spread.scale, strict=True
        ):
            negligible = np.abs(curve).max() * spread.scale[j] < 0.01 * scale
            shown = spaced[np.isfinite(curve[spaced])]
            kind, gain, time_constant, dead_time = (
                ("no effect", 0.0, None, None)
                if negligible
                else _read_off(time, curve, may_integrate)
            )
            found.append(
                Response(
                    driver=signals.drivers[j],
                    output=output,
                    kind=kind,
                    gain=gain,
                    time_constant=time_constant,
                    dead_time=dead_time,
                    times=tuple(time[shown].tolist()),
                    values=tuple(curve[shown].tolist()),
                )
            )
    return tuple(found)


def _run(model: Model, point: OperatingPoint, driver: int, size: float, rows: int) -> Floats:
    drivers = np.tile(point.drivers, (rows + 1, 1))
    drivers[1:, driver] += size  # one row before the step fills the dead times
    timeline = Timeline(
        time=np.arange(rows + 1, dtype=float) * model.dt,
        step=np.full(rows + 1, model.dt),
        drivers=drivers,
        outputs=np.full((rows + 1, model.sizes[2]), np.nan),
        edges=np.array([0, rows + 1]),
        log_rows=np.arange(rows + 1),
    )
    run = Run(model, Segments.cut_at(timeline, timeline.edges), point.state[None])
    return run.predictions()[1:]


def _read_off(
    time: Floats, curve: Floats, may_integrate: bool
) -> tuple[str, float | None, float | None, float | None]:
    """The kind of response, its gain, its time constant and its dead time."""
    if not np.isfinite(curve).all():
        return "does not settle", None, None, None
    tail, peak = curve[-len(curve) // 5 :], np.abs(curve).max()
    if np.ptp(tail) < 0.05 * peak:
        gain = float(curve[-1])
        if abs(gain) < 0.1 * peak:
            return "settles", gain, None, None
        rising = np.maximum.accumulate(curve / gain)
        early, late = (_crossing(time, rising, 1 - np.exp(-share)) for share in (1 / 3, 1.0))
        still = time[max(int(np.argmax(np.abs(curve) > 1e-9 * peak)) - 1, 0)]  # no answer yet
        dead_time = max(late - 1.5 * (late - early), float(still))
        dead_time = dead_time if dead_time > 0.1 * time[1] else 0.0  # less comes of interpolating
        return "settles", gain, late - dead_time, dead_time
    half = slice(len(curve) // 2, None)
    slope, start = np.polyfit(time[half], curve[half], 1)
    is_straight = np.abs(curve[half] - slope * time[half] - start).max() < 0.03 * peak
    if may_integrate and is_straight and slope * curve[-1] > 0:
        return "integrates", float(slope), None, max(float(-start / slope), 0.0)
    return "does not settle", None, None, None


def _crossing(time: Floats, rising: Floats, level: float) -> float:
    after = int(np.searchsorted(rising, level))
    around = slice(max(after - 1, 0), after + 1)
    return float(np.interp(level, rising[around], time[around]))
