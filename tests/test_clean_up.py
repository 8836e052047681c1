"""Times, and the rules that change readings: each acts where it should, and nowhere else."""

import json
import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plants import as_log, linear_frame

import mbctl
from mbctl.logs.notes import LogWarning
from mbctl.reports.plots import signals_plot

pytestmark = pytest.mark.filterwarnings("ignore::mbctl.logs.notes.LogWarning")

EXPORTS = Path(__file__).parent / "exports"


def plant(rows=300, noise=0.01, **options):
    return linear_frame([[-0.02]], [[0.02]], rows, seed=0, dt=10.0, noise=noise, **options)


def read_times(texts, **options):
    frame = pd.DataFrame({"stamp": texts, "y": np.arange(len(texts)) ** 2})
    return mbctl.read_log(frame, outputs=["y"], **options)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%y %H:%M"])
def test_the_date_order_that_keeps_the_sampling_continuous_is_taken(spelling):
    log = read_times(pd.date_range("2026-03-04 20:00", periods=60, freq="10min").strftime(spelling))
    assert log.to_frame(clock=True).timestamp.iloc[-1] == "2026-03-05T05:50:00"
    assert "continuous" in log.notes[0]


def test_an_unclear_date_order_is_never_guessed():
    texts = [f"0{day}/03/2026 09:0{minute}" for day in (4, 5) for minute in range(9)]
    with pytest.raises(mbctl.InputError, match="--date-order"):
        read_times(texts)
    assert read_times(texts, date_order="mdy").episodes[1].time[0] == 30 * 86400
    one_day = read_times(texts[:9])
    assert one_day.dt == 60 and "date_order" in one_day.notes[0]
    assert one_day.to_frame(clock=True).timestamp[1] == "09:01:00"


def test_a_written_log_keeps_the_times_of_day(tmp_path):
    times = ["23:59:40", "23:59:50", "00:00:00", "00:00:10"]
    mbctl.write_log(read_times(times), tmp_path / "log.csv")
    assert pd.read_csv(tmp_path / "log.csv").timestamp.tolist() == times
    assert mbctl.read_log(tmp_path / "log.csv").to_frame().time.tolist() == [0, 10, 20, 30]


@pytest.mark.parametrize(
    "start", ["2026-03-28 22:00", "2026-10-24 22:00", "2026-10-31 22:00", "2026-03-07 22:00"]
)
@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Chicago"])
@pytest.mark.parametrize("how", ["offsets", "named", "found"])
def test_time_runs_evenly_through_a_daylight_saving_change(start, zone, how):
    times = pd.date_range(start, periods=50, freq="10min", tz=zone)
    texts = times.strftime("%Y-%m-%d %H:%M" + "%z" * (how == "offsets"))
    log = read_times(texts, timezone=zone if how == "named" else None)
    np.testing.assert_array_equal(log.episodes[0].values[:, 0], np.arange(50) ** 2)
    np.testing.assert_array_equal(log.episodes[0].time, 600 * np.arange(50))
    shown = times.tz_localize(None) if how == "found" else times
    assert list(log.to_frame(clock=True).timestamp) == [each.isoformat() for each in shown]


