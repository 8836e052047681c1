"""Fitting by one-step error, for logs whose outputs are the whole state, as in a Gymnasium task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import joblib
import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.diagnostics.intervals import one_step_deviations
from mbctl.identify.fitted import Fitted
from mbctl.identify.initialise.structure import fenode, reshaped, substeps_for
from mbctl.identify.initialise.terms import with_better_terms, with_spill
from mbctl.identify.objectives.one_step import Transitions, first_order, refine, unexplained
from mbctl.identify.options import Options
from mbctl.identify.prepare.data import FEWEST_READINGS, Data
from mbctl.identify.prepare.stretches import Fold
from mbctl.identify.select.scoring import Errors, held_out_errors
from mbctl.kernel.machine import linearise
from mbctl.models.model import Model
from mbctl.progress import Progress

_BUDGET = 15.0  # roughly seconds on one core, but counted in operations, so that runs repeat
_ROWS = 16_000
_CLEAN, _PROMISING = 0.01, 0.5  # of a step's change, left unexplained
_WORTHWHILE = 0.85  # of the best held-out error so far
_PUSH = 30.0  # usual errors: an overshoot this large was stopped by a real limit
_FEW_TERMS = 400
_EXACT = 1e-8  # of a state's spread: observations in single precision allow no better


@dataclass(frozen=True, eq=False)
class Trial:
    model: Model
    unexplained: Floats  # each state's held-out error, as a share of its usual change

    @property
    def error(self) -> float:
        if not np.isfinite(self.unexplained).all():
            return np.inf
        return float(np.sqrt(self.unexplained.max() * np.exp(np.log(self.unexplained).mean())))


def fit_measured(data: Data, options: Options, progress: Progress) -> tuple[Fitted | None, bool]:
    """The fit, if it explains a good part of each step; and whether it leaves next to nothing."""
    p, sample = len(data.signals.outputs), data.sample(_ROWS)
    search = MeasuredSearch(sample, sample.folds(6)[0], options, progress)
    enough = len(search.train) >= FEWEST_READINGS and len(search.held_out) >= 3
    if not enough or options.states not in (None, p) or options.rules_out_measured_states:
        return None, False
    best = search.run()
    if not best.unexplained.min() < _PROMISING:
        return None, False
    model, exact = search.finished(best.model), search.is_clean(best) or search.suffices(best)
    model = replace(model, state_is_measured=exact or not search.smooth.show_sensor_noise(model))
    fitted = Fitted(
        model=model,
        deviations=partial(one_step_deviations, model, search.smooth),
        errors=search.free_run_errors(best.model),
        linear_errors=search.free_run_errors(search.linear()),
        scored=sample,
    )
    return fitted, exact


class MeasuredSearch:
    """Grows polynomial terms while held-out steps gain by it, then tries a network on top."""

    def __init__(self, data: Data, fold: Fold, options: Options, progress: Progress) -> None:
        self.data, self.fold, self.options, self.progress = data, fold, options, progress
        self.rng, self.spent = np.random.default_rng(options.seed), 0.0
        everything = Transitions.of(data.timeline)
        stopped = np.asarray(self._at_limit(everything).any(1))
        self.stopped, self.smooth = everything[stopped], everything[~stopped]  # by a limit, or not
        seen = fold.train.mask(len(data.timeline))[self.smooth.rows]
        self.train, self.held_out = self.smooth[seen], self.smooth[~seen]

    def linear(self) -> Model:
        return first_order(self.data, self.train, natural_zero=True)

    def run(self) -> Trial:
        degree, hidden = self.options.degree, self.options.hidden
        best = first = self._trial(self._refined(self.linear(), self.train, 3))
        if degree is None and not hidden:
            best = self._polynomial(best)
        else:
            dense = reshaped(best.model, self.rng, degree=degree or 2)
            every_weight = np.ones(len(dense.parameters), bool)
            best = self._trial(self._refined(dense, self.train, 6, free=every_weight))
        if hidden:
            return self._network(best, hidden)
        hopeful = best.unexplained.max() > _CLEAN / 3 and best.unexplained.min() < _PROMISING
        if hidden is None and hopeful and not self.suffices(best):
            # A polynomial that needed many terms is the wrong shape, and a costly start.
            start = best if np.count_nonzero(best.model.parameters) < _FEW_TERMS else first
            for units in (8, 24):
                tried = self._network(start, (units,))
                best = tried if tried.error < _WORTHWHILE * best.error else best
                if not tried.error < _WORTHWHILE * start.error:
                    break
                start = tried
        return best

    def finished(self, model: Model) -> Model:
        """`model` fitted to the held-out steps too, with its limits and its noise levels."""
        for steps in (self.smooth.levelled(model), self.smooth):
            refined = self._refined(model, steps, 3)
            if self.smooth.are_followed_by(refined):
                break
        model = self._limited(refined)
        error = self.smooth.rms(model)
        return replace(model, state_noise=error, noise=error / 10)

    def free_run_errors(self, model: Model) -> Errors:
        return held_out_errors(self._limited(model), self.data, self.fold.held_out)

    def _polynomial(self, best: Trial) -> Trial:
        model, idle = best.model, 0
        budget = _BUDGET * max(len(self.train) / 6000, 1)
        while idle < 3 and self.spent < budget and not self.suffices(best):
            self.progress("growing polynomial features", 0.9 * self.spent / budget)
            if (grown := self._grown(self._resolved(model))) is None:
                break
            tried = self._trial(grown)
            if not np.isfinite(tried.error):
                break
            same = np.array_equal(tried.model.parameters != 0, model.parameters != 0)
            hopeless = same or tried.unexplained.min() > _PROMISING
            better = tried.error < _WORTHWHILE * best.error and self._holds(tried, best)
            if hopeless and not better:
                break
            model = tried.model
            best, idle = (tried, 0) if better else (best, idle + 1)
        return best

    def _grown(self, model: Model) -> Model | None:
        """Levelled weights can give up on the fastest steps altogether; plain ones then serve."""
        for steps in (self.train.levelled(model), self.train):
            grown = with_better_terms(model, steps, self.rng)
            self.spent += 0.15 + 6e-4 * np.count_nonzero(grown.parameters)
            if self.train.are_followed_by(grown := self._refined(grown, steps, 3)):
                return grown
        return None

    def _holds(self, new: Trial, old: Trial) -> bool:
        """One step says nothing of stability: a free run must not start to diverge."""
        return not self._diverges(new.model) or self._diverges(old.model)

    def _diverges(self, model: Model) -> bool:
        return not np.isfinite(self.free_run_errors(model).rms).all()

    def _resolved(self, model: Model) -> Model:
        """With enough Runge-Kutta steps a sample for the fastest motion in the log."""
        points = self.train.points[:: len(self.train) // 1000 + 1]
        slopes = linearise(model.step_tape, points, model.sizes[0])[1]
        fastest = np.abs(np.log(np.linalg.eigvals(np.nan_to_num(slopes)) + 1e-9j)).max()
        substeps = max(substeps_for(fastest), fenode(model).substeps)
        return reshaped(model, self.rng, substeps=substeps)

    def _network(self, start: Trial, hidden: tuple[int, ...]) -> Trial:
        self.progress("training a network", 0.9)
        model, trials = reshaped(start.model, self.rng, hidden=hidden), list[Trial]()
        allowed = self.spent + _BUDGET / 2
        for decay in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-6):
            model = self._refined(model, self.train, 12, decay=decay)
            trials.append(self._trial(model))
            stalled = len(trials) > 1 and trials[-1].error > _WORTHWHILE * trials[-2].error
            if stalled or self.spent > allowed or self.suffices(trials[-1]):
                break
        return min(trials, key=lambda each: each.error)

    def is_clean(self, trial: Trial) -> bool:
        """Noise shows in every step. A few held-out ones can fail by lying beyond the others."""
        steps = self.held_out
        typical = np.median(np.abs(steps.errors(trial.model)), 0)
        few_fail = (typical <= _CLEAN / 3 * np.sqrt(np.mean(steps.changes**2, 0))).all()
        learned = unexplained(trial.model, self.train).max() < _CLEAN
        return bool(trial.unexplained.max() < _CLEAN or (few_fail and learned))

    def suffices(self, trial: Trial) -> bool:
        if (self.held_out.rms(trial.model) < _EXACT * self.data.output_spread.scale).all():
            return True
        tolerance = self.options.tolerance
        return bool(
            tolerance and np.sqrt(np.mean(self.free_run_errors(trial.model).rms ** 2)) <= tolerance
        )

    def _refined(self, model: Model, steps: Transitions, iterations: int, **options: Any) -> Model:
        threads = min(joblib.effective_n_jobs(self.options.jobs), joblib.cpu_count())
        model, effort = refine(model, steps, iterations, threads=threads, **options)
        self.spent += effort
        return model

    def _limited(self, model: Model) -> Model:
        # A sine's peak touches its bound too, but the field does not push past that.
        misses = np.abs(self.stopped.errors(model)) > _PUSH * self.smooth.rms(model)
        pushed = self.stopped[np.asarray((misses & self._at_limit(self.stopped)).any(1))]
        model = reshaped(model, self.rng, limits=self.data.limits, spill_degree=0)
        return with_spill(model, pushed, self.rng) if len(pushed) else model

    def _at_limit(self, steps: Transitions) -> Bools:
        """(steps, states): which of them end on a limit."""
        found = np.zeros(steps.after.shape, bool)
        for i, lower, upper in self.data.limits:
            found[:, i] = (steps.after[:, i] <= lower) | (steps.after[:, i] >= upper)
        return found

    def _trial(self, model: Model) -> Trial:
        return Trial(model, unexplained(model, self.held_out))
