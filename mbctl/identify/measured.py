"""Fitting by one-step error, for logs whose outputs are the whole state, as in a Gymnasium task."""

from __future__ import annotations

from dataclasses import dataclass, replace

import joblib
import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.data import FEWEST_READINGS, Data, Fold
from mbctl.identify.fitted import Fitted
from mbctl.identify.levenberg import minimise
from mbctl.identify.one_step import OneStepError, Transitions
from mbctl.identify.options import Options
from mbctl.identify.stepwise import independent_columns
from mbctl.identify.structure import fenode, linear_weights, reshaped, substeps_for
from mbctl.identify.terms import with_better_terms, with_spill
from mbctl.identify.training import Errors, held_out_errors, weight_penalty
from mbctl.models.compiled.machine import linearise
from mbctl.models.model import Model
from mbctl.progress import Progress

_BUDGET = 15.0  # roughly seconds on one core, but counted in operations, so that runs repeat
_ROWS = 16_000
_CLEAN, _PROMISING = 0.01, 0.5  # of a step's change, left unexplained
_WORTHWHILE = 0.85  # of the best held-out error so far
_EXACT = 1e-8  # of a state's spread: observations in single precision allow no better


def first_order(data: Data, steps: Transitions, *, natural_zero: bool = False) -> Model:
    """The linear model that the trapezoidal rule gives.

    A law of physics is sparse about zero and dense about any other point, so with `natural_zero`
    a signal whose range takes in zero is not centred.
    """
    p, spreads = len(data.signals.outputs), (data.output_spread, data.driver_spread)
    slopes = steps.changes / steps.points[:, -1:] / data.output_spread.scale
    rate = np.maximum(np.sqrt(np.mean(slopes**2, 0)), 1e-9 / data.dt)
    model = data.linear_model(np.zeros((p, 1)), rate)
    spans_zero = np.concatenate([(s.lower < s.upper) & (s.lower * s.upper <= 0) for s in spreads])
    centre = np.where(spans_zero & natural_zero, 0.0, fenode(model).centre)
    scale = np.hypot(fenode(model).scale, centre - fenode(model).centre)
    scaling = {"centre": tuple(centre.tolist()), "scale": tuple(scale.tolist())}
    model = reshaped(model, np.random.default_rng(0), **scaling)
    middle = steps.points[:, :-1] + np.pad(steps.changes / 2, ((0, 0), (0, len(centre) - p)))
    z = np.column_stack([np.ones(len(middle)), (middle - centre) / scale])
    used = independent_columns(z)
    linear_weights(model)[:, used] = np.linalg.lstsq(z[:, used], slopes / rate)[0].T
    return replace(model, state_is_measured=True)


def unexplained(model: Model, steps: Transitions) -> Floats:
    """Each state's one-step error, as a share of its usual change."""
    change = np.sqrt(np.mean(steps.changes**2, 0)) + 1e-9 * model.output_spread.scale
    return np.asarray(steps.rms(model) / change + 1e-16)


@dataclass(frozen=True, eq=False)
class Trial:
    model: Model
    unexplained: Floats  # each state's held-out error, as a share of its usual change

    @property
    def error(self) -> float:
        if not np.isfinite(self.unexplained).all():
            return np.inf
        return float(np.sqrt(self.unexplained.max() * np.exp(np.log(self.unexplained).mean())))


def fit_measured(data: Data, options: Options, progress: Progress) -> Fitted | Model | None:
    """The finished fit if the outputs are the whole state, without noise.

    Otherwise a model for the general search to start from, if one step is mostly explained.
    """
    p, sample = len(data.signals.outputs), data.sample(_ROWS)
    search = MeasuredSearch(sample, sample.folds(6)[0], options, progress)
    enough = len(search.train) >= FEWEST_READINGS and len(search.held_out) >= 3
    if not enough or options.states not in (None, p) or options.rules_out_measured_states:
        return None
    best = search.run()
    if not best.unexplained.min() < _PROMISING:
        return None
    model = search.finished(best.model)
    if not best.unexplained.max() < _CLEAN:
        return model
    errors, linear = search.free_run_errors(best.model), search.free_run_errors(search.linear())
    return Fitted(model=model, errors=errors, linear_errors=linear, step=data.dt)


