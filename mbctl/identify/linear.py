"""The linear stage: the number of states, the dead times, and how long a segment can be."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.identify.data import Data
from mbctl.identify.free_run import rms_by_output
from mbctl.identify.linear_start import Regression
from mbctl.identify.structure import fenode, linear_weights, reshaped, substeps_for, with_lag
from mbctl.identify.training import (
    Delays,
    begin,
    independent_readings,
    resegmented,
    score,
    train,
    weight_penalty,
)
from mbctl.models.model import Model
from mbctl.models.shooting import Run

SHORTEST = 32  # rows in a segment at first; even an unstable plant stays near its log that long
_MOST_HIDDEN = 8
_RATES = (1.0, 0.3, 0.1, 0.03, 0.01)  # of the regression's filter, per sample
_LEAST_PRICE = 0.01  # the share by which each parameter must lower an output's error, at least
_LOST = 0.95  # an error this near the outputs' spread says that a run follows nothing


@dataclass(frozen=True, kw_only=True, eq=False)
class Linear:
    model: Model
    delays: Delays
    rms: Floats
    independent: float  # how many readings there are, allowing for their errors' correlation

    @property
    def error(self) -> float:
        return score(self.rms, self.model)

    @property
    def size(self) -> int:
        """The number of free parameters, not counting the choice of coordinates."""
        n, m, p = self.model.sizes
        return n * (m + p + 1) + m * self.delays.drivers + (p - 1) * self.delays.outputs


def ranked(models: list[Linear]) -> list[Linear]:
    """Best first, by an information criterion. Correlated errors make each parameter dearer."""
    best = min(models, key=lambda each: each.error)
    price = max(1.0 / best.independent, _LEAST_PRICE / best.model.sizes[2] ** 2)
    return sorted(models, key=lambda each: np.log(each.error) + price * each.size)


class LinearSearch:
    """Fits linear models of rising order, with and without dead times."""

    def __init__(self, data: Data, rng: np.random.Generator) -> None:
        stretches = data.everything
        self.data, self.stretches, self.rng = data, stretches, rng
        rates = [rate for rate in _RATES if rate == _RATES[0] or 10 / rate < stretches.longest]
        self.regressions = [Regression(data, rate) for rate in rates]
        self.p, self.m = len(data.signals.outputs), len(data.signals.drivers)
        self.free = Delays(drivers=True, outputs=self.p > 1)
        self.length = stretches.longest
        self.spent = 0.0

    def search(self, states: int | None, dead_time: bool, budget: float) -> list[Linear]:
        """All that was fitted, until two more states in a row did not help."""
        orders = np.ones(self.p, np.int64)
        found: list[Linear] = []
        while True:
            plain = self._best_of(orders, Delays(), found[-2:][:1] if dead_time else found[-1:])
            found.append(plain)
            if dead_time:
                smaller = (
                    found[-2:-1] if found[-3:-1] and ranked(found[-3:-1])[0] is found[-2] else []
                )
                found.append(self._best_of(orders, self.free, smaller, plain))
            best, n = ranked(found)[0], orders.sum()
            stalled = (
                n >= best.model.sizes[0] + 2 or n >= self.p + _MOST_HIDDEN or self.spent > budget
            )
            if stalled if states is None else n >= states:
                return [each for each in found if states in (None, each.model.sizes[0])]
            relative = plain.rms / self.data.output_spread.scale
            orders[np.nan_to_num(relative / orders**2).argmax()] += 1

    def _best_of(
        self, orders: Ints, delays: Delays, smaller: list[Linear], plain: Linear | None = None
    ) -> Linear:
        dt = self.data.dt
        starts = [with_lag(each.model, self._lag_rate(each.model), self.rng) for each in smaller]
        if plain is None:
            zero = np.zeros(self.m, np.int64)
            starts.append(self._best_start([each.model(orders, zero) for each in self.regressions]))
        else:
            starts.append(plain.model)
            if orders.sum() <= 2 or orders.max() == 1:
                order = int(orders.max())
                scans = [
                    each.model(orders, each.best_delays(order)) for each in self.regressions[:3]
                ]
                if (scanned := self._best_start(scans)).driver_delays.max(initial=0) > dt:
                    starts.append(scanned)
        return min((self._trained(model, delays) for model in starts), key=lambda each: each.error)

    def _lag_rate(self, model: Model) -> float:
        """Between the model's fastest pole and the sampling rate, where a missing lag mostly is."""
        fastest = np.abs(np.linalg.eigvals(system_matrix(model))).max()
        return float(np.sqrt(np.clip(fastest * model.dt, 1e-3, 1.0)) / model.dt)

    def _best_start(self, models: list[Model]) -> Model:
        parts = self.stretches.cut(8 * SHORTEST)
        runs = [begin(_resolved(model), self.data, parts) for model in models]
        return min(runs, key=_error).model

    def _trained(self, model: Model, delays: Delays) -> Linear:
        run = begin(model, self.data, self.stretches.cut(self.length))
        length = SHORTEST
        if not _error(run) < _LOST / 2:  # far off, or unstable: approach through shorter segments
            run = begin(model, self.data, self.stretches.cut(length))
            while length < self.length:
                run = self._train(run, delays, 8)
                length = min(8 * length, self.length)
                run = resegmented(run, self.stretches.cut(length))
        run = self._train(run, delays, 25)
        return Linear(
            model=_whitened(run, self.data) if _error(run) < 10 else run.model,
            delays=delays,
            rms=rms_by_output(run),
            independent=independent_readings(run),
        )

    def _train(self, run: Run, delays: Delays, iterations: int) -> Run:
        penalty = weight_penalty(run.model, 1e-5)
        run, effort = train(
            run, penalty=penalty, delays=delays, iterations=iterations, tolerance=0.01
        )
        self.spent += effort
        return run


