"""A controller written down as a TOML file: the keywords of `MPC`."""

from __future__ import annotations

import msgspec

from mbctl.controllers.mpc import MPC
from mbctl.files import PathLike, read_toml
from mbctl.models.model import Model


class Spec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    horizon: int = 50
    dt: float | None = None
    targets: dict[str, float] = {}
    weights: dict[str, float] = {}
    move_weights: dict[str, float] = {}
    limits: dict[str, tuple[float, float]] = {}
    rate_limits: dict[str, float] = {}
    cost: str | None = None
    until: str | None = None
    terminal_cost: bool = True
    explore: bool = False
    solver: str | None = None
    restarts: bool = True
    time_budget: float | None = None
    safe_inputs: dict[str, float] = {}

    @classmethod
    def read(cls, path: PathLike) -> Spec:
        return read_toml(path, cls)

    def build(self, model: Model) -> MPC:
        return MPC(model, **msgspec.structs.asdict(self))
