import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plants import as_log, discretised, linear_frame, linear_model, random_model

import mbctl
from mbctl.envs.reconstruction import CASES, record
from mbctl.estimate.grid import Grid
from mbctl.estimate.prn.form import FORMS
from mbctl.estimate.smoother import smooth, sweep
from mbctl.estimate.smoother.drifting import Drifting
from mbctl.estimate.smoother.learning import Learning
from mbctl.experiments.bench import prn_ncde_baselines as baselines
from mbctl.kernel.machine import linearise
from mbctl.models.ensemble import Ensemble
from mbctl.system.sampled import Sampled

A, B = [[-0.2, 0.0], [0.1, -0.1]], [[0.2], [0.0]]
MODEL = linear_model(A, B, outputs=2)
OUTPUTS = ["y0", "y1"]


def sparse(rows=600, seed=0, share=0.3, noise=0.05, a=A, **options):
    """Readings and the truth, as frames."""
    truth = linear_frame(a, B, rows, seed=seed, outputs=2, hold=15, **options)
    rng, read = np.random.default_rng(seed), truth.copy()
    read[OUTPUTS] += np.where(
        rng.random((rows, 2)) < share, rng.normal(0, noise, (rows, 2)), np.nan
    )
    return read, truth


def error(result, truth):
    return float(np.sqrt(((result.to_frame()[OUTPUTS] - truth[OUTPUTS]) ** 2).to_numpy().mean()))


@pytest.mark.parametrize("seed", range(3))
def test_a_pass_is_the_gaussian_posterior(seed, monkeypatch):
    """Against one dense solve, with readings between steps, and blocks shorter than the log."""
    monkeypatch.setattr(sweep, "_BLOCK", 1)
    rng, nodes = np.random.default_rng(seed), 130
    time = np.concatenate([[0], np.sort(rng.uniform(0, nodes - 1, 40)), [nodes - 1]])
    readings = np.where(rng.random((42, 2)) < 0.7, rng.normal(size=(42, 2)), np.nan)
    episode = mbctl.Episode(time=time, drivers=np.zeros((42, 1)), outputs=readings)
    grid = Grid.of(mbctl.Log(signals=MODEL.signals, episodes=(episode,)), MODEL, 1.0)
    drifting = Drifting(Sampled(MODEL, 1.0), between=True, factors=np.zeros(2, bool))
    smoother, learning, size = (
        smooth.Smoother(drifting, grid),
        Learning(drifting, grid),
        drifting.size,
    )
    trust = rng.choice([0.0, 0.4, 1.0], len(grid.values)).astype(np.float32)
    smoother.trust = trust
    smoother.run(learning)

    step = np.eye(size)
    step[:2] = linearise(drifting.tape, np.zeros((1, size + 2)), size)[1][0, :2]
    maps = np.zeros((nodes, size, nodes * size))  # from the independent noises to each z
    maps[0, :, :size] = np.eye(size)
    maps[0, :2, 2:size] = np.linalg.solve(np.eye(2) - step[:2, :2], step[:2, 2:])
    for k in range(1, nodes):
        maps[k] = step @ maps[k - 1]
        maps[k, :, k * size : (k + 1) * size] = np.eye(size)
    usual = learning.variances
    prior = np.concatenate([usual.start, np.tile(usual.walk, nodes - 1)])
    output, node = np.repeat([0, 1], np.diff(grid.groups)), grid.positions.astype(int)
    part = (grid.positions - node)[:, None]
    rows = (1 - part) * maps[node, output] + part * (step @ maps[node])[range(len(node)), output]
    noise = usual.noise[output] / np.maximum(trust.astype(float), 1e-30)
    inverse = np.linalg.inv(rows * prior @ rows.T + np.diag(noise))
    cross = maps[:, :2] * prior @ rows.T
    variances = (maps[:, :2] ** 2 @ prior) - (cross @ inverse * cross).sum(2)
    found = smoother.found
    np.testing.assert_allclose(found.outputs, cross @ inverse @ grid.values, atol=1e-5)
    np.testing.assert_allclose(found.variances, variances, rtol=1e-4)
    left_out = inverse @ grid.values / np.diag(inverse)
    np.testing.assert_allclose(found.errors, left_out, atol=1e-4)
    seen = ((rows.T @ inverse @ grid.values) ** 2).reshape(nodes, size)
    expected = (rows * (inverse @ rows)).sum(0).reshape(nodes, size)
    evidence = [[seen[0], expected[0]], [seen[1:].sum(0), expected[1:].sum(0)]]
    np.testing.assert_allclose(found.evidence, evidence, rtol=1e-3)


