"""The main job, end to end: experiment, fit, control, report."""

from pathlib import Path

from mbctl.controllers.move import Controller
from mbctl.controllers.spec import PrnNcde
from mbctl.envs.furnace import FurnaceEnv
from mbctl.envs.scenario import Scenario
from mbctl.experiments import demo_page
from mbctl.experiments.furnace import SPEC, Outcome, experiment, tuned_pi
from mbctl.experiments.run import run
from mbctl.files import make_folder
from mbctl.identify.fit import fit
from mbctl.logs.write import write_log
from mbctl.progress import Progress, part, silent
from mbctl.reports.page import write_page

_EPISODES = 5


def demo(
    folder: Path,
    *,
    scenario: Scenario,
    estimator: str = "kalman",
    seed: int = 0,
    progress: Progress = silent,
) -> dict[str, Outcome]:
    """Write `report.html`, `log.csv` and `furnace.mbctl` into `folder`."""
    make_folder(folder)
    progress("exciting the furnace", 0.0)
    log, unseen = experiment(scenario, seed), experiment(scenario, seed + 1, episodes=2)
    model = fit(log, seed=seed, progress=part(progress, 0.1, 0.5))
    progress("tuning PI", 0.5)
    plain = tuned_pi(scenario, ratio=False, seed=seed)
    progress("tuning ratio + PI", 0.65)
    baselines = {"ratio + PI": tuned_pi(scenario, ratio=True, seed=seed), "PI": plain}
    progress("controlling", 0.8)
    spec = SPEC if estimator == "kalman" else SPEC.changed(estimator=PrnNcde())
    controllers: dict[str, Controller] = {"MPC": spec.build(model, lambda: log), **baselines}
    results = {
        name: run(FurnaceEnv(scenario), controller, episodes=_EPISODES, seed=seed)
        for name, controller in controllers.items()
    }
    progress("writing the report", 0.95)
    verdict, tone = demo_page.verdict(results)
    write_page(
        folder / "report.html",
        title="Furnace oxygen under learned MPC",
        verdict=verdict,
        tone=tone,
        warnings=model.report.warnings,
        sections=[
            demo_page.control_section(results, spec, baselines),
            demo_page.data_section(log, scenario),
            *demo_page.model_sections(model, unseen),
        ],
    )
    write_log(log, folder / "log.csv")
    model.save(folder / "furnace.mbctl")
    return {name: Outcome.of(result) for name, result in results.items()}
