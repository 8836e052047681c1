"""The loop of every structure search."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from numpy.linalg import LinAlgError

Candidate = TypeVar("Candidate")
Move = Callable[[Candidate], Iterable[Candidate]]
"""From the best candidate so far, fits the rivals of one kind that suit it."""


def climb(
    best: Candidate,
    moves: Sequence[Move[Candidate]],
    beats: Callable[[Candidate, Candidate], bool],
    done: Callable[[Candidate], bool] = lambda _: False,
) -> Candidate:
    """Try the moves in turn, each for as long as it gives a rival that `beats` the best.

    It ends when none does, or when the best is `done`.
    """
    turn = idle = 0
    while idle < len(moves) and not done(best):
        winner = None
        with suppress(LinAlgError):  # a rival that fails numerically has lost
            for rival in moves[turn % len(moves)](best):
                if beats(rival, best):
                    winner = rival
                if winner is not None or done(best):
                    break
        best, turn, idle = (best, turn + 1, idle + 1) if winner is None else (winner, turn, 0)
    return best
