"""The encoder and the decoder. Tensors are (windows, knots, signals)."""

import math
from itertools import pairwise

import torch
import torchcde
from torch import Tensor, nn
from torch.nn import functional

from mbctl.estimate.prn.form import Form

FILL = 1e-7  # table 2's value for a missing reading
_HEAD_WIDTH = 4
_WAVES = 3  # sines, and as many cosines, that tell attention the time
_DURATION = 5.0  # of a window in the time channel, where the inputs span 1


class PerChannel(nn.Module):
    """A linear layer of its own for each channel, on (channels, rows, features)."""

    def __init__(self, channels: int, before: int, after: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / math.sqrt(before)
        self.weight = nn.Parameter(torch.empty(channels, before, after).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(channels, 1, after).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class Attention(nn.Module):
    """Masked multi-head self-attention along time, for each output apart (equations 5 and 6)."""

    def __init__(self, outputs: int, form: Form) -> None:
        super().__init__()
        self.heads, self.waves = form.sizes.heads, _WAVES * form.positions
        width = self.heads * _HEAD_WIDTH
        self.project = PerChannel(outputs, 1 + 2 * self.waves, 3 * width)
        self.merge = PerChannel(outputs, width, 1)

    def forward(self, values: Tensor, present: Tensor) -> Tensor:
        windows, knots, outputs = values.shape
        time = torch.linspace(0, math.pi, knots, device=values.device)
        angles = time[:, None] * 2 ** torch.arange(self.waves, device=values.device)
        when = torch.cat([angles.sin(), angles.cos()], 1).expand(outputs, windows, -1, -1)
        tokens = torch.cat([values.permute(2, 0, 1)[..., None], when], -1)
        projected = self.project(tokens.flatten(1, 2))
        shape = outputs * windows, knots, 3, self.heads, _HEAD_WIDTH
        queries, keys, contents = projected.view(shape).permute(2, 0, 3, 1, 4)
        seen = present | ~present.any(1, keepdim=True)  # a softmax over nothing is NaN
        mask = seen.permute(2, 0, 1).reshape(-1, 1, 1, knots)
        mixed = functional.scaled_dot_product_attention(queries, keys, contents, mask)
        merged: Tensor = self.merge(mixed.transpose(1, 2).reshape(outputs, windows * knots, -1))
        return merged.view(outputs, windows, knots).permute(1, 2, 0)


class Encoder(nn.Module):
    """Attention, group normalisation, an LSTM back in time, and equation 7's mean and variance."""

    def __init__(self, outputs: int, form: Form) -> None:
        super().__init__()
        self.form, sizes = form, form.sizes
        if form.attention:
            self.attention, self.norm = Attention(outputs, form), nn.GroupNorm(1, outputs)
        self.direct = form.positions or not form.attention
        width = outputs * (form.attention + 2 * self.direct)
        self.lstm = nn.LSTM(width, sizes.lstm, batch_first=True)
        self.head = nn.Sequential(
            nn.Linear(sizes.lstm, sizes.dense),
            nn.LeakyReLU(),
            nn.Linear(sizes.dense, 2 * sizes.latent),
        )

    def forward(self, values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        values = torch.where(present, values, FILL)
        features = [values, present.to(values.dtype)] if self.direct else []
        if self.form.attention:
            features.append(self.norm(self.attention(values, present).mT).mT)
        _, (first, _) = self.lstm(torch.cat(features, -1).flip(1))
        mean, log_variance = self.head(first[0]).chunk(2, -1)
        # It starts narrow, or the first draws would drown what the mean says.
        return mean, (log_variance - 4).clamp(-20, 5).exp()


class Decoder(nn.Module):
    """dz = f(z, t) dU, with a network for each channel of the spline U (equations 12, 14, 16)."""

    def __init__(self, drivers: int, outputs: int, form: Form) -> None:
        super().__init__()
        self.drivers = drivers * form.controlled
        self.timed = form.time_channel or not self.drivers
        self.channels, latent = self.drivers + self.timed, form.sizes.latent
        widths = latent + 1, *form.sizes.field
        layers: list[nn.Module] = []
        for before, after in pairwise(widths):
            layers += PerChannel(self.channels, before, after, math.sqrt(3)), nn.LeakyReLU()
        self.layers = nn.Sequential(*layers, PerChannel(self.channels, widths[-1], latent))
        self.readout = nn.Linear(latent, outputs)

    def forward(self, first: Tensor, drivers: Tensor) -> Tensor:
        windows, knots, _ = drivers.shape
        time = torch.linspace(0, _DURATION, knots, device=drivers.device).expand(windows, -1)
        path = torch.cat([drivers[..., : self.drivers], time[..., None][..., : self.timed]], -1)
        spline = torchcde.CubicSpline(
            torchcde.hermite_cubic_coefficients_with_backward_differences(path)
        )

        def field(t: Tensor, z: Tensor) -> Tensor:
            arguments = torch.cat([z, (t / knots).expand(windows, 1)], -1)
            columns: Tensor = self.layers(arguments.expand(self.channels, -1, -1))
            return columns.permute(1, 2, 0)

        # With no step size, a fixed solver steps from each time that is asked for to the next.
        latents = torchcde.cdeint(
            spline, field, first, spline.grid_points, adjoint=False, method="midpoint"
        )
        outputs: Tensor = self.readout(latents)
        return outputs
