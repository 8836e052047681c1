"""An input that is logged as two states has levels."""

import numpy as np
import pandas as pd
import pytest

import mbctl

pytestmark = pytest.mark.filterwarnings("ignore::mbctl.LogWarning")

ON = np.arange(60) // 7 % 2 == 1
WORDS = np.where(ON, "On", "Off")
SWITCH = {"pump": (0, 1)}


def frame(pump):
    level = np.random.default_rng(0).normal(size=len(ON))
    return pd.DataFrame({"time": np.arange(len(ON)), "pump": pump, "level": level})


def levels(source):
    return mbctl.read_log(source, inputs=["pump"], outputs=["level"]).signals.levels


@pytest.mark.parametrize(
    ("pump", "expected"),
    [
        (WORDS, SWITCH),
        (ON, SWITCH),
        (pd.Series(ON, dtype="boolean").mask(np.arange(60) == 9), SWITCH),
        (pd.Categorical(np.where(ON, "open", "closed")), SWITCH),
        (np.where(np.arange(60) == 9, "Bad Data", WORDS), SWITCH),
        (ON.astype(int), {}),
        (np.where(ON, "35.5", "off"), {}),
    ],
)
def test_words_and_booleans_make_a_switch_and_numbers_do_not(pump, expected, tmp_path):
    table = frame(pump)
    table.to_csv(tmp_path / "wide.csv", index=False)
    table.to_parquet(tmp_path / "wide.parquet")
    table.astype(object).melt("time", var_name="tag").to_csv(tmp_path / "long.csv", index=False)
    for source in (table, *tmp_path.iterdir()):
        assert levels(source) == expected


def test_several_files_are_judged_together():
    table = frame(WORDS)
    assert levels([table[["time", "pump"]][::7], table[["time", "level"]]]) == SWITCH
    assert levels([table, frame(ON.astype(int))]) == SWITCH
    assert levels([table, frame(40.0 * ON)]) == {}


def test_a_switch_has_levels_whenever_its_role_is_input():
    log = mbctl.read_log(frame(WORDS), disturbances=["pump"], outputs=["level"])
    assert log.signals.levels == {}
    roles = mbctl.Signals(inputs=("pump",), outputs=("level",))
    assert log.with_roles(roles).signals.levels == SWITCH
    assert mbctl.read_log(frame(WORDS)).signals.levels == SWITCH
