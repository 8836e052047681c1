"""Commands on logs and models."""

from pathlib import Path
from typing import Annotated

import typer

import mbctl
from mbctl.cli import common

Solver = Annotated[str, typer.Option(help="The model's own rk4, or the adaptive dopri5 or dopri8.")]


def fit(
    logs: Annotated[list[Path], typer.Argument(help="One or more logs of the same signals.")],
    outputs: Annotated[str, typer.Option(help="What the model predicts, separated by commas.")],
    output: common.Output,
    inputs: Annotated[str, typer.Option(help="What a controller may choose.")] = "",
    disturbances: Annotated[str, typer.Option(help="What is measured but not chosen.")] = "",
    time: common.Time = None,
    seed: common.Seed = 0,
    degree: Annotated[int | None, typer.Option(help="Of the polynomial features.")] = None,
    hidden: Annotated[str | None, typer.Option(help="Units in each layer: 16, or 64,64.")] = None,
    states: Annotated[int | None, typer.Option(help="In all, outputs included.")] = None,
    method: Annotated[
        str, typer.Option(help="Or `adam`: the Fe-NODE paper's training, and for large models.")
    ] = "levenberg-marquardt",
    epochs: Annotated[int | None, typer.Option(help="For adam. [default: 100]")] = None,
    loss: Annotated[str | None, typer.Option(help="For adam: absolute or squared.")] = None,
    device: Annotated[str | None, typer.Option(help="For adam: a torch device.")] = None,
    jobs: Annotated[int, typer.Option(help="Processes for the search; -1 is every core.")] = -1,
    dask: common.Dask = None,
    as_json: common.Json = False,
) -> None:
    """Learn a model from logs. What is not given is chosen on held-out data."""
    from mbctl.identify.workers import cluster

    common.spare_inputs(output, *logs)
    layers = None if hidden is None else common.whole_numbers(hidden, "--hidden")
    log = mbctl.read_log(
        logs,
        inputs=common.names(inputs),
        disturbances=common.names(disturbances),
        outputs=common.names(outputs),
        time=time,
    )
    with cluster(dask), common.progress_bar() as progress:
        model = mbctl.fit(
            log,
            seed=seed,
            degree=degree,
            hidden=0 if layers == [0] else layers,
            states=states,
            method=method,
            epochs=epochs,
            loss=loss,
            device=device,
            jobs=jobs,
            progress=progress,
        )
    model.save(output)
    common.show(model.report, model.report, as_json)


def simulate(
    model: common.ModelArgument,
    log: Path,
    output: common.Output,
    warmup: common.Warmup = None,
    solver: Solver = "rk4",
    time: common.Time = None,
) -> None:
    """Run a model freely on a log's inputs, and write a row for each of its rows."""
    common.spare_inputs(output, model, log)
    loaded = mbctl.load(model)
    predicted = loaded.simulate(read_for(loaded, log, time), warmup=warmup, solver=solver)
    mbctl.write_log(predicted, output)


def evaluate(
    model: common.ModelArgument,
    log: Path,
    warmup: common.Warmup = None,
    horizon: Annotated[
        int | None, typer.Option(help="Start a new run after this many rows.")
    ] = None,
    solver: Solver = "rk4",
    time: common.Time = None,
    report: common.Report = None,
    as_json: common.Json = False,
) -> None:
    """Score a model's free run on a log."""
    common.spare_inputs(report, model, log)
    loaded = mbctl.load(model)
    read = read_for(loaded, log, time)
    scores = mbctl.evaluate(loaded, read, warmup=warmup, horizon=horizon, solver=solver)
    if report:
        from mbctl.reports.evaluation import write_evaluation

        write_evaluation(report, loaded, read, scores, warmup, solver)
    common.show(scores, scores.to_dict() if as_json else None, as_json)


def read_for(model: "mbctl.Model", path: Path, time: str | None) -> "mbctl.Log":
    """Read a log under the model's roles. It may lack outputs."""
    signals = model.signals
    return mbctl.read_log(
        path,
        inputs=signals.inputs,
        disturbances=signals.disturbances,
        outputs=signals.outputs,
        time=time,
        missing_outputs_ok=True,
    )
