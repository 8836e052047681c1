"""Running a search's independent jobs side by side, with results that do not depend on how."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import joblib
import scipy.linalg  # noqa: F401  # loads its BLAS before the thread pools are listed
from threadpoolctl import ThreadpoolController

from mbctl.errors import InputError

Result = TypeVar("Result")


@functools.cache
def _pools() -> Any:
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    """BLAS threads would fight the jobs for cores, and their number changes the rounding."""
    return _pools().limit(limits=1)  # type: ignore[no-any-return]


def _alone(job: Callable[[], Result]) -> Result:
    with one_thread():
        return job()


def _parallel(jobs: Iterable[Callable[[], Any]], workers: int, return_as: str) -> Any:
    parallel = joblib.Parallel(n_jobs=workers, batch_size=1, max_nbytes=None, return_as=return_as)
    return parallel([joblib.delayed(_alone)(job) for job in jobs])


def run_all(jobs: Iterable[Callable[[], Result]], workers: int) -> list[Result]:
    """Call each job on joblib's active backend, up to `workers` at once; -1 is every core."""
    return list(_parallel(jobs, workers, "list"))


def as_finished(jobs: Iterable[Callable[[], Result]], workers: int) -> Iterator[Result]:
    """The same, giving each result as soon as it is there."""
    yield from _parallel(jobs, workers, "generator_unordered")


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Within the block, jobs run on the Dask scheduler at `address`; with None, on this machine."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a cluster needs Dask: pip install 'mbctl[dask]'") from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    with client, joblib.parallel_config(backend="dask"):
        yield
