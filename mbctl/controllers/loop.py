"""The step: from a problem, a state and one sample's readings, to a move and the next state."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.controllers.arguments import Arguments
from mbctl.controllers.events import Flag, raised
from mbctl.controllers.move import Details, Move
from mbctl.controllers.observer import Observer
from mbctl.controllers.planner import Planner, SolverKind
from mbctl.controllers.problem import Problem
from mbctl.controllers.review import SIDES, Review, review
from mbctl.controllers.safety.actuators import Actuators, locate, suspects
from mbctl.controllers.safety.guard import Guard, command, commit
from mbctl.controllers.safety.readings import Screen, screen
from mbctl.controllers.start import assume_the_past, outputs_at_rest
from mbctl.controllers.state import ACTING, STUCK, Sample, State
from mbctl.controllers.steady import attainable
from mbctl.errors import InputError
from mbctl.kernel.jit import bound, lean
from mbctl.memory import Remembers, plain

NO_AIM = "the controller has nothing to aim for: give targets, limits on an output, or a cost"


class Loop(Remembers):
    """Each kernel is bound to its constants, the state and the sample, and to nothing else.

    While an input is stuck there are two plans. The other inputs follow `_takeover`, which does
    without it. It is still commanded by `planner` as if it acted: under a load that ramps, a sound
    valve with a frozen readback looks exactly like a stuck one, and must not be given up.
    """

    remembered = ("_state", "observer", "planner")

    def __init__(self, problem: Problem, solver: SolverKind, observer: Observer) -> None:
        self.problem, self.observer = problem, observer
        self._state, self._sample = state, sample = State.first(problem), Sample.empty(problem)
        self._new_planner = partial(Planner, problem, solver, state, sample)
        self.planner = self._new_planner(holds_stuck=False)
        self._takeover: Planner | None = None
        self._outputs = sample.values[len(sample.drivers) :]
        self._quiet = sample.flags.tobytes()
        self._names, self._inputs = problem.model.signals.names, problem.model.signals.inputs

        ranges, actuators, standards = Screen.of(problem), Actuators.of(problem), Review.of(problem)
        plan, belief = self.planner.plan, observer.filter.belief
        self._take = Arguments(problem, ranges, state, sample).take
        self._receive = bound(_receive, ranges, actuators, state, sample)
        self._locate = bound(locate, actuators, state, sample)
        given = plan, plan, belief.misfit, belief.doubted
        self._finish = bound(_finish, Guard.of(problem), standards, state, sample, then=given)

    @property
    def has_aim(self) -> bool:
        return self.problem.has_aim(self._state.targets)

    def reset(self, observer: Observer) -> None:
        self._state.take_over(State.first(self.problem))
        self.observer, self._takeover = observer, None
        self.planner.reset()

    def take_over(self, other: "Loop", new_targets: Collection[str]) -> None:
        """Go on from a loop with other settings. Its targets stay, but for the `new_targets`."""
        state, problem = self._state, self.problem
        state.take_over(other._state)
        for i, name in enumerate(problem.names):
            if name in new_targets or np.isnan(state.targets[0, i]):
                state.targets[:, i] = problem.targets[:, i]
        state.clock["restart"] |= self.observer is not other.observer
        state.clock["reach_due"] = 0

    def state(self) -> dict[str, Any]:
        return super().state() | {"takeover": plain(self._takeover)}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        if saved["takeover"]:
            self._takeover = self._new_planner(holds_stuck=True)
            self._takeover.restore(saved["takeover"])

    def step(
        self,
        reading: Mapping[str, Any],
        targets: Mapping[str, Any] | None,
        forecast: Mapping[str, Any] | None,
        manual: Collection[str] | None,
        deadline: float,
    ) -> Move:
        sample, planner = self._sample, self.planner
        self._take(reading, targets, forecast, manual)
        starts, astray = self._receive()
        if starts:
            if not self.has_aim:
                raise InputError(NO_AIM)
            assume_the_past(self.problem, self._state, sample)
            astray = self._locate()

        try:
            if starts:
                estimate = self._start()
            elif astray or self.observer.in_doubt:
                estimate = self._weigh()
            else:
                estimate = self.observer.track(sample.acted, sample.drivers, self._outputs)
        except Exception as error:  # the plant needs a move, whatever went wrong
            events, self._takeover = planner.fall_back("estimator_failed", error), None
        else:
            if astray and len(stuck := np.flatnonzero(self._state.actuators["verdict"] == STUCK)):
                events = planner.renew(self.observer.if_acting(estimate, stuck), deadline)
                planner = self._takeover = self._takeover or self._new_planner(holds_stuck=True)
                events = planner.renew(estimate, deadline) or events
            else:
                events, self._takeover = planner.renew(estimate, deadline), None

        belief = self.observer.filter.belief
        if self._finish(planner.plan, self.planner.plan, belief.misfit, belief.doubted):
            self._check_reach(planner)

        if (flags := sample.flags.tobytes()) != self._quiet:
            events += raised(flags, self._names)
        copies = planner.plan.tobytes(), belief.innovations.tobytes(), sample.binding.tobytes()
        inputs = dict(zip(self._inputs, sample.commands.tolist()))  # noqa: B905 (a keyword is slow)
        return Move(inputs, events, partial(_details, self.problem, *copies))

    def _start(self) -> Floats:
        rest, likely = outputs_at_rest(self.problem, self._state, self._sample)
        self._state.clock["started"], self._state.clock["restart"] = True, False
        return self.observer.start(self._sample.drivers, self._outputs, rest, likely)

    def _weigh(self) -> Floats:
        state, sample = self._state, self._sample
        estimate, verdicts = self.observer.weigh(
            sample.acted, sample.drivers, self._outputs, suspects(state)
        )
        for j, stuck in verdicts.items():
            state.actuators["verdict"][j] = STUCK if stuck else ACTING
        return estimate

    def _check_reach(self, planner: Planner) -> None:
        """Clear the flag of each output whose plan ends off a target that it can still reach."""
        problem, state, sample, p = self.problem, self._state, self._sample, len(self._outputs)
        fixed = planner.held | (problem.reach == 0)
        coming = planner.situation.drivers[-1, : len(sample.drivers)]
        reachable = attainable(
            problem,
            problem.aims(state.targets[-1]),
            outputs=planner.plan[0, :p],
            drivers=coming,
            bounds=np.where(fixed, coming[: len(fixed)], sample.bounds),
            drift=planner.situation.estimate[1],
        )
        state.sensors["out_of_reach"][-p:] &= ~reachable
        sample.flags[-p:] &= ~(reachable * Flag.OUT_OF_REACH)


@lean
def _receive(
    ranges: Screen, actuators: Actuators, state: State, sample: Sample
) -> tuple[bool, bool]:
    """Returns whether the estimator is to start, and if not, whether any input is astray."""
    starts = screen(ranges, state, sample)
    return starts, not starts and locate(actuators, state, sample)


@lean
def _finish(
    guard: Guard,
    standards: Review,
    state: State,
    sample: Sample,
    plan: Floats,
    free_plan: Floats,
    misfit: Floats,
    doubted: Bools,
) -> bool:
    """The end of a step in one call, which is faster than three. Returns as `review` does."""
    command(guard, state, sample, plan, free_plan)
    due = review(standards, state, sample, plan, misfit, doubted)
    commit(state, sample)
    return due


def _details(problem: Problem, plan: bytes, innovations: bytes, binding: bytes) -> Details:
    rows, outputs = np.frombuffer(plan).reshape(problem.stages, -1), problem.model.signals.outputs
    starts = np.r_[np.zeros(len(outputs), int), problem.delays]
    errors = zip(outputs, np.frombuffer(innovations).tolist(), strict=True)
    sides = zip(problem.names, np.frombuffer(binding, np.int64).tolist(), strict=True)
    return Details(
        plan={
            name: rows[start : start + problem.horizon, column].copy()
            for name, start, column in zip(problem.names, starts, problem.columns, strict=True)
        },
        errors={name: error for name, error in errors if np.isfinite(error)},
        binding={name: SIDES[side] for name, side in sides if side},
    )
