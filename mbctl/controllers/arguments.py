"""The arguments of `MPC.step`, checked and put in order. A mistake raises, and changes nothing."""

import math
import re
import struct
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.events import Flag
from mbctl.controllers.problem import Problem
from mbctl.controllers.safety.readings import Screen
from mbctl.controllers.settings import series
from mbctl.controllers.state import Sample, State
from mbctl.errors import InputError, require_known


class Arguments:
    def __init__(self, problem: Problem, screen: Screen, state: State, sample: Sample) -> None:
        self._problem, self._screen, self._state, self._sample = problem, screen, state, sample
        self._signals, self._names = problem.model.signals, problem.model.signals.names
        layout = struct.Struct(f"{len(self._names)}d")
        self._fill = partial(layout.pack_into, sample.values.data, 0)
        self._missing = [math.nan] * len(self._names)
        self._known = set(self._names)  # and the other tags that have been let through
        self._places = {name: i for i, name in enumerate(problem.names)}
        self._plain = False  # the sample holds no manual input and no forecast

    def take(
        self,
        reading: Mapping[str, Any],
        targets: Mapping[str, Any] | None,
        forecast: Mapping[str, Any] | None,
        manual: Collection[str] | None,
    ) -> None:
        """Begin the sample with what was given, and change the targets in the state."""
        sample = self._sample
        if not self._known.issuperset(reading.keys()):
            self._admit(reading)
        try:
            self._fill(*map(reading.get, self._names, self._missing))
        except (struct.error, OverflowError):
            self._fill(*map(_number, map(reading.get, self._names)))
        sample.flags.fill(0)
        if not self._plain:
            sample.manual[:], sample.forecast[:] = False, np.nan
        self._plain = manual is None and not forecast
        if manual is not None:
            self._hold(sample, manual)
        if forecast:
            self._foresee(sample, forecast)
        if targets:
            for column, values in self._aims(sample, targets):
                self._state.targets[:, column] = values

    def _admit(self, reading: Mapping[str, Any]) -> None:
        """Other tags may come along in a reading, unless one could be a misspelling."""
        others = [key for key in reading.keys() if key not in self._known]  # noqa: SIM118
        folded = {_folded(name): name for name in self._names}
        for key in others:
            if name := folded.get(_folded(key)):
                raise InputError(f"unknown signal {key!r} (did you mean {name!r}?)")
        needed = zip(self._names, self._state.sensors["arrivals"], strict=True)
        for name, arrivals in list(needed)[len(self._signals.inputs) :]:
            if not arrivals and name not in reading:
                require_known(others, self._names, "signal")
        self._known = {*self._names, *reading.keys()}

    def _hold(self, sample: Sample, manual: Collection[str]) -> None:
        names = [manual] if isinstance(manual, str) else manual
        if isinstance(names, Mapping) or not isinstance(names, Collection):
            raise InputError(f"manual must be a list of input names, not {manual!r}")
        require_known(names, self._signals.inputs, "input in manual")
        sample.manual[:] = [name in names for name in self._signals.inputs]

    def _foresee(self, sample: Sample, forecast: Mapping[str, Any]) -> None:
        disturbances = self._signals.disturbances
        require_known(forecast, disturbances, "signal for a forecast")
        for name, value in forecast.items():
            values = series(value, len(sample.forecast), f"the forecast of {name!r}")
            good = self._screen.plausible(values, self._names.index(name))
            sample.forecast[:, disturbances.index(name)] = np.where(good, values, np.nan)
            if not good.all():
                sample.flags[self._names.index(name)] |= Flag.BAD_FORECAST

    def _aims(self, sample: Sample, targets: Mapping[str, Any]) -> list[tuple[int, Floats | float]]:
        aims: list[tuple[int, Floats | float]] = []
        for name, value in targets.items():
            if isinstance(value, float | int) and abs(value) < 1e300 and name in self._places:
                aims.append((self._places[name], value))  # the usual case, without the arrays
            elif np.isfinite((aim := self._problem.target(name, value))[1]).all():
                aims.append(aim)
            else:
                sample.flags[self._names.index(name)] |= Flag.BAD_TARGET
        return aims


def _folded(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


def _number(value: Any) -> float:
    try:
        return float(np.asarray(value, float).item())
    except (TypeError, ValueError, OverflowError):  # such as a status word: flagged as implausible
        return math.inf
