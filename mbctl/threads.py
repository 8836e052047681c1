"""Numerical libraries on one thread each, so that a result does not depend on how many there are.

Threads share out a sum, which changes its rounding. They would also fight a fit's jobs for cores.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_LOCK = threading.Lock()
_limits: list[Any] = []


@functools.cache
def _pools() -> Any:
    import scipy.linalg  # noqa: F401  # loads its BLAS before the thread pools are listed
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the process's, and Dask runs jobs in threads: the last one to leave lifts it."""
    with _LOCK:
        _limits.append(_pools().limit(limits=1))
    try:
        yield
    finally:
        with _LOCK:
            _limits.pop().restore_original_limits()


@contextmanager
def one_torch_thread() -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