def test_an_oversampled_export_gives_the_same_time_constant():
    original = plant()
    export = original.loc[original.index.repeat(10)].assign(time=np.arange(3000.0))
    pd.testing.assert_frame_equal(as_log(export).to_frame(), original)
    assert len(mbctl.read_log(export, inputs="u0", outputs="y0", as_is=True)) == 3000
    kept = mbctl.read_log(export, inputs="u0", outputs="y0", to_predict=True).to_frame()
    assert len(kept) == 3000 and kept.y0.dropna().tolist() == original.y0.tolist()
    # Beside a fast signal the rows stay, and only the repeats go.
    log = as_log(export.assign(d0=np.random.default_rng(0).normal(size=3000)))
    np.testing.assert_array_equal(log.to_frame().y0.dropna(), original.y0)
    model = mbctl.fit(as_log(export), jobs=1, degree=1, hidden=0, states=1)
    step = pd.DataFrame({"time": np.arange(900.0), "u0": np.arange(900) // 450, "y0": 0})
    y = model.simulate(as_log(step), warmup=400).to_frame().y0[450:]
    assert np.interp(1 - np.exp(-1), y / y.iloc[-1], np.arange(450)) == pytest.approx(50, rel=0.1)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f,
        lambda f: f.round(1),
        lambda f: f.assign(y0=f.y0.clip(-0.2, 0.2)),
        lambda f: f.assign(y0=f.index // 7),
        lambda f: f.assign(y0=(40 * np.sin(f.index / 150)).round()),
        lambda f: f.assign(y1=2 * f.u0),
        lambda f: f.assign(y0=3.0, u0=999.0),
        lambda f: f.assign(
            u0=np.where(f.u0 > 0, 65535, 0), y0=(9999 + 900 * f.y0).clip(upper=9999)
        ),
        lambda f: f.assign(y0=f.y0.where(f.index % 5 == 0)),
        lambda f: f.assign(time=np.random.default_rng(0).exponential(size=len(f)).cumsum()),
    ],
)
def test_real_data_is_left_alone(change):
    frame = change(plant(1000, noise=0)).astype(float)
    pd.testing.assert_frame_equal(as_log(frame).to_frame(), frame, check_exact=True)


@pytest.mark.parametrize("task", ["MountainCar-v0", "CartPole-v1", "mbctl/Furnace-v0"])
def test_a_collected_log_reads_back_unchanged(tmp_path, task):
    log = mbctl.collect(gym.make(task), episodes=3, steps=300, seed=0)
    mbctl.write_log(log, tmp_path / "log.csv")
    roles = {role: getattr(log.signals, role) for role in ("inputs", "disturbances", "outputs")}
    read = mbctl.read_log(tmp_path / "log.csv", **roles)
    pd.testing.assert_frame_equal(read.to_frame(), log.to_frame(), check_exact=True)
    assert not read.notes


def test_a_frozen_analyser_is_told_from_a_held_set_point():
    frame = plant(hold=60)
    frame.loc[100:149, "y0"] = frame.y0[100]
    with pytest.warns(LogWarning, match="y0: looks frozen for 50 rows"):
        log = as_log(frame)
    assert len(log.notes) == 1 and log.to_frame().equals(frame)
    dropped = mbctl.read_log(frame, inputs="u0", outputs="y0", drop_frozen=True).to_frame()
    assert list(dropped.index[dropped.isna().any(axis=1)]) == list(range(101, 150))


def test_a_long_outage_splits_an_episode_and_a_short_one_does_not():
    frame = plant(600).drop(index=[*range(50, 70), *range(200, 400)])
    assert [len(episode) for episode in as_log(frame).episodes] == [180, 200]
    assert len(as_log(frame.assign(episode=0)).episodes) == 1
    frame = plant(600)
    frame.loc[200:399, ["u0", "y0"]] = -9999
    assert [episode.time[0] for episode in as_log(frame).episodes] == [0, 4000]


def test_on_and_off_are_numbers():
    frame = pd.DataFrame(
        {"time": range(4), "u0": ["ON", "Off", "Bad", "on"], "y0": [1, 2, "Off", 4]}
    )
    expected = [[1, 1], [0, 2], [np.nan, np.nan], [1, 4]]
    np.testing.assert_array_equal(as_log(frame).episodes[0].values, expected)


def test_units_that_differ_are_never_mixed_silently():
    a, b = (plant(30).rename(columns={"u0": f"u0 [{unit}]"}) for unit in ("kg/s", "t/h"))
    with pytest.raises(mbctl.InputError, match="t/h"):
        mbctl.read_log([a, b], inputs="u0")
    with pytest.warns(LogWarning, match="t/h in the log and in kg/s"):
        mbctl.read_log(b, inputs="u0").with_roles(mbctl.read_log(a, inputs="u0").signals)


NAMES = [
    "=A1",
    "'=A1",
    "+x",
    "@y",
    "-z",
    "<b>",
    "$x$",
    "a,b",
    'q"',
    "c;=d",
    "T",
    "value",
    "x[0]",
    "101",
    "é [°C]",
    "tag",
    "# n",
    "status",
]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    names=st.lists(st.sampled_from(NAMES), min_size=1, max_size=4, unique=True),
    labels=st.lists(st.sampled_from([0, 7, "=run", "b"]), min_size=1, max_size=3, unique=True),
    rows=st.integers(1, 30),
    seed=st.integers(0, 99),
)
def test_what_is_written_reads_back_unchanged(tmp_path_factory, names, labels, rows, seed):
    rng = np.random.default_rng(seed)

    def episode(label):
        values = rng.normal(size=(rows, len(names))) * 10.0 ** rng.integers(-9, 9, len(names))
        values[rng.random(values.shape) < 0.2] = np.nan
        return mbctl.Episode(
            time=rng.uniform(0.1, 2, rows).cumsum(),
            drivers=values[:, :0],
            outputs=values,
            label=label,
        )

    log = mbctl.Log(
        signals=mbctl.Signals(outputs=tuple(names)), episodes=tuple(map(episode, labels))
    )
    path = tmp_path_factory.mktemp("written") / "log.csv"
    mbctl.write_log(log, path)
    cells = pd.read_csv(path, header=None, dtype=str)
    assert not any(
        text.startswith(tuple("=+-@"))
        for text in (*cells.iloc[0], *cells[1][: None if len(labels) > 1 else 0])
    )
    read = mbctl.read_log(path, outputs=names)
    pd.testing.assert_frame_equal(read.to_frame(), log.to_frame(), check_exact=True)


