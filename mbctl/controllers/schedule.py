"""Targets, forecasts and commands on their way, written into the `Situation` at each sample."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.controllers.problem import LOWER, TARGET, UPPER, WEIGHT, Problem
from mbctl.controllers.readings import Readings, plausible
from mbctl.controllers.settings import series
from mbctl.controllers.situation import Situation, shift
from mbctl.controllers.status import Flag
from mbctl.controllers.terminal import terminal_matrix
from mbctl.errors import InputError, require_known
from mbctl.models.compiled.jit import bound, lean

_LINEAR = 0.5  # the change in the model's slopes at which the terminal cost fades


class _Tables(NamedTuple):
    targets: Floats  # (stages, names), NaN for none
    forecast: Floats  # (stages, disturbances), NaN for the present value
    present: Floats  # the drivers
    outputs: Floats
    history: Floats
    whole: Ints
    columns: Ints
    trusted: Floats
    trusted_disturbances: Floats
    terms: Floats  # as in `Problem`
    fences: Ints
    terminal: Floats
    linear_within: Floats  # of each output's target
    reached: Floats
    flags: Ints


class Schedule:
    """`write()` once a sample. `reached` are the outputs at the end of the last plan, or NaN."""

    def __init__(
        self,
        problem: Problem,
        situation: Situation,
        readings: Readings,
        flags: Ints,
        *,
        reached: Floats,
        targets: Mapping[str, Any],
        terminal_cost: bool,
    ) -> None:
        self._problem, self._situation, self._readings = problem, situation, readings
        self._signals, self._terminal_cost = problem.model.signals, terminal_cost
        self._tables = tables = _Tables(
            targets=np.full((problem.stages, len(problem.names)), np.nan),
            forecast=np.full((problem.stages, len(self._signals.disturbances)), np.nan),
            present=readings.drivers,
            outputs=readings.outputs,
            history=readings.history,
            whole=problem.sampled.driver_taps.whole,
            columns=problem.columns,
            trusted=problem.trusted,
            trusted_disturbances=problem.trusted_disturbances,
            terms=problem.terms,
            fences=problem.fences,
            terminal=np.zeros_like(situation.terminal),
            linear_within=_LINEAR * problem.scale / (np.median(problem.bends, 0).max() + 1e-12),
            reached=reached,
            flags=flags,
        )
        self._constant: dict[str, float] = {}
        self._anchor = np.full(len(problem.names), np.inf)  # the terminal cost's targets
        if refused := self.aim(targets):
            raise InputError(f"the target of {refused[0]!r} must be finite")
        self._first = tables.targets.copy()
        self.write = bound(_write, tables, situation)

    def reset(self) -> None:
        self._tables.targets[:], self._tables.forecast[:] = self._first, np.nan
        self._constant.clear()
        self._follow(0.0)
        self._situation.terms[:] = self._problem.terms

    def aim(self, targets: Mapping[str, Any]) -> list[str]:
        """Change some targets. Returns the names of those that are not finite, and left alone."""
        table, names, refused, moved = self._tables.targets, self._problem.names, [], False
        for name, value in targets.items():
            if isinstance(value, float) and value == self._constant.get(name):
                continue
            require_known([name], names, "signal for a target")
            values = series(value, len(table), f"the target of {name!r}")
            if not np.isfinite(values).all():
                refused.append(name)
                continue
            table[:, names.index(name)] = values
            self._constant[name] = value if isinstance(value, float) else np.nan
            moved = True
        if moved:
            self._follow(1.0)
        return refused

    def foresee(self, forecast: Mapping[str, Any]) -> list[str]:
        """Use a forecast at this sample. Returns the names of those with implausible values."""
        table, names, refused = self._tables.forecast, self._signals.disturbances, []
        require_known(forecast, names, "signal for a forecast")
        for name, value in forecast.items():
            values = series(value, len(table), f"the forecast of {name!r}")
            good = plausible(values, self._readings.usual[:, self._signals.names.index(name)])
            table[:, names.index(name)] = np.where(good, values, np.nan)
            refused += [] if good.all() else [name]
        return refused

    def _follow(self, scales: float) -> None:
        """Linearise the terminal cost anew if the final targets have moved by over `scales`."""
        problem = self._problem
        final = np.clip(self._tables.targets[-1], *problem.trusted)
        near = np.abs(final - self._anchor) <= scales * problem.scale
        if self._terminal_cost and not (near | np.isnan(final) & np.isnan(self._anchor)).all():
            self._tables.terminal[:], self._anchor = terminal_matrix(problem, final), final


@lean
def _write(t: _Tables, situation: Situation) -> None:
    _write_drivers(t, situation.drivers)
    _write_targets(t, situation.terms)
    _write_limits(t, situation.terms, situation.drivers)
    shift(t.targets)

    # The terminal cost is linearised at the targets, so it fades where plans end far from them.
    distance = 0.0
    for i in range(len(t.outputs)):
        end = t.outputs[i] if np.isnan(t.reached[i]) else t.reached[i]
        if situation.terms[-1, i, WEIGHT] and not np.isnan(end):
            distance = max(distance, abs(end - situation.terms[-1, i, TARGET]) / t.linear_within[i])
    for i in range(len(t.terminal)):
        for j in range(t.terminal.shape[1]):
            situation.terminal[i, j] = t.terminal[i, j] / (1 + distance**4)


@lean
def _write_drivers(t: _Tables, drivers: Floats) -> None:
    m = len(t.whole) - t.forecast.shape[1]
    for j in range(len(t.whole)):
        value = t.present[j]
        if (
            j >= m
            and not t.trusted_disturbances[0, j - m] <= value <= t.trusted_disturbances[1, j - m]
        ):
            t.flags[j] |= Flag.BEYOND_DATA.value
        for k in range(len(drivers)):
            sent = k - 1 - t.whole[j]
            if j >= m and sent >= 0 and not np.isnan(t.forecast[sent, j - m]):
                value = t.forecast[sent, j - m]
            drivers[k, j] = t.history[-sent - 1, j] if sent < 0 else value
        for k in range(len(t.forecast) if j >= m else 0):
            t.forecast[k, j - m] = np.nan


@lean
def _write_targets(t: _Tables, terms: Floats) -> None:
    p = len(t.outputs)
    for i in range(len(t.columns)):
        if np.isnan(t.targets[0, i]):
            for k in range(len(terms)):
                terms[k, t.columns[i], WEIGHT] = 0.0
            continue
        row, late, beyond = t.columns[i], t.whole[i - p] if i >= p else 0, False
        for k in range(len(terms)):
            wanted = t.targets[max(k - late, 0), i]
            target = min(max(wanted, t.trusted[0, i]), t.trusted[1, i])
            terms[k, row, WEIGHT], terms[k, row, TARGET] = t.terms[row, WEIGHT], target
            beyond |= target != wanted
        if beyond:
            t.flags[i - p if i >= p else len(t.whole) + i] |= Flag.TARGET_BEYOND_DATA.value


@lean
def _write_limits(t: _Tables, terms: Floats, drivers: Floats) -> None:
    m = len(t.whole) - t.forecast.shape[1]
    first = terms.shape[1] - 2 * m
    for i in range(len(t.fences)):  # an output that is beyond the data already may stay there
        row, read = t.fences[i], t.outputs[i]
        if row >= 0 and not np.isnan(read):
            lower, upper = min(t.terms[row, LOWER], read), max(t.terms[row, UPPER], read)
            if lower != t.terms[row, LOWER] or upper != t.terms[row, UPPER]:
                t.flags[len(t.whole) + i] |= Flag.BEYOND_DATA.value
            same = lower == terms[0, row, LOWER] and upper == terms[0, row, UPPER]
            for k in range(0 if same else len(terms)):
                terms[k, row, LOWER], terms[k, row, UPPER] = lower, upper
    for j in range(m):
        level, move = first + j, first + m + j
        for k in range(len(terms)):
            if k < t.whole[j]:  # already sent
                terms[k, level, LOWER], terms[k, level, UPPER] = -np.inf, np.inf
                terms[k, move, LOWER] = terms[k, move, UPPER] = drivers[k + 1, j] - drivers[k, j]
            else:  # from outside its limits, an input can only come back at its rate
                reach = (k - t.whole[j] + 1) * t.terms[move, UPPER]
                terms[k, level, LOWER] = min(t.terms[level, LOWER], t.history[0, j] + reach)
                terms[k, level, UPPER] = max(t.terms[level, UPPER], t.history[0, j] - reach)
