"""`mbctl inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mbctl.cli import common
from mbctl.cli.reading import Disturbances, Inputs, fit_command, read_named, reads_logs
from mbctl.wording import aligned

if TYPE_CHECKING:
    from mbctl.logs.survey import Survey

_SUGGESTED = 4  # signals of each role


@reads_logs
def inspect(
    logs: common.Logs,
    inputs: Inputs = None,
    disturbances: Disturbances = None,
    outputs: Annotated[list[str] | None, typer.Option(help="What a model should predict.")] = None,
    report: common.Report = Path("mbctl-inspect.html"),
    as_json: common.Json = False,
    **reading: Any,
) -> None:
    """Show each signal's unit, range, sampling, gaps and suspect stretches, and plot it.

    With no names, every signal is read and the roles are guessed.
    """
    from mbctl.logs.survey import as_table, summary, survey
    from mbctl.reports.inspection import write_inspection

    common.spare_inputs(report, *logs)
    log = read_named(logs, inputs, disturbances, outputs, **reading)
    surveys, guessed = survey(log), not (inputs or disturbances or outputs)
    roles = _worth_fitting(surveys, guessed)
    verdict, command = summary(log, surveys), None
    if roles["outputs"]:
        fitted = {name for names in roles.values() for name in names}
        units = {name: unit for name, unit in reading.pop("units", {}).items() if name in fitted}
        command = fit_command(logs, roles, units=units, **reading)
        verdict += " The roles are guesses: check them." if guessed else ""
    else:
        verdict += " No output moves, so there is nothing to fit."
    if report:
        write_inspection(report, log, surveys, verdict, command)
    lines = [verdict, "", aligned(as_table(surveys)), "", f"Plots: {report}"]
    lines += [f"Next: {command}"] if command else []
    data = {"rows": len(log), "episodes": len(log.episodes), "signals": surveys}
    common.show("\n".join(lines), data | {"notes": log.notes, "next": command}, as_json)


def _worth_fitting(surveys: "list[Survey]", guessed: bool) -> dict[str, list[str]]:
    """The signals that move, by role. Of guesses, only a few inputs and outputs."""
    most = _SUGGESTED if guessed else None
    roles = ("input", "output") if guessed else ("input", "disturbance", "output")
    return {
        f"{role}s": [each.name for each in surveys if each.role == role and each.moves][:most]
        for role in roles
    }
