"""Commands that run a plant."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import mbctl
from mbctl.cli import common
from mbctl.cli.reading import fit_command
from mbctl.errors import InputError
from mbctl.wording import counted

if TYPE_CHECKING:
    import gymnasium as gym

ScenarioFile = Annotated[Path | None, typer.Option(help="A scenario file, for the furnace.")]


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Folder.")] = Path("mbctl-demo"),
    seed: common.Seed = 0,
    dead_time: Annotated[float, typer.Option(help="Of the oxygen analyser, in seconds.")] = 10.0,
    estimator: Annotated[Literal["kalman", "prn-ncde"], typer.Option()] = "kalman",
    as_json: common.Json = False,
) -> None:
    """Learn the furnace from a noisy log, control its oxygen, and write a report."""
    with common.progress_bar() as progress:
        from mbctl.envs.scenario import Scenario
        from mbctl.experiments.demo import demo

        scenario = Scenario().with_dead_time(dead_time)
        outcomes = demo(
            output, scenario=scenario, estimator=estimator, seed=seed, progress=progress
        )
    lines = [
        f"{name:<11} mean oxygen error {each.error:.3f} % O2, air travel {each.travel:.0f} m3/s"
        for name, each in outcomes.items()
    ]
    common.show("\n".join([*lines, f"Report: {output / 'report.html'}"]), outcomes, as_json)


def collect(
    env_id: Annotated[str, typer.Argument(help="A Gymnasium task, such as Pendulum-v1.")],
    output: common.Output,
    episodes: int = 20,
    steps: Annotated[int, typer.Option(help="In each episode, at most.")] = 100,
    seed: common.Seed = 0,
    scenario: ScenarioFile = None,
    as_json: common.Json = False,
) -> None:
    """Record a task under a random policy, as CSV."""
    common.spare_inputs(output, scenario)
    env = _make(env_id, scenario)
    with common.progress_bar() as progress:
        log = mbctl.collect(env, episodes=episodes, steps=steps, seed=seed, progress=progress)
    mbctl.write_log(log, output)
    signals = log.signals
    roles = {role: getattr(signals, role) for role in ("inputs", "disturbances", "outputs")}
    units = {name: unit for name, unit in signals.units.items() if name in signals.names}
    command = fit_command([output], roles, units=units)
    text = (
        f"Wrote {counted(len(log), 'row')} in {counted(len(log.episodes), 'episode')} to {output}"
    )
    data = {"episodes": len(log.episodes), "rows": len(log), "signals": signals, "next": command}
    common.show(f"{text}\nNext: {command}", data, as_json)


def control(
    model: common.ModelArgument,
    env: Annotated[str, typer.Option(help="A Gymnasium task.")],
    spec: Annotated[Path, typer.Option(help="The controller's settings, as TOML.")],
    episodes: int = 1,
    steps: Annotated[int | None, typer.Option(help="In each episode, at most.")] = None,
    seed: common.Seed = 0,
    scenario: ScenarioFile = None,
    report: common.Report = None,
    as_json: common.Json = False,
) -> None:
    """Run MPC on a task."""
    import numpy as np

    from mbctl.controllers.spec import Spec
    from mbctl.envs.task import Task

    common.spare_inputs(report, model, spec, scenario)
    settings, plant = Spec.read(spec), _make(env, scenario)
    with common.progress_bar() as progress:
        loaded = Task(plant).confined(mbctl.load(model))
        experiment = partial(mbctl.collect, plant, episodes=4, steps=2000, seed=seed)
        mpc = settings.build(loaded, experiment)
        result = mbctl.run(plant, mpc, episodes=episodes, steps=steps, seed=seed, progress=progress)
    if report:
        from mbctl.experiments.control_page import write_control

        write_control(report, result, settings)
    data = {
        "returns": result.returns.tolist(),
        "mean_return": float(result.returns.mean()),
        "median_step_seconds": float(np.median(result.timings)),
        "statuses": dict(result.statuses),
    }
    common.show(result, data, as_json)


def learn(
    env_id: Annotated[str, typer.Argument(help="A Gymnasium task.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Folder for the model, the spec and the log.")
    ],
    spec: Annotated[
        Path | None, typer.Option(help="With no target or cost in it, the reward is learned.")
    ] = None,
    rounds: int = 4,
    episodes: Annotated[int, typer.Option(help="In each round.")] = 3,
    steps: Annotated[int, typer.Option(help="In each episode, at most.")] = 1000,
    random_steps: Annotated[int, typer.Option(help="Before the first round.")] = 2000,
    seed: common.Seed = 0,
    as_json: common.Json = False,
) -> None:
    """Collect, fit, control and refit, for a goal that random data never reaches."""
    from mbctl.controllers.spec import Spec
    from mbctl.files import make_folder

    settings, plant = Spec.read(spec) if spec else Spec(), _make(env_id, None)
    common.spare_inputs(output / "spec.toml", spec)
    make_folder(output)
    with common.progress_bar() as progress:
        learned = mbctl.learn(
            plant,
            settings,
            rounds=rounds,
            episodes=episodes,
            steps=steps,
            random_steps=random_steps,
            seed=seed,
            progress=progress,
        )
    learned.model.save(output / "model.mbctl")
    learned.spec.write(output / "spec.toml")
    mbctl.write_log(learned.log, output / "log.csv")
    common.show(learned, {"returns": learned.returns, "steps": learned.steps}, as_json)


def _make(env_id: str, scenario: Path | None) -> "gym.Env[Any, Any]":
    import gymnasium as gym

    try:
        return gym.make(env_id, scenario=scenario) if scenario else gym.make(env_id)
    except (gym.error.Error, ImportError, TypeError) as error:
        raise InputError(f"cannot make {env_id}: {error}") from error
