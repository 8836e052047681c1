"""The model file: a zip that holds one JSON document. Reading it runs no code from the file."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np

from mbctl.errors import InputError
from mbctl.files import PathLike, replacing
from mbctl.system.dynamics import Dynamics
from mbctl.version import VERSION

FORMAT = 2
_MEMBER = "mbctl.json"  # the zip adds a checksum, so that damage cannot pass as other numbers
_LARGEST = 500_000_000  # bytes of JSON

Content = TypeVar("Content")


def write_document(path: PathLike, kind: str, content: Any) -> None:
    """Write dataclasses, structs and arrays as a file that says it holds a `kind`."""
    text = encoded(kind, content)
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MEMBER), text, zipfile.ZIP_DEFLATED)


def encoded(kind: str, content: Any) -> str:
    plain = msgspec.to_builtins(content, enc_hook=lambda array: array.tolist())
    return json.dumps({"format": FORMAT, "mbctl": VERSION, kind: plain})


def read_document(path: PathLike, kinds: Mapping[str, type[Content]]) -> Content:
    """Read a file that holds one of `kinds`, and check it against that kind's type."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(_MEMBER) as member:
            text = member.read(_LARGEST)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, *_MALFORMED) as error:
        raise _damaged(path, error) from error
    return decoded(text, kinds, path)


def decoded(text: str | bytes, kinds: Mapping[str, type[Content]], source: PathLike) -> Content:
    """The inverse of `encoded`. Messages say that the text came from `source`."""
    try:
        document = json.loads(text)
        if document["format"] <= FORMAT:
            (kind,) = kinds.keys() & document.keys()
            if document["format"] < 2:
                _add_channels(document[kind].get("model", document[kind]))
            return msgspec.convert(document[kind], kinds[kind], dec_hook=_array)
    except _MALFORMED as error:
        raise _damaged(source, error) from error
    raise InputError(
        f"{source} has file format {document['format']}, from mbctl {document.get('mbctl')}. "
        f"This is mbctl {VERSION}, which reads formats up to {FORMAT}: upgrade it"
    )


def _add_channels(model: dict[str, Any]) -> None:
    """From format 1 to 2. Each driver had one dead time, and so it gets one channel."""
    model["channels"] = list(range(len(model["driver_spread"]["centre"])))


def _damaged(source: PathLike, error: Exception) -> InputError:
    return InputError(f"{source} is damaged or is not an mbctl model file ({error})")


_MALFORMED = (
    ValueError,
    TypeError,
    AttributeError,
    LookupError,
    EOFError,
    RuntimeError,
    ArithmeticError,
)


def _array(kind: type, values: Any) -> Any:
    return np.array(values, float)


def check(model: Dynamics, path: PathLike) -> None:
    """Compiled code checks no bounds, so the equations in a file must fit its signals."""
    try:
        sizes = len(model.step_tape.results), len(model.output_tape.results)
    except _MALFORMED as error:
        raise InputError(f"{path} is damaged: its equations do not hold together") from error
    if sizes != model.sizes[::2]:
        raise InputError(f"{path} is damaged: its equations do not match its signals")
