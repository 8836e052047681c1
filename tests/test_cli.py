import json
from pathlib import Path

import pandas as pd
import pytest
from pages import verdict
from plants import linear_frame
from stored_files import STORED

from mbctl.controllers.spec import Spec
from mbctl.experiments.furnace import SPEC

FURNACE_SPEC = Path(__file__).parents[1] / "controllers" / "furnace.toml"


def test_collect_fit_simulate_evaluate_control(command):
    assert command("collect mbctl/Furnace-v0 --episodes 2 --steps 900 -o log.csv")[0] == 0
    roles = "--inputs air --disturbances coal --outputs o2"
    status, out, _ = command(
        f"fit log.csv {roles} --states 1 --degree 2 --hidden 0 --jobs 1 -o model"
    )
    assert status == 0 and "A linear model" in out
    assert command("simulate model log.csv --warmup 50 -o out.csv")[0] == 0
    log, predicted = pd.read_csv("log.csv"), pd.read_csv("out.csv")
    rmse = ((predicted.o2 - log.o2)[log.time >= 50] ** 2).mean() ** 0.5
    scores = json.loads(command("evaluate model log.csv --warmup 50 --json --report fit.html")[1])
    assert scores["rmse"]["o2"] == pytest.approx(rmse) and rmse < 0.09
    out = command(
        f"control model --env mbctl/Furnace-v0 --spec {FURNACE_SPEC} --json --report run.html"
    )[1]
    assert -json.loads(out)["mean_return"] / 1800 < 0.06
    assert verdict("fit.html").startswith("Yes.") and "limits were kept" in verdict("run.html")


def test_the_demo_runs_the_shipped_spec():
    assert Spec.read(FURNACE_SPEC) == SPEC


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit log.csv --inputs u0 --outputs level -o kept", "'level'"),
        ("fit none.csv --inputs u0 --outputs y0 -o kept", "none.csv"),
        ("fit log.csv --inputs y0 --outputs y0 -o kept", "twice"),
        ("fit log.csv --inputs u0 --outputs y0 -o log.csv", "overwritten"),
        ("fit log.csv --inputs u0 --outputs y0 -o no/model", "no folder"),
        ("fit log.csv --inputs u9 --inputs u0 --outputs y0 -o kept", "'u9'"),
        ("fit log.csv --inputs u0 --outputs y0 --units y0 -o kept", "NAME=UNIT"),
        ("fit log.csv --inputs u0 --outputs y0 --units y1=m -o kept", "'y1'"),
        ("fit log.csv --inputs u0 --outputs y0 --dead-time u0=x -o kept", "NAME=SECONDS"),
        ("reconstruct log.csv --model furnace -o kept --report kept", "overwritten"),
        ("simulate log.csv log.csv -o kept", "not an mbctl model"),
        ("simulate furnace log.csv -o kept", "'air'"),
        ("collect Nothing-v0 -o kept", "Nothing-v0"),
        ("collect FrozenLake-v1 -o kept", "Box"),
        ("control furnace --env mbctl/Furnace-v0 --spec crossed.toml --report kept", "crossed"),
        ("control furnace --env mbctl/Furnace-v0 --spec log.csv", "log.csv"),
        (f"control furnace --env Pendulum-v1 --spec {FURNACE_SPEC}", "action0"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_the_output_alone(command, line, cause):
    linear_frame([[-0.2]], [[0.2]], 60, seed=0).to_csv("log.csv", index=False)
    Path("crossed.toml").write_text("limits = { air = [600, 400] }")
    Path("kept").write_text("old")
    status, out, error = command(line)
    assert (status, out, error.count("\n")) == (2, "", 1) and cause in error
    assert Path("kept").read_text() == "old"


@pytest.mark.parametrize(
    "line", ["export {} --c c", "report {}", "control {} --env Pendulum-v1 --spec empty.toml"]
)
def test_a_reconstructor_in_place_of_a_model_is_named(command, line):
    Path("empty.toml").touch()
    status, _, error = command(line.format(STORED / "format-1/prn-ncde.mbctl"))
    assert status == 2 and "this is a reconstructor" in error


def test_inspect_takes_signals_that_ramp_and_rest_for_inputs(command):
    command("collect mbctl/Furnace-v0 --episodes 1 --steps 900 -o log.csv")
    assert "--inputs air,coal --outputs o2" in command("inspect log.csv")[1]


def test_a_tag_in_a_spec_needs_no_quotes(tmp_path):
    lines = (
        'targets = { TIC-101.PV = 80, "a b" = 1 }',
        "estimator = { method = 'kalman', noise.A.B.C = 2 }",
    )
    (tmp_path / "spec.toml").write_text("\n".join(lines))
    spec = Spec.read(tmp_path / "spec.toml")
    assert (spec.targets, spec.estimator.noise) == ({"TIC-101.PV": 80, "a b": 1}, {"A.B.C": 2})
