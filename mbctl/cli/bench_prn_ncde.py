"""`mbctl bench prn-ncde`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from mbctl.cli import common


def prn_ncde(
    output: common.StudyFolder = Path("mbctl-bench/prn-ncde"),
    quick: common.Quick = False,
    methods: Annotated[str, typer.Option(help="Such as smoother,prn-ncde. [default: all]")] = "",
    iterations: Annotated[int | None, typer.Option(help="Of each training. [default: 200]")] = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = -1,
    dask: common.Dask = None,
    as_json: common.Json = False,
) -> None:
    """Rebuild the PRN-NCDE paper's tables 4 and 5 and figures 3 to 6. Run it again to resume."""
    from mbctl.experiments.bench.prn_ncde import QUICK, Study
    from mbctl.experiments.bench.prn_ncde_report import as_text, write_report
    from mbctl.identify.workers import cluster

    study = replace(QUICK if quick else Study(), seed=seed)
    if iterations is not None:
        study = replace(study, iterations=iterations)
    with cluster(dask), common.progress_bar() as progress:
        results = study.run(output, methods=common.names(methods), jobs=jobs, progress=progress)
    write_report(page := output / "report.html", study, results)
    rows = [
        dict(zip(("twin", "case", "method"), key, strict=True))
        | {name: value for name, value in result.items() if name != "first"}
        for key, result in results.items()
    ]
    text = f"{as_text(results)}\n\nThe figures are in {page}"
    common.show(text, {"study": study, "results": rows}, as_json)
