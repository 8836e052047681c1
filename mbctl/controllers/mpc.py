"""Model predictive control: readings in, a move out."""

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike

from mbctl.arrays import Floats
from mbctl.controllers.cost import Formula
from mbctl.controllers.guard import Guard
from mbctl.controllers.move import Move
from mbctl.controllers.problem import Problem
from mbctl.controllers.readings import Readings
from mbctl.controllers.schedule import Schedule
from mbctl.controllers.settings import Limits, with_levels
from mbctl.controllers.situation import Situation, Solver
from mbctl.controllers.status import Flag, describe
from mbctl.controllers.terminal import SteadyState
from mbctl.errors import require_by_name, require_kind, require_known
from mbctl.estimate.kalman import KalmanFilter
from mbctl.estimate.protocol import Estimator
from mbctl.models.model import Model, require_model
from mbctl.models.sampled import Sampled

# Each is imported when it is asked for, as some bring in torch or CasADi.
SOLVERS = {
    "rti": ("newton", "RealTimeIteration"),
    "sqp": ("newton", "Sqp"),
    "casadi": ("ipopt", "Ipopt"),
    "shooting": ("shooting", "GradientShooting"),
    "sampling": ("sampling", "CrossEntropy"),
}


class MPC:
    """Plans `horizon` steps of `dt` ahead on `model`, and returns the first move of each plan.

    Everything is by signal name and in physical units. `weights` multiply squared distances from
    `targets`, and `move_weights` squared changes of inputs; an input with a weight and no target
    aims at 0. `cost` adds a formula of the signals to each stage, and nothing counts after the
    stage at which `until` is true. `limits` are hard on inputs and soft on outputs. `rate_limits`
    are per second, and `levels` make an input discrete. `explore` lets the plan leave the range of
    the model's data.

    The solver is "rti", or "sampling" where an input is discrete or there is an `until`.
    `restarts` lets it try other starting plans while the target is out of its reach, and it stops
    after `time_budget` seconds. If it keeps failing, the inputs go to `safe_inputs` or are held.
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
        cost: Formula | None = None,
        until: Formula | None = None,
        terminal_cost: bool = True,
        limits: Limits | None = None,
        rate_limits: Mapping[str, float] | None = None,
        levels: Mapping[str, Sequence[float]] | None = None,
        explore: bool = False,
        solver: str | Callable[[Problem, Situation], Solver] | None = None,
        restarts: bool = True,
        time_budget: float | None = None,
        safe_inputs: Mapping[str, float] | None = None,
        estimator: Estimator | None = None,
    ) -> None:
        require_model(model)
        by_name = {
            "targets": targets,
            "weights": weights,
            "move_weights": move_weights,
            "limits": limits,
            "rate_limits": rate_limits,
            "levels": levels,
            "safe_inputs": safe_inputs,
        }
        require_by_name(**{name: given for name, given in by_name.items() if given is not None})
        self._estimator = estimator or KalmanFilter()
        require_kind(Estimator, "a KalmanFilter() or a reconstructor", estimator=self._estimator)
        model = with_levels(model, levels) if levels else model
        self.model, self.signals = model, model.signals
        self.dt = model.dt if dt is None else dt
        self.problem = problem = Problem(
            Sampled(model, self.dt),
            horizon=horizon,
            weights=weights or {},
            move_weights=move_weights or {},
            limits=limits or {},
            rate_limits=rate_limits or {},
            cost=cost,
            until=until,
            explore=explore,
            restarts=restarts,
            time_budget=math.inf if time_budget is None else time_budget,
        )
        weighted_inputs = set(weights or ()) & set(self.signals.inputs)
        self.situation = situation = Situation.of(problem)
        self._flags = flags = np.zeros(len(self.signals.names), np.int64)
        self._readings = readings = Readings(problem, flags)
        self._previous, self._commands = readings.history[0], readings.drivers[: len(problem.reach)]
        self._guard = Guard(problem, situation, readings, flags, safe_inputs or {})
        self._schedule = Schedule(
            problem,
            situation,
            readings,
            flags,
            reached=self._guard.reached,
            targets={**dict.fromkeys(weighted_inputs, 0.0), **(targets or {})},
            terminal_cost=terminal_cost,
        )
        if not callable(solver):
            name = solver or ("sampling" if problem.levels.size or problem.ends else "rti")
            require_known([name], SOLVERS, "solver")
            module, kind = SOLVERS[name]
            solver = getattr(importlib.import_module(f"mbctl.controllers.solvers.{module}"), kind)
        self.solver: Solver = solver(problem, situation)
        self.reset()

    def reset(self) -> None:
        """Forget all readings, plans and changes of target."""
        self._tracker = self._estimator.start(self.problem.sampled)
        for part in (self._readings, self._schedule, self._guard, self.solver):
            part.reset()
        self._started = False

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
        deadline = perf_counter() + self.problem.time_budget
        readings, guard = self._readings, self._guard
        try:
            readings.take(reading)
            bad_targets = self._schedule.aim(targets) if targets else ()
            bad_forecasts = self._schedule.foresee(forecast) if forecast else ()
        except (AttributeError, TypeError):  # checked only now, to keep the step fast
            require_by_name(reading=reading, targets=targets or {}, forecast=forecast or {})
            raise
        readings.screen()
        if not self._started:
            self._start()
        self._schedule.write()
        for name in bad_targets:
            self._flags[self.signals.names.index(name)] |= Flag.BAD_TARGET
        for name in bad_forecasts:
            self._flags[self.signals.names.index(name)] |= Flag.BAD_FORECAST

        plan, failure = self._plan(deadline)
        remarks = []
        if guard.commit(plan):
            if guard.fallback:
                remarks.append(f"{failure}: {guard.fallback}")
            remarks += describe(self._flags, self.signals.names)
        if self.solver.note and not guard.fallback:
            remarks.append(self.solver.note)
        if perf_counter() > deadline:
            remarks.append("over the time budget")
        inputs = dict(zip(self.signals.inputs, self._commands.tolist(), strict=True))
        return Move(inputs, "; ".join(remarks) or "ok", partial(guard.named, guard.snapshot()))

    def _plan(self, deadline: float) -> tuple[Floats, str]:
        """Estimate and solve. Returns the plan, and what failed if it is of no use."""
        readings, part = self._readings, "estimator"
        try:
            estimate = self._tracker.update(self._previous, readings.drivers, readings.outputs)
            self.situation.estimate[...] = estimate
            for output in getattr(self._tracker, "doubted", ()):
                self._flags[len(readings.drivers) + output] |= Flag.WILD
                readings.outputs[output] = np.nan
            part = "solver"
            if (plan := self.solver.solve(deadline)) is not None:
                return np.ascontiguousarray(plan, float), "solver failed"
            part = part if np.isfinite(estimate).all() else "estimator"
            return self._guard.no_plan, f"{part} failed"
        except Exception as error:  # the plant needs a move, whatever went wrong
            self.solver.reset()
            return self._guard.no_plan, f"{part} failed ({type(error).__name__})"

    def _start(self) -> None:
        """Take the plant to have been at rest, with the inputs that its outputs imply if unread."""
        problem, readings, m = self.problem, self._readings, len(self._commands)
        unread = readings.seen[:m] == 0
        if np.isfinite(problem.reach[unread]).any() and np.isfinite(readings.outputs).any():
            known = np.r_[readings.outputs, np.where(unread, np.nan, self._commands)]
            self._commands[unread] = SteadyState(problem, known, readings.drivers).inputs[unread]
        readings.history[:], readings.seen[:m], self._started = readings.drivers, 1, True
