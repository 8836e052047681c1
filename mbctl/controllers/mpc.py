"""Model predictive control: readings in, a move out."""

import importlib
import math
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from numbers import Real
from time import perf_counter
from typing import Any, cast

import msgspec
from numpy.typing import ArrayLike

from mbctl.controllers import saved as saving
from mbctl.controllers.cost import Formula
from mbctl.controllers.events import Event
from mbctl.controllers.loop import NO_AIM, Loop
from mbctl.controllers.move import Move
from mbctl.controllers.observer import Observer
from mbctl.controllers.planner import SolverKind
from mbctl.controllers.problem import Problem
from mbctl.controllers.settings import Changes, Limits, Settings, with_levels
from mbctl.controllers.situation import Solver
from mbctl.errors import InputError, require_by_name, require_kind, require_known
from mbctl.estimate.kalman import KalmanFilter
from mbctl.estimate.protocol import Estimator
from mbctl.logs.signals import Signals
from mbctl.models.model import Model, require_model
from mbctl.system.continued import Continued
from mbctl.system.sampled import Sampled

# Each is imported when it is asked for, as some bring in torch or CasADi.
SOLVERS = {
    "rti": ("gauss_newton", "rti"),
    "sqp": ("gauss_newton", "sqp"),
    "casadi": ("ipopt", "Ipopt"),
    "shooting": ("shooting", "GradientShooting"),
    "sampling": ("sampling", "CrossEntropy"),
}
_OVER_BUDGET = Event("over_budget", None, "over the time budget")


