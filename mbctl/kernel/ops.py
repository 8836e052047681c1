"""The table of operations that a model's equations are written against, once.

Equations see vectors: the last axis of a NumPy array or a torch tensor, a CasADi column, or
registers of a tape. Arithmetic uses Python's operators; a vector of one element broadcasts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Vector = Any
Positions = Sequence[int] | np.ndarray

# Named as in NumPy.
UNARY = ("sqrt", "exp", "log", "sin", "cos", "tanh")
BINARY = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "greater")
TINY = 1e-150  # keeps the slope of sqrt finite at 0, so that a clipped argument gives 0, not NaN


@dataclass(frozen=True, kw_only=True)
class Ops:
    constant: Callable[[ArrayLike], Vector]
    take: Callable[[Vector, Positions], Vector]
    concat: Callable[[Sequence[Vector]], Vector]
    product: Callable[[Vector, int, int, Vector], Vector]
    """(parameters, offset, rows, v) -> W v, with W stored by rows in parameters[offset:]."""
    apply: Callable[..., Vector]
    """(name, *vectors), for a name in UNARY or BINARY. `greater` gives 0 or 1."""
    squash: Callable[[Vector], Vector] = lambda v: v / (1 + v * v) ** 0.5
    """The networks' activation. It is shaped like tanh, and vectorises where tanh does not."""

    def shifted(self, start: int) -> "Ops":
        """The same table for weights that begin at `start` in the parameters."""
        return replace(
            self,
            product=lambda theta, offset, rows, v: self.product(theta, start + offset, rows, v),
        )


def array_ops(library: Any, constant: Callable[[ArrayLike], Vector], broadcast: Any) -> Ops:
    """The table for NumPy or a library like it, with any leading batch axes."""

    def concat(vectors: Sequence[Vector]) -> Vector:
        batch = broadcast(*(vector.shape[:-1] for vector in vectors))
        return library.concat([library.broadcast_to(v, (*batch, v.shape[-1])) for v in vectors], -1)

    def product(parameters: Vector, offset: int, rows: int, v: Vector) -> Vector:
        return v @ parameters[offset : offset + rows * v.shape[-1]].reshape(rows, -1).T

    def apply(name: str, *vectors: Vector) -> Vector:
        if name == "power":
            return vectors[0] ** vectors[1]
        result = getattr(library, name)(*vectors)
        return result * library.ones_like(vectors[0]) if name == "greater" else result

    return Ops(
        constant=constant,
        take=lambda v, positions: v[..., np.array(positions, int)],
        concat=concat,
        product=product,
        apply=apply,
    )


NUMPY = array_ops(np, lambda values: np.array(values, float, ndmin=1), np.broadcast_shapes)


def torch_ops(device: Any = "cpu", dtype: Any = None) -> Ops:
    """The table for torch tensors, by default of float64."""
    import torch

    def constant(values: ArrayLike) -> Vector:
        return torch.as_tensor(NUMPY.constant(values), dtype=dtype or torch.float64, device=device)

    return array_ops(torch, constant, torch.broadcast_shapes)


def casadi_ops() -> Ops:
    """The table for CasADi columns."""
    import casadi

    renamed = {
        "add": "plus",
        "subtract": "minus",
        "multiply": "times",
        "divide": "rdivide",
        "maximum": "fmax",
        "minimum": "fmin",
        "greater": "gt",
    }

    def product(parameters: Vector, offset: int, rows: int, v: Vector) -> Vector:
        block = parameters[offset : offset + rows * v.shape[0]]
        return casadi.reshape(block, v.shape[0], rows).T @ v

    def apply(name: str, *vectors: Vector) -> Vector:
        if name == "sqrt":  # as on a tape, the root of a clipped argument has the slope 0, not NaN
            return casadi.sqrt(vectors[0] + (vectors[0] == 0) * TINY**2)
        return getattr(casadi, renamed.get(name, name))(*vectors)

    return Ops(
        constant=lambda values: casadi.DM(NUMPY.constant(values)),
        take=lambda v, positions: v[[int(position) for position in positions], 0],
        concat=lambda vectors: casadi.vertcat(*vectors),
        product=product,
        apply=apply,
        squash=lambda v: v / casadi.sqrt(1 + v * v),
    )
