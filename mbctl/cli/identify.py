"""Commands that fit a model, and test it on logs."""

from typing import Annotated, Any

import typer

import mbctl
from mbctl.cli import common
from mbctl.cli.reading import Disturbances, Inputs, read_for, read_named, reads_logs
from mbctl.errors import InputError

Solver = Annotated[str, typer.Option(help="The model's own rk4, or the adaptive dopri5 or dopri8.")]


@reads_logs
def fit(
    logs: common.Logs,
    outputs: Annotated[
        list[str], typer.Option(help="What the model predicts, separated by commas.")
    ],
    output: common.Output,
    inputs: Inputs = None,
    disturbances: Disturbances = None,
    seed: common.Seed = 0,
    degree: Annotated[int | None, typer.Option(help="Of the polynomial features.")] = None,
    hidden: Annotated[str | None, typer.Option(help="Units in each layer: 16, or 64,64.")] = None,
    states: Annotated[int | None, typer.Option(help="In all, outputs included.")] = None,
    dead_time: Annotated[
        str | None, typer.Option(help="Seconds by signal, as in air=7.3,coal=0; or `none`.")
    ] = None,
    feedthrough: Annotated[bool | None, typer.Option(help="Outputs answer inputs at once.")] = None,
    between_samples: Annotated[str | None, typer.Option(help="Inputs are held or linear.")] = None,
    regularisation: Annotated[float | None, typer.Option(help="Of nonlinear terms.")] = None,
    members: Annotated[int | None, typer.Option(help="Of the ensemble; 1 for none.")] = None,
    tolerance: Annotated[float | None, typer.Option(help="A held-out RMSE to stop at.")] = None,
    known: Annotated[
        list[str] | None,
        typer.Option(help="One path, as in steam,xD,sign=-1,dead_time=180. Repeat it for more."),
    ] = None,
    integrating: Annotated[
        list[str] | None, typer.Option(help="Outputs that are known to integrate.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A physical model (or `furnace`) to fit instead.")
    ] = None,
    estimate: Annotated[str | None, typer.Option(help="Its parameters. [default: all]")] = None,
    method: Annotated[
        str, typer.Option(help="Or `adam`: the Fe-NODE paper's training, and for large models.")
    ] = "levenberg-marquardt",
    epochs: Annotated[int | None, typer.Option(help="For adam. [default: 100]")] = None,
    loss: Annotated[str | None, typer.Option(help="For adam: absolute or squared.")] = None,
    device: Annotated[str | None, typer.Option(help="For adam: a torch device.")] = None,
    jobs: common.Jobs = -1,
    dask: common.Dask = None,
    report: common.Report = None,
    as_json: common.Json = False,
    **reading: Any,
) -> None:
    """Learn a model from logs. What is not given is chosen from the logs."""
    from mbctl.identify.workers import cluster

    common.spare_inputs(output, model, *logs)
    common.spare_inputs(report, output, model, *logs)
    delays = None
    if dead_time is not None:
        pairs = "" if dead_time.strip() == "none" else dead_time
        delays = common.by_name(pairs, "--dead-time", "SECONDS", float)
    facts = dict(map(_known_path, known or ()))
    physical = mbctl.load(model) if model else None
    layers = None if hidden is None else common.whole_numbers(hidden, "--hidden")
    log = read_named(logs, inputs, disturbances, outputs, **reading)
    with cluster(dask), common.progress_bar() as progress:
        fitted = mbctl.fit(
            log,
            physical,
            seed=seed,
            degree=degree,
            hidden=0 if layers == [0] else layers,
            states=states,
            dead_time=delays,
            feedthrough=feedthrough,
            between_samples=between_samples,
            regularisation=regularisation,
            members=members,
            tolerance=tolerance,
            known=facts,
            integrating=common.names(integrating),
            estimate=None if estimate is None else common.names(estimate),
            method=method,
            epochs=epochs,
            loss=loss,
            device=device,
            jobs=jobs,
            progress=progress,
        )
    fitted.save(output)
    if report:
        fitted.report.to_html(report)
    common.show(fitted.report, fitted.report, as_json)


def _known_path(line: str) -> tuple[tuple[str, str], dict[str, Any]]:
    """From INPUT,OUTPUT,FACT=NUMBER,... Two lags have a space between them."""
    if len(cells := common.names(line)) < 3:
        raise InputError(f"--known takes INPUT,OUTPUT,FACT=NUMBER,..., not {line!r}")
    driver, output, *pairs = cells
    facts = common.by_name(pairs, "--known", "NUMBER", lambda text: list(map(float, text.split())))
    plain = {k: v[0] if len(v) == 1 and k != "lags" else v for k, v in facts.items()}
    return (driver, output), plain


def report(
    model: common.ModelArgument, report: common.Report = None, as_json: common.Json = False
) -> None:
    """Show what the fit found: can one control with this model?"""
    common.spare_inputs(report, model)
    found = mbctl.load(model).report
    if report:
        found.to_html(report)
    common.show(found, found, as_json)


@reads_logs
def simulate(
    model: common.ModelArgument,
    logs: common.Logs,
    output: common.Output,
    warmup: common.Warmup = None,
    solver: Solver = "rk4",
    **reading: Any,
) -> None:
    """Run a model freely on a log's inputs, and write a row for each of its rows."""
    common.spare_inputs(output, model, *logs)
    loaded = mbctl.load(model)
    predicted = loaded.simulate(read_for(loaded, logs, **reading), warmup=warmup, solver=solver)
    mbctl.write_log(predicted, output)


@reads_logs
def evaluate(
    model: common.ModelArgument,
    logs: common.Logs,
    warmup: common.Warmup = None,
    horizon: Annotated[
        int | None, typer.Option(help="Start a new run after this many rows.")
    ] = None,
    solver: Solver = "rk4",
    report: common.Report = None,
    as_json: common.Json = False,
    **reading: Any,
) -> None:
    """Score a model's free run on a log."""
    common.spare_inputs(report, model, *logs)
    loaded = mbctl.load(model)
    read = read_for(loaded, logs, **reading)
    scores = mbctl.evaluate(loaded, read, warmup=warmup, horizon=horizon, solver=solver)
    if report:
        from mbctl.reports.evaluation import write_evaluation

        write_evaluation(report, loaded, read, scores, warmup, solver)
    common.show(scores, scores.to_dict() if as_json else None, as_json)
