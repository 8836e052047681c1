"""Running a search's independent jobs side by side, with results that do not depend on how."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import joblib

from mbctl.errors import InputError
from mbctl.threads import one_blas_thread

Result = TypeVar("Result")
_PATIENCE = 10  # seconds for a scheduler to answer; a worker has six times as long

# joblib replaces a worker that has grown, as one does by importing torch, and loses no job by it.
warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")


def _alone(job: Callable[[], Result]) -> Result:
    with one_blas_thread():
        return job()


def _parallel(
    jobs: Iterable[Callable[[], Any]], workers: int, return_as: str, most: int = 0
) -> Any:
    if workers == 0:
        raise InputError("jobs must be 1 or more, or -1 for every core")
    calls = [joblib.delayed(_alone)(job) for job in jobs]
    useful = most or len(calls)  # an idle one costs memory
    busy = max(min(joblib.effective_n_jobs(workers), useful), 1)
    # Dask's backend ignores n_jobs, but a job that asks for one worker means to stay where it is.
    where = {"backend": "sequential"} if workers == 1 else {"n_jobs": busy}
    parallel = joblib.Parallel(batch_size=1, max_nbytes=None, return_as=return_as, **where)
    return parallel(calls)


def run_all(jobs: Iterable[Callable[[], Result]], workers: int, *, most: int = 0) -> list[Result]:
    """Call each job on joblib's active backend, up to `workers` at once; -1 is every core.

    Calls with the same `most` share that many processes at most; else each may start its own.
    """
    return list(_parallel(jobs, workers, "list", most))


def as_finished(jobs: Iterable[Callable[[], Result]], workers: int) -> Iterator[Result]:
    """The same, giving each result as soon as it is there."""
    yield from _parallel(jobs, workers, "generator_unordered")


@contextmanager
def in_background(jobs: Iterable[Callable[[], Any]], workers: int) -> Iterator[None]:
    """The jobs run while the block does. Nothing depends on how they end."""
    results = _parallel(jobs, workers, "generator_unordered")
    try:
        yield
    finally:
        with suppress(Exception):
            list(results)  # joblib would warn of results that are left behind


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
        client = Client(address, timeout=_PATIENCE)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    with client, joblib.parallel_config(backend="dask"):
        try:
            client.submit(_alone, int, pure=False).result(timeout=6 * _PATIENCE)
        except TimeoutError:
            raise InputError(f"no worker answered on the cluster at {address}") from None
        except (ImportError, RuntimeError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"the cluster at {address} cannot run mbctl: {reason}") from None
        yield
