"""Opening a file of any kind, or a DataFrame, as a `Table`."""

import io
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import chardet
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import python_calamine

from mbctl.errors import InputError
from mbctl.files import PathLike
from mbctl.logs.limits import MOST_BYTES, MOST_CELLS, require_within
from mbctl.logs.options import ReadOptions, option
from mbctl.logs.tables.delimited import text_table
from mbctl.logs.tables.frame import frame_table
from mbctl.logs.tables.table import Table
from mbctl.logs.tables.workbook import sheet_as_text

Source = PathLike | pd.DataFrame

_PARQUET, _WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DAMAGED = (pa.ArrowException, python_calamine.CalamineError, zipfile.BadZipFile, UnicodeError)
# A few names above rows of figures are too little text to tell other code pages apart.
_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "latin-1"
_HEAD = 2**20  # bytes in which the encoding must show


def open_table(
    source: Source, asked: Sequence[str], options: ReadOptions, notes: list[str]
) -> Table:
    if isinstance(source, pd.DataFrame):
        return frame_table(source, "the DataFrame")
    try:
        return _open_file(Path(source), asked, options, notes)
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror or error}") from error
    except _DAMAGED as error:
        raise InputError(f"cannot read {source}: {error}") from error


def _open_file(path: Path, asked: Sequence[str], options: ReadOptions, notes: list[str]) -> Table:
    """A file's first bytes say what it is; its name is often wrong."""
    require_within(size := path.stat().st_size, MOST_BYTES, "bytes", str(path))
    with path.open("rb") as file:
        head = file.read(_HEAD)
        file.seek(0)  # a pipe fails here, before half of it is lost
    if head.startswith(_PARQUET):
        shape = pyarrow.parquet.read_metadata(path)
        require_within(shape.num_rows * shape.num_columns, MOST_CELLS, "cells", str(path))
        return frame_table(pd.read_parquet(path), str(path))
    if head.startswith(_WORKBOOKS):
        text = sheet_as_text(path, options.sheet, notes)
        return text_table(
            partial(io.StringIO, text, newline=""), len(text), str(path), asked, notes
        )
    head = head.replace(bytes(4), b"")  # a logger that loses power leaves a run of zeros
    detected = chardet.detect(head, max_bytes=_HEAD, include_encodings=_ENCODINGS)
    if not (encoding := options.encoding or detected["encoding"]):
        raise InputError(f"{path} is not text, or needs {option('encoding')}")
    opened = partial(path.open, "r", encoding=encoding, errors="replace", newline="")
    return text_table(opened, size, str(path), asked, notes)