def _error(run: Run) -> float:
    return score(rms_by_output(run), run.model)


def system_matrix(model: Model) -> Floats:
    """A of the linear part, per second, in scaled states."""
    equations = fenode(model)
    n = equations.states
    return np.asarray(
        linear_weights(model)[:, 1 : 1 + n]
        * (np.array(equations.rate) / equations.scale[:n])[:, None]
    )


def _resolved(model: Model) -> Model:
    """With enough Runge-Kutta steps a sample for its fastest pole."""
    fastest = np.abs(np.linalg.eigvals(system_matrix(model))).max() * model.dt
    return reshaped(model, np.random.default_rng(0), substeps=substeps_for(fastest))


def _whitened(run: Run, data: Data) -> Model:
    """The same model with hidden states of size 1 that are uncorrelated with all other states."""
    model, equations = run.model, fenode(run.model)
    n, _, p = model.sizes
    centre, scale = np.array(equations.centre), np.array(equations.scale)
    z = np.column_stack([np.ones(len(run.points)), (run.points[:, :-1] - centre) / scale])
    moments = z[:, : 1 + n].T @ z[:, : 1 + n] / len(z)
    change = np.eye(z.shape[1])  # new (1, x, u) from old
    root = np.linalg.cholesky(moments + 1e-9 * np.diag(np.diag(moments) + 1e-3))
    change[1 + p : 1 + n, : 1 + n] = np.linalg.inv(root)[1 + p :]
    field = linear_weights(model) * (np.array(equations.rate) / scale[:n])[:, None]
    field = change[1 : 1 + n, 1 : 1 + n] @ field @ np.linalg.inv(change)
    z = z @ change.T
    rate = np.maximum(np.sqrt(np.mean((z @ field.T) ** 2, 0)), 1e-3 / (len(z) * model.dt))
    white = data.linear_model(field / rate[:, None], rate)
    return _resolved(
        replace(white, driver_delays=model.driver_delays, output_delays=model.output_delays)
    )
