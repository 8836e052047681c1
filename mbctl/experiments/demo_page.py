"""The parts of the demo's page."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mbctl.controllers.pi import PI
from mbctl.controllers.spec import Spec
from mbctl.envs.scenario import Scenario
from mbctl.experiments.control_page import closed_loop_plot
from mbctl.experiments.furnace import Outcome
from mbctl.experiments.run import Result
from mbctl.logs.log import Log
from mbctl.models.evaluation import evaluate
from mbctl.models.model import Model
from mbctl.reports.evaluation import prediction_sections
from mbctl.reports.model import report_sections
from mbctl.reports.page import Section, Tone
from mbctl.reports.plots import signals_plot
from mbctl.wording import percent


def verdict(results: Mapping[str, Result]) -> tuple[str, Tone]:
    mpc, ratio, plain = (Outcome.of(results[name]) for name in ("MPC", "ratio + PI", "PI"))
    text = (
        f"MPC's mean oxygen error is {mpc.error:.3f} % O2, against {ratio.error:.3f} for tuned "
        f"ratio + PI and {plain.error:.3f} for tuned PI. "
        f"A step takes {1e3 * np.median(results['MPC'].timings):.2g} ms."
    )
    best = mpc.error <= min(ratio.error, plain.error) and not mpc.broken
    return text, "good" if best else "caution"


def control_section(
    results: Mapping[str, Result], spec: Spec, baselines: Mapping[str, PI]
) -> Section:
    outcomes = {name: Outcome.of(result) for name, result in results.items()}
    estimator = "PRN-NCDE" if spec.estimator else "a Kalman filter"
    tuning = {
        name: f"gain {each.gain:.3g}, integral time {each.integral_time:.3g} s"
        for name, each in baselines.items()
    }
    table = [
        ("Controller", "Mean error [% O2]", "Air travel [m3/s]", "Air limits broken", "Tuning"),
        *((n, o.error, o.travel, o.broken, tuning.get(n, "defaults")) for n, o in outcomes.items()),
    ]
    return Section(
        heading="Control",
        text=(
            "Air is moved to keep the oxygen on target while the coal changes. MPC knows only the "
            f"learned model, and the sensors through {estimator}. Both PI controllers are tuned on "
            f"this scenario. The table has means over {len(results['MPC'].returns)} noise seeds; "
            "the plot shows the first, with the true oxygen."
        ),
        tables=[table],
        figures=[closed_loop_plot(results, spec)],
    )


def data_section(log: Log, scenario: Scenario) -> Section:
    analyser, signals = scenario.sensors["o2"], log.signals
    return Section(
        heading="The log that the model was learned from",
        text=(
            f"{len(log.episodes)} episodes of random load and air-to-coal ratio. The analyser "
            f"reports in {percent(analyser.arrival)} of the seconds, {analyser.dead_time:g} s "
            f"late, with noise of {analyser.variance**0.5:.2g} % O2."
        ),
        figures=[signals_plot(signals, (*signals.outputs, *signals.drivers), readings=log)],
    )


def model_sections(model: Model, unseen: Log) -> list[Section]:
    """A test on `unseen`, then the model's own report."""
    free_run, by_horizon = prediction_sections(model, unseen, evaluate(model, unseen), None)
    free_run = replace(free_run, heading="The model on new episodes")
    return [free_run, by_horizon, *report_sections(model.report)]
