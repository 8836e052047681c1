"""The variational autoencoder as a whole, and its loss. It sees scaled windows of nodes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mbctl.arrays import Floats
from mbctl.estimate.prn.form import Form
from mbctl.estimate.prn.parts import Decoder, Encoder
from mbctl.estimate.prn.sequences import Scaling, Sequences
from mbctl.threads import one_torch_thread

R1, R2, Q1, Q2 = 5e-4, 5e-3, 5e-6, 0.9  # the thresholds of equation 10
KL_WEIGHT = 0.005
_REACH = 3.0  # RMS residuals: the furthest from the reference that an anchored decoder goes


class Batch(NamedTuple):
    """Each is (windows, nodes, signals)."""

    drivers: Tensor
    reference: Tensor
    residuals: Tensor  # 0 where there is no reading
    present: Tensor


class Latent(NamedTuple):
    """Equations 8 and 11: the first latent state is `mean + spread * draw`."""

    mean: Tensor
    spread: Tensor
    variance: Tensor  # equation 13's, which takes the two encoders' draws as independent
    weight: Tensor  # Q, (windows, 1)


def reference_weight(residuals: Tensor, present: Tensor) -> Tensor:
    """Q for each window, from its noisiest output (equations 9 and 10)."""
    noise = (residuals.square().sum(1) / present.sum(1).clamp(min=1)).amax(1, keepdim=True)
    rising = Q1 + (Q2 - Q1) * (noise - R1) / (R2 - R1)
    return torch.where(noise < R1, Q1 / R1 * noise, rising.clamp(max=Q2))


class Network(nn.Module):
    hats: Tensor  # (nodes, knots): interpolates from the knots, and its transpose pools to them
    residual: Tensor

    def __init__(self, form: Form, scaling: Scaling) -> None:
        super().__init__()
        self.form, self.scaling = form, scaling
        outputs = len(scaling.centre)
        self.encoder = Encoder(outputs, form)
        if form.reference:
            self.reference_encoder = Encoder(outputs, form)
        self.decoder = Decoder(len(scaling.driver_lower), outputs, form)
        if form.anchored:  # it starts at the reference, which is near the optimum of loss 18
            for weights in self.decoder.readout.parameters():
                nn.init.zeros_(weights)
        knots = min(form.knots, form.window)
        distances = torch.linspace(0, knots, form.window + 1)[:, None] - torch.arange(knots + 1)
        hats = (1 - distances.abs()).round(decimals=4).clamp(min=0)
        self.register_buffer("hats", hats, persistent=False)
        self.register_buffer("residual", torch.tensor(scaling.residual).float(), persistent=False)

    def batch(self, windows: Sequences) -> Batch:
        drivers, reference, residuals = (
            torch.as_tensor(array.clip(-1e4, 1e4), dtype=torch.float32, device=self.hats.device)
            for array in self.scaling(windows)
        )
        return Batch(drivers, reference, residuals.nan_to_num(), ~residuals.isnan())

    def encode(self, batch: Batch) -> Latent:
        residuals, present = batch.residuals, batch.present
        seen = residuals / self.residual if self.form.anchored else batch.reference + residuals
        mean, variance = self.encoder(*self._pooled(seen, present))
        if not self.form.reference:
            return Latent(mean, variance.sqrt(), variance, torch.zeros_like(mean[:, :1]))
        everywhere = torch.ones_like(present)
        its_mean, its_variance = self.reference_encoder(*self._pooled(batch.reference, everywhere))
        q = reference_weight(residuals, present)
        return Latent(
            mean=(1 - q) * mean + q * its_mean,
            spread=(1 - q) * variance.sqrt() + q * its_variance.sqrt(),
            variance=(1 - q) ** 2 * variance + q**2 * its_variance,
            weight=q,
        )

    def decode(self, batch: Batch, first: Tensor) -> Tensor:
        """The outputs less the reference, at each node."""
        drivers, _ = self._pooled(batch.drivers, torch.ones_like(batch.drivers, dtype=torch.bool))
        decoded: Tensor = self.hats @ self.decoder(first, drivers)
        if self.form.anchored:
            return self.residual * _REACH * (decoded / _REACH).tanh()
        return decoded - batch.reference

    def loss(self, batch: Batch, draws: Tensor) -> Tensor:
        """Minus equation 18, as a mean over windows. Without a reference, it is equation 17."""
        latent = self.encode(batch)
        offsets = self.decode(batch, latent.mean + latent.spread * draws)
        to_readings = ((offsets - batch.residuals).square() * batch.present).sum((1, 2))
        # The reference is known at every node, and weighs as much in all as the readings do.
        to_reference = (offsets.square().mean(1) * batch.present.sum(1)).sum(1)
        kl = (latent.variance + latent.mean.square() - 1 - latent.variance.log()).sum(1)
        q = latent.weight[:, 0]
        return ((1 - q) * to_readings + q * to_reference + KL_WEIGHT * kl).mean() / 2

    @one_torch_thread()
    @torch.inference_mode()
    def offsets(self, windows: Sequences, draws: Floats) -> Floats:
        """`decode` in physical units, for each row of `draws`: (draws, windows, nodes, outputs)."""
        batch = self.batch(windows)
        latent = self.encode(batch)
        firsts = latent.mean + latent.spread * torch.tensor(draws).to(latent.mean)[:, None]
        scaled = np.array([self.decode(batch, first).cpu().numpy() for first in firsts], float)
        return np.asarray(scaled * self.scaling.half_range)

    def _pooled(self, values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of what is present near each knot, and whether anything is."""
        weights = self.hats.T @ present.to(values.dtype)
        return self.hats.T @ (values * present) / weights.clamp(min=1e-6), weights > 0
