"""Fe-NODE trained as its paper does: Adam on teacher-forced steps through torchdiffeq.

Every step starts from the measured state (teacher forcing) and every step's end is in the loss
(intermediate-state supervision). The steps are then independent, so a batch is any set of them.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch
from torchdiffeq import odeint

from mbctl.arrays import Floats
from mbctl.devices import torch_device
from mbctl.errors import InputError, require_known
from mbctl.identify.initialise.structure import fenode
from mbctl.identify.objectives.one_step import Transitions
from mbctl.identify.options import HIGHEST_ADAM_DEGREE, MOST_ADAM_PARAMETERS, Options
from mbctl.kernel.ops import Ops, Positions, Vector, torch_ops
from mbctl.models.fenode import FeNode, feature_count
from mbctl.models.model import Model
from mbctl.progress import Progress
from mbctl.threads import one_torch_thread

LOSSES = {"absolute": torch.abs, "squared": torch.square}  # the paper's equation 6, algorithm 1
MOST_FEATURES = 30_000  # a batch keeps them all, several times over, for its gradient
_STEEPEST = 10.0  # a longer gradient comes from a step that blew up


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The paper gives the epochs. The rest was tuned on validation episodes of its four tasks."""

    degree: int = 2
    hidden: tuple[int, ...] = (64, 64)
    epochs: int = 100
    loss: str = "absolute"
    device: str = "cpu"
    batch: int = 256
    learning_rate: float = 2e-2  # at its peak: it rises, then falls to zero along a cosine

    @classmethod
    def of(cls, options: Options) -> "Settings":
        names = "degree", "hidden", "epochs", "loss", "device"
        return cls(**{k: v for k in names if (v := getattr(options, k)) is not None})

    def __post_init__(self) -> None:
        require_known([self.loss], LOSSES, "loss")
        if self.epochs < 1:
            raise InputError(f"epochs must be 1 or more, not {self.epochs}")
        if self.degree > HIGHEST_ADAM_DEGREE:
            raise InputError(f"degree must be 1 to {HIGHEST_ADAM_DEGREE}, not {self.degree}")
        torch_device(self.device)


@one_torch_thread()
def train(
    like: Model, transitions: Transitions, settings: Settings, seed: int, progress: Progress
) -> Model:
    """A new Fe-NODE with the signals and the spreads of `like`, and none of its weights."""
    equations, rng = _equations(like, settings), np.random.default_rng(seed)
    ops, n = torch_ops(settings.device, torch.float32), equations.states
    # Scaled states, and steps as changes, keep single precision enough in any units.
    centre, scale, rate = map(np.array, (equations.centre, equations.scale, equations.rate))
    scaled = msgspec.structs.replace(
        equations, centre=(0.0,) * len(scale), scale=(1.0,) * len(scale), rate=(1.0,) * n
    )
    reach = transitions.points[:, -1:] * rate  # a step's usual change
    columns = (transitions.points[:, :-1] - centre) / scale, reach / scale[:n]
    table = ops.constant(np.hstack([*columns, transitions.changes / reach]))
    layers = equations.weights(_first_weights(equations, rng))
    theta = {equations.blocks[k][0]: ops.constant(w).requires_grad_() for k, w in layers.items()}
    ops = _lean(ops)
    span = ops.constant([0.0, 1.0])

    def loss(rows: torch.Tensor) -> torch.Tensor:
        x, u, size, change = rows.split([n, equations.drivers, n, n], 1)
        moved = odeint(
            lambda t, moved: scaled.field(ops, x + size * moved, u, theta),
            torch.zeros_like(x),
            span,
            method="rk4",
        )[-1]
        return LOSSES[settings.loss](moved - change).mean()

    optimiser = torch.optim.Adam(theta.values(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser,
        settings.learning_rate,
        total_steps=settings.epochs * -(-len(table) // settings.batch) + 1,
        pct_start=0.05,
        cycle_momentum=False,
    )
    for epoch in range(settings.epochs):
        progress("training", epoch / settings.epochs)
        for rows in table[rng.permutation(len(table))].split(settings.batch):
            optimiser.zero_grad()
            loss(rows).backward()
            if torch.nn.utils.clip_grad_norm_(theta.values(), _STEEPEST).isfinite():
                optimiser.step()
            schedule.step()
    parameters = torch.cat([weights.detach().ravel() for weights in theta.values()])
    return replace(like, equations=equations, parameters=parameters.cpu().double().numpy())


def _lean(ops: Ops) -> Ops:
    """The table for one batch axis, and a theta of matrices by offset: a third less time a step."""
    constant = functools.cache(ops.constant)

    def take(v: Vector, positions: Positions) -> Vector:
        if not isinstance(positions, range):
            return v.index_select(1, torch.as_tensor(positions, device=v.device))
        return v if len(positions) == v.shape[1] else v[:, positions.start : positions.stop]

    def concat(vectors: Sequence[Vector]) -> Vector:
        rows = vectors[-1].shape[0]
        return torch.cat([v.expand(rows, -1) if v.ndim == 1 else v for v in vectors], 1)

    return replace(
        ops,
        constant=lambda values: constant(tuple(np.ravel(values).tolist())),
        take=take,
        concat=concat,
        product=lambda theta, offset, rows, v: torch.nn.functional.linear(v, theta[offset]),
        squash=lambda v: v * torch.addcmul(constant(1.0), v, v).rsqrt(),
    )


def _equations(like: Model, settings: Settings) -> FeNode:
    # Signals are scaled into [-1, 1]: in standard deviations, a fourth power can blow up a step.
    spreads = like.output_spread, like.driver_spread
    reach = [np.fmax(np.fmax(s.upper - s.centre, s.centre - s.lower), s.scale) for s in spreads]
    equations = FeNode(
        outputs=like.sizes[2],
        centre=tuple(np.concatenate([s.centre for s in spreads]).tolist()),
        scale=tuple(np.concatenate(reach).tolist()),
        rate=fenode(like).rate,
        degree=settings.degree,
        network_degree=settings.degree,
        hidden=settings.hidden,
    )
    variables, size = len(equations.centre), equations.parameter_count
    features = feature_count(variables, settings.degree)
    if size > MOST_ADAM_PARAMETERS or features > MOST_FEATURES:
        raise InputError(
            f"degree {settings.degree} in {variables} variables gives {features:,} features, and "
            f"the model {size:,} parameters; the limits are {MOST_FEATURES:,} and "
            f"{MOST_ADAM_PARAMETERS:,}"
        )
    return equations


def _first_weights(equations: FeNode, rng: np.random.Generator) -> Floats:
    """Hidden layers as `torch.nn.Linear` draws them; the field starts at zero."""
    theta = np.zeros(equations.parameter_count)
    for name, weights in equations.weights(theta).items():
        if name.startswith("layer"):
            weights[:] = rng.uniform(-1, 1, weights.shape) * weights.shape[1] ** -0.5
    return theta
