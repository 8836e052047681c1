"""Training one model on simulation error, and scoring it on stretches that it has not seen."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mbctl.arrays import Bools, Floats
from mbctl.identify.data import Data, Stretches
from mbctl.identify.free_run import FreeRunError, rms_by_output, unknowns
from mbctl.identify.levenberg import Penalty, minimise
from mbctl.identify.structure import fenode, nonlinear_outputs
from mbctl.models.model import Model
from mbctl.models.shooting import Run, Segments
from mbctl.models.simulation import WARMUP
from mbctl.models.starts import fit_starts

_ANCHOR = 0.01  # the penalty on moving any other weight, against that on a nonlinear term's size


def begin(model: Model, data: Data, stretches: Stretches) -> Run:
    """Run each stretch from the state that its first readings point to."""
    heads = Segments(data.timeline, stretches.starts, _warm_ends(data, stretches, 1.0))
    return Run(model, stretches.segments(data.timeline), fit_starts(model, heads))


def resegmented(run: Run, stretches: Stretches) -> Run:
    """The same rows cut anew, each segment starting from where `run` passed."""
    timeline = run.segments.timeline
    return Run(
        run.model, stretches.segments(timeline), run.states[run.segments.node[stretches.starts]]
    )


def _warm_ends(data: Data, stretches: Stretches, most_share: float) -> np.ndarray:
    sizes = stretches.stops - stretches.starts
    return stretches.starts + np.clip((most_share * sizes).astype(np.int64), 1, WARMUP)


def noise_levels(rms: Floats, model: Model) -> Floats:
    """What to weigh errors by. One output that fits very well must not drown the others."""
    scale = model.output_spread.scale
    relative = np.nan_to_num(np.minimum(rms / scale, 1.0), nan=1.0)
    return np.asarray(scale * np.maximum(relative, max(0.03 * relative.max(), 1e-7)))


def weight_penalty(model: Model, decay: float) -> Penalty:
    """Pulls nonlinear terms towards zero, and gently keeps the rest where it is."""
    nonlinear = nonlinear_outputs(fenode(model))
    return Penalty(
        np.where(nonlinear, decay, _ANCHOR * decay), np.where(nonlinear, 0, model.parameters)
    )


@dataclass(frozen=True, kw_only=True)
class Delays:
    """Which dead times are fitted. `lead` lets drivers run half a sample early: not held."""

    drivers: bool = False
    outputs: bool = False
    lead: bool = False


def train(
    run: Run,
    *,
    penalty: Penalty,
    delays: Delays,
    iterations: int,
    tolerance: float = 3e-3,
    free: Bools | None = None,
) -> tuple[Run, float]:
    """Lower the simulation error of `run`. Returns the new run and the `effort` that it took."""
    model = run.model
    _, m, p = model.sizes
    count = len(model.parameters)
    moved = model.driver_spread.upper > model.driver_spread.lower
    objective = FreeRunError(
        noise=noise_levels(rms_by_output(run), model),
        penalty=Penalty(
            np.concatenate([np.full(m + p, 1e-7 / model.dt**2), penalty.weights]),
            np.concatenate([unknowns(model)[: m + p], penalty.anchor]),
        ),
        free=np.concatenate(
            [
                moved & delays.drivers,
                [delays.outputs] * p,
                np.ones(count, bool) if free is None else free,
            ]
        ),
        lower=np.repeat([-0.5 * model.dt * delays.lead, 0.0, -np.inf], [m, p, count]),
    )
    run, used = minimise(objective, run, iterations=iterations, tolerance=tolerance)
    return run, (used + 1) * effort(model, len(run.points), len(run.errors))


def effort(model: Model, rows: int, readings: int) -> float:
    """Roughly the seconds that one iteration takes on one core.

    Searches spend a budget of this, not of time, so that a seed gives the same model anywhere.
    """
    n, _, p = model.sizes
    size, substeps = len(model.parameters), getattr(model.equations, "substeps", 1)
    per_row = substeps * (400 + n * 50 + (n + 2) * size * 1.2) + (n + p) * size * (1 + 0.2 * n)
    return 1e-9 * (1e6 + rows * per_row + readings * size * (2 + 0.03 * size) + 0.03 * size**3)


def independent_readings(run: Run) -> float:
    """The number of readings, each output's divided by the time over which its errors correlate."""
    total = 0.0
    for output in range(run.model.sizes[2]):
        errors = run.errors[run.readings.output == output]
        if len(errors) > 1 and 0 < np.abs(errors).max() < 1e100:
            spectrum = np.abs(np.fft.rfft(errors, 2 * len(errors))) ** 2
            correlation = np.fft.irfft(spectrum)[: len(errors)] / (errors @ errors)
            first = correlation[: np.argmax(np.append(correlation, 0) <= 0)]
            total += len(errors) / (2 * first.sum() - 1)
    return max(total, 10.0)


@dataclass(frozen=True, eq=False)
class Errors:
    """Held-out free-run errors, one entry a reading."""

    values: Floats  # infinite where the run diverged
    output: np.ndarray
    age: np.ndarray  # steps since the warm-up ended

    @classmethod
    def joined(cls, parts: list[Errors]) -> Errors:
        return cls(
            *(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0]))
        )

    def rms(self, outputs: int) -> Floats:
        with np.errstate(all="ignore"):
            squares = np.bincount(self.output, self.values**2, outputs)
            return np.sqrt(squares / np.bincount(self.output, minlength=outputs))


def held_out_errors(model: Model, data: Data, stretches: Stretches) -> Errors:
    """Free runs as a user would make them: a warm-up sets the state, and the rest is scored."""
    timeline = data.timeline
    # Where it can, the warm-up comes before the stretch, so that all of the stretch is scored.
    episode_starts = timeline.edges[np.searchsorted(timeline.edges, stretches.starts, "right") - 1]
    warm = 1 if model.state_is_measured else WARMUP
    starts = np.maximum(
        stretches.starts - warm, np.maximum(episode_starts, np.append(0, stretches.stops[:-1]))
    )
    runs = Stretches(starts, stretches.stops)
    warm_ends = np.maximum(
        stretches.starts, np.minimum(_warm_ends(data, runs, 0.25), starts + warm)
    )
    initial = fit_starts(model, Segments(timeline, starts, warm_ends))
    run = Run(model, runs.segments(timeline), initial)
    node = run.readings.node
    age = run.segments.rows[node] - warm_ends[run.segments.segment[node]]
    errors = np.nan_to_num(run.errors, nan=np.inf, posinf=np.inf, neginf=np.inf)
    return Errors(errors[age >= 0], run.readings.output[age >= 0], age[age >= 0])


def score(rms: Floats, model: Model) -> float:
    """One figure for all outputs: the geometric mean of their errors, each over its spread."""
    relative = (rms / model.output_spread.scale)[~np.isnan(rms)]
    if not len(relative) or not np.isfinite(relative).all():
        return np.inf
    return float(np.exp(np.log(np.maximum(relative, max(0.03 * relative.max(), 1e-7))).mean()))
