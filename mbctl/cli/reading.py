"""What every command that reads a log shares: its options, and the `fit` command to try next."""

import dataclasses
import functools
import shlex
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

import mbctl
from mbctl.cli import common
from mbctl.logs.options import ReadOptions, flag

Inputs = Annotated[list[str] | None, typer.Option(help="What a controller may choose.")]
Disturbances = Annotated[list[str] | None, typer.Option(help="What is measured but not chosen.")]


def reads_logs(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of `ReadOptions`. Those set reach its `**reading`."""
    own = signature(command)
    fixed = [each for each in own.parameters.values() if each.kind != each.VAR_KEYWORD]
    added = [_parameter(field) for field in dataclasses.fields(ReadOptions)]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        given["units"] = common.by_name(given["units"], "--units", "UNIT", str)
        unset = {each.name for each in added if not given[each.name]}
        command(**{name: value for name, value in given.items() if name not in unset})

    run.__signature__ = own.replace(parameters=[*fixed, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*fixed, *added)}
    return run


def _parameter(field: dataclasses.Field[Any]) -> Parameter:
    kind: Any = field.type
    if get_origin(kind) is Sequence:
        kind = list[get_args(kind)[0]] | None  # type: ignore[misc]
    elif get_origin(kind) is Mapping:
        kind = list[str] | None
    option = typer.Option(flag(field.name), help=field.metadata["help"])
    default = False if kind is bool else None
    return Parameter(
        field.name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )


def read_named(
    logs: list[Path],
    inputs: list[str] | None,
    disturbances: list[str] | None,
    outputs: list[str] | None,
    **reading: Any,
) -> "mbctl.Log":
    """Read a log under the roles as they were typed."""
    return mbctl.read_log(
        logs,
        inputs=common.names(inputs),
        disturbances=common.names(disturbances),
        outputs=common.names(outputs),
        **reading,
    )


def read_for(model: "mbctl.Model", logs: list[Path], **reading: Any) -> "mbctl.Log":
    """Read a log under the model's roles. It may lack outputs."""
    signals = model.signals
    return mbctl.read_log(
        logs,
        inputs=signals.inputs,
        disturbances=signals.disturbances,
        outputs=signals.outputs,
        to_predict=True,
        **reading,
    )


def fit_command(logs: list[Path], roles: Mapping[str, Sequence[str]], **reading: Any) -> str:
    """`roles` has the names of the "inputs", "disturbances" and "outputs"."""
    words = ["mbctl", "fit", *map(str, logs)]
    for role, names in roles.items():
        words += [flag(role), common.listed(names)] if names else []
    for name, value in reading.items():
        if value is True:
            words.append(flag(name))
        elif isinstance(value, dict):
            pairs = [f"{key}={each}" for key, each in value.items()]
            words += [flag(name), common.listed(pairs)] if pairs else []
        else:
            for each in value if isinstance(value, list) else [value]:
                words += [flag(name), str(each)]
    return shlex.join([*words, "-o", "model.mbctl"])
