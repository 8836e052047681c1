"""Model predictive control: readings in, a move out."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mbctl.arrays import Floats
from mbctl.controllers.move import Move
from mbctl.controllers.problem import Problem, Situation, Solver
from mbctl.controllers.rti import RealTimeIteration
from mbctl.errors import InputError, require_known
from mbctl.estimate.kalman import KalmanFilter
from mbctl.estimate.protocol import Estimator
from mbctl.models.model import Model
from mbctl.models.sampled import Sampled

SOLVERS: dict[str, Callable[[Problem, Situation], Solver]] = {"rti": RealTimeIteration}


class MPC:
    """Plans `horizon` steps ahead on `model`, and returns the first move of each plan.

    Everything is by signal name and in physical units. `weights` multiply squared distances from
    `targets`, and `move_weights` squared changes of inputs; an input with a weight and no target
    aims at 0. `limits` are hard on inputs and soft on outputs. `rate_limits` are per second.
    """

    def __init__(
        self,
        model: Model,
        *,
        horizon: int = 50,
        dt: float | None = None,
        targets: Mapping[str, ArrayLike] | None = None,
        weights: Mapping[str, float] | None = None,
        move_weights: Mapping[str, float] | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        rate_limits: Mapping[str, float] | None = None,
        solver: str | Callable[[Problem, Situation], Solver] = "rti",
        estimator: Estimator | None = None,
    ) -> None:
        self.model, self.signals = model, model.signals
        self.dt = model.dt if dt is None else dt
        self.problem = problem = Problem.of(
            Sampled(model, self.dt),
            horizon=horizon,
            weights=weights or {},
            move_weights=move_weights or {},
            limits=limits or {},
            rate_limits=rate_limits or {},
        )
        weighted_inputs = set(weights or ()) & set(self.signals.inputs)
        self.targets = {**dict.fromkeys(weighted_inputs, 0.0), **(targets or {})}
        self._estimator = estimator or KalmanFilter()
        self._delays = problem.sampled.driver_taps.whole.tolist()
        self._situation = Situation(
            estimate=np.zeros((2, model.sizes[0])),
            history=np.zeros((max(self._delays) + 2, model.sizes[1])),
            forecast=np.zeros((problem.stages, len(self.signals.disturbances))),
            targets=np.zeros((problem.stages, len(problem.names))),
        )
        if isinstance(solver, str):
            require_known([solver], SOLVERS, "solver")
            solver = SOLVERS[solver]
        self._solver = solver(problem, self._situation)
        self.reset()

    def reset(self) -> None:
        """Forget all readings, plans and changes of target."""
        self._tracker = self._estimator.start(self.problem.sampled)
        self._solver.reset()
        self._situation.targets[:] = np.nan
        _schedule(self._situation.targets, self.problem.names, self.targets, "target")
        self._unseen = set(self.signals.disturbances + self.signals.outputs)
        self._started = False
        self._drivers = self.model.driver_spread.centre.copy()
        inputs = slice(len(self.signals.inputs))
        self._drivers[inputs] = np.clip(
            self._drivers[inputs],
            self.problem.lower[-inputs.stop :],
            self.problem.upper[-inputs.stop :],
        )

    def step(
        self,
        reading: Mapping[str, float],
        *,
        targets: Mapping[str, ArrayLike] | None = None,
        forecast: Mapping[str, ArrayLike] | None = None,
    ) -> Move:
        """Take one sample's reading and return the move to make.

        `reading` holds whichever outputs arrived, the disturbances, and optionally the inputs as
        they were really applied. A target stays until it is changed. A target (from the next
        sample on) or a disturbance's `forecast` (from now on) may be an array over the horizon.
        """
        situation, drivers, m = self._situation, self._drivers, len(self.signals.inputs)
        self._check_names(reading)
        if self._started:
            situation.targets[:-1] = situation.targets[1:]
        _schedule(situation.targets, self.problem.names, targets or {}, "target")
        situation.history[1:] = situation.history[:-1]
        situation.history[0] = drivers
        for j, name in enumerate(self.signals.drivers):
            if math.isfinite(value := _number(reading.get(name))):
                drivers[j] = value
        situation.history[0, :m] = drivers[:m]
        if not self._started:
            situation.history[:], self._started = drivers, True
        situation.forecast[:] = drivers[m:]
        _schedule(situation.forecast, self.signals.disturbances, forecast or {}, "forecast")

        outputs = np.array([_number(reading.get(name)) for name in self.signals.outputs])
        situation.estimate[:] = self._tracker.update(situation.history[0], drivers, outputs)
        return self._move(self._solver.solve())

    def _move(self, plan: Floats | None) -> Move:
        problem, p = self.problem, len(self.signals.outputs)
        inputs = {}
        for j, name in enumerate(self.signals.inputs):
            last, reach = self._drivers[j], problem.reach[j]
            value = last if plan is None else plan[self._delays[j], p + j]
            value = min(max(value, problem.lower[p + j]), problem.upper[p + j])
            self._drivers[j] = inputs[name] = float(min(max(value, last - reach), last + reach))
        if plan is None:
            return Move(inputs, "solver failed: holding the inputs")
        return Move(inputs, "ok", partial(self._named, plan.copy()))

    def _named(self, plan: Floats) -> dict[str, Floats]:
        starts = [0] * len(self.signals.outputs) + self._delays
        return {
            name: plan[starts[i] : starts[i] + self.problem.horizon, i]
            for i, name in enumerate(self.problem.names)
        }

    def _check_names(self, reading: Mapping[str, float]) -> None:
        """Other tags may come along, unless one might be a misspelling of a signal never read."""
        if self._unseen:
            self._unseen.difference_update(reading.keys())
        if self._unseen:
            require_known(reading.keys(), self.signals.names, "signal")


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):  # None, or a status word
        return math.nan


def _schedule(
    table: Floats, names: tuple[str, ...], given: Mapping[str, ArrayLike], what: str
) -> None:
    """Write numbers or arrays into the columns of `table`. An array's last value stays."""
    require_known(given, names, f"signal for a {what}")
    for name, value in given.items():
        values = np.array(value, float, ndmin=1)[: len(table)]
        if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
            raise InputError(f"the {what} of {name!r} must be a finite number or a list of them")
        column = table[:, names.index(name)]
        column[: len(values)], column[len(values) :] = values, values[-1]
