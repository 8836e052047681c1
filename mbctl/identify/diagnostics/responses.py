"""Step responses, and the gain, time constant and dead time that an engineer reads off them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.identify.prepare.data import Data
from mbctl.kernel.machine import linearise
from mbctl.models.model import Model
from mbctl.models.report import Response
from mbctl.system.rollout import Run
from mbctl.system.segments import Segments
from mbctl.system.steady import steady_states
from mbctl.system.timeline import Timeline

INTERVAL = 1.96  # standard deviations, for 95 %
_STEP = 0.25  # driver scales, up and down
_SETTLED = 12  # time constants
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
        point = np.concatenate([state, drivers[model.channels], [model.dt]])[None]
        jacobian = np.nan_to_num(linearise(model.step_tape, point, len(state))[1][0])
        return cls(state, drivers, np.log(np.abs(np.linalg.eigvals(jacobian)) + 1e-12))

    @property
    def memory(self) -> float:
        """The slowest time constant in samples; infinite for a plant that does not forget."""
        return float(-1 / self.rates.max()) if self.rates.max() < 0 else np.inf


def stepped(
    model: Model, point: OperatingPoint, driver: int, rows: Ints, state: Floats
) -> tuple[list[Run[Model]], float]:
    """Runs with a step up and a step down, read `rows` after the step, and the step's size."""
    size, runs = _STEP * model.driver_spread.scale[driver], []
    for sign in (1, -1):
        drivers = np.tile(point.drivers, (rows[-1] + 2, 1))
        drivers[1:, driver] += sign * size  # one row before the step fills the dead times
        timeline = Timeline.regular(drivers, model.dt, model.sizes[2])
        timeline.outputs[rows + 1] = 0.0
        runs.append(Run(model, Segments.cut_at(timeline, timeline.edges), state[None]))
    return runs, float(size)


@dataclass(frozen=True, kw_only=True, eq=False)
class Steps:
    """A model's answers to a unit step in each driver, as (rows, outputs, drivers)."""

    model: Model
    curves: Floats
    deviations: Floats  # standard deviations of the curves
    may_integrate: bool
    horizon: int  # the rows that matter to a controller

    @property
    def time(self) -> Floats:
        return np.arange(len(self.curves), dtype=float) * self.model.dt

    @property
    def knots(self) -> Floats:
        """Times between which a deviation is about straight."""
        rows: Ints = np.unique(np.geomspace(1, len(self.curves), 120).round().astype(int)) - 1
        return self.time[rows]

    def with_deviations(self, at_knots: Floats) -> Steps:
        flat = np.fmin(at_knots, 1e100).reshape(len(at_knots), -1)
        columns = np.array([np.interp(self.time, self.knots, column) for column in flat.T])
        return replace(self, deviations=columns.T.reshape(self.curves.shape))

    def responses(self) -> tuple[Response, ...]:
        """For each driver that moved or has an effect."""
        spread, outputs = self.model.driver_spread, range(self.curves.shape[1])
        shown = (spread.upper > spread.lower) | self.curves.any((0, 1))
        return tuple(self._response(i, j) for j in np.flatnonzero(shown).tolist() for i in outputs)

    def _response(self, i: int, j: int) -> Response:
        model, time, curve = self.model, self.time, self.curves[:, i, j]
        unit = model.output_spread.scale[i] / model.driver_spread.scale[j]
        negligible = np.abs(curve).max() < (1e-9 if model.equations.linear else 0.01) * unit
        kind, gain, time_constant, dead_time = (
            ("no effect", 0.0, None, None)
            if negligible
            else _read_off(time, curve, self.may_integrate, i in model.equations.integrators)
        )
        interval, widths = None, INTERVAL * self.deviations[:, i, j]
        if gain is not None:
            per_second = kind == "integrates" or i in model.equations.integrators
            span = time[-1] - (dead_time or 0.0) if per_second else 1.0
            width = float((widths[-1] + negligible * abs(curve[-1])) / span)
            interval = gain - width, gain + width
        last = len(curve) - 1 if kind == "does not settle" else min(self.horizon, len(curve) - 1)
        if kind == "settles":
            moving = np.abs(curve - curve[-1]) > 0.01 * np.abs(curve).max()
            last = min(int(1.3 * np.flatnonzero(moving).max(initial=0)) + 4, len(curve) - 1)
        shown = np.unique(np.linspace(0, last, _POINTS).round().astype(int))
        shown = shown[np.isfinite(curve[shown])]
        return Response(
            driver=model.signals.drivers[j],
            output=model.signals.outputs[i],
            kind=kind,
            gain=gain,
            gain_interval=interval,
            time_constant=time_constant,
            dead_time=dead_time,
            times=tuple(time[shown].tolist()),
            values=tuple(curve[shown].tolist()),
            half_widths=tuple(widths[shown].tolist()),
        )


def step_curves(model: Model, point: OperatingPoint, data: Data) -> Steps:
    """Until they settle, or else for the log's longest episode. The deviations are left at 0."""
    longest, growth = data.everything.longest, point.rates.max()
    delay = (model.driver_delays.max(initial=0) + model.output_delays.max()) / model.dt
    memories = -1 / point.rates[point.rates < -_SETTLED / _LONGEST]
    settles = len(memories) == len(point.rates)
    needed = _SETTLED * memories.max(initial=0)
    rows = int(np.clip(max(needed, 0 if settles else longest) + delay, 20, _LONGEST))
    slowest = memories[memories < longest].max(initial=0)
    ramp = longest / 8 if model.equations.integrators else 0
    horizon = min(max(4 * slowest, ramp, 20), longest) + delay
    curves = np.zeros((rows, *model.sizes[:0:-1]))
    for j in np.unique(model.channels).tolist():
        (up, down), size = stepped(model, point, j, np.array([rows - 1]), point.state)
        with np.errstate(all="ignore"):
            curves[:, :, j] = (up.predictions() - down.predictions())[1:] / (2 * size)
    return Steps(
        model=model,
        curves=curves,
        deviations=np.zeros_like(curves),
        may_integrate=not settles and growth * rows < 0.2,
        horizon=int(np.clip(3 / max(growth, 1e-9) + delay, 3, horizon)),
    )


def _read_off(
    time: Floats, curve: Floats, may_integrate: bool, integrates: bool
) -> tuple[str, float | None, float | None, float | None]:
    """The kind of response, its gain, its time constant and its dead time."""
    if not np.isfinite(curve).all():
        return "does not settle", None, None, None
    tail, peak = curve[-len(curve) // 5 :], np.abs(curve).max()
    if np.ptp(tail) < 0.05 * peak and not integrates:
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
    if may_integrate and is_straight and (integrates or slope * curve[-1] > 0):
        return "integrates", float(slope), None, max(float(-start / slope), 0.0)
    return "does not settle", None, None, None


def _crossing(time: Floats, rising: Floats, level: float) -> float:
    after = int(np.searchsorted(rising, level))
    around = slice(max(after - 1, 0), after + 1)
    return float(np.interp(level, rising[around], time[around]))