@pytest.mark.parametrize(("name", "share"), [("n40", 1.05), ("outliers", 0.5), ("slow", 0.5)])
def test_on_the_drifted_furnace_it_beats_the_twin_and_its_mean_residual(name, share):
    test = record(CASES[name], drifted=True, conditions=8, seed=3)
    simple = baselines.apply(baselines.twin_and_mean, test.readings, CASES[name])
    result = mbctl.reconstruct(test.readings, mbctl.load("furnace"))
    assert test.rmse(result) < share * test.rmse(simple)
    np.testing.assert_allclose(
        list(result.noise.values()), np.sqrt(CASES[name].variances), rtol=0.2
    )


def test_a_learned_model_with_wrong_time_constants():
    read, truth = sparse(a=1.5 * np.array(A))
    result = mbctl.reconstruct(as_log(read), MODEL)
    assert error(result, truth) < 0.4 * error(MODEL.simulate(as_log(read)), truth)
    inside = (result.lower.to_frame() <= truth) & (truth <= result.upper.to_frame())
    assert inside[OUTPUTS].to_numpy().mean() > 0.85


def test_wild_readings_are_left_out_and_a_real_step_is_followed():
    read, truth = sparse(share=1.0)
    for frame in (read, truth):
        frame.loc[300:, "y1"] += 1 - 0.9 ** np.arange(300)
    log = as_log(read)
    log.episodes[0].outputs[[0, 50, 200, 201, 599], 0] = [-9999, 3.0, 1e9, 1e9, -1.8]
    result = mbctl.reconstruct(log, MODEL)
    assert error(result, truth) < 0.02
    assert result.outliers["y0"] == 5 and result.outliers["y1"] <= 1


def test_dead_times_are_kept():
    read, truth = sparse()
    for frame in (read, truth):
        frame["y1"], frame["u0"] = frame.y1.shift(7, fill_value=0), frame.u0.shift(-3)
    late = replace(MODEL, driver_delays=np.array([3.0]), output_delays=np.array([0.0, 7.0]))
    assert error(mbctl.reconstruct(as_log(read), late), truth) < 0.015


def test_readings_between_steps_on_a_unix_clock():
    read, truth = sparse(2001, share=0.1, dt=0.1)
    read["time"] += 1.7e9
    read = read[read[OUTPUTS].notna().any(axis=1) | (read.u0.diff() != 0) | (read.index == 2000)]
    result = mbctl.reconstruct(as_log(read), MODEL, dt=0.5)
    frame, truth = result.to_frame(), truth[::5].reset_index()
    np.testing.assert_allclose(frame.time - frame.time[0], truth.time, atol=1e-6)
    np.testing.assert_array_equal(frame.u0, truth.u0)
    assert error(result, truth) < 0.01


def test_an_ensemble_is_a_reference():
    members = [random_model(seed, degree=2, hidden=(4,)) for seed in range(2)]
    model = replace(
        members[0],
        equations=Ensemble(members=tuple(each.equations for each in members)),
        parameters=np.concatenate([each.parameters for each in members]),
        state_spread=members[0].state_spread.padded(3),
        state_noise=np.zeros(6),
    )
    frame = linear_frame(-np.eye(2), np.eye(2), 300, seed=0, outputs=2, dt=0.2)
    truth = model.simulate(as_log(frame), warmup=0).to_frame()
    read = truth.copy()
    read[OUTPUTS] = (truth[OUTPUTS] + np.random.default_rng(0).normal(0.2, 0.05, (300, 2)))[::3]
    truth[OUTPUTS] += 0.2
    assert error(mbctl.reconstruct(as_log(read), model), truth) < 0.025


def test_a_long_log_learns_on_a_sample_and_still_sees_a_fault_outside_it(monkeypatch):
    monkeypatch.setattr(smooth, "_STRETCHES", 2)
    monkeypatch.setattr(smooth, "_STRETCH", 300)
    read, truth = sparse(3000, share=0.6)
    a, b = discretised(A, B, 1.0)
    fault = np.zeros((3000, 2))
    for k in range(1400, 2999):
        fault[k + 1] = a @ fault[k] + b[:, 0] * 0.5 * (k < 1700)
    for frame in (read, truth):
        frame[OUTPUTS] += fault
    assert error(mbctl.reconstruct(as_log(read), MODEL), truth) < 0.02


