"""Making a Fe-NODE, and changing its structure without changing what it predicts."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.prepare.data import Data
from mbctl.models.fenode import FeNode, all_terms
from mbctl.models.model import Model
from mbctl.system.rollout import Run


def fenode(model: Model) -> FeNode:
    assert isinstance(model.equations, FeNode)
    return model.equations


def random_weights(equations: FeNode, rng: np.random.Generator) -> Floats:
    """Random in the network's layers and zero elsewhere, so that the field is zero."""
    theta = np.zeros(equations.parameter_count)
    for name, weights in equations.weights(theta).items():
        if name.startswith("layer"):
            weights[:] = rng.normal(size=weights.shape) * weights.shape[1] ** -0.5
            weights[:, 0] = rng.uniform(-1, 1, len(weights))
    return theta


def reshaped(model: Model, rng: np.random.Generator, **changes: Any) -> Model:
    """`model` with other fields in its `FeNode`. Weights that both have are kept.

    New weights are zero, except those into new units, which are random. New states go last.
    """
    old = fenode(model)
    new = msgspec.structs.replace(old, **changes)
    theta = random_weights(new, rng)
    before, after = old.weights(model.parameters), new.weights(theta)
    for name, weights in after.items():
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


def each_reshaped(models: list[Model], rng: np.random.Generator, **changes: Any) -> list[Model]:
    """`reshaped`. Those with the first one's equations share its tapes: recording is slow."""
    first, *others = (reshaped(model, rng, **changes) for model in models)
    return [first] + [
        first.with_numbers(**vars(other)) if other.equations == first.equations else other
        for other in others
    ]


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


def scaled_points(run: Run[Model]) -> Floats:
    """(1, x, u) along a run, scaled as its Fe-NODE scales them."""
    equations = fenode(run.model)
    return np.insert((run.points[:, :-1] - equations.centre) / equations.scale, 0, 1.0, 1)


def recoordinated(model: Model, data: Data, change: Floats, points: Floats) -> Model:
    """A linear `model` in the hidden states of `change` (1, x, u), with rates fit for `points`."""
    equations, n = fenode(model), model.sizes[0]
    field = linear_weights(model) * (np.array(equations.rate) / equations.scale[:n])[:, None]
    field = change[1 : 1 + n, 1 : 1 + n] @ field
    rate = np.maximum(np.sqrt(np.mean((points @ field.T) ** 2, 0)), 1e-3 / (len(points) * model.dt))
    weights = field @ np.linalg.inv(change) / rate[:, None]
    changed = data.linear_model(weights, rate, substeps=equations.substeps)
    return replace(changed, driver_delays=model.driver_delays, output_delays=model.output_delays)


def substeps_for(fastest: float) -> int:
    """Runge-Kutta steps a sample, given the size of the fastest pole per sample."""
    return int(np.clip(np.ceil(fastest / 1.2), 1, 4))


def linear_weights(model: Model) -> Floats:
    """A view of the weights on (1, x, u)."""
    equations = fenode(model)
    return equations.weights(model.parameters)["readout"][:, : 1 + len(equations.centre)]


def system_matrix(model: Model) -> Floats:
    """A of the linear part, per second, in scaled states."""
    equations, n = fenode(model), model.sizes[0]
    rates = np.array(equations.rate) / equations.scale[:n]
    return np.asarray(linear_weights(model)[:, 1 : 1 + n] * rates[:, None])


def poles(model: Model) -> np.ndarray:
    return np.linalg.eigvals(system_matrix(model))


def lag_rate(model: Model) -> float:
    """Between the model's fastest pole and the sampling rate, where a missing lag mostly is."""
    return float(np.sqrt(np.clip(np.abs(poles(model)).max() * model.dt, 1e-3, 1.0)) / model.dt)


def is_linear(model: Model) -> bool:
    return not nonlinear_outputs(fenode(model)).any()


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
