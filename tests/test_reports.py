"""Every page opens with a verdict, shows users' text as text, and needs no network."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from pages import verdict
from plants import as_log, linear_frame, linear_model

import mbctl
from mbctl.controllers.spec import Spec
from mbctl.experiments.control_page import closed_loop_plot
from mbctl.reports.plots import signals_plot

NAMES = {"u0": "_u $1 $2", "y0": "<b>level</b>"}
FURNACE = "control furnace --env mbctl/Furnace-v0 --spec spec.toml --steps 100"
PAGES = {
    "inspect log.csv --report report.html": "300 rows of 2 signals",
    "report furnace --report report.html": "not fitted",
    "fit log.csv --inputs '_u $1 $2' --outputs '<b>level</b>' --states 1 --degree 1 --hidden 0 "
    "--jobs 1 -o fitted --report report.html": "tells the plant",
    "evaluate right log.csv --report report.html": "Yes. The free-run RMSE of <b>level</b> is",
    "evaluate wrong log.csv --report report.html": "No. The free-run RMSE",
    "evaluate unstable log.csv --report report.html": "No. Its free run diverged",
    "reconstruct log.csv --model right --dt 0.5 -o out.csv --report report.html": "599 rows",
    f"{FURNACE} --report report.html": "Outside the limits: o2 [%]",
    "bench control --tasks pendulum --controllers 'true equations' --episodes 1 --jobs 1 -o .": (
        "Pendulum, mean return"
    ),
    "bench prn-ncde --quick --methods interpolation --jobs 1 -o .": "Linear interpolation 0.0",
}


@pytest.fixture
def files(command):
    frame = linear_frame([[-0.2]], [[0.2]], 300, seed=0, noise=0.02)
    frame.rename(columns=NAMES).to_csv("log.csv", index=False)
    signals = mbctl.Signals(inputs=(NAMES["u0"],), outputs=(NAMES["y0"],))
    for name, (a, b) in {"right": (-0.2, 0.2), "wrong": (-0.2, -0.2), "unstable": (0.5, 1)}.items():
        replace(linear_model([[a]], [[b]]), signals=signals).save(name)
    Path("spec.toml").write_text(
        "horizon = 10\ntargets = { o2 = 3.2 }\nlimits = { air = [400, 490], o2 = [3, 4] }"
    )


@pytest.mark.parametrize("line", PAGES, ids=lambda line: " ".join(line.split()[:2]))
def test_a_page_has_a_verdict_and_needs_no_network(command, files, line):
    status, _, error = command(line)
    assert status == 0, error
    assert PAGES[line] in verdict("report.html")


def test_units_reach_the_model_through_the_suggested_command(command):
    out = command("collect mbctl/Furnace-v0 --episodes 1 --steps 300 -o log.csv --json")[1]
    assert Path("log.csv").read_text().startswith("time,air,coal,o2\n")
    _, *fit = shlex.split(json.loads(out)["next"])
    out = command(f"{shlex.join(fit)} --states 1 --degree 1 --hidden 0 --dead-time none --jobs 1")[
        1
    ]
    assert "% per m3/s" in out
    assert mbctl.load("model.mbctl").signals.units == {"air": "m3/s", "coal": "kg/s", "o2": "%"}


def test_control_keeps_to_the_tasks_actions_though_the_spec_has_no_limits(command):
    Path("low.toml").write_text("coal = [[0, 58]]\ntarget = [[0, 3.2], [5, 1.5]]")
    Path("spec.toml").write_text("horizon = 10\ntargets = { o2 = 3.2 }")
    command(f"{FURNACE} --scenario low.toml --report report.html")
    assert "All limits were kept" in verdict("report.html")


class LateTargets(gym.Wrapper):
    """As many tasks do, it says nothing on reset."""

    def reset(self, **options):
        return self.env.reset(**options)[0], {}


def test_a_closed_loop_plot_draws_limits_and_lines_the_targets_up():
    spec = Spec(horizon=10, targets={"o2": 3.2}, limits={"o2": (2.6, 3.8)})
    result = mbctl.run(
        LateTargets(gym.make("mbctl/Furnace-v0")), spec.build(mbctl.load("furnace")), steps=460
    )
    o2, air, coal = closed_loop_plot({"_mine": result}, spec).axes
    assert (o2.get_ylabel(), air.get_ylabel()) == ("o2 [%]", "air [m3/s]")
    assert coal.get_xlabel() == "time [s]"
    for panel, limits in ((o2, [2.6, 3.8]), (air, [400, 600])):
        assert [
            each.get_ydata()[0] for each in panel.lines if each.get_label() == "limit"
        ] == limits
    time, target = next(each for each in o2.lines if each.get_label() == "target").get_data()
    assert time[target == 3.5][0] == 450
    assert any("_mine" in text.get_text() for text in o2.figure.legends[0].texts)


def test_a_long_log_is_thinned_without_losing_a_spike():
    frame = linear_frame([[-0.2]], [[0.2]], 50_000, seed=0)
    frame.loc[31_234, "y0"] = 7.0
    log = as_log(frame)
    ((line,),) = (panel.lines for panel in signals_plot(log.signals, ["y0"], readings=log).axes)
    time, values = line.get_data()
    assert len(time) < 3000 and time[np.nanargmax(values)] == 31_234


def test_the_commands_import_nothing_heavy():
    code = (
        "import sys, mbctl; before = set(sys.modules); import mbctl.cli.main;"
        "print(*set(sys.modules) - before)"
    )
    added = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True)
    assert not {"numpy", "pandas", "gymnasium", "numba", "matplotlib"} & set(added.stdout.split())
