"""Options and output that several commands share."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from mbctl.errors import InputError
from mbctl.progress import Progress

Value = TypeVar("Value")


def writable(path: Path | None) -> Path | None:
    """Refuse before the work, not after it."""
    if path and (path.is_dir() or not path.resolve().parent.is_dir()):
        reason = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise InputError(f"cannot write {path}: {reason}")
    return path


ModelArgument = Annotated[str, typer.Argument(help="A model file, or `furnace` for the twin.")]
Logs = Annotated[list[Path], typer.Argument(help="Experiments, or a file for each tag.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="File to write.", callback=writable)]
Report = Annotated[Path | None, typer.Option(help="HTML page to write.", callback=writable)]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Quick = Annotated[bool, typer.Option("--quick", help="A small study, to check it runs.")]
Jobs = Annotated[int, typer.Option(help="Processes at once; -1 is every core.")]
StudyFolder = Annotated[
    Path, typer.Option("--output", "-o", help="Folder for report.html and the finished runs.")
]
Dask = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler.")
]
Warmup = Annotated[
    int | None,
    typer.Option(help="Rows of each episode that set the state. [default: 50, or 1 if measured]"),
]


def names(listed: str | list[str] | None) -> list[str]:
    """Separated by commas, or by repeating the option. Double quotes keep a comma in a name."""
    line = listed if isinstance(listed, str) else ",".join(listed or ())
    cells = next(csv.reader([line.replace("\n", " ")], skipinitialspace=True), [])
    return [name.strip() for name in cells if name.strip()]


def listed(names: Sequence[str]) -> str:
    """What `names` reads."""
    text = io.StringIO()
    csv.writer(text).writerow(names)
    return text.getvalue().strip()


def by_name(
    listed: str | list[str] | None, option: str, what: str, convert: Callable[[str], Value]
) -> dict[str, Value]:
    """From NAME=VALUE pairs, listed as names are."""
    values = {}
    for pair in names(listed):
        try:
            name, value = pair.rsplit("=", 1)
            values[name.strip()] = convert(value.strip())
        except ValueError:
            raise InputError(f"{option} takes NAME={what},..., not {pair!r}") from None
    return values


def whole_numbers(listed: str, option: str) -> list[int]:
    try:
        return [int(number) for number in listed.split(",")]
    except ValueError:
        raise InputError(f"{option} takes whole numbers and commas, not {listed!r}") from None


def spare_inputs(output: Path | None, *inputs: Path | str | None) -> None:
    if output and any(output.resolve() == Path(each).resolve() for each in inputs if each):
        raise InputError(f"{output} is named twice in this command, and would be overwritten")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on standard error, if that is a terminal."""
    from rich import console, progress

    terminal = console.Console(stderr=True)
    columns = "{task.description}", progress.BarColumn(), progress.TimeElapsedColumn()
    with progress.Progress(
        *columns, console=terminal, transient=True, disable=not terminal.is_terminal
    ) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)


def show(text: object, data: Any, as_json: bool) -> None:
    """Print the result. In JSON, a number that is not finite is null."""
    import msgspec

    typer.echo(msgspec.json.encode(data) if as_json else str(text))
