import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from plants import as_log, linear_frame, linear_model

import mbctl
from mbctl.estimate.kalman import KalmanFilter
from mbctl.estimate.prn.form import FORMS, Form, Sizes
from mbctl.estimate.prn.network import KL_WEIGHT, reference_weight
from mbctl.estimate.prn.parts import Attention, Decoder
from mbctl.estimate.prn.sequences import Sequences
from mbctl.system.sampled import Sampled

A, B = [[-0.2, 0.0], [0.1, -0.1]], [[0.2], [0.0]]
MODEL = linear_model(A, B, outputs=2, noise=np.full(2, 0.05))
SMALL = {"sizes": Sizes(heads=2, lstm=8, dense=8, latent=4, field=(8,)), "window": 30, "knots": 6}


def sparse_log(rows=200, seed=0, noise=0.05):
    frame = linear_frame(A, B, rows, seed=seed, outputs=2, noise=noise, hold=15)
    frame[["y0", "y1"]] = frame[["y0", "y1"]].mask(
        np.random.default_rng(seed).random((rows, 2)) > 0.4
    )
    return as_log(frame)


def trained(name="prn-ncde", iterations=5, **options):
    form = FORMS[name].changed(**SMALL)
    return mbctl.fit_reconstructor(sparse_log(), MODEL, form=form, iterations=iterations, **options)


@pytest.fixture(scope="module")
def prn():
    return trained()


def outputs(log):
    return np.vstack([episode.outputs for episode in log.episodes])


def test_the_weight_is_equation_10_of_the_noisiest_output():
    variances = torch.tensor([0.0, 2.5e-4, 5e-4, 2.75e-3, 5e-3, 1.0])
    present = torch.tensor([[True, True], [True, False], [False, False]]).expand(6, 3, 2)
    residuals = variances.sqrt()[:, None, None] * torch.tensor([1.0, 0.5]) * present
    expected = [0.0, 2.5e-6, 5e-6, 0.4500025, 0.9, 0.9]
    np.testing.assert_allclose(reference_weight(residuals, present)[:, 0], expected, atol=1e-6)


def test_attention_reads_only_its_own_outputs_readings():
    torch.manual_seed(0)
    attention, values = Attention(3, Form()), torch.randn(2, 9, 3)
    present = torch.rand(2, 9, 3) < 0.5
    present[..., 2] = False
    changed = torch.where(present, values, 99.0)
    changed[..., 1] += 1
    before, after = attention(values, present), attention(changed, present)
    read = present[..., 0]
    torch.testing.assert_close(before[..., 0][read], after[..., 0][read])
    assert before.isfinite().all() and not torch.allclose(before[..., 1], after[..., 1])


@pytest.mark.parametrize(
    ("change", "follows_inputs", "moves_alone"),
    [
        ({}, True, True),
        ({"time_channel": False}, True, False),
        ({"controlled": False}, False, True),
    ],
)
def test_what_drives_the_decoder(change, follows_inputs, moves_alone):
    torch.manual_seed(0)
    decoder, first = Decoder(2, 1, Form(**change)), torch.randn(1, 10)
    still, driven = decoder(first, torch.ones(1, 8, 2)), decoder(first, torch.rand(1, 8, 2))
    assert (not torch.allclose(still, driven)) == follows_inputs
    assert bool(still.std() > 1e-6) == moves_alone


def test_the_loss_is_equation_18():
    network, rng = trained("prn-ncde-published", 1).network(), np.random.default_rng(0)
    windows = Sequences(
        drivers=rng.normal(size=(1, 31, 1)),
        reference=rng.normal(size=(1, 31, 2)),
        residuals=rng.normal(0, 0.04, size=(1, 31, 2)),
    )
    batch, draw = network.batch(windows), torch.full((1, 4), 0.3)
    readings, reference = batch.reference + batch.residuals, batch.reference
    q = reference_weight(batch.residuals, batch.present).item()
    own, its = (
        encoder(*network._pooled(values, batch.present))
        for encoder, values in ((network.encoder, readings), (network.reference_encoder, reference))
    )
    first = (1 - q) * (own[0] + own[1].sqrt() * draw) + q * (its[0] + its[1].sqrt() * draw)
    found = reference + network.decode(batch, first)
    fused = torch.distributions.Normal(
        (1 - q) * own[0] + q * its[0], ((1 - q) ** 2 * own[1] + q**2 * its[1]).sqrt()
    )
    kl = torch.distributions.kl_divergence(fused, torch.distributions.Normal(0.0, 1.0)).sum()
    fit = (1 - q) * (readings - found).square().sum() + q * (reference - found).square().sum()
    assert 0.05 < q < 0.9
    torch.testing.assert_close(network.loss(batch, draw), fit / 2 + KL_WEIGHT * kl)


