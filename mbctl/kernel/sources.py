"""The source files that a kernel can depend on."""

import hashlib
import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^(?:from|import) (mbctl[\w.]*)", re.MULTILINE)


@cache
def fingerprint(file: str) -> str:
    """A hash of a source file and of all that it imports from this package, directly or not.

    Only imports at the top level count, because a kernel sees only its module's globals.
    """
    sources: dict[Path, bytes] = {}
    waiting = [Path(file)]
    while waiting:
        if (path := waiting.pop()) not in sources:
            sources[path], imported = _read(path)
            waiting += imported
    return hashlib.sha256(b"".join(sources.values())).hexdigest()[:12]


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """A file's source, and the files that it imports."""
    source = path.read_bytes()
    return source, [file for name in _IMPORT.findall(source) for file in _files(name.decode())]


def _files(module: str) -> list[Path]:
    """A package stands for all of its modules, since `from package import name` may mean any."""
    path = _ROOT.joinpath(*module.split("."))
    return sorted(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
