"""`mbctl bench fe-node`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from mbctl.cli import common


def fe_node(
    output: common.StudyFolder = Path("mbctl-bench/fe-node"),
    quick: common.Quick = False,
    tasks: Annotated[str, typer.Option(help="Of example1,example2,pendulum,acrobot.")] = "",
    sizes: Annotated[str, typer.Option(help="Training sequences. [default: 40,60,120,200]")] = "",
    degrees: Annotated[str, typer.Option(help="Of the published method. [default: 1,2,3,4]")] = "",
    seed: common.Seed = 0,
    jobs: common.Jobs = -1,
    dask: common.Dask = None,
    as_json: common.Json = False,
) -> None:
    """Rebuild the Fe-NODE paper's table 1 and figures 3 and 4. Run it again to resume."""
    from mbctl.experiments.bench.fe_node import QUICK, Study, run_study
    from mbctl.experiments.bench.fe_node_report import as_text, write_report
    from mbctl.identify.workers import cluster

    chosen: dict[str, Any] = {
        "tasks": common.names(tasks),
        "sizes": sizes and common.whole_numbers(sizes, "--sizes"),
        "degrees": degrees and common.whole_numbers(degrees, "--degrees"),
    }
    given: dict[str, Any] = {name: tuple(values) for name, values in chosen.items() if values}
    study = replace(QUICK if quick else Study(), seed=seed, **given)
    with cluster(dask), common.progress_bar() as progress:
        results = run_study(study, output, jobs=jobs, progress=progress)
    write_report(page := output / "report.html", study, results)
    data = {"study": study, "results": results}
    common.show(f"{as_text(results)}\n\nThe figures are in {page}", data, as_json)
