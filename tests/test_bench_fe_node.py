import json
import socket
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from distributed import LocalCluster, get_task_stream
from pages import verdict
from plants import linear_frame

import mbctl
from mbctl.experiments.bench.fe_node import Study, run_study
from mbctl.experiments.bench.fe_node_report import tables, write_report
from mbctl.progress import silent

SMALL = "bench fe-node --quick --tasks example1 --sizes 10 --json"


def untimed(out):
    return [{**each, "seconds": 0, "cpu_seconds": 0} for each in json.loads(out)["results"]]


def test_the_study_scores_free_runs_on_new_sequences_and_resumes(command):
    first = command(f"{SMALL} --jobs 1 -o out")[1]
    env = gym.make("mbctl/Example1-v0")
    log = mbctl.collect(env, episodes=10, steps=30, seed=0)
    model = mbctl.fit(log, method="adam", degree=2, epochs=5)
    tests = [mbctl.collect(env, episodes=10, steps=30, seed=seed) for seed in range(1, 6)]
    errors = [
        (model.simulate(test).to_frame() - test.to_frame())[["obs0", "obs1"]] for test in tests
    ]
    _, published, default = untimed(first)
    assert published["mse"] == pytest.approx(np.square(errors).sum() / (50 * 30 * 2))
    assert default["rmse"] < published["rmse"] / 10
    assert Path("out/report.html").read_text("utf-8").count("<img") == 2
    assert "less error than the published method in 1 of 1" in verdict("out/report.html")

    next(Path("out/cells").glob("*degree1*")).unlink()
    again = command(f"{SMALL} --jobs 1 -o out")[1]
    assert untimed(again) == untimed(first)
    assert json.loads(again)["results"][1:] == json.loads(first)["results"][1:]  # times and all


def test_the_race_counts_only_on_the_test_sequences_and_divergence_shows(tmp_path):
    study = Study(tasks=("pendulum",), sizes=(60,), degrees=(1, 2), epochs=3, steps=10)
    *rivals, _, race = run_study(study, tmp_path, jobs=1, progress=silent)
    assert race.rmse < race.tolerance * 2 == pytest.approx(min(r.rmse for r in rivals), rel=0.06)

    for path in (tmp_path / "cells").glob("*default*"):
        lost = {"rmse": np.inf, "mse": np.inf, "diverged": 2, "rmse_by_step": [np.inf] * 10}
        path.write_text(json.dumps(json.loads(path.read_text()) | lost))
    results = run_study(study, tmp_path, jobs=1, progress=silent)
    table, comparison = tables(results).values()
    assert "2 diverged" in table[-1] and "never" in comparison[-1]
    write_report(tmp_path / "report.html", study, results)


@pytest.mark.parametrize(
    "option", ["--tasks pendlum", "--sizes 1", "--sizes a", "--degrees 5", "--jobs 0"]
)
def test_a_bad_option_is_one_line(command, option):
    status, _, error = command(f"bench fe-node --quick {option}")
    assert status == 2 and error.count("\n") == 1


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as local:
        yield local


def on_cluster(cluster, command, line):
    """The command's output, once it is clear that the cluster did the work."""
    with cluster.get_client() as client, get_task_stream(client) as stream:
        status, out, error = command(f"{line} --dask {cluster.scheduler_address}")
    assert status == 0, error
    assert len(stream.data) > 2
    return out


def test_a_cluster_gives_the_same_study(cluster, command):
    here = command(f"{SMALL} --jobs 1 -o here")[1]
    assert untimed(on_cluster(cluster, command, f"{SMALL} -o there")) == untimed(here)


def test_a_cluster_gives_the_same_fit(cluster, command, monkeypatch):
    monkeypatch.setattr("mbctl.identify.select.validation._WORKER_START", 0.0)
    linear_frame([[-0.2]], [[0.2]], 200, seed=0, noise=0.05).to_csv("log.csv", index=False)
    fit = "fit log.csv --inputs u0 --outputs y0 --states 1 --degree 1 --hidden 2"
    command(f"{fit} --jobs 1 -o here.mbctl")
    on_cluster(cluster, command, f"{fit} -o there.mbctl")
    assert np.array_equal(mbctl.load("here.mbctl").parameters, mbctl.load("there.mbctl").parameters)


def test_a_scheduler_that_does_not_answer_is_one_line(command, monkeypatch):
    monkeypatch.setattr("mbctl.identify.workers._PATIENCE", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        status, _, error = command(f"{SMALL} --dask tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert status == 2 and "no Dask scheduler answers" in error and error.count("\n") == 1


def test_a_cluster_without_workers_is_one_line(command, monkeypatch):
    monkeypatch.setattr("mbctl.identify.workers._PATIENCE", 0.5)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty:
        status, _, error = command(f"{SMALL} --dask {empty.scheduler_address}")
    assert status == 2 and "no worker answered" in error