class MPC:
    """Plans ahead on `model` at each sample, and returns the first move of the plan.

    Everything is by signal name, in physical units and seconds. Call `step` once every `dt`.

    Args:
        horizon: Steps planned.
        dt: Seconds a step. The default is the model's sample time.
        targets: For outputs or inputs. `step` and `update` can change them.
        weights: Multiply squared distances from targets. An input with a weight and no target
            aims at 0.
        move_weights: Multiply squared changes of inputs.
        cost: A formula of the signals that is added at each step.
        until: A formula of the signals. Nothing counts after the step at which it is true.
        terminal_cost: Adds what a linear-quadratic regulator would spend after the horizon.
        limits: (lower, upper), with None for an open side. Hard on inputs and soft on outputs.
        rate_limits: The most that an input may change, per second.
        levels: The only values that a discrete input takes.
        explore: Trusts the model beyond its data, and lets inputs with no limits go there.
            It also accepts a model whose `report.trust` is "no".
        solver: "rti", or "sampling" where an input is discrete or there is an `until`. The others
            are "sqp", "casadi" and "shooting".
        restarts: Lets the solver try other starting plans while its own ends off target.
        time_budget: Seconds after which the solver stops.
        safe_inputs: Where inputs go if the solver keeps failing. Others are held.
        estimator: A `KalmanFilter`, which is the default, or a reconstructor.

    Raises:
        InputError: For an unknown name, settings that cannot be met, or a model whose
            `report.trust` is "no".
    """

    __slots__ = ("__weakref__", "_built", "_changes", "_estimator", "_loop", "_solver")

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
        solver: str | SolverKind | None = None,
        restarts: bool = True,
        time_budget: float | None = None,
        safe_inputs: Mapping[str, float] | None = None,
        estimator: Estimator | None = None,
    ) -> None:
        require_model(model)
        by_name = _copied(
            targets=targets,
            weights=weights,
            move_weights=move_weights,
            limits=limits,
            rate_limits=rate_limits,
            safe_inputs=safe_inputs,
        )
        settings = Settings(
            horizon=horizon,
            cost=cost,
            until=until,
            terminal_cost=terminal_cost,
            explore=explore,
            restarts=restarts,
            time_budget=math.inf if time_budget is None else time_budget,
            **by_name,
        )
        self._estimator = estimator or KalmanFilter()
        require_kind(Estimator, "a KalmanFilter() or a reconstructor", estimator=self._estimator)
        if isinstance(estimator, type):
            raise InputError(f"estimator must be an instance: write {estimator.__name__}()")
        if discrete := _copied(levels=levels)["levels"]:
            model = with_levels(model, discrete)
        sampled = _sampled(model, model.dt if dt is None else dt, explore)
        self._built = problem = Problem(sampled, settings)
        _require_safe_inputs(problem)
        solver = solver or ("sampling" if problem.levels.size or problem.ends else "rti")
        self._solver = solver if callable(solver) else solver_named(solver)
        self._changes: Changes = {}
        self._loop = Loop(problem, self._solver, Observer(self._estimator, sampled))

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in MPC.__slots__ and type(self) is MPC:
            raise AttributeError(f"cannot assign to {name!r}: change a controller with `update`")
        object.__setattr__(self, name, value)

    @property
    def problem(self) -> Problem:
        return self._loop.problem

    @property
    def model(self) -> Model:
        return cast(Model, self.problem.model)

    @property
    def signals(self) -> Signals:
        return self.model.signals

    @property
    def dt(self) -> float:
        """Seconds between calls of `step`."""
        return self.problem.sampled.dt

    @property
    def solver(self) -> Solver:
        return self._loop.planner.solver

    def step(
        self,
        reading: Mapping[str, float],
        *,
        targets: Mapping[str, ArrayLike] | None = None,
        forecast: Mapping[str, ArrayLike] | None = None,
        manual: Collection[str] | None = None,
    ) -> Move:
        """Take one sample's reading and return the move to make.

        Args:
            reading: Whichever outputs arrived, the disturbances, and the inputs' readbacks.
            targets: New targets, which stay until they are changed or `reset` is called. One may
                be an array over the horizon, from the next sample on.
            forecast: A disturbance's coming values, from now on. It counts for this sample only.
            manual: The inputs that someone else holds at this sample.

        Raises:
            InputError: Only for a mistake in the call, or if there is nothing to aim for.
        """
        loop = self._loop
        deadline = perf_counter() + loop.problem.time_budget
        try:
            move = loop.step(reading, targets, forecast, manual, deadline)
        except (AttributeError, TypeError):  # checked only now, to keep the step fast
            require_by_name(reading=reading, targets=targets or {}, forecast=forecast or {})
            raise
        if perf_counter() > deadline:
            move.events += (_OVER_BUDGET,)
        return move

    def reset(self) -> None:
        """Forget all readings, commands and plans, and the targets that `step` was given."""
        self._loop.reset(Observer(self._estimator, self.problem.sampled))

    def update(
        self,
        *,
        targets: Mapping[str, ArrayLike | None] | None = None,
        weights: Mapping[str, float | None] | None = None,
        move_weights: Mapping[str, float | None] | None = None,
        limits: Mapping[str, tuple[float | None, float | None] | None] | None = None,
        rate_limits: Mapping[str, float | None] | None = None,
        model: Model | None = None,
    ) -> None:
        """Change settings between two steps, without a bump. They stay after `reset`.

        Each option is merged by name into what there is, and None removes a signal's entry.
        `model` is a new model of the same signals.

        Raises:
            InputError: As `MPC` does, or if no aim would be left. Nothing has changed then.
        """
        given = _copied(
            targets=targets,
            weights=weights,
            move_weights=move_weights,
            limits=limits,
            rate_limits=rate_limits,
        )
        old, inputs = self._loop, self.signals.inputs
        for option, values in given.items():
            names = inputs if option in ("move_weights", "rate_limits") else old.problem.names
            require_known(values, names, f"signal in {option}")
        # An input that kept its weight without its target would aim at 0.
        freed = [name for name in inputs if given["targets"].get(name, 0) is None]
        given["weights"] = dict.fromkeys(freed) | given["weights"]
        changes = {key: {**self._changes.get(key, {}), **values} for key, values in given.items()}

        sampled, observer = old.problem.sampled, old.observer
        if model is not None:
            sampled = self._resampled(model)
            observer = Observer(self._estimator, sampled)
        loop = Loop(Problem(sampled, self._built.settings.changed(changes)), self._solver, observer)
        loop.take_over(old, new_targets=given["targets"])
        if old.has_aim and not loop.has_aim:
            raise InputError(NO_AIM)
        self._loop, self._changes = loop, changes

    def state(self) -> dict[str, Any]:
        """All that the controller remembers, and its updates, as data that `json` can write."""
        model = None if self.problem.sampled is self._built.sampled else self.model
        return saving.written(self._loop, self._estimator, self._changes, model)

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Go on from what `state` returned, on a controller built alike, in any process.

        Raises:
            InputError: If `saved` is damaged or of another controller. Nothing has changed then.
        """
        with saving.opened(saved) as (changes, model):
            sampled = self._built.sampled if model is None else self._resampled(model)
            problem = Problem(sampled, self._built.settings.changed(changes))
            loop = Loop(problem, self._solver, Observer(self._estimator, sampled))
            saving.fill(loop, self._estimator, saved)
        self._loop, self._changes = loop, changes

    def _resampled(self, model: Model) -> Sampled:
        """Another model of the same plant. The inputs keep the bounds and levels that they have."""
        require_model(model)
        own, new = self._built.model.signals, model.signals
        if any(getattr(own, role) != getattr(new, role) for role in _ROLES):
            raise InputError(f"the new model must have the same signals in order: {own.names}")
        kept = {"bounds": new.bounds | own.bounds, "levels": own.levels}
        model = model.with_numbers(signals=msgspec.structs.replace(new, **kept))
        return _sampled(model, self.dt, self._built.settings.explore)


_ROLES = ("inputs", "disturbances", "outputs")


def _copied(**options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Options by signal name, as dicts that their caller can no longer change."""
    given = {option: {} if values is None else values for option, values in options.items()}
    require_by_name(**given)
    return {option: deepcopy(dict(values)) for option, values in given.items()}


def _sampled(model: Model, dt: float, explore: bool) -> Sampled:
    if model.report.trust == "no" and not explore:
        raise InputError(
            f"the model's trust is 'no'. {model.report.verdict} "
            "To use it all the same, as on a simulator, pass explore=True"
        )
    return (Sampled if explore or model.equations.extrapolates else Continued)(model, dt)


def solver_named(name: str) -> SolverKind:
    require_known([name], SOLVERS, "solver")
    module, kind = SOLVERS[name]
    found: SolverKind = getattr(
        importlib.import_module(f"mbctl.controllers.solvers.{module}"), kind
    )
    return found


def _require_safe_inputs(problem: Problem) -> None:
    """Limits that `update` narrows later just clip them: an operator's change is not refused."""
    safe_inputs = problem.settings.safe_inputs
    require_known(safe_inputs, problem.model.signals.inputs, "input")
    for name, value in safe_inputs.items():
        lower, upper = problem.limits[:, problem.names.index(name)]
        if not (isinstance(value, Real) and math.isfinite(value) and lower <= value <= upper):
            raise InputError(f"the safe value of {name!r}, {value}, is outside its limits")
