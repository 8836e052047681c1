"""acados' real-time iteration, as fast as we can make it.

The model is hand-written C where it is a plain Fe-NODE, the cost is linear least squares, and a
step is four direct calls of the C library, which skips acados' own Python wrapper.
"""

import contextlib
import ctypes
import io
import tempfile
import uuid
import warnings
from functools import partial
from pathlib import Path

import casadi
import numpy as np
from latency.peers import Peer

QP_SOLVERS = {
    "HPIPM": {
        "qp_solver": "PARTIAL_CONDENSING_HPIPM",
        "hpipm_mode": "SPEED",
        "qp_solver_cond_N": 5,
        "qp_tol": 1e-4,
        "qp_solver_mu0": 1.0,
    },
    "DAQP": {"qp_solver": "FULL_CONDENSING_DAQP", "qp_solver_warm_start": 1},
}


def _source(s):
    equations = s.model.equations
    *layers, readout = equations.weights(s.model.parameters).values()
    readout, units = readout * np.array(equations.rate)[:, None], equations.hidden[-1]
    padding = (0, 0), (0, -layers[0].shape[1] % 16)
    first = np.pad(layers[0], padding)
    arrays = {
        "centre": equations.centre,
        "shrink": 1 / np.array(equations.scale),
        "layer0": first,
        "layer0_t": first.T,
        "bias": layers[-1][:, 0],
        "layer1": layers[-1][:, 1:],
        "layer1_t": layers[-1][:, 1:].T,
        "from_features": np.pad(readout[:, :-units], padding),
        "from_units": readout[:, -units:],
    }
    sizes = {"N": s.n, "M": s.m, "MEMORY": s.memory, "F": first.shape[1], "H": units}
    lines = [
        "#include <math.h>",
        '#include "acados/utils/external_function_generic.h"',
        '#include "blasfeo.h"',
    ]
    lines += [
        f"#define {k} {v}" for k, v in (sizes | {"LAYERS": len(layers), "DT": s.model.dt}).items()
    ]
    for name, values in arrays.items():
        numbers = ",".join(map(repr, np.ravel(values).tolist()))
        lines.append(f"static const double {name}[] __attribute__((aligned(64))) = {{{numbers}}};")
    return "\n".join([*lines, Path(__file__).with_name("fenode_step.c").read_text()])


def _problem(s, settings):
    from acados_template import AcadosOcp

    ocp, n, m, size = AcadosOcp(), s.n, s.m, s.n + s.memory
    model, cost, limits, options = ocp.model, ocp.cost, ocp.constraints, ocp.solver_options
    model.name, symbol = f"peer_{uuid.uuid4().hex}", casadi.SX if s.small else casadi.MX
    model.x, model.u = symbol.sym("z", size), symbol.sym("u", m)
    model.disc_dyn_expr = s.step(model.x, model.u)
    if getattr(s.model.equations, "network_degree", 0) == 2 and not s.model.equations.limits:
        Path("step.c").write_text(_source(s))
        model.dyn_ext_fun_type, model.dyn_generic_source = "generic", "step.c"
        model.dyn_disc_fun_jac, model.dyn_disc_fun = "fenode_step_and_jacobian", "fenode_step"

    of_state = np.vstack([np.eye(n, size), np.zeros((m, size)), -np.eye(m, size, n)])
    of_inputs = np.vstack([np.zeros((n, m)), np.eye(m), np.eye(m)])
    used, last = s.weight > 1e-8, s.weight[:n] > 1e-8
    cost.cost_type = cost.cost_type_e = "LINEAR_LS"
    cost.Vx, cost.Vu, cost.W, cost.yref = (
        of_state[used],
        of_inputs[used],
        np.diag(s.weight[used]),
        s.target[used],
    )
    cost.Vx_e, cost.W_e, cost.yref_e = (
        of_state[:n][last],
        np.diag(s.weight[:n][last]),
        s.target[:n][last],
    )
    limits.x0, limits.idxbu = np.zeros(size), np.arange(m)
    limits.lbu, limits.ubu = s.lower[n : n + m], s.upper[n : n + m]
    if s.rate_limited:
        limits.C, limits.D, limits.lg, limits.ug = (
            of_state[-m:],
            np.eye(m),
            s.lower[-m:],
            s.upper[-m:],
        )
    lower, upper = (np.clip(side[s.soft], -100, 100) for side in (s.lower, s.upper))
    stiffness, soft = s.stiffness[s.soft], np.arange(len(s.soft))
    for end in ("", "_e") if len(soft) else ():
        for name, value in {"idxbx": s.soft, "lbx": lower, "ubx": upper, "idxsbx": soft}.items():
            setattr(limits, name + end, value)
        for name, value in {
            "Zl": stiffness,
            "Zu": stiffness,
            "zl": 0.0 * soft,
            "zu": 0.0 * soft,
        }.items():
            setattr(cost, name + end, value)
    options.N_horizon, options.tf = s.horizon, s.horizon * s.model.dt
    options.cost_scaling = np.ones(s.horizon + 1)
    options.integrator_type, options.nlp_solver_type = "DISCRETE", "SQP_RTI"
    for name, value in settings.items():
        setattr(options, name, value)
    ocp.code_gen_options.ext_fun_compile_flags = "-O3 -march=native -ffast-math"
    return ocp


class Acados(Peer):
    def __init__(self, s, settings):
        from acados_template import AcadosOcpSolver

        warnings.filterwarnings("ignore", "CasADi version")
        self.s = s
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            self.solver = solver = AcadosOcpSolver(_problem(s, settings), verbose=False)
        self.z, self.out = np.zeros(s.n + s.memory), np.zeros(s.m)
        library, head = solver.acados_lib, (solver.nlp_config, solver.nlp_dims)
        z, out = (ctypes.c_void_p(each.ctypes.data) for each in (self.z, self.out))
        limit = partial(
            library.ocp_nlp_constraints_model_set, *head, solver.nlp_in, solver.nlp_out, 0
        )
        self.calls = (
            partial(limit, b"lbx", z),
            partial(limit, b"ubx", z),
            partial(getattr(solver.shared_lib, f"{solver.ocp.name}_acados_solve"), solver.capsule),
            partial(library.ocp_nlp_out_get, *head, solver.nlp_out, 0, b"u", out),
        )

    def reset(self, x):
        """Also takes, untimed, the iterations that a first plan needs."""
        super().reset(x)
        self.solver.reset()
        self.solver.set_flat("x", np.tile(self.state(x), self.s.horizon + 1))
        self.solver.set_flat("u", np.tile(self.u, self.s.horizon))
        for _ in range(10):
            self.out[:] = self.u
            self.step(x)
        self.out[:] = self.u

    def step(self, x):
        self.z[: self.s.n], self.z[self.s.n :] = x, self.out[: self.s.memory]
        for call in self.calls:
            call()
        return self.out
