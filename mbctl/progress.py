"""How long jobs say how far they are."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with what is being done and the fraction of the job that is done."""


def silent(stage: str, fraction: float) -> None:
    """Report nothing."""


def part(progress: Progress, begin: float, end: float) -> Progress:
    """For a job that takes a larger one from the fraction `begin` to `end`."""
    return lambda stage, fraction: progress(stage, begin + fraction * (end - begin))
