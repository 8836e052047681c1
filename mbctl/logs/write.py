"""Writing a log as plain CSV."""

import csv
from pathlib import Path

from mbctl.errors import InputError
from mbctl.files import PathLike, replacing
from mbctl.logs.log import Log
from mbctl.logs.names import escaped


def write_log(log: Log, path: PathLike) -> None:
    """Write `log.to_frame(clock=True)` as CSV. A failure leaves an existing file untouched."""
    if (suffix := Path(path).suffix.lower()) in (".xlsx", ".xls", ".ods", ".parquet"):
        raise InputError(f"logs are written as CSV, so {path} cannot end in {suffix}")
    frame = log.to_frame(clock=True)
    for name in log.signals.levels.keys() & set(frame):
        frame[name] = frame[name].astype("Int64")
    if "episode" in frame and frame["episode"].dtype.kind not in "iu":
        frame["episode"] = frame["episode"].astype(str).map(escaped)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        names = [escaped(str(name)) for name in frame]
        # A spreadsheet that splits at semicolons or tabs must not find a formula inside a name.
        plain = not set("".join(names)) & set(";\t\r")
        rows = csv.writer(
            file, quoting=csv.QUOTE_MINIMAL if plain else csv.QUOTE_ALL, lineterminator="\n"
        )
        rows.writerow(names)
        frame.to_csv(file, index=False, header=False, lineterminator="\n")
