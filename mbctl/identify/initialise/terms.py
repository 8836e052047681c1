"""Growing a sparse polynomial field, a few monomials at a time.

All monomials of a high degree are too many, and a smooth plant needs few of them. One step's error
says, nearly linearly, what the field lacks along that step, so regression can pick the next ones.
"""

import numpy as np

from mbctl.arrays import Floats
from mbctl.identify.initialise.stepwise import stepwise
from mbctl.identify.initialise.structure import fenode, reshaped
from mbctl.identify.objectives.one_step import Transitions
from mbctl.identify.options import HIGHEST_DEGREE
from mbctl.kernel.machine import linearise
from mbctl.kernel.ops import NUMPY
from mbctl.models.fenode import Term, all_terms, feature_count
from mbctl.models.model import Model

_MOST_CANDIDATES = 2500
_MOST_ROWS = 6000
_GAUSS_NODES = 0.5 + np.array([-0.5, 0.5]) / 3**0.5


def with_better_terms(model: Model, transitions: Transitions, rng: np.random.Generator) -> Model:
    """`model` with up to half as many terms again in each state's field, and none that is idle."""
    equations, n = fenode(model), model.sizes[0]
    transitions = _representative(transitions)
    terms = list(equations.terms)
    terms += _candidates(terms, len(equations.centre), rng)
    columns = _mean_features(model, transitions, terms)
    columns *= transitions.weights.T
    lengths = np.linalg.norm(columns, axis=1)
    lengths[lengths == 0] = np.inf
    columns /= lengths[:, None]
    ease = 0.97 ** np.array([len(term) for term in terms])

    old = equations.weights(model.parameters)["readout"]
    targets = (old * lengths[: old.shape[1]].clip(max=1e300)) @ columns[: old.shape[1]]
    targets += (_missing_field(model, transitions) * transitions.weights / equations.rate).T
    weights = np.zeros((n, len(terms)))
    for i in range(n):
        chosen = np.flatnonzero(old[i]).tolist()
        chosen, values = stepwise(
            columns,
            targets[i],
            chosen,
            most=max(6, len(chosen) // 2),
            least_gain=max(_least_gain(len(transitions), len(terms)), 0.002),
            ease=ease,
        )
        weights[i, chosen] = values / lengths[chosen]

    dense = feature_count(len(equations.centre), equations.degree)
    kept = np.flatnonzero(weights.any(0) | (np.arange(len(terms)) < dense))
    grown = reshaped(model, rng, extra_terms=tuple(terms[k] for k in kept[dense:]))
    fenode(grown).weights(grown.parameters)["readout"][:] = weights[:, kept]
    return grown


def _least_gain(rows: int, candidates: int) -> float:
    """More than the best of so many columns would explain of pure noise."""
    return float(2.5 * np.log(candidates + 20) / rows)


def _representative(transitions: Transitions) -> Transitions:
    """Not too many rows, but all of the extreme ones: they pin down the high powers."""
    if len(transitions) <= _MOST_ROWS:
        return transitions
    points = transitions.points[:, :-1]
    reach = (((points - points.mean(0)) / (points.std(0) + 1e-300)) ** 2).sum(1)
    rest, extreme = np.split(np.argsort(reach), [-_MOST_ROWS // 4])
    spaced = np.linspace(0, len(rest) - 1, _MOST_ROWS - len(extreme)).astype(int)
    return transitions[np.concatenate([rest[spaced], extreme])]


def _candidates(terms: list[Term], variables: int, rng: np.random.Generator) -> list[Term]:
    """All monomials of low degree, and the neighbours of those in use."""
    degree = max(d for d in range(2, 6) if d == 2 or feature_count(variables, d) <= 500)
    basic, near = set(all_terms(variables, degree)), set[Term]()
    for term in terms:
        for base in {term, *(term[:i] + term[i + 1 :] for i in range(len(term)))}:
            near.add(base)
            near.update(tuple(sorted((*base, j))) for j in range(variables))
        near.update(tuple(sorted((*term, j, j))) for j in range(variables))
    others = sorted(term for term in near - basic - set(terms) if len(term) <= HIGHEST_DEGREE)
    picked = rng.permutation(len(others))[: max(_MOST_CANDIDATES - len(basic), 500)]
    return sorted(basic - set(terms)) + [others[i] for i in picked]


def _mean_features(model: Model, transitions: Transitions, terms: list[Term]) -> Floats:
    """(terms, transitions): each monomial's mean along each step."""
    equations, n = fenode(model), model.sizes[0]
    total = np.zeros((len(terms), len(transitions)))
    errors = transitions.errors(model)
    for node in _GAUSS_NODES:
        points = transitions.points.copy()
        points[:, -1] *= node
        points[:, :n] = linearise(model.step_tape, points)[0] - node * errors
        z = np.ascontiguousarray(((points[:, :-1] - equations.centre) / equations.scale).T)
        for row, term in zip(total, terms, strict=True):
            product = np.full(len(transitions), 0.5)
            for variable in term:
                product *= z[variable]
            row += product
    return total


def _missing_field(model: Model, transitions: Transitions) -> Floats:
    """The constant that, added to the field over each step, would about remove its error."""
    n = model.sizes[0]
    after, slopes = linearise(model.step_tape, transitions.points, n)
    scale = model.state_spread.scale
    effect = (slopes + np.eye(n)) / 2 * scale / scale[:, None]
    lack = ((transitions.after - after) / scale)[..., None]
    solved = np.linalg.solve(effect.mT @ effect + 1e-6 * np.eye(n), effect.mT @ lack)[..., 0]
    return solved * scale / transitions.points[:, -1:]


def with_spill(model: Model, stopped: Transitions, rng: np.random.Generator) -> Model:
    """`model` with the few weights through which overshoots act, from steps that hit a limit."""
    n = model.sizes[0]
    degree = max(d for d in range(4) if d == 0 or feature_count(n + 1, d) <= 60)
    wide = reshaped(model, rng, spill_degree=degree)
    equations, points = fenode(wide), stopped.points
    free = equations.integrate(
        NUMPY, points[:, :n], points[:, n:-1], points[:, -1:], wide.parameters
    )
    columns = equations.spill_features(NUMPY, free).T
    lengths = np.linalg.norm(columns, axis=1)
    lengths[lengths == 0] = np.inf
    degrees = np.tile([len(term) for term in all_terms(n + 1, degree)], len(equations.limits))
    weights = equations.weights(wide.parameters)["spill"]
    weights[:] = 0.0
    for i, target in enumerate((-stopped.errors(wide) / equations.scale[:n]).T):
        chosen, values = stepwise(
            columns / lengths[:, None],
            target,
            [],
            most=12,
            least_gain=min(_least_gain(len(stopped), len(columns)), 0.8),
            ease=0.9**degrees,
        )
        weights[i, chosen] = values / lengths[chosen]
    return reshaped(wide, rng, spill_degree=int(degrees[weights.any(0)].max(initial=0)))
