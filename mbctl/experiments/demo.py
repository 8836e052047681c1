"""The main job, end to end: experiment, fit, control, report."""

from pathlib import Path

import numpy as np

from mbctl.controllers.spec import PrnNcde
from mbctl.envs.furnace import FurnaceEnv
from mbctl.envs.scenario import Scenario
from mbctl.experiments.furnace import SPEC, Outcome, experiment, tuned_pi
from mbctl.experiments.pages import closed_loop_plot
from mbctl.experiments.run import run
from mbctl.files import make_folder
from mbctl.identify.fit import fit
from mbctl.logs.write import write_log
from mbctl.models.evaluation import evaluate
from mbctl.progress import Progress, part, silent
from mbctl.reports.evaluation import prediction_sections
from mbctl.reports.page import Section, write_page
from mbctl.reports.plots import signals_plot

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
    ratio = tuned_pi(scenario, ratio=True, seed=seed)
    progress("controlling", 0.8)
    spec = SPEC if estimator == "kalman" else SPEC.changed(estimator=PrnNcde())
    controllers = {"MPC": spec.build(model, lambda: log), "ratio + PI": ratio, "PI": plain}
    results = {
        name: run(FurnaceEnv(scenario), controller, episodes=_EPISODES, seed=seed)  # type: ignore[arg-type]
        for name, controller in controllers.items()
    }
    outcomes = {name: Outcome.of(result) for name, result in results.items()}

    progress("writing the report", 0.95)
    analyser = scenario.sensors["o2"]
    control = Section(
        heading="Control",
        text=(
            f"Means over {_EPISODES} noise seeds; the plot shows the first, with the true oxygen. "
            "MPC sees only the learned model and the sensors, and its weights are the defaults. "
            f"Its estimator is {'a Kalman filter' if spec is SPEC else 'PRN-NCDE'}. "
            "Both baselines are tuned on this scenario: "
            f"PI has gain {plain.gain:.3g} and integral time {plain.integral_time:.3g} s, "
            f"ratio + PI {ratio.gain:.3g} and {ratio.integral_time:.3g} s."
        ),
        tables=[
            [
                ("Controller", "Mean error [% O2]", "Air travel [m3/s]", "Air limits broken"),
                *((name, o.error, o.travel, o.broken) for name, o in outcomes.items()),
            ]
        ],
        figures=[closed_loop_plot(results, SPEC)],
    )
    data = Section(
        heading="The data",
        text=(
            f"{len(log.episodes)} episodes of random load and air-to-coal ratio. The analyser "
            f"reports in {analyser.arrival:.0%} of the seconds, {analyser.dead_time:g} s late, "
            f"with noise of {analyser.variance**0.5:.2g} % O2."
        ),
        figures=[signals_plot(log.signals, log.signals.names[::-1], readings=log)],
    )
    fitted = Section(
        heading="The fit",
        text="The next two sections test it on new episodes.",
        tables=[[("Choice", "Value"), *model.report.choices.items()]],
    )
    write_page(
        folder / "report.html",
        title="Furnace oxygen under learned MPC",
        verdict=(
            f"MPC's mean oxygen error is {outcomes['MPC'].error:.3f} % O2, against "
            f"{outcomes['ratio + PI'].error:.3f} for tuned ratio + PI and "
            f"{outcomes['PI'].error:.3f} for tuned PI. "
            f"A step takes {1e3 * np.median(results['MPC'].timings):.2g} ms."
        ),
        warnings=model.report.warnings,
        sections=[
            control,
            data,
            fitted,
            *prediction_sections(model, unseen, evaluate(model, unseen), None),
        ],
    )
    write_log(log, folder / "log.csv")
    model.save(folder / "furnace.mbctl")
    return outcomes
