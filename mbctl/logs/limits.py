"""How much a log may hold."""

from mbctl.errors import InputError

MOST_BYTES = 4_000_000_000
MOST_COLUMNS = 20_000
MOST_CELLS = 400_000_000


def require_within(size: int, limit: int, what: str, source: str) -> None:
    if size > limit:
        raise InputError(
            f"{source} has {size:,} {what} and the limit is {limit:,}: export less of it"
        )
