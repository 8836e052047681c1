"""A DataFrame as a `Table`."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from mbctl.errors import InputError
from mbctl.logs.tables.cells import Cells
from mbctl.logs.tables.table import SAMPLE_ROWS, Loaded, Table


def frame_table(frame: pd.DataFrame, source: str) -> Table:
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
