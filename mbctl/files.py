"""Reading settings, and writing a file so that a failure leaves the old one untouched."""

import os
import shutil
import tomllib
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from mbctl.errors import InputError

PathLike = str | os.PathLike[str]
Settings = TypeVar("Settings")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # /dev/stdout must not be replaced
        yield Path(path)
        return
    target = Path(path).resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        if target.is_file():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def read_toml(
    path: PathLike, kind: type[Settings], tidy: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> Settings:
    """Read a settings file, `tidy` what it holds, and check that against `kind`."""
    try:
        return msgspec.convert(tidy(tomllib.loads(Path(path).read_text("utf-8-sig"))), kind)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.MsgspecError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error


def make_folder(path: PathLike) -> None:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path}: {error.strerror}") from error
