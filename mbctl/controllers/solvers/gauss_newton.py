"""The solvers "rti" and "sqp", each in the form that suits the problem."""

import numpy as np

from mbctl.controllers.problem import Problem
from mbctl.controllers.situation import Situation, Solver
from mbctl.controllers.solvers.condensed import Condensed, CondensedLinear, CondensedSqp
from mbctl.controllers.solvers.newton import RealTimeIteration, Sqp
from mbctl.kernel.machine import linearise

_MANY_STATES = 24  # The Riccati recursion's time grows with their cube.
_MOST_GROWTH = 10.0  # of any mode over the horizon; condensing loses digits to more


def rti(problem: Problem, situation: Situation) -> Solver:
    problem.require_smooth("rti")
    return (_condensed(problem, Condensed) or RealTimeIteration)(problem, situation)


def sqp(problem: Problem, situation: Situation) -> Solver:
    problem.require_smooth("sqp")
    return (_condensed(problem, CondensedSqp) or Sqp)(problem, situation)


def _condensed(
    problem: Problem, general: type[Condensed]
) -> type[Condensed | CondensedLinear] | None:
    """None where the Riccati recursion can solve the problem, and is the better way."""
    if not problem.arrivals.inputs_arrive_once:
        return CondensedLinear if problem.is_quadratic else general
    (n, _, p), tape = problem.model.sizes, problem.step_tape
    if not problem.is_quadratic or n <= max(_MANY_STATES, 2 * p):
        return None
    (jacobian,) = linearise(tape, np.zeros((1, tape.arguments)), n)[1]
    tame = np.abs(np.linalg.eigvals(jacobian)).max() <= _MOST_GROWTH ** (1 / problem.stages)
    return CondensedLinear if tame else None
