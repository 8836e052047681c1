"""The contestants. Each takes a `Statement`, and has `reset(x)` and `control(x, timed)`."""

import warnings

import casadi
import numpy as np

import mbctl
from mbctl.controllers.problem import LOWER, STIFFNESS, TARGET, UPPER, WEIGHT
from mbctl.kernel.ops import torch_ops


class Statement:
    """A case as numbers, read from mbctl's own problem so that all solve the same one.

    Rows are (next x, inputs, moves). Where moves matter, the peers' state ends in the last inputs.
    """

    def __init__(self, case):
        self.case, self.model, self.horizon = case, case.model, case.options["horizon"]
        mpc = mbctl.MPC(case.model, **case.options)
        mpc.step({})
        problem = mpc.problem
        terms = mpc.solver.situation.terms[-1, np.r_[problem.columns, problem.moves]]
        self.n, self.m = n, m = case.model.sizes[0], len(case.first_inputs)
        self.weight, self.target = terms[:, WEIGHT], terms[:, TARGET]
        self.lower, self.upper, self.stiffness = terms[:, [LOWER, UPPER, STIFFNESS]].T
        self.soft = np.flatnonzero(np.isfinite(self.lower[:n]) | np.isfinite(self.upper[:n]))
        self.rate_limited = bool(np.isfinite(self.upper[n + m :]).any())
        self.memory = (
            m
            if case.options.get("move_weights", {"": 1})
            != dict.fromkeys(case.model.signals.inputs, 0)
            else 0
        )
        self.small = len(case.model.parameters) <= 300  # then scalar graphs beat matrix ones

        z, u = casadi.MX.sym("z", n + self.memory), casadi.MX.sym("u", m)
        after = case.model.to_casadi()[0](z[:n], casadi.vertcat(u, *case.disturbances))
        self.step = casadi.Function("step", [z, u], [casadi.vertcat(after, u[: self.memory, 0])])

    def cost(self, x, u, move, maximum=np.maximum):
        """Of a stage, written by element so that NumPy, CasADi and torch all run it."""
        rows = [x[i] for i in range(self.n)] + [v[j] for v in (u, move) for j in range(self.m)]
        cost = sum(
            w * (r - t) ** 2
            for r, w, t in zip(rows, self.weight.tolist(), self.target.tolist(), strict=True)
            if w > 1e-8
        )
        for i in self.soft:
            for outside in (x[i] - min(self.upper[i], 1e9), max(self.lower[i], -1e9) - x[i]):
                cost += maximum(outside, 0 * outside) ** 2 * self.stiffness[i]
        return cost


class Peer:
    def __init__(self, statement):
        self.s = statement

    def reset(self, x):
        self.u = np.array(self.s.case.first_inputs)

    def control(self, x, timed):
        return timed(self.step, x)

    def state(self, x):
        return np.concatenate([x, self.u[: self.s.memory]])


class Mbctl:
    def __init__(self, statement, **options):
        case, signals = statement.case, statement.model.signals
        self.mpc, self.outputs = mbctl.MPC(case.model, **case.options, **options), signals.outputs
        self.start = dict(zip(signals.drivers, case.first_inputs + case.disturbances, strict=True))

    def reset(self, x):
        self.mpc.reset()
        self.reading = dict(self.start)

    def control(self, x, timed):
        self.reading.update(zip(self.outputs, x.tolist(), strict=True))
        inputs = timed(self.mpc.step, self.reading).inputs
        self.reading.update(inputs)
        return list(inputs.values())


