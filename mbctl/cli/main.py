"""The list of commands, and how a mistake ends."""

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from mbctl.cli import (
    bench_control,
    bench_fe_node,
    bench_prn_ncde,
    control,
    export,
    identify,
    logs,
    reconstruct,
)
from mbctl.errors import InputError
from mbctl.logs.notes import LogWarning
from mbctl.version import VERSION

app = typer.Typer(
    help="Learn a plant's dynamics from its log, and control it with MPC.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"mbctl {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


for command in (
    control.demo,
    control.collect,
    logs.inspect,
    identify.fit,
    identify.report,
    identify.simulate,
    identify.evaluate,
    reconstruct.reconstruct,
    control.control,
    control.learn,
    export.export,
):
    app.command()(command)

bench = typer.Typer(help="Rerun a published study.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(bench, name="bench")
bench.command("control")(bench_control.control)
bench.command("fe-node")(bench_fe_node.fe_node)
bench.command("prn-ncde")(bench_prn_ncde.prn_ncde)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with warnings.catch_warnings(action="default", category=LogWarning):
            warnings.showwarning = lambda message, *_, **__: typer.echo(
                f"mbctl: {message}", err=True
            )
            app(arguments, prog_name="mbctl")
    except InputError as error:
        typer.echo(f"mbctl: {' '.join(str(error).split())}", err=True)
        sys.exit(2)
