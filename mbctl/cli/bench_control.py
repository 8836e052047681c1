"""`mbctl bench control`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from mbctl.cli import common


def control(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Folder for the finished runs.")
    ] = Path("mbctl-bench/control"),
    tasks: Annotated[
        str, typer.Option(help="Of furnace,pendulum,acrobot,cartpole,mountaincar.")
    ] = "",
    controllers: Annotated[
        str, typer.Option(help="Rows of the tables, such as default,casadi.")
    ] = "",
    episodes: Annotated[
        int | None, typer.Option(help="[default: 10 on the furnace, else 20]")
    ] = None,
    seed: Annotated[int, typer.Option(help="Of the training data.")] = 0,
    jobs: Annotated[int, typer.Option(help="Runs at once; -1 is every core.")] = -1,
    as_json: common.Json = False,
) -> None:
    """Run the shipped specs beside PI and MPC on the true equations. Run it again to resume."""
    import pandas as pd

    from mbctl.experiments.bench.control import run_study

    with common.progress_bar() as progress:
        chosen = common.names(tasks), common.names(controllers)
        rows = run_study(
            *chosen, output, episodes=episodes, seed=seed, jobs=jobs, progress=progress
        )
    tables = (
        pd.DataFrame(each).to_string(index=False, float_format=lambda value: f"{value:.5g}")
        for _, each in groupby(rows, lambda row: row["task"])
    )
    common.show("\n\n".join(tables), rows, as_json)
