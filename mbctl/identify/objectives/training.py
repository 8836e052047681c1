"""Training one model on its prediction error."""

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.initialise.structure import fenode, nonlinear_outputs
from mbctl.identify.objectives.prediction import (
    Noises,
    PredictionError,
    by_output,
    innovations,
    learned_noise,
    rms_by_output,
    unknowns,
)
from mbctl.identify.prepare.data import Data
from mbctl.identify.prepare.stretches import Stretches
from mbctl.models.model import Model
from mbctl.models.physical import Physical
from mbctl.system.levenberg import Penalty, minimise
from mbctl.system.prediction import WARMUP
from mbctl.system.rollout import Run
from mbctl.system.segments import Segments
from mbctl.system.starts import fit_starts

_ANCHOR = 0.1  # the penalty on moving any other weight, against that on a nonlinear term's size
_OUTLYING = 3.0  # times the size that nine errors in ten stay within
_TURNS = 3  # between the loads and the model
_PHYSICAL_ANCHOR = 1e-5  # on doubling a named parameter: holds only what the log does not reveal


def begin(model: Model, data: Data, stretches: Stretches) -> Run[Model]:
    """Run each stretch from the state that its first readings point to."""
    warm_ends = np.minimum(stretches.stops, stretches.starts + WARMUP)
    heads = Segments(data.timeline, stretches.starts, warm_ends)
    return Run(model, stretches.segments(data.timeline), fit_starts(model, heads))


def resegmented(run: Run[Model], stretches: Stretches) -> Run[Model]:
    """The same rows cut anew, each segment starting from where `run` passed."""
    timeline = run.segments.timeline
    return Run(
        run.model, stretches.segments(timeline), run.states[run.segments.node[stretches.starts]]
    )


def _weighing(rms: Floats, model: Model) -> Floats:
    """What to weigh errors by. One output that fits very well must not drown the others."""
    scale = model.output_spread.scale
    relative = np.nan_to_num(np.minimum(rms / scale, 1.0), nan=1.0)
    return np.asarray(scale * np.maximum(relative, max(0.03 * relative.max(), 1e-7)))


def weight_penalty(model: Model, decay: float) -> Penalty:
    """Pulls nonlinear terms towards zero, and gently keeps the rest where it is."""
    equations, theta = model.equations, model.parameters
    weights, anchor = np.full(len(theta), _ANCHOR * decay), theta.copy()
    if isinstance(equations, Physical):
        named = len(equations.parameter_names)
        weights[:named] = _PHYSICAL_ANCHOR / np.where(theta[:named] == 0, 1.0, theta[:named] ** 2)
        if equations.residual:  # all of it is a correction
            offset, rows, columns = equations.residual.blocks["readout"]
            readout = named + offset + np.arange(rows * columns)
            weights[readout], anchor[readout] = decay, 0.0
    else:
        nonlinear = nonlinear_outputs(fenode(model))
        weights[nonlinear], anchor[nonlinear] = decay, 0.0
    return Penalty(weights, anchor)


@dataclass(frozen=True, kw_only=True)
class Delays:
    """Which dead times are fitted. `lead` lets drivers run half a sample early: not held."""

    drivers: bool = False
    outputs: bool = False
    lead: bool = False


def free_unknowns(model: Model, delays: Delays, parameters: Bools | None) -> Bools:
    """Which of `unknowns` are fitted, given which of the `parameters` are; None is all."""
    moved = model.driver_spread.upper > model.driver_spread.lower
    parameters = np.ones(len(model.parameters), bool) if parameters is None else parameters
    return np.concatenate([moved & delays.drivers, [delays.outputs] * model.sizes[2], parameters])


def train(
    run: Run[Model],
    *,
    penalty: Penalty,
    delays: Delays,
    iterations: int,
    loaded: bool,
    tolerance: float = 3e-3,
    free: Bools | None = None,
) -> tuple[Run[Model], float]:
    """Lower the prediction error of `run`. Returns the new run and the `effort` that it took.

    If `loaded`, the outputs' unmeasured loads are learned in turn with the model. Otherwise they
    have none, and the prediction is the free run.
    """
    model, spent = run.model, 0.0
    loads: Noises = {}
    _, m, p = model.sizes
    anchored = Penalty(
        np.concatenate([np.full(m + p, 1e-7 / model.dt**2), penalty.weights]),
        np.concatenate([unknowns(model)[: m + p], penalty.anchor]),
    )
    lowest = [-0.5 * model.dt * delays.lead, 0.0, -np.inf]
    turns = min(_TURNS, iterations) if loaded else 1
    for _ in range(turns):
        loads = learned_noise(run, loads) if loaded else {}
        errors = innovations(run, loads)
        objective = PredictionError(
            loads=loads,
            noise=_weighing(rms_by_output(run, errors), model),
            penalty=anchored,
            free=free_unknowns(model, delays, free),
            reach=_OUTLYING * by_output(run, errors, lambda each: np.quantile(np.abs(each), 0.9)),
            floor=1e-9 if model.equations.written else 1.0,
            lower=np.repeat(lowest, [m, p, len(model.parameters)]),
        )
        run, used = minimise(objective, run, iterations=iterations // turns, tolerance=tolerance)
        spent += (used + 1 + loaded) * effort(model, len(run.points), len(run.errors))
    return run, spent


def effort(model: Model, rows: int, readings: int) -> float:
    """Roughly the seconds that one iteration takes on one core.

    Searches spend a budget of this, not of time, so that a seed gives the same model anywhere.
    """
    n, _, p = model.sizes
    size, substeps = len(model.parameters), getattr(model.equations, "substeps", 1)
    per_row = substeps * (600 + n * 100 + (n + 2) * size * 1.2) + (n + p) * size * (1 + 0.2 * n)
    return 1e-9 * (1.5e6 + rows * per_row + readings * size * (2 + 0.03 * size) + 0.03 * size**3)
