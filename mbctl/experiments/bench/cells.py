"""A study as independent cells, each kept on disk, so that an interrupted study resumes."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from mbctl.files import make_folder, replacing
from mbctl.identify.workers import as_finished
from mbctl.progress import Progress

Cell = Callable[[], Any]
"""Returns what JSON can hold."""


def run_cells(
    cells: Mapping[str, Cell], folder: Path, *, jobs: int, progress: Progress
) -> dict[str, Any]:
    """Each cell's result. A name must say all that its result depends on: it names the file."""
    make_folder(folder)
    paths = {name: folder / f"{name}.json" for name in cells}
    missing = [name for name in cells if not paths[name].exists()]
    done = len(cells) - len(missing)
    progress("measuring", done / len(cells))
    for name, result in as_finished([partial(_named, name, cells[name]) for name in missing], jobs):
        with replacing(paths[name]) as scratch:
            scratch.write_text(json.dumps(result))
        done += 1
        progress(f"finished {name}", done / len(cells))
    return {name: json.loads(path.read_text()) for name, path in paths.items()}


def _named(name: str, cell: Cell) -> tuple[str, Any]:
    return name, cell()
