"""Writing a log as plain CSV."""

import csv
import io
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from mbctl.errors import InputError
from mbctl.files import PathLike, replacing
from mbctl.logs.log import Log, require_log
from mbctl.logs.names import escaped


def write_log(log: Log, path: PathLike) -> None:
    """Write `log.to_frame(clock=True)` as CSV. A failure leaves an existing file untouched."""
    require_log(log)
    if (suffix := Path(path).suffix.lower()) in (".xlsx", ".xls", ".ods", ".parquet"):
        raise InputError(f"logs are written as CSV, so {path} cannot end in {suffix}")
    frame, quoting = log.to_frame(clock=True), "none"
    if "episode" in frame and frame["episode"].dtype.kind not in "iu":
        frame["episode"], quoting = frame["episode"].astype(str).map(escaped), "needed"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(_header([escaped(str(name)) for name in frame]).encode())
        pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), file, options)


def _header(names: list[str]) -> str:
    """A spreadsheet that splits at semicolons or tabs must not find a formula inside a name."""
    plain, line = not set("".join(names)) & set(";\t\r"), io.StringIO()
    rows = csv.writer(
        line, quoting=csv.QUOTE_MINIMAL if plain else csv.QUOTE_ALL, lineterminator="\n"
    )
    rows.writerow(names)
    return line.getvalue()
