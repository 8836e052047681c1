"""Making a Fe-NODE, and changing its structure without changing what it predicts."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.models.fenode import FeNode, all_terms
from mbctl.models.model import Model


def fenode(model: Model) -> FeNode:
    assert isinstance(model.equations, FeNode)
    return model.equations


def reshaped(model: Model, rng: np.random.Generator, **changes: Any) -> Model:
    """`model` with other fields in its `FeNode`. Weights that both have are kept.

    New weights are zero, except those into new units, which are random. New states go last.
    """
    old = fenode(model)
    new = msgspec.structs.replace(old, **changes)
    theta = np.zeros(new.parameter_count)
    before, after = old.weights(model.parameters), new.weights(theta)
    for name, weights in after.items():
        if name.startswith("layer"):
            weights[:] = rng.normal(size=weights.shape) * weights.shape[1] ** -0.5
            weights[:, 0] = rng.uniform(-1, 1, len(weights))
        if name in before:
            rows = min(len(weights), len(before[name]))
            places = {label: i for i, label in enumerate(_columns(old, name))}
            for i, label in enumerate(_columns(new, name)):
                weights[:rows, i] = before[name][:rows, places[label]] if label in places else 0.0
    return replace(
        model,
        equations=new,
        parameters=theta,
        state_spread=model.state_spread.padded(new.states - old.states),
        state_noise=np.zeros(new.states),
    )


def with_lag(model: Model, rate: float, rng: np.random.Generator) -> Model:
    """One more hidden state, which trails a random mix of the signals and acts on nothing yet."""
    old = fenode(model)
    n = old.states
    grown = reshaped(
        model,
        rng,
        centre=(*old.centre[:n], 0.0, *old.centre[n:]),
        scale=(*old.scale[:n], 1.0, *old.scale[n:]),
        rate=(*old.rate, rate),
    )
    linear = linear_weights(grown)
    mix = rng.normal(size=len(old.centre) + 1)
    linear[n, 1:] = mix / np.linalg.norm(mix)
    linear[n, 1 + n] = -1.0
    return grown


def substeps_for(fastest: float) -> int:
    """Runge-Kutta steps a sample, given the size of the fastest pole per sample."""
    return int(np.clip(np.ceil(fastest / 1.2), 1, 4))


def linear_weights(model: Model) -> Floats:
    """A view of the weights on (1, x, u)."""
    equations = fenode(model)
    return equations.weights(model.parameters)["readout"][:, : 1 + len(equations.centre)]


def nonlinear_outputs(equations: FeNode) -> Bools:
    """Which parameters scale a nonlinear term. With these at zero the model is linear."""
    marks = np.zeros(equations.parameter_count)
    weights = equations.weights(marks)
    weights["readout"][:, 1 + len(equations.centre) :] = 1
    weights.get("spill", marks[:0])[:] = 1
    return marks > 0


def _columns(equations: FeNode, block: str) -> list[Any]:
    """A label for each column of a weight matrix, which means the same in any structure."""
    n = equations.states

    def labelled(terms: Any) -> list[Any]:
        return [tuple(i if i < n else -1 - (i - n) for i in term) for term in terms]

    if block == "readout":
        return labelled(equations.terms) + list(range(sum(equations.hidden[-1:])))
    if block == "layer0":
        return labelled(equations.terms[: equations.blocks[block][2]])
    if block == "spill":
        terms = labelled(all_terms(n + 1, equations.spill_degree))
        return [(limit[0], term) for limit in equations.limits for term in terms]
    return list(range(equations.blocks[block][2]))
