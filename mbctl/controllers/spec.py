"""A controller written down as a TOML file: the keywords of `MPC`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from mbctl.controllers.mpc import MPC
from mbctl.errors import InputError
from mbctl.estimate.kalman import KalmanFilter
from mbctl.estimate.protocol import Estimator
from mbctl.files import PathLike, read_toml, replacing
from mbctl.logs.log import Log
from mbctl.models.model import Model

Experiment = Callable[[], Log] | None


class _Table(
    msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    pass


class Kalman(_Table, frozen=True, tag="kalman", tag_field="method"):
    noise: dict[str, float] = {}
    drift: float | None = None

    def build(self, model: Model, experiment: Experiment) -> Estimator:
        return KalmanFilter(noise=self.noise, drift=self.drift)


class PrnNcde(_Table, frozen=True, tag="prn-ncde", tag_field="method"):
    """A reconstructor from a `file`, or trained on a `log`, or else on a new experiment."""

    file: str | None = None
    log: str | None = None

    def build(self, model: Model, experiment: Experiment) -> Estimator:
        from mbctl.estimate.load import load
        from mbctl.estimate.prn.reconstructor import Reconstructor

        if self.file and not self.log:
            if not isinstance(loaded := load(self.file), Reconstructor):
                raise InputError(f"{self.file} is a model, and the estimator needs a reconstructor")
            return loaded
        from mbctl.estimate.prn.training import fit_reconstructor
        from mbctl.logs.read import read_log

        if self.log and not self.file:
            own = model.signals
            log = read_log(
                self.log, inputs=own.inputs, disturbances=own.disturbances, outputs=own.outputs
            )
            return fit_reconstructor(log, model)
        if self.file or not experiment:
            raise InputError("give the estimator either a file or a log")
        return fit_reconstructor(experiment(), model)


class Spec(_Table, frozen=True):
    """The options of `MPC` as data. None leaves one at its default."""

    horizon: int | None = None
    dt: float | None = None
    targets: dict[str, float] = {}
    weights: dict[str, float] = {}
    move_weights: dict[str, float] = {}
    limits: dict[str, tuple[float, float]] = {}
    rate_limits: dict[str, float] = {}
    levels: dict[str, tuple[float, ...]] = {}
    cost: str | None = None
    until: str | None = None
    terminal_cost: bool = True
    explore: bool = False
    solver: str | None = None
    restarts: bool = True
    time_budget: float | None = None
    safe_inputs: dict[str, float] = {}
    estimator: Kalman | PrnNcde | None = None

    @classmethod
    def read(cls, path: PathLike) -> Spec:
        """A path in the file counts from the file's own folder."""
        spec = read_toml(path, cls, _with_whole_names)
        if not isinstance(spec.estimator, PrnNcde):
            return spec
        paths = msgspec.structs.asdict(spec.estimator)
        found = {key: str(Path(path).parent / value) for key, value in paths.items() if value}
        return spec.changed(estimator=PrnNcde(**found))

    def write(self, path: PathLike) -> None:
        with replacing(path) as scratch:
            scratch.write_bytes(msgspec.toml.encode(self))

    def changed(self, **settings: object) -> Spec:
        return msgspec.structs.replace(self, **settings)

    def build(self, model: Model, experiment: Experiment = None) -> MPC:
        """`experiment` gives a log of the plant, if the estimator has to be trained on one."""
        given = {key: v for key, v in msgspec.structs.asdict(self).items() if v is not None}
        if self.estimator:
            given["estimator"] = self.estimator.build(model, experiment)
        return MPC(model, **given)


def _with_whole_names(settings: dict[str, Any]) -> dict[str, Any]:
    """TOML reads a bare `TIC-101.PV = 80` as a table in a table, and here it is one signal."""

    def joined(table: dict[str, Any], stem: str = "") -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in table.items():
            found |= (
                joined(value, f"{stem}{key}.") if isinstance(value, dict) else {stem + key: value}
            )
        return found

    tables = {key: value for key, value in settings.items() if isinstance(value, dict)}
    return settings | {
        key: _with_whole_names(table) if key == "estimator" else joined(table)
        for key, table in tables.items()
    }
