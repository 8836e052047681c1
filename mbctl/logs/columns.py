"""What each column of a table is for: a tag, a value, a quality flag or a signal."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mbctl.logs.names import find, folded, split_unit
from mbctl.logs.quality import looks_like_flags
from mbctl.logs.signals import RESERVED
from mbctl.logs.table import Table
from mbctl.logs.time_columns import TimeColumns, find_time_columns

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


def find_columns(table: Table, asked: Sequence[str], time: str | None, notes: list[str]) -> Columns:
    """With nothing asked for, every column that is not a time or a flag is a signal."""
    every = dict(enumerate(table.headers))
    # A temperature called T is not the time t, and a signal called `value` makes no long table.
    taken = {find(name, every, table.source) for name in asked} - {None}
    taken = {i for i in taken if i is not None and table.kinds[i] != "stamp"}
    spare = {i: header for i, header in every.items() if i not in taken}
    times = find_time_columns(table, spare, time, notes)
    spare = {i: h for i, h in spare.items() if not any(i in each.all for each in times)}
    episode = next(iter(_named("episode", spare)), None)
    spare = {i: header for i, header in spare.items() if i != episode}
    values, flags = _named(_VALUE, spare), _named(_FLAG, spare)
    values = [i for i in values if folded(spare[i]) != "state"] or values
    flag = max(flags, key=lambda i: "192" in table.sample[i], default=None)
    unit = next(iter(_named(_UNIT, spare)), None)
    numbers = [i for i in spare if table.kinds[i] == "number" and i not in (*flags, *values)]

    if not taken and len(times) == 1:
        texts = [i for i in spare if table.kinds[i] == "text" and i not in (*flags, *values, unit)]
        named = sorted(_named(_TAG, spare), key=lambda i: i not in texts)
        listed = [i for i in texts if {*map(folded, table.sample[i])} & {*map(folded, asked)}]
        lone = [i for i in numbers if i not in named]
        stamps = table.sample[times[0].parts[-1]]
        shared = 2 * len({*stamps}) <= len(stamps) and len(values + numbers) == 1
        tags = listed or named or (texts if shared or (values and not numbers) else [])
        if tags and (values or len(lone) == 1):
            signals = {every[i]: Signal(column=i, time=times[0], flag=flag) for i in values or lone}
            return Columns(signals=signals, episode=episode, tag=tags[0], unit=unit)
        unnamed = numbers if table.headers[-1] == "column2" else []
        if len(values + numbers) == len(values + unnamed) == 1:  # a file for one tag
            (column,), name = values + unnamed, Path(table.source).stem
            found = [each for each in asked or [name] if find(each, {0: name}, name) == 0]
            signals = {each: Signal(column=column, time=times[0], flag=flag) for each in found}
            return Columns(signals=signals, offered=[name], episode=episode, unit=unit)

    flags = [i for i in spare if _is_flag(table, i)]
    headers = {i: h for i, h in every.items() if i in taken or (i in spare and i not in flags)}
    if len(times) > 1:  # the name may stand above the tag's times
        headers = {i: every[i - 1] if i in values or not h else h for i, h in headers.items()}
    untimed = {
        i: h for i, h in headers.items() if h and table.kinds[i] in ("number", "text", "blank")
    }
    chosen = {name: find(name, headers, table.source) for name in asked} or short_names(untimed)
    signals = {
        name: Signal(
            column=i,
            time=max(times, key=lambda each: (each.parts[0] < i) * each.parts[0]),
            flag=_flag_of(i, flags, table.headers),
        )
        for name, i in chosen.items()
        if i is not None
    }
    return Columns(signals=signals, offered=list(short_names(untimed)), episode=episode)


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
