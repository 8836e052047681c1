"""The error that a user's own mistake raises."""

import difflib
from collections.abc import Iterable, Mapping


class InputError(ValueError):
    """Bad data, a bad option or a bad file. The message is one line that names the cause."""


def require_known(names: Iterable[str], known: Iterable[str], what: str) -> None:
    """Raise for the first of `names` that is not in `known`, and suggest the nearest."""
    known = list(known)
    for name in names:
        if name in known:
            continue
        nearest = difflib.get_close_matches(str(name), known, n=1)
        hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
        listed = ", ".join(known[:12]) + (", ..." if len(known) > 12 else "")
        raise InputError(f"unknown {what} {name!r}{hint}; the choices are: {listed or 'none'}")


def require_kind(kind: type, wanted: str, **given: object) -> None:
    """Raise for the first argument that is not a `kind`, which `wanted` puts in words."""
    for name, value in given.items():
        if not isinstance(value, kind):
            raise InputError(f"{name} must be {wanted}, not of type {type(value).__name__}")


def require_by_name(**given: object) -> None:
    require_kind(Mapping, "a dict by signal name", **given)


def require_seed(seed: int) -> None:
    if seed < 0:
        raise InputError(f"a seed must be 0 or more, not {seed}")
