"""The one way in which this package compiles a function."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

from mbctl.kernel.sources import fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])
Returned = TypeVar("Returned")


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Dividing by zero gives infinity, as in NumPy."""
    return _compiled(function, allocates=True)


def lean(function: Function) -> Function:
    """A `kernel` that makes no array, and so need not count references to those it is given."""
    return _compiled(function, allocates=False)


def bound(
    function: Callable[..., Returned], *arguments: Any, then: tuple[Any, ...] = ()
) -> Callable[..., Returned]:
    """A kernel, compiled now, with its first arguments fixed. `then` are examples of the rest.

    A call skips numba's look-up by type, which for tuples of arrays takes longer than most kernels.
    """
    types = tuple(numba.typeof(each) for each in (*arguments, *then))
    return partial(cast(Any, function).compile(types), *arguments)


def _compiled(function: Function, *, allocates: bool) -> Function:
    # numba names its cache files after this, and by itself checks only the kernel's own file.
    function.__qualname__ += f"_{fingerprint(function.__code__.co_filename)}"
    # No `nnan` or `ninf` among the flags: kernels must see missing readings and divergence.
    compiled = numba.njit(
        error_model="numpy",
        nogil=True,
        fastmath={"contract", "reassoc"},
        no_cfunc_wrapper=True,
        _nrt=allocates,
    )(function)
    with contextlib.suppress(RuntimeError):  # nowhere to write: compile in each process instead
        compiled.enable_caching()
    return cast(Function, compiled)
