"""Every way of saving one log reads as the clean file does, or names what is unclear."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mbctl

pytestmark = pytest.mark.filterwarnings("ignore::mbctl.logs.notes.LogWarning")

EXPORTS = Path(__file__).parent / "exports"
ROLES = {"inputs": ["air"], "disturbances": ["coal"], "outputs": ["o2"]}
CLEAN = pd.read_csv(EXPORTS / "clean.csv")[["time", "air", "coal", "o2"]].astype(float)
SIGNALS = CLEAN.drop(columns="time")
START = pd.Timestamp("2026-03-14 09:50")
WHEN = START + pd.to_timedelta(CLEAN.time, unit="s")
DATED = SIGNALS.assign(stamp=WHEN)[["stamp", *SIGNALS]]
LONG = DATED.melt("stamp", var_name="tag").sort_values("stamp", kind="stable")
BAD = LONG.value.isna()


def assert_clean(source, **options):
    log = mbctl.read_log(source, **ROLES, **options)
    pd.testing.assert_frame_equal(log.to_frame(), CLEAN, check_exact=True)
    return log


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def body(frame, **options):
    return csv(frame, header=False, **options)


def timed(**columns):
    return pd.DataFrame(columns).join(SIGNALS)


@pytest.fixture
def saved(tmp_path):
    def save(text, name="log.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize("path", sorted(EXPORTS.glob("[a-z]*")), ids=lambda path: path.name)
def test_each_sample_reads_as_the_clean_file(path):
    log = assert_clean(path)
    assert bool(log.notes) == (path.stem not in ("clean", "split_date_units_in_names"))
    if "unit" in path.stem:
        assert log.signals.units["o2"] == "%" and log.signals.units.get("air", "m³/s") == "m³/s"
    if path.stem != "clean":
        assert log.to_frame(clock=True).timestamp[0].startswith("2026-03-14T09:50:00")


def flagged(name, good, bad):
    return LONG.fillna(0).assign(**{name: np.where(BAD, bad, good)})


def side_by_side(time, value):
    own = (DATED[["stamp", name]].dropna().reset_index(drop=True) for name in ("o2", "air", "coal"))
    return pd.concat(
        [f.set_axis([time.format(f.columns[1]), value.format(f.columns[1])], axis=1) for f in own],
        axis=1,
    )


STAGGER = pd.to_timedelta(LONG.tag.map({"air": 0, "coal": 0.35, "o2": 2.5}), unit="s")
CHANGED = LONG[(LONG.groupby("tag").value.diff() != 0) | (LONG.tag == "o2")]
SPARSE = LONG.assign(stamp=LONG.stamp + STAGGER).pivot(index="stamp", columns="tag", values="value")
FORMS = {
    "PI long": "Tag,Timestamp,Value\n"
    + body(LONG[["tag", "stamp", "value"]], date_format="%d-%b-%y %H:%M:%S", na_rep="Bad Input"),
    "PI DataLink": csv(side_by_side("{}", "")),
    "WinCC trend": csv(side_by_side("{} Time", "{} ValueY"), sep=";", decimal=","),
    "WinCC archive": '"VarName";"TimeString";"VarValue";"Validity";"Time_ms"\n'
    + body(
        flagged("v", 1, 0).assign(ms=46095409722.2)[["tag", "stamp", "value", "v", "ms"]],
        sep=";",
        decimal=",",
    )
    + '"$RT_OFF$";"2026-03-14 10:10:00";0;2;46095409722,2\n"$RT_COUNT$";362;;;\n',
    "Wonderware": "DateTime,TagName,Value,Quality\n" + body(flagged("q", 0, 1)),
    "OPC codes": "DateTime,TagName,Value,OPCQuality\n" + body(flagged("q", 192, 24)),
    "OPC words": "time,NodeId,Value,StatusCode\n" + body(flagged("q", "Good", "BadCommunication")),
    "ones are good": "time,sensor,reading,quality\n" + body(flagged("q", 1, 0)),
    "Ignition": "t_stamp,tagpath,floatvalue,dataintegrity,intvalue\n"
    + body(
        flagged("q", 192, 0).assign(
            stamp=(LONG.stamp - pd.Timestamp(0)) // pd.Timedelta("1ms"), i="NULL"
        )
    ),
    "FactoryTalk": ";Date,Time,Millitm,Tagname,Value,Status,Marker\n"
    + body(
        flagged("q", "", "E").assign(ms=0, m=""),
        date_format="%m/%d/%Y %H:%M:%S",
        columns=["stamp", "ms", "tag", "value", "q", "m"],
    ).replace(" ", ","),
    "unnamed tags": "when,what,how much\n" + body(LONG),
    "tag by tag": csv(LONG.sort_values("tag", kind="stable")),
    "inputs on change": csv(CHANGED),
    "wide on change": csv(
        CHANGED.pivot(index="stamp", columns="tag", values="value").reset_index()
    ),
    "polled in turn": csv(LONG.assign(stamp=LONG.stamp + STAGGER)),
    "wide, polled in turn": csv(SPARSE.reset_index()),
    "a flag a signal": csv(
        DATED.fillna(0).assign(**{"o2 Quality": np.where(CLEAN.o2.isna(), "Bad", "Good")})
    ),
    "LabVIEW": "LabVIEW Measurement\t\nWriter_Version\t2\nDate\t2026/03/14\nTime\t09:50:00,5\n"
    "***End_of_Header***\t\n\t\nChannels\t3\t\t\t\nSamples\t120\t120\t120\t\n"
    "Date\t2026/03/14\t2026/03/14\t2026/03/14\t\nX_Dimension\tTime\tTime\tTime\t\n"
    "***End_of_Header***\t\t\t\t\nX_Value\tair\tcoal\to2\tComment\n"
    + body(CLEAN, sep="\t", decimal=","),
    "Campbell": '"TOA5","Boiler","CR1000","1234","CR1000.Std.32","CPU:a.CR1","77","Table"\n'
    '"TIMESTAMP","air","coal","o2","RECORD"\n"TS","m3/s","kg/s","%","RN"\n"","Smp","Smp","Avg",""\n'
    + body(DATED.assign(record=range(120)), na_rep="NAN"),
    "HOBO": '"Plot Title: 1"\n"#","Date Time, GMT-05:00","air","coal","o2"\n'
    + DATED.to_csv(header=False, date_format="%m/%d/%y %I:%M:%S %p"),
    "descriptions": "Tag,air,coal,o2\nDescription,Air flow,Coal flow,Oxygen\nUnit,a,b,c\n"
    + body(DATED),
    "details and totals": "Start,2026-03-14 09:50:00,,\nInterval,10,,\n,,,\n"
    + csv(DATED)
    + "Max,1,2,3\nMin,0,0,0\n",
    "two exports joined": csv(DATED[:70]) + csv(DATED[60:]),
    "newest first": csv(DATED[::-1]),
    "no last empty cell": csv(CLEAN).replace(",\n", "\n"),
    "cut off": csv(CLEAN) + "1200,41",
    "garbled line": csv(CLEAN).replace("\n50.0", "\n45,1,\x00\x13\x93#,3,4,5\n50.0"),
    "lined up": "# " + CLEAN.to_string(index=False),
    "lined up, dated": DATED.to_string(index=False),
    "thousands": csv(CLEAN.assign(time=CLEAN.time.map("{:,.0f}".format))),
    "glued units": csv(
        CLEAN.assign(air=CLEAN.air.map("{} m3/h".format), time=CLEAN.time.map("{}s".format))
    ),
    "other spellings": " TIME (s) ,AIR [m3/s],Coal(kg/s),O_2\n" + body(CLEAN),
    "minutes": csv(timed(time_min=CLEAN.time / 60)),
    "milliseconds": csv(timed(**{"Time [ms]": CLEAN.time * 1000})),
    "spreadsheet days": csv(
        timed(Time=(WHEN - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")), float_format="%.11g"
    ),
    "past midnight": csv(timed(Time=WHEN + pd.Timedelta("14h")), date_format="%H:%M:%S"),
    "calendar": csv(
        timed(
            **{n: getattr(WHEN.dt, n) for n in ("year", "month", "day", "hour", "minute", "second")}
        )
    ),
    "a date a day": csv(timed(Date=["14.03.2026", *[""] * 119], Time=WHEN.dt.time)),
    "blank rows": csv(timed(Date=WHEN.dt.date, Time=WHEN.dt.time)) + "\n,,,,\n",
    "a tag respelled": csv(LONG).replace("coal", "Coal", 50),
    "a temperature T": csv(CLEAN.assign(T=CLEAN.coal)[["time", "air", "T", "coal", "o2"]]),
    "ticks and stamps": csv(timed(time=CLEAN.time * 1000, timestamp=WHEN)),
    "PI questionable": "Time,Tag,Value,Questionable\n" + body(flagged("q", False, True)),
    "InfluxDB": "_start,_time,_field,_value\n" + body(LONG.assign(start=START)[["start", *LONG]]),
    "server names": csv(LONG.assign(tag="\\\\server\\" + LONG.tag)),
    "units after names": 'Time;"air, m3/s";coal in kg/s;o2 / %\n' + body(CLEAN, sep=";"),
    "German month": csv(DATED, date_format="%d. März %Y %H:%M:%S"),
    "narrow space": csv(DATED, date_format="%m/%d/%Y %I:%M:%S\u202f%p"),
    "dashes": csv(DATED, date_format="%Y-%m-%d_%H-%M-%S"),
    "largest float": csv(CLEAN.fillna(3.402823e38)),
    "spreadsheet errors": csv(CLEAN, na_rep="#N/A"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_kind_of_export_reads_as_the_clean_file(saved, form):
    path = saved(FORMS[form])
    assert_clean(path)
    assert len(mbctl.read_log(path).signals.names) in (3, 4)  # as `inspect` reads it


@pytest.mark.parametrize(
    "form", ["WinCC archive", "no last empty cell", "garbled line", "Campbell"]
)
def test_a_file_of_many_blocks_reads_alike(saved, monkeypatch, form):
    notes = assert_clean(saved(FORMS[form])).notes
    monkeypatch.setattr("mbctl.logs.tables.delimited._BLOCK", 400)
    assert assert_clean(saved(FORMS[form])).notes == notes


def test_a_file_may_have_more_rows_than_its_first_lines_suggest(saved, monkeypatch):
    monkeypatch.setattr("mbctl.logs.tables.delimited._BLOCK", 2**13)
    y = np.random.default_rng(0).normal(size=4000)
    frame = pd.DataFrame({"time": np.arange(4000.0), "y": np.append(y[:400], y[400:].round(2))})
    log = mbctl.read_log(
        saved(csv(frame.assign(remark=["x" * 50] * 400 + [""] * 3600))), outputs="y"
    )
    pd.testing.assert_frame_equal(log.to_frame(), frame, check_exact=True)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_zeros_left_by_a_power_cut_do_not_hide_the_encoding(saved, encoding):
    text = csv(CLEAN.rename(columns={"air": "air [m³/s]"})) + "\0" * 512
    assert assert_clean(saved(text, encoding=encoding)).signals.units["air"] == "m³/s"


def test_spreadsheets_parquet_and_frames(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"about": ["boiler 2"]}).to_excel(book, sheet_name="Info")
        DATED.astype(object).fillna("Bad").to_excel(
            book, sheet_name="Data", startrow=2, startcol=1, index=False
        )
    timed(Date=WHEN.dt.normalize(), Time=WHEN.dt.time).to_excel(
        tmp_path / "split.xlsx", index=False
    )
    zoned = SIGNALS.set_axis(pd.DatetimeIndex(WHEN, tz="Asia/Kolkata").rename(None))
    zoned.to_parquet(tmp_path / "log.parquet")
    for source in (
        *tmp_path.iterdir(),
        DATED,
        LONG,
        zoned,
        CLEAN.set_index("time"),
        DATED.astype(str),
    ):
        assert_clean(source)
    assert assert_clean(zoned).to_frame(clock=True).timestamp[1] == "2026-03-14T09:50:10+05:30"
    with pytest.raises(mbctl.InputError, match="'Data'"):
        mbctl.read_log(tmp_path / "log.xlsx", sheet="Dta")


@pytest.mark.parametrize("header", ["Timestamp,Value\n", "Timestamp,{}\n", ""])
def test_a_file_for_each_tag(saved, header):
    tags = CHANGED.groupby("tag")[["stamp", "value"]]
    paths = [saved(header.format(tag) + body(rows), f"{tag}.csv") for tag, rows in tags]
    assert_clean(
        [*paths, saved(header.format("steam") + body(DATED[["stamp", "air"]]), "steam.csv")]
    )


DATES = [
    "%Y-%m-%d",
    "%d.%m.%Y",
    "%d/%m/%y",
    "%m/%d/%Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%a %d %B %Y",
    "%Y%m%d",
]
CLOCKS = [
    "%H:%M:%S",
    "%H:%M:%S.%f",
    "%I:%M:%S %p",
    "%H:%M:%S,000",
    "%H:%M:%SZ",
    "%H:%M:%S +0100",
    "%H:%M:%S CET",
]


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    date=st.sampled_from(DATES),
    clock=st.sampled_from(CLOCKS),
    missing=st.sampled_from(["", "Bad Data", "-9999", "NaN", "---", "Störung"]),
    flags=st.sets(st.sampled_from(["split", "long", "title", "quoted", "shuffled", "upper"])),
)
def test_any_mix_of_ordinary_choices(
    tmp_path_factory, separator, decimal, encoding, newline, date, clock, missing, flags
):
    frame = DATED.rename(columns={"air": "air [m³/s]"})
    frame = frame.melt("stamp", var_name="tag") if "long" in flags else frame
    stamp = frame.pop("stamp").dt
    if "split" in flags:
        frame = frame.assign(date=stamp.strftime(date), time=stamp.strftime(clock))
    else:
        frame = frame.assign(timestamp=stamp.strftime(f"{date} {clock}"))
    frame = frame.sample(frac=1, random_state=0) if "shuffled" in flags else frame
    frame = frame.rename(columns=str.title) if "upper" in flags else frame
    text = csv(
        frame, sep=separator, decimal=decimal, na_rep=missing, quoting=int("quoted" in flags)
    )
    text = "Kessel 2, Trend; März\n\n" * ("title" in flags) + text
    path = tmp_path_factory.mktemp("forms") / "log.csv"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    log = assert_clean(path)
    assert log.signals.units["air"].lower() == "m³/s"
    assert log.to_frame(clock=True).timestamp[0].startswith("2026-03-14T09:50:00")


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        (csv(CLEAN) + "20,410.75,60.49,9\n", "line 4 and 9 on line 122", {"duplicates": "first"}),
        (csv(DATED, date_format="%Y-%m-%d %H:%M"), "seconds lost", {"duplicates": "spread"}),
        (csv(CLEAN.rename(columns={"time": "k"})), "--time", {"time": "k"}),
        (csv(timed(**{"time [ticks]": CLEAN.time})), "--time-unit", {"time_unit": "s"}),
        (csv(CLEAN).replace("\n50.0,", '\n50.0,"'), "quote on line 7", None),
        (csv(CLEAN).replace(".", ","), "decimal mark", None),
        (csv(CLEAN.assign(AIR=1).rename(columns={"air": "Air"})), "twice", None),
        (csv(CLEAN.assign(air=["1 kW", "1 MW"] * 60)), "mixes the units", None),
        (csv(DATED, date_format="%M:%S.0"), "cannot read the time", None),
        (csv(CLEAN.rename(columns={"air": "airs"})), "did you mean 'airs'", None),
        ('time,air,coal,o2\n0,"1,234",1,1\n1,"1,235",1,1\n', "--decimal", None),
        ("time,air,coal,o2\n", "no rows", None),
        ("", "no rows", None),
        (
            csv(CLEAN[:60]) + csv(CLEAN[60:][["time", "coal", "air", "o2"]]),
            "change on line 62",
            None,
        ),
        (
            csv(timed(time=WHEN - pd.Timedelta("50min")), date_format="%M:%S"),
            "min or s",
            {"time_unit": "s"},
        ),
        (csv(CLEAN) + body(CLEAN.assign(time=CLEAN.time + 0.1)), "starts again on line 122", None),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_is_unclear_is_named_with_its_remedy(saved, text, cause, remedy):
    with pytest.raises(mbctl.InputError, match=cause):
        mbctl.read_log(saved(text), **ROLES)
    if remedy:
        assert_clean(saved(text), **remedy)


@pytest.mark.parametrize(
    ("limit", "what"), [("sources.MOST_BYTES", "bytes"), ("table.MOST_COLUMNS", "columns")]
)
def test_a_limit_is_named(monkeypatch, limit, what):
    monkeypatch.setattr(f"mbctl.logs.tables.{limit}", 3)
    with pytest.raises(mbctl.InputError, match=f"{what} and the limit is 3"):
        mbctl.read_log(EXPORTS / "clean.csv", **ROLES)


@settings(
    max_examples=100,
    deadline=None,
    derandomize=True,
    database=None,
)
@given(
    form=st.sampled_from(sorted(FORMS)),
    edits=st.lists(
        st.tuples(st.integers(0, 700), st.integers(0, 30), st.text('\n,;"0:.-a \x00é', max_size=3)),
        max_size=3,
    ),
    length=st.integers(0, 700),
    roles=st.sampled_from([ROLES, {}]),
)
def test_a_damaged_file_gives_a_log_or_a_message(tmp_path_factory, form, edits, length, roles):
    text = FORMS[form][:length]
    for at, cut, typed in edits:
        text = text[:at] + typed + text[at + cut :]
    path = tmp_path_factory.mktemp("damaged") / "log.csv"
    path.write_bytes(text.encode())
    try:
        assert 0 < len(mbctl.read_log(path, **roles)) <= 3 * (text.count("\n") + 1)
    except mbctl.InputError as error:
        assert "\n" not in str(error)
