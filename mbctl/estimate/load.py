"""`load`: any file that mbctl writes."""

from typing import Any

from mbctl.estimate.prn.reconstructor import Reconstructor
from mbctl.files import PathLike
from mbctl.models import storage
from mbctl.models.furnace import furnace
from mbctl.models.model import Model


def load(path: PathLike) -> Any:
    """Read a `Model` or a `Reconstructor`. `load("furnace")` is the furnace's physical twin."""
    if path == "furnace":
        return furnace()
    kinds: dict[str, Any] = {"model": Model, "reconstructor": Reconstructor}
    content = storage.read_document(path, kinds)
    storage.check(content.model if isinstance(content, Reconstructor) else content, path)
    return content
