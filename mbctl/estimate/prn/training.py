"""`fit_reconstructor`: training on a log's own readings and the reference, never on a truth."""

from dataclasses import replace

import numpy as np
import torch

from mbctl.arrays import Floats, Ints
from mbctl.devices import torch_device
from mbctl.errors import InputError, require_known, require_seed
from mbctl.estimate.grid import Grid, for_model
from mbctl.estimate.prn.form import FORMS, Form
from mbctl.estimate.prn.network import Network
from mbctl.estimate.prn.reconstructor import Reconstructor
from mbctl.estimate.prn.sequences import Scaling, Sequences
from mbctl.logs.log import Log
from mbctl.models.model import Model
from mbctl.progress import Progress, part, silent
from mbctl.threads import one_torch_thread

_BATCH = 30  # windows
_FIRST_RATE, _LAST_RATE = 1e-2, 2e-4
_HELD_OUT = 0.15  # of the readings, to learn how far an anchored decoder can be believed


def fit_reconstructor(
    log: Log,
    model: Model,
    *,
    form: str | Form = "prn-ncde",
    iterations: int = 200,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = silent,
) -> Reconstructor:
    """Train PRN-NCDE on `log`, with `model` as its reference.

    `form` is a name in `FORMS`, which has the published form and the baselines, or a `Form`.
    Each of the `iterations` is a step of Adam on 30 windows, however long the log is.
    """
    if isinstance(form, str):
        require_known([form], FORMS, "form")
        form = FORMS[form]
    if iterations < 1:
        raise InputError(f"iterations must be at least 1, not {iterations}")
    require_seed(seed)
    where, rng = torch_device(device), np.random.default_rng(seed)
    grid = Grid.of(for_model(log, model), model, model.dt)
    form = form.changed(window=int(np.clip(np.diff(grid.edges).max() - 1, 1, form.window)))
    sequences, _ = Sequences.of(model, grid, form, part(progress, 0, 0.2))
    scaling = Scaling.of(sequences, model, form)
    held_out = rng.random(sequences.residuals.shape) < _HELD_OUT * form.anchored
    shown = replace(sequences, residuals=np.where(held_out, np.nan, sequences.residuals))
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        network = Network(form, scaling).to(where)
    _train(network, shown, grid.edges, iterations, rng, part(progress, 0.2, 0.95))

    weights = torch.nn.utils.parameters_to_vector(network.parameters()).detach().cpu().numpy()
    ones = np.ones(model.sizes[2])
    trained = Reconstructor(
        model=model,
        form=form,
        scaling=scaling,
        weights=weights.astype(float),
        gains=ones,
        unexplained=0 * ones,
    )
    offsets = trained.estimate(shown, grid.edges, device, part(progress, 0.95, 1))[0]
    return _calibrated(trained, offsets - sequences.reference, sequences.residuals, held_out)


@one_torch_thread()
def _train(
    network: Network,
    sequences: Sequences,
    edges: Ints,
    iterations: int,
    rng: np.random.Generator,
    progress: Progress,
) -> None:
    length, lengths = network.form.window + 1, np.diff(edges)
    optimiser = torch.optim.Adam(network.parameters(), _FIRST_RATE, foreach=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations, _LAST_RATE)
    for iteration in range(iterations):
        progress("training", iteration / iterations)
        episodes = rng.choice(len(lengths), _BATCH, p=lengths / lengths.sum())
        starts = edges[episodes] + rng.integers(np.maximum(lengths[episodes] - length, 0) + 1)
        batch = network.batch(sequences.windows(starts, edges[episodes + 1], length))
        draws = torch.tensor(rng.normal(size=(_BATCH, network.form.sizes.latent)))
        optimiser.zero_grad()
        network.loss(batch, draws.to(batch.reference)).backward()
        if torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True).isfinite():
            optimiser.step()
            schedule.step()


def _calibrated(
    trained: Reconstructor, offsets: Floats, residuals: Floats, held_out: np.ndarray
) -> Reconstructor:
    """With its gains and its share of the bands, from how well `offsets` predict `residuals`."""
    read = ~np.isnan(residuals)
    if not trained.form.anchored:  # with no smoother to tell error from noise, bands hold both
        squares = np.nansum((offsets - residuals) ** 2, 0) / np.maximum(read.sum(0), 1)
        return replace(trained, unexplained=squares)
    # On few readings the decoder also learns their noise. Each gain is its mean over 0 to 1,
    # weighted by the likelihood of the readings that training never saw.
    noise = trained.scaling.residual * trained.scaling.half_range
    predicted, found = (np.where(read & held_out, a / noise, 0.0) for a in (offsets, residuals))
    candidates = np.linspace(0, 1, 201)[:, None]
    fit = candidates * (predicted * found).sum(0) - candidates**2 * (predicted**2).sum(0) / 2
    likelihood = np.exp(fit - fit.max(0))
    gains = (candidates * likelihood).sum(0) / likelihood.sum(0)
    return replace(trained, gains=gains, unexplained=np.mean((gains * offsets) ** 2, 0))
