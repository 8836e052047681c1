"""Reading a log from plain CSV files or DataFrames."""

import os
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mbctl.arrays import Floats
from mbctl.errors import InputError, require_known
from mbctl.files import PathLike
from mbctl.logs.log import Episode, Log
from mbctl.logs.signals import Signals

Source = PathLike | pd.DataFrame


def read_log(
    source: Source | Sequence[Source],
    *,
    inputs: Sequence[str] = (),
    disturbances: Sequence[str] = (),
    outputs: Sequence[str] = (),
    time: str | None = None,
    missing_outputs_ok: bool = False,
) -> Log:
    """Read the named columns. Each file, and each value of an `episode` column, is an episode.

    `time` names the column of seconds where it is not evident. An empty cell is a missing reading.
    """
    roles = {"inputs": inputs, "disturbances": disturbances, "outputs": outputs}
    names = {role: (v,) if isinstance(v, str) else tuple(v) for role, v in roles.items()}
    signals = Signals(
        inputs=names["inputs"], disturbances=names["disturbances"], outputs=names["outputs"]
    )
    episodes = []
    for each in [source] if isinstance(source, str | os.PathLike | pd.DataFrame) else source:
        frame = each if isinstance(each, pd.DataFrame) else _read_csv(each)
        if missing_outputs_ok:
            frame = frame.assign(**{name: np.nan for name in signals.outputs if name not in frame})
        episodes += _episodes(frame, signals, time)
    return Log(signals=signals, episodes=tuple(episodes))


def _read_csv(path: PathLike) -> pd.DataFrame:
    try:
        return pd.read_csv(path, index_col=False)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"cannot read {path} as CSV: {error}") from error


def _episodes(frame: pd.DataFrame, signals: Signals, time: str | None) -> list[Episode]:
    columns = [str(column) for column in frame.columns]
    if time is None:
        evident = [name for name in columns if name.lower() in ("time", "time_s", "t")]
        if len(evident) != 1:
            raise InputError("the time column is not evident: name it with time= (--time)")
        (time,) = evident
    require_known((time, *signals.names), columns, "column")
    values = np.column_stack([_numbers(frame, name) for name in (time, *signals.names)])
    labels = frame["episode"] if "episode" in frame else pd.Series(0, index=frame.index)
    episodes = []
    for label, rows in frame.groupby(labels.to_numpy(), sort=False, dropna=False).indices.items():
        seconds, drivers, outputs = np.hsplit(values[rows], [1, 1 + len(signals.drivers)])
        episodes.append(
            Episode(time=seconds[:, 0], drivers=drivers, outputs=outputs, label=str(label))
        )
    return episodes


def _numbers(frame: pd.DataFrame, name: str) -> Floats:
    try:
        return frame[name].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"column {name!r} holds more than numbers: {error}") from error
