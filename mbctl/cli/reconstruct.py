"""`mbctl reconstruct`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import mbctl
from mbctl.cli import common
from mbctl.cli.reading import read_for, reads_logs
from mbctl.errors import InputError


@reads_logs
def reconstruct(
    logs: common.Logs,
    model: Annotated[str, typer.Option(help="A model or reconstructor file, or `furnace`.")],
    output: common.Output,
    dt: Annotated[
        float | None, typer.Option(help="Seconds between rows. [default: the model's]")
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            help="smoother or prn-ncde, which trains on the log unless --model is a reconstructor."
        ),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(help="File for the reconstructor that is trained.", callback=common.writable),
    ] = None,
    report: common.Report = None,
    seed: common.Seed = 0,
    device: Annotated[str, typer.Option(help="Where torch runs PRN-NCDE.")] = "cpu",
    as_json: common.Json = False,
    **reading: Any,
) -> None:
    """Turn sparse, noisy readings into regular rows, with 95 % bands."""
    common.spare_inputs(output, model, *logs)
    common.spare_inputs(save, output, model, *logs)
    common.spare_inputs(report, save, output, model, *logs)
    loaded = mbctl.load(model)
    is_model = isinstance(loaded, mbctl.Model)
    if save and not (is_model and method not in (None, "smoother")):
        raise InputError("--save keeps a newly trained network: give a model and --method prn-ncde")
    readings = read_for(loaded if is_model else loaded.model, logs, **reading)
    with common.progress_bar() as progress:
        result = mbctl.reconstruct(
            readings, loaded, dt=dt, method=method, seed=seed, device=device, progress=progress
        )
    mbctl.write_log(result.with_bands(), output)
    if save and result.reconstructor:
        result.reconstructor.save(save)
    if report:
        from mbctl.reports.reconstruction import write_reconstruction

        write_reconstruction(report, result, readings)
    data = {"rows": len(result), "noise": result.noise, "outliers": result.outliers}
    common.show(result.summary, data, as_json)
