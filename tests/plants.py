"""Small plants with known answers."""

import numpy as np
import pandas as pd
from scipy.signal import cont2discrete

import mbctl
from mbctl.models.fenode import FeNode
from mbctl.models.model import Model
from mbctl.system.spread import Spread


def linear_model(a, b, *, outputs=1, dt=1.0, disturbances=0, **fields):
    """x' = a x + b u as a Fe-NODE, with signals u0.., d0.. and y0.. (the first states)."""
    a, b = np.array(a, float), np.array(b, float)
    n, m = b.shape
    equations = FeNode(
        outputs=outputs, centre=(0.0,) * (n + m), scale=(1.0,) * (n + m), rate=(1.0,) * n
    )
    unit = Spread(**dict.fromkeys(("centre", "scale", "lower", "upper"), np.zeros(0)))
    return Model(
        signals=mbctl.Signals(
            inputs=tuple(f"u{i}" for i in range(m - disturbances)),
            disturbances=tuple(f"d{i}" for i in range(disturbances)),
            outputs=tuple(f"y{i}" for i in range(outputs)),
        ),
        dt=dt,
        equations=equations,
        parameters=np.hstack([np.zeros((n, 1)), a, b]).ravel(),
        state_spread=unit.padded(n),
        driver_spread=unit.padded(m),
        output_spread=unit.padded(outputs),
        **fields,
    )


def random_model(seed, *, states=3, drivers=2, outputs=2, **structure):
    """A stable Fe-NODE with random weights."""
    rng = np.random.default_rng(seed)
    model = linear_model(-np.eye(states), np.ones((states, drivers)), outputs=outputs, dt=0.2)
    size = states + drivers
    equations = FeNode(
        outputs=outputs,
        centre=tuple(rng.normal(0, 0.2, size).tolist()),
        scale=tuple(rng.uniform(1, 2, size).tolist()),
        rate=tuple(rng.uniform(1, 2, states).tolist()),
        **structure,
    )
    theta = rng.normal(0, 0.03, equations.parameter_count)
    equations.weights(theta)["readout"][:, 1 : 1 + size] += model.parameters.reshape(states, -1)[
        :, 1:
    ]
    return Model(**{**vars(model), "equations": equations, "parameters": theta})


def discretised(a, b, dt):
    """The exact zero-order hold."""
    a, b = np.array(a, float), np.array(b, float)
    return cont2discrete((a, b, np.eye(len(a)), np.zeros(b.shape)), dt)[:2]


def steps(rng, rows, columns=1, hold=8):
    """Random levels, each held for `hold` rows."""
    return rng.uniform(-1, 1, (rows // hold + 1, columns)).repeat(hold, 0)[:rows]


def linear_frame(a, b, rows, *, seed, outputs=1, dt=1.0, noise=0.0, hold=8):
    """A log of x' = a x + b u from rest, with the names of `linear_model`."""
    rng = np.random.default_rng(seed)
    a, b = discretised(a, b, dt)
    u, x = steps(rng, rows, b.shape[1], hold), np.zeros((rows, len(a)))
    for k in range(rows - 1):
        x[k + 1] = a @ x[k] + b @ u[k]
    y = x[:, :outputs] + rng.normal(0, noise, (rows, outputs))
    columns = {f"u{i}": v for i, v in enumerate(u.T)} | {f"y{i}": v for i, v in enumerate(y.T)}
    return pd.DataFrame({"time": dt * np.arange(rows), **columns})


def as_log(frame):
    """Columns u.. are inputs, d.. disturbances and y.. outputs."""
    roles = {"inputs": "u", "disturbances": "d", "outputs": "y"}
    return mbctl.read_log(
        frame, **{role: [c for c in frame if c[0] == first] for role, first in roles.items()}
    )
