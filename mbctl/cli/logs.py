"""`mbctl inspect`, and the options that every command takes to read a log."""

import dataclasses
import functools
import shlex
from collections.abc import Callable, Sequence
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

import mbctl
from mbctl.cli import common
from mbctl.logs.notes import counted, duration
from mbctl.logs.options import ReadOptions
from mbctl.logs.survey import Survey, as_table, moment, survey

_SUGGESTED = 4  # signals of each role


def reads_logs(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of `ReadOptions`. Those set reach its `**reading`."""
    own = signature(command)
    fixed = [each for each in own.parameters.values() if each.kind != each.VAR_KEYWORD]
    added = [_parameter(field) for field in dataclasses.fields(ReadOptions)]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        unset = {each.name for each in added if not given[each.name]}
        command(**{name: value for name, value in given.items() if name not in unset})

    run.__signature__ = own.replace(parameters=[*fixed, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*fixed, *added)}
    return run


def _parameter(field: dataclasses.Field[Any]) -> Parameter:
    kind: Any = field.type
    if get_origin(kind) is Sequence:
        kind = list[get_args(kind)[0]] | None  # type: ignore[misc]
    return Parameter(
        field.name,
        Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind, typer.Option(_flag(field.name), help=field.metadata["help"])],
    )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@reads_logs
def inspect(
    logs: common.Logs,
    inputs: Annotated[
        list[str] | None, typer.Option(help="With no names, all roles are guessed.")
    ] = None,
    disturbances: Annotated[
        list[str] | None, typer.Option(help="What is measured but not chosen.")
    ] = None,
    outputs: Annotated[list[str] | None, typer.Option(help="What a model should predict.")] = None,
    report: common.Report = Path("mbctl-inspect.html"),
    as_json: common.Json = False,
    **reading: Any,
) -> None:
    """Show each signal's unit, range, sampling, gaps and suspect stretches, and plot it."""
    common.spare_inputs(report, *logs)
    log = mbctl.read_log(
        logs,
        inputs=common.names(inputs),
        disturbances=common.names(disturbances),
        outputs=common.names(outputs),
        **reading,
    )
    surveys, guessed = survey(log), not (inputs or disturbances or outputs)
    command = _fit_command(logs, surveys, reading, guessed)
    summary = _summary(log) + (" The roles are guesses: check them." if guessed else "")
    table = as_table(surveys)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    text = "\n".join([summary, "", *lines, "", f"Plots: {report}", f"Next: {command}"])
    if report:
        from mbctl.reports.inspection import write_inspection

        write_inspection(report, log, surveys, summary, command)
    data = {"rows": len(log), "episodes": len(log.episodes), "signals": surveys}
    common.show(text, data | {"notes": log.notes, "next": command}, as_json)


def _summary(log: "mbctl.Log") -> str:
    first, last = log.episodes[0], log.episodes[-1]
    step = f", {duration(log.dt)} apart," if len(log) > len(log.episodes) else ""
    return (
        f"{counted(len(log), 'row')}{step} in {counted(len(log.episodes), 'episode')}, "
        f"from {moment(first, first.time[0])} to {moment(last, last.time[-1])}."
    )


def _fit_command(
    logs: list[Path], surveys: list[Survey], reading: dict[str, Any], guessed: bool
) -> str:
    words = ["mbctl", "fit", *map(str, logs)]
    for role in ("input", "disturbance", "output"):
        names = [each.name for each in surveys if each.role == role and each.low < each.high]
        if names and not (guessed and role == "disturbance"):
            words += [f"--{role}s", common.listed(names[:_SUGGESTED] if guessed else names)]
    if "--outputs" not in words:
        return "no output moves, so there is nothing to fit"
    for name, value in reading.items():
        for each in value if isinstance(value, list) else [value]:
            words += [_flag(name)] if each is True else [_flag(name), str(each)]
    return shlex.join([*words, "-o", "model.mbctl"])
