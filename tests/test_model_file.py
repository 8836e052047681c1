import json
import zipfile

import numpy as np
import pytest
from plants import random_model

import mbctl


@pytest.fixture
def path(tmp_path):
    random_model(0, hidden=(3,)).save(tmp_path / "model.mbctl")
    return tmp_path / "model.mbctl"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        document = json.loads(archive.read("mbctl.json"))
    change(document)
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
        (lambda document: document.update(format=99), "format 99"),
        (lambda document: document["model"]["parameters"].pop(), "damaged"),
        (lambda document: document["model"]["equations"].update(outputs=1), "damaged"),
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
