"""The one way in which this package compiles a function."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Dividing by zero gives infinity, as in NumPy."""
    # No `nnan` or `ninf` among the flags: kernels must see missing readings and divergence.
    compiled = numba.njit(error_model="numpy", nogil=True, fastmath={"contract", "reassoc"})(
        function
    )
    with contextlib.suppress(RuntimeError):  # nowhere to write: compile in each process instead
        compiled.enable_caching()
    return cast(Function, compiled)
