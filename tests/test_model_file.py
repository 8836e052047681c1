import json
import os
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from plants import random_model
from stored_files import STORED, prediction, read

import mbctl
from mbctl.models.storage import FORMAT

FILES = sorted(STORED.glob("*/*.mbctl"))
each_stored_file = pytest.mark.parametrize(
    "stored", FILES, ids=lambda p: f"{p.parent.name}/{p.stem}"
)


@pytest.fixture
def path(tmp_path):
    random_model(0, hidden=(3,)).save(tmp_path / "model.mbctl")
    return tmp_path / "model.mbctl"


def document_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("mbctl.json"))


def rewrite(path, change):
    change(document := document_of(path))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mbctl.json", json.dumps(document))


def test_a_damaged_byte_is_refused_or_harmless(path):
    original, parameters = path.read_bytes(), mbctl.load(path).parameters
    for position in range(0, len(original), 3):
        path.write_bytes(
            original[:position] + bytes([original[position] ^ 0x11]) + original[position + 1 :]
        )
        try:
            np.testing.assert_array_equal(mbctl.load(path).parameters, parameters)
        except mbctl.InputError as error:
            assert "model.mbctl" in str(error)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda document: document["model"]["parameters"].pop(), "damaged"),
        (lambda document: document["model"]["equations"].update(outputs=1), "damaged"),
        (lambda document: document["model"].update(channels=[0, 2]), "damaged"),
        (lambda document: document["model"].pop("signals"), "damaged"),
    ],
)
def test_a_file_that_does_not_hold_together_is_refused(path, change, cause):
    rewrite(path, change)
    with pytest.raises(mbctl.InputError, match=cause):
        mbctl.load(path)


def test_an_interrupted_save_leaves_the_old_file(path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    original = path.read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "writestr", interrupt)
    with pytest.raises(KeyboardInterrupt):
        random_model(1).save(path)
    assert path.read_bytes() == original and list(path.parent.iterdir()) == [path]


def test_every_format_has_stored_files():
    assert {document_of(each)["format"] for each in FILES} == set(range(1, FORMAT + 1))


@each_stored_file
def test_a_stored_file_predicts_the_same(stored):
    loaded = mbctl.load(stored)
    found = prediction(loaded, read(stored.with_suffix(".log.csv"), loaded))
    expected = pd.read_csv(stored.with_suffix(".predicted.csv"))
    # A first state is found by iterating to a tolerance, and a reconstructor runs in float32.
    within = 1e-7 if isinstance(loaded, mbctl.Model) else 1e-5
    np.testing.assert_allclose(found[expected.columns], expected, rtol=within, atol=within)


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part or (whole != whole and part != part)


@each_stored_file
def test_a_stored_file_opens_whole(stored, tmp_path):
    mbctl.load(stored).save(tmp_path / "again")
    before = document_of(stored)
    del before["format"], before["mbctl"]
    assert holds(document_of(tmp_path / "again"), before)


@each_stored_file
def test_a_stored_file_controls(stored):
    loaded = mbctl.load(stored)
    model = loaded if isinstance(loaded, mbctl.Model) else loaded.model
    signals, row = model.signals, pd.read_csv(stored.with_suffix(".log.csv")).dropna().iloc[0]
    mpc = mbctl.MPC(
        model,
        horizon=10,
        targets={signals.outputs[0]: model.output_spread.centre[0]},
        estimator=None if loaded is model else loaded,
        explore=True,
    )
    move = mpc.step(dict(row[list(signals.names)]))
    assert np.isfinite(list(move.inputs.values())).all()
    assert not {"solver_failed", "estimator_failed"} & {event.kind for event in move.events}


def test_format_1_gains_a_channel_for_each_driver():
    stored = STORED / "format-1/linear.mbctl"
    assert "channels" not in document_of(stored)["model"]
    model = mbctl.load(stored)
    assert (model.channels.tolist(), model.driver_delays.tolist()) == ([0, 1], [1.5, 0])


def test_a_newer_format_is_refused_by_name(path):
    rewrite(path, lambda document: document.update(format=99, mbctl="7.1", model="anything"))
    with pytest.raises(mbctl.InputError, match=r"model\.mbctl has file format 99, from mbctl 7\.1"):
        mbctl.load(path)


def test_loading_runs_no_code_from_a_file(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    def call_a_function(document):
        document["model"]["equations"]["nodes"][-1][0] = "save"  # numpy.save, were it looked up

    bare, zipped = tmp_path / "bare", tmp_path / "zipped"
    bare.write_bytes(pickle.dumps(Trap()))
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.write(bare, "mbctl.json")
    mbctl.load("furnace").save(path)
    rewrite(path, call_a_function)
    for each in (bare, zipped, path):
        with pytest.raises(mbctl.InputError, match="not an mbctl model"):
            mbctl.load(each)
    assert not (tmp_path / "sprung").exists()
