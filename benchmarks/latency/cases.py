"""The problems of the latency benchmark: a model, a plant that differs from it, and a task."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import gymnasium as gym
import msgspec
import numpy as np

import mbctl
from mbctl.kernel.ops import NUMPY
from mbctl.models.fenode import FeNode
from mbctl.models.model import Model
from mbctl.system.equations import rk4
from mbctl.system.spread import Spread
from mbctl.system.steady import steady_states

KICK = 0.003  # scales by which each state is disturbed at every step, so that no plan stays exact


@dataclass(kw_only=True)
class Case:
    """Every state is an output. `options` are those of `mbctl.MPC`, and every peer's too."""

    model: Model
    plant: Callable  # (x, drivers) -> next x
    starts: np.ndarray
    steps: int
    options: dict
    first_inputs: list
    disturbances: list = field(default_factory=list)


def regressed(field, x, u, *, hidden, dt):
    """A Fe-NODE of degree 2 with random hidden layers, its readout fitted to a noisy `field`.

    Latency depends on a model's size and not on how it was trained, so `fit` is left out of it.
    """
    rng, (n, m), both = np.random.default_rng(0), (x.shape[1], u.shape[1]), np.hstack([x, u])
    rates = field(x, u)
    equations = FeNode(
        outputs=n,
        centre=tuple(both.mean(0).tolist()),
        scale=tuple(both.std(0).tolist()),
        rate=tuple(rates.std(0).tolist()),
        degree=2,
        network_degree=2,
        hidden=hidden,
    )
    theta = rng.normal(size=equations.parameter_count)
    *layers, readout = equations.weights(theta).values()
    units = features = equations.features(NUMPY, both)
    for depth, layer in enumerate(layers):
        layer *= 0.7 / np.sqrt(layer.shape[1])
        units = NUMPY.squash((np.insert(units, 0, 1, 1) if depth else units) @ layer.T)
    terms, wanted = np.hstack([features, units]), rates / rates.std(0)
    wanted += rng.normal(0, 0.01, wanted.shape)
    readout[:] = np.linalg.solve(terms.T @ terms + 0.1 * np.eye(terms.shape[1]), terms.T @ wanted).T
    return Model(
        signals=mbctl.Signals(inputs=_names("u", m), outputs=_names("x", n)),
        dt=dt,
        equations=equations,
        parameters=theta,
        state_spread=Spread.of(x),
        driver_spread=Spread.of(u),
        output_spread=Spread.of(x),
        state_noise=KICK * x.std(0),
        noise=KICK * x.std(0) / 100,
        state_is_measured=True,
    )


def _names(stem, count):
    return tuple(f"{stem}{i}" for i in range(count))


def _integrated(field, dt):
    return lambda x, u: rk4(lambda state: field(state[None], u[None])[0], x, dt)


def _on_circle(angle, speed):
    return np.column_stack([np.cos(angle), np.sin(angle), speed])


def _swing(x, u):
    return np.column_stack([-x[:, 1] * x[:, 2], x[:, 0] * x[:, 2], 15 * x[:, 1] + 3 * u[:, 0]])


def pendulum(hidden):
    rng = np.random.default_rng(0)
    x = _on_circle(rng.uniform(-np.pi, np.pi, 4000), rng.uniform(-9, 9, 4000))
    x[:, :2] *= rng.uniform(0.9, 1.1, (4000, 1))

    def plant(x, u):
        x = _integrated(_swing, 0.05)(x, u)
        return x / [*[np.hypot(*x[:2])] * 2, 1]

    return Case(
        model=regressed(_swing, x, rng.uniform(-2, 2, (4000, 1)), hidden=hidden, dt=0.05),
        plant=plant,
        starts=_on_circle(rng.uniform(-np.pi, np.pi, 10), rng.uniform(-1, 1, 10)),
        steps=200,
        first_inputs=[0.0],
        options={
            "horizon": 30,
            "targets": {"x0": 1.0, "x1": 0.0, "x2": 0.0},
            "weights": {"x0": 1.0, "x1": 1.0, "x2": 0.1, "u0": 0.01},
            "move_weights": {"u0": 0.0},
            "limits": {"u0": (-2, 2)},
        },
    )


