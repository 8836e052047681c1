"""Writing a log as plain CSV."""

from mbctl.files import PathLike, replacing
from mbctl.logs.log import Log


def write_log(log: Log, path: PathLike) -> None:
    """Write `log.to_frame()` as CSV. A failure leaves an existing file untouched."""
    frame = log.to_frame()
    for name in log.signals.levels.keys() & set(frame):
        frame[name] = frame[name].astype("Int64")
    with replacing(path) as scratch:
        frame.to_csv(scratch, index=False)
