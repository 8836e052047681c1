"""A file or a DataFrame as a `Table`, whose columns are loaded only when they are wanted."""

import csv
import io
import zipfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import python_calamine

from mbctl.errors import InputError, require_known
from mbctl.files import PathLike
from mbctl.logs.cells import Cells, Loaded
from mbctl.logs.delimited import read_columns
from mbctl.logs.layout import SAMPLE_ROWS, Kind, find_layout, usual_kind
from mbctl.logs.notes import on_lines
from mbctl.logs.numbers import decimal_mark
from mbctl.logs.options import ReadOptions, option
from mbctl.wording import some

MOST_BYTES = 4_000_000_000
MOST_COLUMNS = 20_000
MOST_CELLS = 400_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # the first that fits is taken
_DAMAGED = (pa.ArrowException, python_calamine.CalamineError, zipfile.BadZipFile, UnicodeError)
_HEAD = 2**20  # bytes in which the encoding must show

Source = PathLike | pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class Table:
    source: str  # for messages
    headers: list[str]
    units: list[str]
    sample: list[list[str]]  # the first cells of each column, as text
    load: Callable[[Collection[int], Collection[int], bool], Loaded]  # texts, numbers, comma

    def __post_init__(self) -> None:
        require_within(len(self.headers), MOST_COLUMNS, "columns", self.source)

    @cached_property
    def kinds(self) -> list[Kind]:
        return [usual_kind(cells[:40] + cells[40::10]) for cells in self.sample]

    @cached_property
    def decimal(self) -> str | None:
        return decimal_mark(
            cell for cells in self.sample[:200] for cell in [*dict.fromkeys(cells)][:50]
        )


def require_within(size: int, limit: int, what: str, source: str) -> None:
    if size > limit:
        raise InputError(
            f"{source} has {size:,} {what} and the limit is {limit:,}: export less of it"
        )


def open_table(
    source: Source, asked: Sequence[str], options: ReadOptions, notes: list[str]
) -> Table:
    """A file's first bytes say what it is; its name is often wrong."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "the DataFrame")
    path = Path(source)
    try:
        require_within(path.stat().st_size, MOST_BYTES, "bytes", str(path))
        with path.open("rb") as file:
            head = file.read(_HEAD)
            file.seek(0)  # a pipe fails here, before half of it is lost
        if head.startswith(b"PAR1"):
            size = pyarrow.parquet.read_metadata(path)
            require_within(size.num_rows * size.num_columns, MOST_CELLS, "cells", str(path))
            return _from_frame(pd.read_parquet(path), str(path))
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            text = _worksheet(path, options.sheet, notes)
        elif b"\0" in "\n".encode(encoding := options.encoding or _encoding(head)):
            text = path.read_bytes().decode(encoding, "replace")  # lines cannot be cut as bytes
        else:
            return _from_text(lambda: path.open("rb"), encoding, str(path), asked, notes)
        return _from_text(partial(io.BytesIO, text.encode()), "utf_8", str(path), asked, notes)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except _DAMAGED as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _encoding(head: bytes) -> str:
    whole = head.rstrip(bytes(range(128, 256))) if len(head) == _HEAD else head  # no cut character
    fitting = charset_normalizer.from_bytes(whole, cp_isolation=_ENCODINGS, threshold=10)
    names = [name for match in fitting for name in match.could_be_from_charset]
    return min(names, key=_ENCODINGS.index, default="utf_8")


def _from_text(
    opened: Callable[[], BinaryIO],
    encoding: str,
    source: str,
    asked: Sequence[str],
    notes: list[str],
) -> Table:
    with io.TextIOWrapper(opened(), encoding, "replace", "") as file:
        head = "".join(file.readline(_HEAD) for _ in range(SAMPLE_ROWS))
    if head.count("\0") > len(head) / 3:
        raise InputError(f"{source} is not text, or needs {option('encoding')}, such as utf-16-le")
    layout = find_layout(head.lstrip("\ufeff"), asked, source)
    if layout.skipped:
        notes.append(f"skipped {on_lines(layout.skipped)} above the table")
    return Table(
        source=source,
        headers=layout.headers,
        units=layout.units,
        sample=layout.sample,
        load=partial(read_columns, opened, encoding, layout, source, notes),
    )


def _worksheet(path: Path, name: str | None, notes: list[str]) -> str:
    """The log's sheet as text, so that its title, unit row and status words are found as ever."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require_within(size, MOST_BYTES // 4, "bytes once unpacked", str(path))
    with path.open("rb") as file:
        book = python_calamine.CalamineWorkbook.from_filelike(file)
    require_known([name] if name else [], book.sheet_names, "sheet")
    sheets = [
        book.get_sheet_by_name(each, load_merged_cells=False)
        for each in ([name] if name else book.sheet_names)
    ]
    sheet, *others = sorted(sheets, key=lambda each: -each.height)
    if others := [other for other in others if other.height]:
        if 2 * others[0].height > sheet.height:
            listed = some((each.name for each in sheets), 12)
            raise InputError(f"{path} has the sheets {listed}: choose with {option('sheet')}")
        notes.append(f"read the longest sheet, {sheet.name!r}; {option('sheet')} chooses another")
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(sheet.to_python(skip_empty_area=False))
    return text.getvalue()


def _from_frame(frame: pd.DataFrame, source: str) -> Table:
    index = frame.index
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) or any(index.names):
        names = [name or "timestamp" for name in index.names]
        frame = frame.reset_index(names=names, drop=set(names) <= set(frame.columns))
    if frame.empty:
        raise InputError(f"{source} has no rows of times and readings")

    def column(i: int, rows: int | None = None) -> pa.ChunkedArray:
        cells = frame.iloc[:rows, i]
        if cells.dtype.kind == "m":
            cells = cells.dt.total_seconds()
        if cells.dtype.kind not in "biufM":
            return pa.chunked_array(pa.array(cells.astype("string")).cast(pa.string()))
        return pa.chunked_array(pa.array(cells, from_pandas=True))

    def load(texts: Collection[int], numbers: Collection[int], comma: bool) -> Loaded:
        if times := [frame.columns[i] for i in numbers if frame.dtypes.iloc[i].kind == "M"]:
            raise InputError(f"cannot read {times[0]!r} as numbers: it holds times")
        return Loaded(
            texts={i: column(i) for i in texts},
            numbers={i: Cells.of(column(i), comma) for i in numbers},
            lines=np.arange(1, len(frame) + 1),
        )

    columns = range(frame.shape[1])
    return Table(
        source=source,
        headers=[str(name).strip() for name in frame.columns],
        units=[frame.attrs.get("units", {}).get(name, "") for name in frame.columns],
        sample=[
            column(i, SAMPLE_ROWS).cast(pa.string()).fill_null("").to_pylist() for i in columns
        ],
        load=load,
    )