def gym_pendulum():
    """What a user gets: `fit` on 2,000 random steps of Pendulum-v1, and MPC's defaults."""
    env = gym.make("Pendulum-v1")
    model = mbctl.fit(mbctl.collect(env, episodes=20, steps=100), jobs=1)

    def plant(x, u):
        env.unwrapped.state = np.array([np.arctan2(x[1], x[0]), x[2]])
        return env.unwrapped.step(u)[0].astype(float)

    options = {
        "horizon": 40,
        "targets": {"obs0": 1.0, "obs1": 0.0, "obs2": 0.0},
        "weights": {"obs2": 0.1},
        "limits": {"action0": (-2, 2)},
    }
    starts = np.array([env.reset(seed=seed)[0] for seed in range(10)], float)
    return Case(
        model=model, plant=plant, starts=starts, steps=200, first_inputs=[0.0], options=options
    )


def _drain(x, u):
    """Johansson's quadruple tank, at its minimum-phase setting."""
    out = np.array([0.071, 0.057, 0.071, 0.057]) * np.sqrt(2 * 981 * np.maximum(x, 0))
    pumped = u @ np.array([[0.7 * 3.33, 0, 0, 0.3 * 3.33], [0, 0.6 * 3.35, 0.4 * 3.35, 0]])
    return (pumped - out + np.roll(out, 2, 1) * [1, 1, 0, 0]) / [28, 32, 28, 32]


def tanks():
    rng = np.random.default_rng(0)
    x = rng.uniform([4, 4, 0.3, 0.3], [20, 20, 6, 6], (4000, 4))
    return Case(
        model=regressed(_drain, x, rng.uniform(0, 6, (4000, 2)), hidden=(32,), dt=3.0),
        plant=_integrated(_drain, 3.0),
        starts=rng.uniform([6, 6, 1, 1], [18, 18, 2, 2], (10, 4)),
        steps=100,
        first_inputs=[3.0, 3.0],
        options={
            "horizon": 40,
            "targets": {"x0": 13.0, "x1": 14.0},
            "weights": {"x0": 1.0, "x1": 1.0},
            "move_weights": {"u0": 0.5, "u1": 0.5},
            "limits": {"u0": (0, 6), "u1": (0, 6), "x2": (None, 2.5)},
        },
    )


def _springs(x, u):
    """Six masses between two walls, on stiffening springs. Every other mass can be pushed."""
    stretch = np.diff(x[:, :6], prepend=0, append=0)
    force = np.diff(stretch + 0.1 * stretch**3) - 0.05 * x[:, 6:]
    force[:, ::2] += u
    return np.hstack([x[:, 6:], force])


def chain():
    rng, names = np.random.default_rng(0), _names("x", 12)
    x, u = rng.uniform(-1.5, 1.5, (8000, 12)), rng.uniform(-0.5, 0.5, (8000, 3))
    return Case(
        model=regressed(_springs, x, u, hidden=(32,), dt=0.25),
        plant=_integrated(_springs, 0.25),
        starts=rng.uniform(-0.6, 0.6, (10, 12)),
        steps=100,
        first_inputs=[0.0] * 3,
        options={
            "horizon": 30,
            "targets": dict.fromkeys(names, 0.0),
            "weights": dict.fromkeys(names, 1.0) | dict.fromkeys(_names("u", 3), 0.1),
            "move_weights": dict.fromkeys(_names("u", 3), 0.0),
            "limits": dict.fromkeys(_names("u", 3), (-0.5, 0.5)),
        },
    )


def furnace():
    """The twin, with its four states as the outputs."""
    twin = mbctl.load("furnace")
    model = replace(
        twin,
        signals=msgspec.structs.replace(twin.signals, outputs=twin.equations.state_names),
        equations=msgspec.structs.replace(twin.equations, readings=(0, 1, 2, 3)),
        output_spread=twin.state_spread,
        state_noise=KICK * twin.state_spread.scale,
        noise=KICK * twin.state_spread.scale / 100,
        state_is_measured=True,
    )
    return Case(
        model=model,
        plant=lambda x, u: twin.equations.step(NUMPY, x, u, None, twin.parameters),
        starts=steady_states(twin, np.column_stack([np.full(10, 500.0), np.linspace(69, 76, 10)])),
        steps=100,
        first_inputs=[500.0],
        disturbances=[74.5],
        options={
            "horizon": 50,
            "targets": {"o2": 3.2},
            "limits": {"air": (400, 600), "o2": (2.6, 3.8)},
            "rate_limits": {"air": 2.0},
        },
    )


CASES = {
    "A": lambda: pendulum((32,)),
    "B": lambda: pendulum((64, 64)),
    "C": tanks,
    "furnace": furnace,
    "chain": chain,
    "Pendulum-v1": gym_pendulum,
}
