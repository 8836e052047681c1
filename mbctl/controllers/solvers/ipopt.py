"""Multiple shooting in CasADi, solved by IPOPT with exact second derivatives."""

import math
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread
from typing import Any

import casadi
import numpy as np

from mbctl.arrays import Floats
from mbctl.controllers.problem import LOWER, PRICE, STIFFNESS, TARGET, UPPER, WEIGHT, Problem
from mbctl.controllers.situation import Situation, shift
from mbctl.controllers.solvers.local import UNFINISHED, LocalSolver
from mbctl.controllers.solvers.rollouts import Rollouts
from mbctl.kernel.ops import casadi_ops
from mbctl.system.spread import Spread

_LARGE = 1e20  # stands for infinity inside an expression
_SCALAR_WEIGHTS = 20_000  # over the horizon; up to here, scalar graphs beat matrix ones
_OPTIONS = {
    "ipopt.print_level": 0,
    "ipopt.sb": "yes",
    "ipopt.max_iter": 60,
    "ipopt.tol": 1e-7,
    # The guess is good, so start near the end of the barrier's path and close to the limits.
    "ipopt.mu_init": 1e-6,
    "ipopt.warm_start_init_point": "yes",
    "ipopt.warm_start_bound_push": 1e-6,
    "ipopt.warm_start_mult_bound_push": 1e-6,
    "ipopt.bound_relax_factor": 0.0,
    "print_time": False,
    "show_eval_warnings": False,
    "calc_lam_p": False,
}


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """CasADi runs Python's signal handlers itself, and takes what they raise for a failed solve.

    So Ctrl-C and a request to terminate are only noted meanwhile, and are raised afterwards.
    """
    with ExitStack() as afterwards:
        noted = afterwards.enter_context(ExitStack())  # runs last, with the handlers back
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)) and current_thread() is main_thread():
                afterwards.callback(signal.signal, number, handler)
                signal.signal(number, lambda caught, _: noted.callback(signal.raise_signal, caught))
        yield