def test_simulate_gives_one_result_for_every_form_and_keeps_the_clock(command):
    results = {}
    for path in EXPORTS.glob("[a-z]*"):
        status, _, error = command(f"simulate furnace {shlex.quote(str(path))} -o {path.stem}.out")
        assert status == 0 and ("17 sentinels of -9999" in error) == (path.stem == "sentinel")
        results[path.stem] = pd.read_csv(f"{path.stem}.out")
    for result in results.values():
        pd.testing.assert_frame_equal(result[list(results["clean"])], results["clean"])
    again = mbctl.read_log("unsorted_zone_glued_unit.out", outputs="o2").to_frame(clock=True)
    assert (again.time[119], again.timestamp[119]) == (1190, "2026-03-14T10:09:50-07:00")


def test_inspect_shows_names_as_typed_and_suggests_a_command_that_runs(command):
    frame = plant(hold=20).set_axis(["k", "<b>, $x [kg/s]", "=A1"], axis=1)
    frame.loc[100:139, "=A1"] = frame["=A1"][100]
    frame.to_csv("my log.csv", index=False)
    status, out, _ = command("inspect 'my log.csv' --time k")
    assert status == 0 and "kg/s" in out and "frozen" in out
    page = Path("mbctl-inspect.html").read_text("utf-8")
    assert "<b>" not in page and "&lt;b&gt;, $x" in page and "data:image/png" in page
    found = json.loads(command("inspect 'my log.csv' --time k --json")[1])
    assert [each["start"] for each in found["signals"][1]["suspects"]] == [1000]
    assert (
        command(found["next"].removeprefix("mbctl") + " --jobs 1 --degree 1 --hidden 0 --states 1")[
            0
        ]
        == 0
    )
    assert mbctl.load("model.mbctl").signals.label("<b>, $x") == "<b>, $x [kg/s]"


def test_a_plot_shows_clock_times_and_units():
    log = mbctl.read_log(EXPORTS / "title_and_unit_rows.txt", outputs="o2")
    (panel,) = signals_plot(log.signals, ["o2"], readings=log).axes
    ticks = {label.get_text(): label.get_position()[0] for label in panel.get_xticklabels()}
    assert panel.get_ylabel() == "o2 [%]" and ticks["10:00"] == pytest.approx(600, abs=0.01)
