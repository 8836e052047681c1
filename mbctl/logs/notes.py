"""How reading a log says what it changed."""

from collections.abc import Collection

from mbctl.wording import some


class LogWarning(UserWarning):
    """Reading changed something in a log, or found something suspect."""


def on_lines(lines: Collection[int]) -> str:
    return f"line{'' if len(lines) == 1 else 's'} {some(lines)}"