class Casadi(Peer):
    """Multiple shooting with no JIT, warm-started from the shifted plan."""

    def __init__(self, s, solver):
        self.s, n, m, size = s, s.n, s.m, s.n + s.memory
        zs = [casadi.MX.sym("z", size) for _ in range(s.horizon + 1)]
        us = [casadi.MX.sym("u", m) for _ in range(s.horizon)]
        start, cost, rows = casadi.MX.sym("start", size), 0, []
        for k, (z, u) in enumerate(zip(zs, us, strict=False)):
            move = u - z[n:] if s.memory else 0 * u
            cost += s.cost(zs[k + 1], u, move, casadi.fmax)
            rows.append((zs[k + 1] - s.step(z, u), np.zeros(size), np.zeros(size)))
            rows += [] if k else [(z - start, np.zeros(size), np.zeros(size))]
            rows.append((u, s.lower[n : n + m], s.upper[n : n + m]))
            rows += [(move, s.lower[-m:], s.upper[-m:])] if s.rate_limited else []
        g, lower, upper = zip(*rows, strict=True)
        self.limits = {
            "lbg": casadi.DM(np.concatenate(lower)),
            "ubg": casadi.DM(np.concatenate(upper)),
        }
        own = {"print_level": 0, "tol": 1e-6, "max_iter": 100, "mu_init": 1e-2}
        options = {solver: own, "print_time": False, "expand": s.small, "calc_lam_p": False}
        options["show_eval_warnings"] = False
        if solver == "fatrop":
            equal = (np.concatenate(lower) == np.concatenate(upper)).tolist()
            options |= {"structure_detection": "auto", "equality": equal}
        else:
            own["sb"] = "yes"
        unknowns = casadi.vertcat(*map(casadi.vertcat, zs, us), zs[-1])
        programme = {"x": unknowns, "p": start, "f": cost, "g": casadi.vertcat(*g)}
        self.solver = casadi.nlpsol("peer", solver, programme, options)

    def reset(self, x):
        super().reset(x)
        self.guess = np.tile(np.r_[self.state(x), self.u], self.s.horizon + 1)[: -self.s.m]

    def step(self, x):
        plan = self.solver(x0=self.guess, p=self.state(x), **self.limits)["x"].full().ravel()
        stage = self.s.n + self.s.memory + self.s.m
        if np.isfinite(plan).all():
            self.u, self.guess = plan[stage - self.s.m : stage], np.r_[plan[stage:], plan[-stage:]]
        return self.u


class DoMpc(Peer):
    def __init__(self, s):
        warnings.simplefilter("ignore")  # do-mpc's notes on its optional parts
        import do_mpc

        self.s, n, m = s, s.n, s.m
        plant = do_mpc.model.Model("discrete", "SX" if s.small else "MX")
        z, u = (
            plant.set_variable("_x", "z", (n + s.memory, 1)),
            plant.set_variable("_u", "u", (m, 1)),
        )
        plant.set_rhs("z", s.step(z, u))
        plant.setup()
        self.mpc = mpc = do_mpc.controller.MPC(plant)
        mpc.settings.n_horizon, mpc.settings.t_step = s.horizon, s.model.dt
        mpc.settings.supress_ipopt_output()
        mpc.settings.nlpsol_opts["show_eval_warnings"] = False
        z, u = plant.x["z"], plant.u["u"]
        move = u - z[n:] if s.memory else 0 * u
        last = s.cost(z, s.target[n : n + m], np.zeros(m), casadi.fmax)
        mpc.set_objective(lterm=s.cost(z, u, move, casadi.fmax), mterm=last)
        mpc.set_rterm(u=np.zeros(m))
        mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = (
            s.lower[n : n + m],
            s.upper[n : n + m],
        )
        if s.rate_limited:
            mpc.set_nl_cons("rate", casadi.vertcat(move, -move), ub=np.tile(s.upper[-m:], 2))
        mpc.setup()

    def reset(self, x):
        super().reset(x)
        self.mpc.reset_history()
        self.mpc.x0, self.mpc.u0 = self.state(x), self.u
        self.mpc.set_initial_guess()

    def step(self, x):
        self.u = self.mpc.make_step(self.state(x)).ravel()
        return self.u


class Mppi(Peer):
    """500 samples in float32."""

    def __init__(self, s):
        import torch
        from pytorch_mppi import MPPI

        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.s, n, m, ops = s, s.n, s.m, torch_ops(dtype=torch.float32)
        theta, dt, known = map(ops.constant, (s.model.parameters, s.model.dt, s.case.disturbances))
        lower, upper, reach = map(
            ops.constant, (s.lower[n : n + m], s.upper[n : n + m], s.upper[-m:])
        )

        def dynamics(z, u):  # z is (x, inputs, moves)
            move = torch.clamp(u - z[:, n : n + m], -reach, reach)
            u = z[:, n : n + m] + move
            x = s.model.equations.step(ops, z[:, :n], ops.concat([u, known]), dt, theta)
            return torch.cat([x, u, move], 1)

        def cost(z, u):
            return torch.nan_to_num(s.cost(z.T, z.T[n:], z.T[n + m :], torch.maximum), 1e20, 1e20)

        spread = torch.minimum((upper - lower) / 4, 2 * reach)
        self.mppi = MPPI(
            dynamics, cost, n + 2 * m, torch.diag(spread**2), num_samples=500, horizon=s.horizon,
            lambda_=0.1, u_min=lower, u_max=upper, u_init=ops.constant(s.case.first_inputs),
        )  # fmt: skip

    def reset(self, x):
        super().reset(x)
        self.mppi.U[:] = self.mppi.u_init

    def step(self, x):
        wanted = self.mppi.command(np.r_[x, self.u, 0 * self.u].astype(np.float32)).numpy()
        self.u = self.u + np.clip(
            wanted - self.u, self.s.lower[-self.s.m :], self.s.upper[-self.s.m :]
        )
        return self.u
