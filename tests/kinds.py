"""A model of each kind of equations."""

import numpy as np
from plants import random_model

import mbctl
from mbctl.models.ensemble import Ensemble
from mbctl.models.model import Model


def _ensemble():
    a, b = random_model(0, hidden=(3,)), random_model(1, degree=2, feedthrough=True)
    return Model(
        **vars(a)
        | {
            "equations": Ensemble(members=(a.equations, b.equations)),
            "parameters": np.concatenate([a.parameters, b.parameters]),
            "state_spread": a.state_spread.padded(3),
            "state_noise": np.zeros(6),
        }
    )


def _every_function(x, u, p):
    return {
        "a": np.sin(x.a) * np.cos(x.b) - np.tanh(p.k * u.u) + np.exp(-(x.b**2)) / (2 + abs(x.a)),
        "b": np.sqrt(np.maximum(x.a, 0.1))
        + np.log(3 + x.b**2) ** p.k
        - np.minimum(u.u, x.b) * (x.a > 0),
    }


def _physical():
    ranges = {"a": (-1, 1), "b": (-1, 1)}
    return mbctl.physical_model(
        dt=0.1,
        field=_every_function,
        states=ranges,
        inputs={"u": (-1, 1)},
        outputs=["b"],
        parameters={"k": 0.7},
    )


PATHS = {
    ("feed", "top"): {"gain": 0.5, "lags": [4, 4], "dead_time": 2},
    ("heat", "top"): {"gain": 0.1, "lags": [6, 2], "dead_time": 3.5, "lead": -3},
    ("heat", "flow"): {"gain": 0.05, "dead_time": 1},
    ("cool", "flow"): {"gain": -1, "lags": [0.8, 0], "lead": 0.4},
    ("heat", "level"): {"gain": 0.003, "lags": [3]},
    ("cool", "level"): {"gain": -0.02, "dead_time": 0.25},
}


def paths():
    """One input has three dead times, another has no path, and so has one output."""
    return mbctl.linear_model(
        PATHS,
        dt=1.0,
        inputs={"heat": (40, 60), "idle": (0, 1), "cool": (0, 2)},
        disturbances={"feed": (3, 5)},
        outputs={"top": (90, 94), "flow": (-1, 1), "level": (0, 2), "still": (5, 6)},
        integrating=["level"],
    )


MODELS = {
    "linear": lambda: random_model(0),
    "network": lambda: random_model(1, degree=2, network_degree=2, hidden=(7,), feedthrough=True),
    "deep": lambda: random_model(2, degree=3, hidden=(5, 6), substeps=2),
    "sparse": lambda: random_model(3, extra_terms=((0, 0, 4), (1, 2))),
    "limited": lambda: random_model(4, limits=((0, -0.2, 0.2), (2, -np.inf, 0.0)), spill_degree=2),
    "ensemble": _ensemble,
    "physical": _physical,
    "paths": paths,
    "furnace": lambda: mbctl.load("furnace"),
}


def points(model, count):
    rng = np.random.default_rng(count)
    spreads = model.state_spread, model.driver_spread[model.channels]
    return [rng.uniform(each.lower, each.upper, (count, len(each.lower))) for each in spreads]
