"""The format of `MPC.state()`."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from mbctl.controllers.loop import Loop
from mbctl.controllers.settings import Changes
from mbctl.errors import InputError, require_kind
from mbctl.estimate.protocol import Estimator
from mbctl.models import storage
from mbctl.models.model import Model
from mbctl.version import VERSION

FORMAT = 1
_SOURCE = "the model in the saved state"


def written(
    loop: Loop, estimator: Estimator, changes: Changes, model: Model | None
) -> dict[str, Any]:
    """`changes` and `model` are what `update` was given. They are text, as they may hold `inf`."""
    content = {
        "built": _description(loop, estimator),
        "updates": json.dumps(changes, default=lambda values: np.asarray(values, float).tolist()),
        "model": model and storage.encoded("model", model),
        "memory": loop.state(),
    }
    return {"format": FORMAT, "mbctl": VERSION, "checksum": _checksum(content), **content}


@contextmanager
def opened(saved: Mapping[str, Any]) -> Iterator[tuple[Changes, Model | None]]:
    """Gives the updates and any new model. Inside, whatever does not fit is an `InputError`."""
    require_kind(Mapping, "a dict from `state()`", saved=saved)
    try:
        if saved["format"] > FORMAT:
            raise InputError(
                f"the state has format {saved['format']}, from mbctl {saved.get('mbctl')}. "
                f"This is mbctl {VERSION}, which reads formats up to {FORMAT}: upgrade it"
            )
        content = {key: saved[key] for key in ("built", "updates", "model", "memory")}
        if _checksum(content) != saved["checksum"]:
            raise InputError("the saved state is damaged: its checksum does not match")
        if model := saved["model"] and storage.decoded(saved["model"], {"model": Model}, _SOURCE):
            storage.check(model, _SOURCE)
        yield json.loads(saved["updates"]), model
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"that is not a state of this controller ({error!r})") from error


def fill(loop: Loop, estimator: Estimator, saved: Mapping[str, Any]) -> None:
    for part, own in _description(loop, estimator).items():
        if (theirs := saved["built"][part]) != own:
            raise InputError(f"the state was saved with another {part}: {theirs}, and not {own}")
    loop.restore(saved["memory"])


def _description(loop: Loop, estimator: Estimator) -> dict[str, Any]:
    """What gives the memory its meaning. Limits and weights may differ, and the new ones hold."""
    problem, model = loop.problem, loop.problem.model
    numbers = np.r_[model.parameters, model.driver_delays, model.output_delays].astype("<f8")
    return {
        "model": f"{', '.join(model.signals.names)} #{zlib.crc32(numbers.tobytes()):08x}",
        "dt": float(problem.sampled.dt),
        "horizon": problem.horizon,
        "solver": type(loop.planner.solver).__name__,
        "estimator": type(estimator).__name__,
    }


def _checksum(content: dict[str, Any]) -> int:
    """Kernels check no bounds, so damage must not get as far as them.

    Every number counts as a float, because some stores write 1.0 as 1.
    """
    as_floats = json.loads(json.dumps(content), parse_int=float)
    return zlib.crc32(json.dumps(as_floats, sort_keys=True).replace("-0.0", "0.0").encode())
