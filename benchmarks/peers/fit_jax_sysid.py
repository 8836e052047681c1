"""One jax-sysid fit, in its own environment: arguments are a .npz record and JSON settings."""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax_sysid.models import Model

jax.config.update("jax_enable_x64", True)
record, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
n, units, warmup = settings["states"], settings["hidden"], settings["warmup"]
u, test_u = ((record[k] - record["u"].mean()) / record["u"].std() for k in ("u", "test_u"))
y, test_y = ((record[k] - record["y"].mean()) / record["y"].std() for k in ("y", "test_y"))


def step(x, u, params):
    a, b, _, _, w1, b1, w2, b2 = params
    return a @ x + b @ u + w2 @ jax.nn.swish(w1 @ jnp.concatenate([x, u]) + b1) + b2


def output(x, u, params):
    return params[2] @ x + settings["feedthrough"] * params[3] @ u


rng = np.random.default_rng(settings["seed"])
shapes = (n, 1), (1, n), (1, 1), (units, n + 1), (units,), (n, units), (n,)
sizes = 0.1, 0.1, 0.0, 0.5, 0.5, 0.01, 0.0
first = [0.5 * np.eye(n), *(s * rng.normal(size=k) for s, k in zip(sizes, shapes, strict=True))]

start = time.perf_counter()
model = Model(n, 1, 1, state_fcn=step, output_fcn=output)
model.init(params=first)
model.loss(rho_x0=1e-3 * settings["decay"], rho_th=settings["decay"])
model.optimization(adam_epochs=settings["adam"], lbfgs_epochs=settings["lbfgs"], iprint=-1)
model.fit(y, u)
seconds = time.perf_counter() - start

x0 = model.learn_x0(test_u[:warmup], test_y[:warmup], RTS_epochs=10, verbosity=False)
errors = (np.asarray(model.predict(x0, test_u)[0]) - test_y)[warmup:] * record["y"].std()
print("\n" + json.dumps({"seconds": seconds, "rmse": float(np.sqrt(np.mean(errors**2)))}))
