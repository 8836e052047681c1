"""`reconstruct`: from sparse, noisy, unaligned readings to a regular sequence with error bands."""

import warnings
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_known
from mbctl.estimate.grid import Grid, between, for_model, in_steps, spans
from mbctl.estimate.outages import outage_variance
from mbctl.estimate.prn.form import FORMS
from mbctl.estimate.prn.reconstructor import Reconstructor
from mbctl.estimate.prn.sequences import Sequences
from mbctl.estimate.smoother.smooth import smooth
from mbctl.logs.log import Log
from mbctl.models.model import Model, require_model
from mbctl.progress import Progress, part, silent
from mbctl.system.stochastic import sensor_noise
from mbctl.system.timeline import held_drivers
from mbctl.wording import counted

METHODS = ("smoother", *FORMS)
_BAND = 1.96  # standard deviations, for 95 %
_MOST_SUBSTEPS = 10  # into which a finer `dt` cuts a continuous model's step


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reconstruction(Log):
    """A regular `Log`. Each true output is between `lower` and `upper` 95 % of the time.

    `noise` is each sensor's standard deviation, and `outliers` counts its readings that were left
    out. Both are empty for a form of PRN-NCDE that does not use the smoother.
    """

    lower: Log
    upper: Log
    noise: dict[str, float]
    outliers: dict[str, int]
    reconstructor: Reconstructor | None  # the one that was given or trained

    @property
    def summary(self) -> str:
        episodes = f" in {len(self.episodes)} episodes" if len(self.episodes) > 1 else ""
        sensors = (
            f"  {name}: noise {noise:.3g}, outliers left out: {self.outliers[name]}"
            for name, noise in self.noise.items()
        )
        return "\n".join([counted(len(self), "row") + episodes, *sensors])

    def with_bands(self) -> Log:
        """One log, with `NAME_lower` and `NAME_upper` as further outputs."""
        signals, sides = self.signals, {"lower": self.lower, "upper": self.upper}
        names = [f"{name}_{side}" for side in sides for name in signals.outputs]
        episodes = (
            replace(episode, outputs=np.hstack([episode.outputs, low.outputs, high.outputs]))
            for episode, low, high in zip(
                self.episodes, self.lower.episodes, self.upper.episodes, strict=True
            )
        )
        wider = msgspec.structs.replace(signals, outputs=(*signals.outputs, *names))
        return replace(self.lower, signals=wider, episodes=tuple(episodes))


def reconstruct(
    log: Log,
    model: Model | Reconstructor,
    *,
    dt: float | None = None,
    method: str | Reconstructor | None = None,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = silent,
) -> Reconstruction:
    """Every output each `dt` seconds (default: the model's), from each episode's first time on.

    `method` is "smoother" (the default), a form of PRN-NCDE to train on `log`, such as
    "prn-ncde", or a trained reconstructor. That may also take the place of `model`.
    """
    model, chosen = _chosen(model, method)
    dt = model.dt if dt is None else dt
    if not 0 < dt < np.inf:
        raise InputError(f"dt must be a positive number of seconds, not {dt}")
    log = for_model(log, model)
    counts = spans(log, dt, "raise dt").astype(np.int64) + 1
    if isinstance(chosen, str) and chosen != "smoother":
        from mbctl.estimate.prn.training import fit_reconstructor

        training, progress = part(progress, 0, 0.8), part(progress, 0.8, 1)
        chosen = fit_reconstructor(
            log, model, form=chosen, seed=seed, device=device, progress=training
        )
    if isinstance(chosen, Reconstructor):
        grid = Grid.of(log, model, chosen.model.dt)
        sequences, smoothed = Sequences.of(model, grid, chosen.form, part(progress, 0, 0.5))
        outputs, variances = chosen.estimate(sequences, grid.edges, device, part(progress, 0.5, 1))
        variances += smoothed.variances if smoothed else 0.0
    else:
        substeps = np.ceil(model.dt / dt - 1e-6) if model.equations.continuous else 1
        grid = Grid.of(log, model, model.dt / float(np.clip(substeps, 1, _MOST_SUBSTEPS)))
        smoothed = smooth(model, grid, progress)
        outputs, variances = smoothed.outputs, smoothed.variances.astype(float)

    noise = smoothed.noise if smoothed else sensor_noise(model, {})
    levels, outliers = {}, {}
    for i, (name, own) in enumerate(zip(model.signals.outputs, grid.by_output(), strict=True)):
        variances[:, i] += outage_variance(grid, own, noise[i], model.output_spread.scale[i])
        if own.start == own.stop:
            message = f"{name!r} has no reading: it comes from the model, with wide bands"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        elif smoothed:
            variances[:, i] += noise[i] ** 2 * _absorbed(model, own.stop - own.start)
            levels[name], outliers[name] = float(noise[i]), int((smoothed.trust[own] < 0.5).sum())
    times = [dt * np.arange(count) for count in counts]
    centre, lower, upper = _regular(log, model, grid, times, outputs, variances)
    fields = {name: getattr(centre, name) for name in Log.__dataclass_fields__}
    return Reconstruction(
        **fields,
        lower=lower,
        upper=upper,
        noise=levels,
        outliers=outliers,
        reconstructor=None if isinstance(chosen, str) else chosen,
    )


def _absorbed(model: Model, readings: int) -> float:
    """The share of an output's noise variance that a fit to these readings would have taken up.

    It is error in the parameters, which those readings cannot show. Least squares takes up one
    reading's worth for each parameter; a regularised network uses far fewer than it has.
    """
    if not model.report.verdict:  # not fitted
        return 0.0
    return float(min(len(model.parameters) / model.sizes[2], np.sqrt(readings)) / readings)


def _chosen(
    model: Model | Reconstructor, method: str | Reconstructor | None
) -> tuple[Model, str | Reconstructor]:
    if not isinstance(method, Reconstructor | None):
        require_known([method], METHODS, "method")
    if isinstance(model, Reconstructor):
        method = model if method in (None, "prn-ncde") else method
        model = model.model
    require_model(model)
    if isinstance(method, Reconstructor):
        method.require_signals_of(model)
    return model, method or "smoother"


def _regular(
    log: Log, model: Model, grid: Grid, times: list[Floats], outputs: Floats, variances: Floats
) -> list[Log]:
    """What the sensors would read at `times` into each episode, and its two bounds."""
    rows = []
    for episode, seconds, first, end in zip(
        log.episodes, times, grid.edges, grid.edges[1:], strict=False
    ):
        centre, reach = np.empty((2, len(seconds), model.sizes[2]))
        for i, delay in enumerate(model.output_delays):
            positions = first + in_steps(seconds - delay, grid.step).clip(0, end - first - 1)
            centre[:, i] = between(outputs[:, i], positions)
            reach[:, i] = _BAND * np.sqrt(between(variances[:, i], positions))
        changes = episode.time - episode.time[0]
        in_force = changes.searchsorted(seconds + 1e-3 * grid.step, "right") - 1
        time = episode.time[0] + np.round(seconds, 9)
        drivers = held_drivers(episode, model.signals, model.driver_spread.centre)[in_force]
        sides = centre, centre - reach, np.add(centre, reach, out=reach)
        rows.append([replace(episode, time=time, drivers=drivers, outputs=y) for y in sides])
    return [replace(log, episodes=episodes) for episodes in zip(*rows, strict=True)]
