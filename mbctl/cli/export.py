"""`mbctl export`."""

from pathlib import Path
from typing import Annotated

import typer

import mbctl
from mbctl.cli import common


def export(
    model: common.ModelArgument,
    c: Annotated[Path, typer.Option("--c", metavar="DIR", help="Folder for NAME.h and NAME.c.")],
    name: Annotated[
        str | None, typer.Option(help="Of the files and functions. [default: the model file's]")
    ] = None,
    dt: Annotated[float | None, typer.Option(help="Seconds a step. [default: the model's]")] = None,
    as_json: common.Json = False,
) -> None:
    """Write a model's step, outputs and Jacobians as C that depends on nothing."""
    header, source = mbctl.load(model).to_c(c, name=name or Path(model).stem, dt=dt)
    common.show(f"{header}\n{source}", {"header": str(header), "source": str(source)}, as_json)
