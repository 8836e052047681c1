"""What a running part remembers, as plain data that `json` can write, and back again."""

import json
import math
from typing import Any, ClassVar

import numpy as np


class Remembers:
    """Gives a part `state()` and `restore()` over the attributes that it lists in `remembered`."""

    __slots__ = ()
    remembered: ClassVar[tuple[str, ...]] = ()

    def state(self) -> dict[str, Any]:
        return {name.lstrip("_"): plain(getattr(self, name)) for name in self.remembered}

    def restore(self, saved: dict[str, Any]) -> None:
        for name in self.remembered:
            setattr(self, name, filled(getattr(self, name), saved[name.lstrip("_")]))


def plain(value: Any) -> Any:
    """A copy in dicts, lists, text and finite numbers. A part with no `state()` gives None."""
    if fields := _fields(value):
        return {name: plain(each) for name, each in fields.items()}
    if isinstance(value, np.ndarray):
        return [plain(each) for each in value.ravel().tolist()]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)  # JSON has no NaN or infinity
    if isinstance(value, int | str):
        return value
    if isinstance(value, np.random.Generator):  # as text, because its integers have 128 bits
        return json.dumps(value.bit_generator.state)
    return value.state() if hasattr(value, "restore") else None


def filled(like: Any, saved: Any) -> Any:
    """`like` with what `plain` gave of its twin. Arrays are filled in place: kernels hold them."""
    if fields := _fields(like):
        for name, each in fields.items():
            filled(each, saved[name])
    elif isinstance(like, np.ndarray):
        like[...] = np.array(saved, like.dtype).reshape(like.shape)
    elif isinstance(like, float | int | str):
        return type(like)(saved)
    elif isinstance(like, np.random.Generator):
        like.bit_generator.state = json.loads(saved)
    elif saved is not None:
        like.restore(saved)
    return like


def _fields(value: Any) -> dict[str, Any]:
    """Of a named tuple, or an array of records."""
    if isinstance(value, np.ndarray):
        return {name: value[name] for name in value.dtype.names or ()}
    return {name: getattr(value, name) for name in getattr(value, "_fields", ())}
