"""What each column of a table is for: a tag, a value, a quality flag or a signal."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mbctl.logs.contents.quality import looks_like_flags
from mbctl.logs.names import find, folded, split_unit
from mbctl.logs.signals import RESERVED
from mbctl.logs.tables.table import Table
from mbctl.logs.timing.columns import TimeColumns, find_time_columns

_TAG = (
    r"(tag|var|variable|point|item|signal|sensor|channel|parameter|entity|node|metric)"
    r"(name|id|path|index)?|name|field|path|attribute|messstelle|key"
)
_VALUE = r"(var|float|int|real|tag|num|numeric)?val(ue)?|(mess)?wert|reading|valeur|valor|state"
_FLAG = (
    r"(opc|data|is)?(quality|qualität|status|validity|valid|integrity|good|flag|questionable)"
    r"(code|flag)?"
)
_UNIT = r"(eng|engineering)?units?(ofmeasure)?|uom|einheit"


@dataclass(frozen=True, kw_only=True)
class Signal:
    column: int
    time: TimeColumns
    flag: int | None = None


@dataclass(frozen=True, kw_only=True)
class Columns:
    """A wide table has a column for each signal. In a long one, `tag` says whose value it is."""

    signals: dict[str, Signal]  # by the name asked for; in a long table, the value columns
    offered: list[str] = field(default_factory=list)
    episode: int | None = None
    tag: int | None = None
    unit: int | None = None


@dataclass(frozen=True, kw_only=True)
class _Spare:
    """The columns that are neither a time nor asked for, by what their names suggest."""

    headers: dict[int, str]
    values: list[int]
    flags: list[int]
    flag: int | None  # the likeliest
    unit: int | None
    numbers: list[int]  # under any other name

    @classmethod
    def of(cls, table: Table, headers: dict[int, str]) -> "_Spare":
        values, flags = _named(_VALUE, headers), _named(_FLAG, headers)
        values = [i for i in values if folded(headers[i]) != "state"] or values
        return cls(
            headers=headers,
            values=values,
            flags=flags,
            flag=max(flags, key=lambda i: "192" in table.sample[i], default=None),  # OPC's good
            unit=next(iter(_named(_UNIT, headers)), None),
            numbers=[i for i in headers if table.kinds[i] == "number" and i not in flags + values],
        )


def find_columns(table: Table, asked: Sequence[str], time: str | None, notes: list[str]) -> Columns:
    """With nothing asked for, every column that is not a time or a flag is a signal."""
    every = dict(enumerate(table.headers))
    # A temperature called T is not the time t, and a signal called `value` makes no long table.
    found = (find(name, every, table.source) for name in asked)
    taken = {i for i in found if i is not None and table.kinds[i] != "stamp"}
    others = {i: header for i, header in every.items() if i not in taken}
    times = find_time_columns(table, others, time, notes)
    timed = {i for each in times for i in each.all}
    episode = next((i for i in _named("episode", others) if i not in timed), None)
    spare = _Spare.of(table, {i: h for i, h in others.items() if i not in timed and i != episode})
    narrow = None
    if not taken and len(times) == 1:
        narrow = _long(table, asked, spare, times[0]) or _one_tag(table, asked, spare, times[0])
    return replace(narrow or _wide(table, asked, taken, spare, times), episode=episode)


def _long(table: Table, asked: Sequence[str], spare: _Spare, time: TimeColumns) -> Columns | None:
    values, numbers, stamps = spare.values, spare.numbers, table.sample[time.parts[-1]]
    known = (*spare.flags, *values, spare.unit)
    texts = [i for i in spare.headers if table.kinds[i] == "text" and i not in known]
    holding_asked = [i for i in texts if {*map(folded, table.sample[i])} & {*map(folded, asked)}]
    named = sorted(_named(_TAG, spare.headers), key=lambda i: i not in texts)
    times_repeat = 2 * len({*stamps}) <= len(stamps)
    shaped_so = (times_repeat and len(values + numbers) == 1) or (values and not numbers)
    tags = holding_asked or named or (texts if shaped_so else [])
    untagged = [i for i in numbers if i not in named]
    if not tags or not (values or len(untagged) == 1):
        return None
    signals = {
        table.headers[i]: Signal(column=i, time=time, flag=spare.flag) for i in values or untagged
    }
    return Columns(signals=signals, tag=tags[0], unit=spare.unit)


def _one_tag(
    table: Table, asked: Sequence[str], spare: _Spare, time: TimeColumns
) -> Columns | None:
    """A file of `time, value`, with or without those names, holds the tag it is named after."""
    columns = spare.values + spare.numbers
    if len(columns) != 1 or not (spare.values or table.headers[-1] == "column2"):
        return None
    name, signal = Path(table.source).stem, Signal(column=columns[0], time=time, flag=spare.flag)
    found = [each for each in asked or [name] if find(each, {0: name}, name) == 0]
    return Columns(signals=dict.fromkeys(found, signal), offered=[name], unit=spare.unit)


def _wide(
    table: Table, asked: Sequence[str], taken: set[int], spare: _Spare, times: list[TimeColumns]
) -> Columns:
    flags = [i for i in spare.headers if _is_flag(table, i)]
    headers = {i: table.headers[i] for i in sorted({*taken, *spare.headers} - {*flags})}
    if len(times) > 1:  # the name may stand above the tag's times
        nameless = [i for i, header in headers.items() if i in spare.values or not header]
        headers |= {i: table.headers[i - 1] for i in nameless}
    offered = short_names(
        {i: h for i, h in headers.items() if h and table.kinds[i] in ("number", "text", "blank")}
    )
    chosen = {name: find(name, headers, table.source) for name in asked} or offered
    signals = {
        name: Signal(column=i, time=_time_of(i, times), flag=_flag_of(i, flags, table.headers))
        for name, i in chosen.items()
        if i is not None
    }
    return Columns(signals=signals, offered=list(offered))


def _time_of(column: int, times: list[TimeColumns]) -> TimeColumns:
    """The nearest on its left, if there are several."""
    return next((each for each in reversed(times) if each.parts[0] < column), times[0])


def short_names(headers: Mapping[int, str]) -> dict[str, int]:
    """Without their units, unless only those tell them apart."""
    short = {i: split_unit(header)[0] for i, header in headers.items()}
    uses, names = Counter(short.values()), dict[str, int]()
    for i, header in headers.items():
        name = short[i] if uses[short[i]] == 1 else header
        names[f"{name} #{i + 1}" if name in names or name in RESERVED else name] = i
    return names


def _named(pattern: str, headers: Mapping[int, str]) -> list[int]:
    return [i for i, name in headers.items() if re.fullmatch(pattern, folded(split_unit(name)[0]))]


def _is_flag(table: Table, column: int) -> bool:
    """In a wide table, `quality` and `pump status` may as well be signals."""
    name = folded(table.headers[column])
    return bool(re.search(f"({_FLAG})$", name)) and looks_like_flags(name, table.sample[column])


def _flag_of(column: int, flags: list[int], headers: list[str]) -> int | None:
    """The one named after the signal, or the only one, or the one beside it."""
    owners = {i: re.sub(rf"\W?({_FLAG})$", "", folded(headers[i])) for i in flags}
    name = re.sub(r"\W?valuey?$", "", folded(split_unit(headers[column])[0]))
    own = [i for i in flags if owners[i] == name != ""]
    bare = [i for i in flags if not owners[i]]
    return next(iter(own or (bare if len(bare) == 1 else {column + 1} & {*bare})), None)