@pytest.mark.parametrize("name", ["prn-ncde-published", "rnn-ncde", "rnn-node"])
def test_training_brings_the_output_nearer_to_the_truth(name):
    truth = outputs(sparse_log(noise=0.0))
    few, many = (
        np.nanstd(outputs(mbctl.reconstruct(sparse_log(), trained(name, count))) - truth)
        for count in (1, 60)
    )
    assert many < 0.8 * few


@pytest.mark.parametrize("rows", [2, 17, 31, 32, 333])
def test_any_length_of_log(prn, rows):
    truth = linear_frame(A, B, rows, seed=3, outputs=2, hold=15)
    found = outputs(mbctl.reconstruct(as_log(truth), MODEL, method=prn))
    np.testing.assert_allclose(found, truth[["y0", "y1"]], atol=0.03)


def test_a_seed_decides_the_weights_and_leaves_torchs_alone(prn):
    state = torch.random.get_rng_state()
    np.testing.assert_array_equal(trained().weights, prn.weights)
    assert not np.array_equal(trained(seed=1).weights, prn.weights)
    assert torch.equal(state, torch.random.get_rng_state())


def test_it_saves_and_loads(prn, tmp_path):
    prn.save(path := tmp_path / "prn.mbctl")
    before, after = (
        mbctl.reconstruct(sparse_log(seed=2), each) for each in (prn, mbctl.load(path))
    )
    np.testing.assert_array_equal(outputs(before.with_bands()), outputs(after.with_bands()))
    script = f"import sys, mbctl; mbctl.load({str(path)!r}); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("field", ["weights", "gains"])
def test_a_file_with_numbers_missing_is_refused(prn, tmp_path, field):
    prn.save(path := tmp_path / "prn.mbctl")
    with zipfile.ZipFile(path) as archive:
        document = json.loads(archive.read("mbctl.json"))
    document["reconstructor"][field].pop()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mbctl.json", json.dumps(document))
    with pytest.raises(mbctl.InputError, match="damaged"):
        mbctl.reconstruct(sparse_log(), mbctl.load(path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "abacus"}, "cannot use the device"),
        ({"device": "meta"}, "cannot use the device"),
        ({"form": "rnn-ncd"}, "did you mean"),
        ({"iterations": 0}, "at least 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(mbctl.InputError, match=message):
        mbctl.fit_reconstructor(sparse_log(), MODEL, **options)


def estimates(estimator, episode, model=MODEL, dt=1.0):
    tracker, u = estimator.start(Sampled(model, dt)), episode.drivers
    rows = range(len(episode))
    return np.array(
        [tracker.update(u[max(k - 1, 0)], u[k], episode.outputs[k]).copy() for k in rows]
    )


@pytest.mark.parametrize(
    "name", ["kalman", "prn-ncde", "prn-ncde-published", "rnn-ncde", "rnn-node"]
)
def test_future_readings_change_no_online_estimate(name):
    estimator = KalmanFilter() if name == "kalman" else trained(name, 2)
    (episode,) = sparse_log(45, seed=4).episodes
    future = (np.arange(45) >= 35)[:, None]
    other = replace(episode, outputs=np.where(future, 0.1, episode.outputs))
    one, two = estimates(estimator, episode), estimates(estimator, other)
    np.testing.assert_array_equal(one[:35], two[:35])
    assert not np.array_equal(one[35:], two[35:])


def test_online_the_state_gives_the_networks_outputs(prn):
    (episode,) = sparse_log(20, seed=4).episodes
    weights = prn.weights.copy()
    weights[-10:] = [0.0] * 8 + [100.0, -100.0]  # the readout, at its furthest
    pushed = replace(prn, weights=weights, gains=np.ones(2))
    reach = 3 * prn.scaling.residual * prn.scaling.half_range
    change = estimates(pushed, episode) - estimates(KalmanFilter(), episode)
    np.testing.assert_allclose(change[:, 0], np.tile(reach * [1, -1], (20, 1)), rtol=1e-4)


@pytest.mark.parametrize("dt", [0.5, 1.0, 3.0])
def test_mpc_on_it_removes_an_offset(prn, dt):
    late = replace(MODEL, output_delays=np.array([0.0, 2.0]), driver_delays=np.array([0.0]))
    mpc, x = mbctl.MPC(late, dt=dt, horizon=15, targets={"y0": 0.5}, estimator=prn), 0.0
    for _ in range(int(60 / dt)):
        u = mpc.step({"y0": x}).inputs["u0"]
        x += (1 - np.exp(-0.2 * dt)) * (u + 0.2 - x)
    assert x == pytest.approx(0.5, abs=0.03)


def test_online_a_wild_reading_is_left_out(prn):
    (episode,) = sparse_log(20, seed=4).episodes
    results = []
    for reading in (np.nan, 500.0):
        episode.outputs[15, 0] = reading
        results.append(estimates(prn, episode))
    np.testing.assert_array_equal(*results)


def test_another_plants_reconstructor_is_refused(prn):
    other = linear_model([[-1.0]], [[1.0]])
    with pytest.raises(mbctl.InputError, match="is for the signals"):
        mbctl.MPC(other, targets={"y0": 0}, estimator=prn)