class Ipopt(LocalSolver):
    """The unknowns are each stage's end state and inputs, in units of their scales."""

    name = "casadi"
    remembered = (*LocalSolver.remembered, "_multipliers", "_priced")
    _STARTS = 1

    @_signals_deferred()
    def __init__(self, problem: Problem, situation: Situation) -> None:
        super().__init__(problem, situation)
        model, m = problem.model, len(problem.reach)
        spread = Spread.joined(model.state_spread, model.driver_spread[:m])
        self._centre, self._scale = spread.centre, spread.scale
        held_at_the_end = problem.arrivals.latest > problem.delays
        self._limited = np.flatnonzero(np.isfinite(problem.reach) | held_at_the_end)
        weights = np.count_nonzero(model.parameters) * problem.sampled.substeps * problem.stages
        options = _OPTIONS | {"expand": bool(weights <= _SCALAR_WEIGHTS)}
        if problem.time_budget < math.inf:
            options["ipopt.max_wall_time"] = problem.time_budget / 2
        programme, self._rows = self._transcribed()
        self._solver = casadi.nlpsol("mpc", "ipopt", programme, options)
        # The last plan's, by stage: of the unknowns' bounds, and then of the constraints.
        constraints = model.sizes[0] + len(self._limited)
        self._multipliers = np.zeros((problem.stages, len(self._scale) + constraints))
        self._priced = False
        self._checked, self._objective = Rollouts(problem, situation, 2), math.inf

    def _transcribed(self) -> tuple[dict[str, Any], Any]:
        problem, situation, ops = self.problem, self.situation, casadi_ops()
        n, m, stages = problem.model.sizes[0], len(problem.reach), problem.stages
        x, u = casadi.MX.sym("x", n), casadi.MX.sym("u", len(situation.tapped))
        theta = ops.constant(problem.sampled.parameters)
        step = casadi.Function("step", [x, u], [problem.advance(ops, x, u, theta)])
        row = casadi.Function("row", [x, u], [problem.rows(ops, x, u, theta)])

        unknowns = casadi.MX.sym("z", n + m, stages)
        given = [casadi.MX.sym("p", *each.shape[::-1]) for each in self._given()]
        estimate, known, terminal, weight, target, lower, upper = given
        z = casadi.diag(self._scale) @ unknowns + self._centre
        states = casadi.horzcat(estimate[:, 0], z[:n, :])
        positions = problem.arrivals.positions(stages)
        values = casadi.vertcat(casadi.vec(z[n:, :]), casadi.vec(known))
        taps = casadi.reshape(values[positions.ravel().tolist()], *positions.shape[::-1])
        newer, older = taps[:, 1:-1], taps[:, :-1]
        change = taps[:, 1:] - older
        arriving = older + casadi.diag(1 - situation.fraction) @ change
        after = step.map(stages + 1)(states, arriving) + estimate[:, 1]
        rows = casadi.vertcat(row.map(stages)(z[:n, :], newer), change[:m, :-1])

        cost = casadi.dot(weight, (rows - target) ** 2)
        cost += casadi.sum2(casadi.DM(problem.terms[:, PRICE]).T @ rows)
        for r, terms in enumerate(problem.terms[: problem.inputs.start]):
            if np.isfinite(terms[[LOWER, UPPER]]).any():
                outside = casadi.fmax(
                    casadi.fmax(rows[r, :] - upper[r, :], lower[r, :] - rows[r, :]), 0
                )
                cost += terms[STIFFNESS] * casadi.sumsqr(outside)
        last = casadi.vertcat(
            after[:, -1] - states[:, -1], (rows - target)[: problem.inputs.stop, -1]
        )
        cost += casadi.sumsqr(terminal.T @ last)
        gaps = casadi.diag(1 / self._scale[:n]) @ (after[:, :-1] - z[:n, :])
        moves = (change[int(j), :-1] for j in self._limited)
        flat, p = casadi.vec(unknowns), casadi.vertcat(*map(casadi.vec, given))
        programme = {"x": flat, "p": p, "f": cost, "g": casadi.vec(casadi.vertcat(gaps, *moves))}
        return programme, casadi.Function("rows", [flat, p], [rows])

    def _given(self) -> list[Floats]:
        situation = self.situation
        terms = (
            np.clip(situation.terms[..., t], -_LARGE, _LARGE)
            for t in (WEIGHT, TARGET, LOWER, UPPER)
        )
        return [situation.estimate, situation.drivers, situation.terminal, *terms]

    def _scaled(self, states: Floats, inputs: Floats) -> Floats:
        return np.asarray((np.hstack([states, inputs]) - self._centre) / self._scale).ravel()

    def _follow(self, deadline: float) -> bool:
        self._next_sample()
        shift(self._multipliers)
        bounds, constraints = np.hsplit(self._multipliers, [len(self._scale)])
        warm = {"lam_x0": bounds.ravel(), "lam_g0": constraints.ravel()} if self._priced else {}
        return self._solve(warm)

    def _descend(self, deadline: float) -> bool:
        return self._solve({})

    def _resume(self) -> None:
        self._priced = False

    @_signals_deferred()
    def _solve(self, multipliers: dict[str, Floats]) -> bool:
        problem, terms, n = self.problem, self.situation.terms, self.states.shape[1]
        given = np.concatenate([each.ravel() for each in self._given()])
        guess = self.rows[:, problem.inputs].copy()
        start = self._scaled(self.states[1:], guess)
        if not np.isfinite(given).all() or not np.isfinite(start).all():
            return False
        # An input that is held only at the end stays where the plan takes it, so it is not fixed.
        still = terms[:, problem.moves, LOWER] == terms[:, problem.moves, UPPER]
        fixed = np.logical_and.accumulate(still)
        free, limits = np.full((problem.stages, n), np.inf), {}
        for side, term, sign in (("lb", LOWER, -1), ("ub", UPPER, 1)):
            levels = np.where(fixed, guess, terms[:, problem.inputs, term])
            moves = np.where(fixed, sign * np.inf, terms[:, problem.moves, term])
            limits[f"{side}x"] = self._scaled(sign * free, levels)
            limits[f"{side}g"] = np.hstack([np.zeros_like(free), moves[:, self._limited]]).ravel()
        parameters = casadi.DM(given.tolist())
        result = self._solver(x0=start, p=parameters, **limits, **multipliers)
        self._priced = False
        z = result["x"].full().reshape(problem.stages, -1) * self._scale + self._centre
        if self._solver.stats()["success"]:
            self.states[1:], self.rows[:] = z[:, :n], self._rows(result["x"], parameters).full().T
            self.note, self._objective = "", float(result["f"])
            parts = [result[name].full().reshape(problem.stages, -1) for name in ("lam_x", "lam_g")]
            self._multipliers[:], self._priced = np.hstack(parts), True
        else:  # what IPOPT stopped at may be anything, so it has to beat the guess in a rollout
            checked = self._checked
            checked.inputs[:] = guess, z[:, n:]
            checked.run()
            best = checked.costs.argmin()
            self.states[:], self.rows[:] = checked.states[:-1, best], checked.rows[:, best]
            self.note, self._objective = UNFINISHED, checked.costs[best]
        return self._objective < math.inf

    def _cost(self) -> float:
        return self._objective