@pytest.mark.parametrize("method", ["smoother", "prn-ncde"])
@pytest.mark.parametrize("missing", [slice(None), slice(1, None), slice(150, 450)])
@pytest.mark.filterwarnings("ignore:'y1' has no reading")
def test_without_readings_the_bands_are_wide(method, missing):
    read, truth = sparse(share=1.0)
    read.iloc[missing, -1] = np.nan
    log, chosen = as_log(read), method
    if method != "smoother":
        form = FORMS[method].changed(window=50, knots=5)
        chosen = mbctl.fit_reconstructor(log, MODEL, form=form, iterations=2)
    result = mbctl.reconstruct(log, MODEL, method=chosen)
    width = (result.upper.to_frame() - result.lower.to_frame()).loc[300]
    assert width.y1 > 1.0 and width.y0 < 0.1
    assert error(result, truth) < 0.1


def test_an_unread_output_is_named_and_no_readings_at_all_are_refused():
    read, _ = sparse(50)
    with pytest.warns(RuntimeWarning, match="'y1' has no reading"):
        mbctl.reconstruct(as_log(read.drop(columns="y1")), MODEL)
    (episode,) = as_log(read).episodes
    unread = replace(episode, outputs=np.nan * episode.outputs)
    with pytest.raises(mbctl.InputError, match="no reading of y0, y1"):
        mbctl.reconstruct(mbctl.Log(signals=MODEL.signals, episodes=(unread,)), MODEL)


def test_each_episode_is_covered_from_its_first_time_to_its_last():
    (whole,) = as_log(sparse(share=1.0)[0]).episodes
    log = mbctl.Log(signals=MODEL.signals, episodes=(whole[3:24], whole[40:41], whole[50:56]))
    times = [episode.time.tolist() for episode in mbctl.reconstruct(log, MODEL, dt=4).episodes]
    assert times == [[3, 7, 11, 15, 19, 23], [40], [50, 54]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dt": 1e-9}, "limit is 10,000,000: raise dt"),
        ({"dt": 0}, "positive"),
        ({"dt": np.nan}, "positive"),
        ({"method": "smother"}, "did you mean 'smoother'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(mbctl.InputError, match=message):
        mbctl.reconstruct(as_log(sparse()[0]), MODEL, **options)


def test_the_command(command):
    read, truth = sparse(200)
    read.to_csv("log.csv", index=False)
    MODEL.save("model")
    status, out, _ = command("reconstruct log.csv --model model -o out.csv --report p.html --json")
    frame = pd.read_csv("out.csv")
    assert status == 0 and json.loads(out)["noise"]["y0"] == pytest.approx(0.05, rel=0.3)
    assert ((frame.y1_lower < frame.y1) & (frame.y1 < frame.y1_upper)).all()
    assert (frame.y1 - truth.y1).std() < 0.02 and "image/png" in Path("p.html").read_text("utf-8")
    for options in ("-o log.csv", "-o x.csv --save prn", "-o x.csv --dt 1e-9", "-o a --report a"):
        status, _, message = command(f"reconstruct log.csv --model model {options}")
        assert status == 2 and message.count("\n") == 1


def test_the_command_trains_saves_and_reuses_a_reconstructor(command):
    sparse(4, share=1.0)[0].to_csv("log.csv", index=False)
    MODEL.save("model")
    assert (
        command("reconstruct log.csv --model model --method prn-ncde --save prn -o a.csv")[0] == 0
    )
    assert command("reconstruct log.csv --model prn -o b.csv")[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"))
    for line in ("simulate prn log.csv -o c.csv", "evaluate prn log.csv"):
        status, _, message = command(line)
        assert status == 2 and "reconstructor" in message.lower()


def test_the_study_resumes(command):
    line = "bench prn-ncde --quick --methods twin,interpolation --jobs 1 -o study --json"
    rows = json.loads(command(line)[1])["results"]
    alone = {(row["twin"], row["case"]): row["rmse"] for row in rows if row["method"] == "twin"}
    assert alone["exact", "n60"] == 0 and alone["drifted", "n60"] > 0.05
    stamps = {path: path.stat().st_mtime_ns for path in Path("study/cells").iterdir()}
    assert json.loads(command(line)[1])["results"] == rows
    assert stamps == {path: path.stat().st_mtime_ns for path in Path("study/cells").iterdir()}


def test_the_bands_allow_for_a_model_fitted_on_the_same_log():
    covered = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        truth = linear_frame([[-0.12]], [[0.12]], 400, seed=seed, hold=13)
        errors = np.where(rng.random(400) < 0.3, rng.normal(0, 0.05, 400), np.nan)
        log = as_log(truth.assign(y0=truth.y0 + errors))
        bands = mbctl.reconstruct(log, mbctl.fit(log, degree=1, hidden=0, jobs=1)).with_bands()
        frame = bands.to_frame()
        covered.append(truth.y0.between(frame.y0_lower, frame.y0_upper).mean())
        assert (frame.y0_upper - frame.y0_lower).mean() < 0.07
    assert np.mean(covered) > 0.88
