"""The linear stage: the number of states and the dead times."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.identify.initialise.regression import Regression
from mbctl.identify.initialise.structure import (
    lag_rate,
    poles,
    recoordinated,
    reshaped,
    scaled_points,
    substeps_for,
    with_lag,
)
from mbctl.identify.objectives.prediction import innovations, learned_noise, rms_by_output
from mbctl.identify.objectives.training import Delays, begin, resegmented, train, weight_penalty
from mbctl.identify.options import Options
from mbctl.identify.prepare.data import Data
from mbctl.identify.select.scoring import independent_readings, run_score, score
from mbctl.models.model import Model
from mbctl.system.rollout import Run

SHORTEST = 32  # rows in a segment at first; even an unstable plant stays near its log that long
_MOST_HIDDEN = 8
_RATES = (1.0, 0.3, 0.1, 0.03, 0.01)  # of the regression's filter, per sample
_LEAST_PRICE = 0.01  # the share by which each parameter must lower an output's error, at least
LOST = 0.5  # of the outputs' spread: a run with a larger error hardly follows the log


@dataclass(frozen=True, kw_only=True, eq=False)
class Linear:
    model: Model
    delays: Delays
    rms: Floats
    segments: int
    independent: float  # how many readings there are, allowing for their errors' correlation

    @property
    def error(self) -> float:
        return score(self.rms, self.model)

    @property
    def size(self) -> int:
        """The number of free parameters, not counting the choice of coordinates."""
        n, m, p = self.model.sizes
        return n * (m + p + self.segments) + m * self.delays.drivers + (p - 1) * self.delays.outputs


def ranked(models: list[Linear]) -> list[Linear]:
    """Best first, by an information criterion. Correlated errors make each parameter dearer."""
    best = min(models, key=lambda each: each.error)
    price = max(1.0 / best.independent, _LEAST_PRICE / best.model.sizes[2] ** 2)
    return sorted(models, key=lambda each: np.log(each.error) + price * each.size)


class LinearSearch:
    """Fits linear models of rising order on segments of `length`, with and without dead times.

    `dead_times` are a guess at the outputs' and then the drivers'. `loaded` is as in `train`.
    """

    def __init__(
        self, data: Data, options: Options, length: int, dead_times: Floats, *, loaded: bool
    ) -> None:
        self.data, self.options, self.length = data, options, length
        self.dead_times, self.loaded = dead_times, loaded
        self.stretches, self.rng = data.everything, np.random.default_rng(options.seed)
        rates = _RATES[:1] + tuple(r for r in _RATES[1:] if 10 / r < self.stretches.longest)
        self.regressions = [Regression(data, rate) for rate in rates]
        self.given = options.given_delays(data.signals, data.dt)
        self.spent = 0.0

    def search(self, budget: float) -> list[Linear]:
        """All that was fitted, best first. It ends when two more states in a row did not help."""
        p, states = len(self.data.signals.outputs), self.options.states
        orders = np.ones(p, np.int64)
        plain, delayed = list[Linear](), list[Linear]()
        while True:
            plain.append(self._best_of([*self._grown(plain), self._regressed(orders)], Delays()))
            if self.options.dead_time is None and (delayed or self.spent < budget):
                # Dead time carries over to the next size only if it earned its place at this one.
                earned = delayed and ranked([plain[-2], delayed[-1]])[0] is delayed[-1]
                starts = [
                    plain[-1].model,
                    *self._grown(delayed if earned else []),
                    *self._delayed(orders),
                ]
                lead = self.options.between_samples == "linear"
                delayed.append(
                    self._best_of(starts, Delays(drivers=True, outputs=p > 1, lead=lead))
                )
            found, n = ranked(plain + delayed), orders.sum()
            if n == states:
                return ranked(plain[-1:] + delayed[-1:])
            largest = min(found[0].model.sizes[0] + 2, p + _MOST_HIDDEN)
            if states is None and (n >= largest or self.spent > budget):
                return found
            # The next state goes to the output that fits worst for the states that it has.
            relative = plain[-1].rms / self.data.output_spread.scale
            orders[np.nan_to_num(np.fmin(relative, 1) / orders**2).argmax()] += 1

    def _grown(self, smaller: list[Linear]) -> list[Model]:
        return [with_lag(each.model, lag_rate(each.model), self.rng) for each in smaller[-1:]]

    def _regressed(self, orders: Ints) -> Model:
        drivers, outputs = self.given
        whole = np.round(np.maximum(np.append(outputs, drivers), 0) / self.data.dt).astype(np.int64)
        models = [each.model(orders, whole) for each in self.regressions]
        if orders.max() == 1:  # lags that do nothing yet, in case every regression is unstable
            rates = np.full(len(orders), 0.5 / self.data.dt)
            models.append(self.data.linear_model(-np.eye(len(orders), len(orders) + 1, 1), rates))
        return self._best_start(
            [m.with_numbers(driver_delays=drivers, output_delays=outputs) for m in models]
        )

    def _delayed(self, orders: Ints) -> list[Model]:
        """A start at the paths' dead times, which descent from zero might miss."""
        whole = np.round(self.dead_times / self.data.dt).astype(np.int64)
        if whole.max() <= 1 or (orders.sum() > 2 and orders.max() > 1):
            return []
        return [self._best_start([each.model(orders, whole) for each in self.regressions[:3]])]

    def _best_of(self, starts: list[Model], delays: Delays) -> Linear:
        return min((self._trained(model, delays) for model in starts), key=lambda each: each.error)

    def _best_start(self, models: list[Model]) -> Model:
        parts = self.stretches.cut(min(8 * SHORTEST, self.length))
        runs = [begin(_resolved(model), self.data, parts) for model in models]
        return min(runs, key=run_score).model

    def _trained(self, model: Model, delays: Delays) -> Linear:
        run = begin(model, self.data, self.stretches.cut(self.length))
        length = SHORTEST
        if not run_score(run) < LOST:  # far off, or unstable: approach through shorter segments
            run = begin(model, self.data, self.stretches.cut(length))
            while length < self.length:
                run = self._train(run, delays, 8)
                length = min(8 * length, self.length)
                run = resegmented(run, self.stretches.cut(length))
        run = self._train(run, delays, 25)
        errors = innovations(run, learned_noise(run)) if self.loaded else run.errors
        return Linear(
            model=_whitened(run, self.data) if run_score(run) < 10 else run.model,
            delays=delays,
            rms=rms_by_output(run, errors),
            segments=len(run.segments),
            independent=independent_readings(run, errors),
        )

    def _train(self, run: Run[Model], delays: Delays, iterations: int) -> Run[Model]:
        penalty = weight_penalty(run.model, 1e-5)
        run, effort = train(
            run,
            penalty=penalty,
            delays=delays,
            iterations=iterations,
            tolerance=0.01,
            loaded=self.loaded,
        )
        self.spent += effort
        return run


def _resolved(model: Model) -> Model:
    """With enough Runge-Kutta steps a sample for its fastest pole."""
    fastest = np.abs(poles(model)).max() * model.dt
    return reshaped(model, np.random.default_rng(0), substeps=substeps_for(fastest))


def _whitened(run: Run[Model], data: Data) -> Model:
    """The same model with hidden states of size 1 that are uncorrelated with all other states."""
    model = run.model
    n, _, p = model.sizes
    z = scaled_points(run)
    moments = z[:, : 1 + n].T @ z[:, : 1 + n] / len(z)
    change = np.eye(z.shape[1])  # new (1, x, u) from old
    try:
        root = np.linalg.cholesky(moments + 1e-9 * np.diag(np.diag(moments) + 1e-3))
    except np.linalg.LinAlgError:  # a hidden state has run away
        return model
    change[1 + p : 1 + n, : 1 + n] = np.linalg.inv(root)[1 + p :]
    return _resolved(recoordinated(model, data, change, z))
