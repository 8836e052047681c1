"""`Reconstructor`: a trained network with its reference model. Loading one imports no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from mbctl.arrays import Floats, Ints
from mbctl.errors import InputError
from mbctl.estimate.prn.form import Form
from mbctl.estimate.prn.sequences import Scaling, Sequences, covering
from mbctl.estimate.protocol import Tracker
from mbctl.files import PathLike
from mbctl.logs.signals import Signals
from mbctl.models.model import Model
from mbctl.models.storage import write_document
from mbctl.progress import Progress, silent
from mbctl.system.dynamics import Dynamics
from mbctl.system.sampled import Sampled

if TYPE_CHECKING:
    from mbctl.estimate.prn.network import Network

_DRAWS = 4  # of the latent state, for the bands
_NODES_AT_ONCE = 64_000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reconstructor:
    """From `fit_reconstructor` or `load`. Pass it to `reconstruct`, or to `MPC` as `estimator=`."""

    model: Model
    form: Form
    scaling: Scaling
    weights: Floats  # the network's, end to end
    gains: Floats  # on each output's distance from the reference
    unexplained: Floats  # each output's variance, beyond the reference's and the latent's

    def __post_init__(self) -> None:
        m, p = len(self.model.channels), self.model.sizes[2]
        arrays = [*vars(self.scaling).values(), self.gains, self.unexplained, self.weights]
        sizes = [m, m, p, p, p, p, p, self.weights.size]
        for array, size in zip(arrays, sizes, strict=True):
            if array.shape != (size,) or not np.isfinite(array).all():
                raise InputError("a reconstructor's numbers must be finite and fit its model")

    def __repr__(self) -> str:
        return f"Reconstructor({len(self.weights):,} weights, reference {self.model!r})"

    def __getattr__(self, name: str) -> NoReturn:
        """`load` opens both kinds of file, so one may arrive where the other is needed."""
        if not name.startswith("_") and name in {*dir(Model), *Model.__dataclass_fields__}:
            raise InputError("this is a reconstructor, and a model is needed here")
        raise AttributeError(f"a reconstructor has no attribute {name!r}")

    @property
    def signals(self) -> Signals:
        return self.model.signals

    def require_signals_of(self, model: Dynamics) -> None:
        own, given = self.signals, model.signals
        if (own.drivers, own.outputs) != (given.drivers, given.outputs):
            raise InputError(
                f"the reconstructor is for the signals {own.names}; the model has {given.names}"
            )
        if not np.array_equal(self.model.channels, model.channels):
            raise InputError("the reconstructor was trained on a model with other paths")

    def save(self, path: PathLike) -> None:
        """Write it with its model. A failure leaves an existing file untouched."""
        write_document(path, "reconstructor", self)

    def start(self, sampled: Sampled) -> Tracker:
        """Begin a run as the estimator of a controller."""
        from mbctl.estimate.prn.online import WindowTracker

        self.require_signals_of(sampled.model)
        return WindowTracker(sampled, self.model, self.network(), self.gains)

    def network(self, device: str = "cpu") -> Network:
        import torch

        from mbctl.devices import torch_device
        from mbctl.estimate.prn.network import Network

        with torch.random.fork_rng([]):  # building it must not move the caller's random numbers
            network = Network(self.form, self.scaling)
        if sum(each.numel() for each in network.parameters()) != len(self.weights):
            raise InputError("the reconstructor is damaged: its weights do not fit its form")
        weights = torch.tensor(self.weights, dtype=torch.float32)
        torch.nn.utils.vector_to_parameters(weights, network.parameters())
        return network.to(torch_device(device))

    def estimate(
        self, sequences: Sequences, edges: Ints, device: str = "cpu", progress: Progress = silent
    ) -> tuple[Floats, Floats]:
        """The outputs at each node, and the variance that the network adds to the reference's."""
        network, length = self.network(device), self.form.window + 1
        draws = np.random.default_rng(0).normal(size=(1 + _DRAWS, self.form.sizes.latent))
        draws[0] = 0.0
        taper = np.minimum(np.arange(length) + 1, length - np.arange(length))[:, None]
        offsets, variances = np.zeros((2, *sequences.reference.shape))
        shares = np.zeros((len(offsets), 1))
        starts, ends = covering(edges, length)
        count = max(_NODES_AT_ONCE // length, 1)
        for first in range(0, len(starts), count):
            progress("decoding", first / len(starts))
            some = slice(first, first + count)
            windows = sequences.windows(starts[some], ends[some], length)
            decoded = (self.gains * network.offsets(windows, draws)).swapaxes(0, 1)
            for start, end, window in zip(starts[some], ends[some], decoded, strict=True):
                nodes, kept = slice(start, min(start + length, end)), slice(end - start)
                offsets[nodes] += (taper * window[0])[kept]
                variances[nodes] += (taper * np.mean((window[1:] - window[0]) ** 2, 0))[kept]
                shares[nodes] += taper[kept]
        return sequences.reference + offsets / shares, variances / shares + self.unexplained
