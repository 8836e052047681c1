"""`mbctl bench control`."""

from pathlib import Path
from typing import Annotated

import typer

from mbctl.cli import common


def control(
    output: common.StudyFolder = Path("mbctl-bench/control"),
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
    jobs: common.Jobs = -1,
    as_json: common.Json = False,
) -> None:
    """Run the shipped specs beside PI and MPC on the true equations. Run it again to resume."""
    from mbctl.experiments.bench.control import run_study
    from mbctl.experiments.bench.control_report import as_text, write_report

    with common.progress_bar() as progress:
        chosen = common.names(tasks), common.names(controllers)
        rows = run_study(
            *chosen, output, episodes=episodes, seed=seed, jobs=jobs, progress=progress
        )
    write_report(page := output / "report.html", rows)
    common.show(f"{as_text(rows)}\n\nThe figures are in {page}", rows, as_json)
