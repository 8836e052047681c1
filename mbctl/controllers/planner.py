"""One plan, renewed at each sample: pose the problem, solve it, and fall back if that fails."""

from collections.abc import Callable

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.controllers.events import Event, Kind
from mbctl.controllers.problem import Problem
from mbctl.controllers.schedule import Schedule, Terminal, lay_out
from mbctl.controllers.situation import Situation, Solver, project, shift
from mbctl.controllers.state import Sample, State
from mbctl.controllers.terminal import terminal_matrix
from mbctl.kernel.jit import bound, lean
from mbctl.memory import Remembers

SolverKind = Callable[[Problem, Situation], Solver]


class Planner(Remembers):
    """`plan` holds the rows of the last good plan, from now on. It only reads `state` and `sample`.

    With `holds_stuck`, stuck inputs stay where they are and the others have to do their work.
    """

    remembered = ("plan", "_age", "_terminal", "solver")

    def __init__(
        self, problem: Problem, kind: SolverKind, state: State, sample: Sample, *, holds_stuck: bool
    ) -> None:
        self._problem, self._state = problem, state
        self.situation = situation = Situation.of(problem)
        self.plan = np.zeros(situation.terms.shape[:2])
        self.held = np.zeros(len(problem.reach), bool)  # the inputs that this sample's plan leaves
        self._terminal = terminal = Terminal(
            matrix=np.zeros_like(situation.terminal),
            targets=np.full(len(problem.names), np.inf),
            held=self.held.copy(),
        )
        given = Schedule.of(problem, holds_stuck=holds_stuck), state, sample, terminal, self.plan
        self._lay_out = bound(lay_out, *given, self.held, situation)
        self._accept = bound(_accept, situation, self.plan, then=(self.plan,))
        self.solver = kind(problem, situation)
        self.reset()

    def reset(self) -> None:
        self.plan[:], self._age = np.nan, self._problem.horizon
        self.solver.reset()
        targets, terminal = self._problem.targets[-1], self._terminal
        if terminal.held.any() or not np.array_equal(targets, terminal.targets, equal_nan=True):
            self._make_terminal(targets, np.zeros_like(terminal.held))

    def renew(self, estimate: Floats, deadline: float) -> tuple[Event, ...]:
        """Plan from `estimate`. Returns what was amiss."""
        try:
            if not self._lay_out():
                self._make_terminal(self._state.targets[-1], self.held)
                self._lay_out()
            self.situation.estimate[...] = estimate
            rows = self.solver.solve(deadline)
            if rows is None or not self._accept(np.ascontiguousarray(rows, float)):
                if np.isfinite(estimate).all():
                    return self.fall_back("solver_failed", None)
                return self.fall_back("estimator_failed", None)
        except Exception as error:  # the plant needs a move, whatever went wrong
            return self.fall_back("solver_failed", error)
        self._age = 0
        return (Event("not_converged", None, self.solver.note),) if self.solver.note else ()

    def fall_back(self, kind: Kind, error: Exception | None) -> tuple[Event, ...]:
        """Follow the last good plan to its end, and then go to the safe inputs or hold."""
        problem, safe = self._problem, self._problem.settings.safe_inputs
        shift(self.plan)
        self._age, remedy = self._age + 1, "following the last good plan"
        if self._age >= problem.horizon:
            last = zip(problem.model.signals.inputs, self._state.actuators["command"], strict=True)
            self.plan[:] = np.nan
            self.plan[:, problem.inputs] = [safe.get(name, command) for name, command in last]
            remedy = "going to the safe inputs" if safe else "holding the inputs"
        failure = kind.replace("_", " ")
        if error:
            self.solver.reset()
            failure += f" ({type(error).__name__})"
        return (Event(kind, None, f"{failure}: {remedy}"),)

    def _make_terminal(self, targets: Floats, held: Bools) -> None:
        terminal = self._terminal
        if self._problem.settings.terminal_cost:
            terminal.matrix[:] = terminal_matrix(self._problem, targets, held)
        terminal.targets[:], terminal.held[:] = targets, held


@lean
def _accept(situation: Situation, plan: Floats, offered: Floats) -> bool:
    """Keep a solver's plan if it is finite, brought within the hard limits."""
    new, kept, total = offered.reshape(-1), plan.reshape(-1), 0.0
    for i in range(len(new)):
        total += new[i]
    if len(new) != len(kept) or not np.isfinite(total):
        return False
    for i in range(len(new)):
        kept[i] = new[i]
    project(situation.terms, situation.levels, situation.drivers, plan)
    return True