class MeasuredSearch:
    """Grows polynomial terms while held-out steps gain by it, then tries a network on top."""

    def __init__(self, data: Data, fold: Fold, options: Options, progress: Progress) -> None:
        self.data, self.fold, self.options, self.progress = data, fold, options, progress
        self.rng, self.spent = np.random.default_rng(options.seed), 0.0
        everything = Transitions.of(data.timeline)
        stopped = np.zeros(len(everything), bool)
        for state, lower, upper in data.limits:
            stopped |= (everything.after[:, state] <= lower) | (everything.after[:, state] >= upper)
        self.stopped, self.smooth = everything[stopped], everything[~stopped]
        seen = fold.train.mask(len(data.timeline))[self.smooth.rows]
        self.train, self.held_out = self.smooth[seen], self.smooth[~seen]

    def linear(self) -> Model:
        return first_order(self.data, self.train, natural_zero=True)

    def run(self) -> Trial:
        degree, hidden = self.options.degree, self.options.hidden
        best = self._trial(self._refined(self.linear(), self.train, 3))
        if degree is None and not hidden:
            best = self._polynomial(best)
        else:
            dense = reshaped(best.model, self.rng, degree=degree or 2)
            best = self._trial(
                self._refined(dense, self.train, 6, free=np.ones(len(dense.parameters), bool))
            )
        if hidden:
            return self._network(best, hidden)
        if hidden is None and 1e-3 < best.unexplained.max() < 0.9 and not self._suffices(best):
            for units in (8, 24):
                tried = self._network(best, (units,))
                if not tried.error < _WORTHWHILE * best.error:
                    break
                best = tried
        return best

    def finished(self, model: Model) -> Model:
        """`model` fitted to the held-out steps too, with its limits and its noise levels."""
        model = self._limited(self._refined(model, self.smooth, 3))
        error = self.smooth.rms(model)
        return replace(model, state_noise=error, noise=error / 10)

    def free_run_errors(self, model: Model) -> Errors:
        return held_out_errors(self._limited(model), self.data, self.fold.held_out)

    def _polynomial(self, best: Trial) -> Trial:
        model, idle = best.model, 0
        while idle < 3 and self.spent < _BUDGET and not self._suffices(best):
            self.progress("growing polynomial features", 0.9 * self.spent / _BUDGET)
            grown = with_better_terms(self._resolved(model), self.train, self.rng)
            self.spent += 0.15 + 3e-4 * np.count_nonzero(grown.parameters)
            tried = self._trial(self._refined(grown, self.train, 3))
            if not np.isfinite(tried.error):
                break
            same = np.array_equal(tried.model.parameters != 0, model.parameters != 0)
            idle = 0 if tried.error < _WORTHWHILE * best.error else idle + 1 + 2 * same
            model, best = tried.model, best if idle else tried
        return best

    def _resolved(self, model: Model) -> Model:
        """With enough Runge-Kutta steps a sample for the fastest motion in the log."""
        slopes = linearise(
            model.step_tape, self.train.points[:: len(self.train) // 1000 + 1], model.sizes[0]
        )[1]
        fastest = np.abs(np.log(np.linalg.eigvals(np.nan_to_num(slopes)) + 1e-9j)).max()
        return reshaped(
            model, self.rng, substeps=max(substeps_for(fastest), fenode(model).substeps)
        )

    def _network(self, start: Trial, hidden: tuple[int, ...]) -> Trial:
        self.progress("training a network", 0.9)
        model, trials = reshaped(start.model, self.rng, hidden=hidden), list[Trial]()
        allowed = self.spent + _BUDGET / 4
        for decay in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-6):
            model = self._refined(model, self.train, 12, decay=decay)
            trials.append(self._trial(model))
            stalled = len(trials) > 1 and trials[-1].error > _WORTHWHILE * trials[-2].error
            if stalled or self.spent > allowed or self._suffices(trials[-1]):
                break
        return min(trials, key=lambda each: each.error)

    def _suffices(self, trial: Trial) -> bool:
        if (self.held_out.rms(trial.model) < _EXACT * self.data.output_spread.scale).all():
            return True
        tolerance = self.options.tolerance
        return bool(
            tolerance and np.sqrt(np.mean(self.free_run_errors(trial.model).rms ** 2)) <= tolerance
        )

    def _refined(
        self,
        model: Model,
        steps: Transitions,
        iterations: int,
        *,
        decay: float = 0.0,
        free: Bools | None = None,
    ) -> Model:
        equations = fenode(model)
        if free is None:  # the polynomial's weights in use, and the network's
            marks = np.ones(len(model.parameters))
            polynomial = np.s_[:, : len(equations.terms)]
            equations.weights(marks)["readout"][polynomial] = equations.weights(model.parameters)[
                "readout"
            ][polynomial]
            free = marks != 0
        relative = steps.rms(model) / self.data.output_spread.scale
        objective = OneStepError(
            transitions=steps,
            noise=self.data.output_spread.scale
            * np.maximum(relative, 0.03 * relative.max() + 1e-14),
            penalty=weight_penalty(model, decay),
            free=free,
            threads=joblib.effective_n_jobs(self.options.jobs),
        )
        damping = 1e-3 if equations.hidden else 1e-11
        model, used = minimise(
            objective, model, iterations=iterations, tolerance=0.02, damping=damping
        )
        size = free.sum()
        self.spent += (
            1e-9
            * used
            * (
                steps.after.size * (0.03 * size**2 + 6 * equations.substeps * len(free))
                + 0.03 * size**3
            )
        )
        return model

    def _limited(self, model: Model) -> Model:
        model = reshaped(model, self.rng, limits=self.data.limits, spill_degree=0)
        return with_spill(model, self.stopped, self.rng) if len(self.stopped) else model

    def _trial(self, model: Model) -> Trial:
        return Trial(model, unexplained(model, self.held_out))
