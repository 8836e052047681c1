"""The wording of the summary that says what reading changed."""

from collections.abc import Iterable

from mbctl.arrays import Ints


class LogWarning(UserWarning):
    """Reading changed something in a log, or found something suspect."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Iterable[object], most: int = 3) -> str:
    texts = list(items)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(str, texts[:most])) + more


def on_lines(lines: Ints | list[int]) -> str:
    return f"line{'' if len(lines) == 1 else 's'} {some(lines)}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.4g} s"
