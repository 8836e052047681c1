"""Names and units as people type them."""

import re
import unicodedata
from collections.abc import Mapping

from mbctl.errors import InputError

_FORMULA = r"'*[=+\-@\t\r]"
_BRACKETS = re.compile(r"(?P<name>.*?\S)\s*(?:\[(?P<square>[^][]*)\]|\((?P<round>[^()]*)\))")
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|.{0,8}[%°‰].{0,8}|[^\W\d]{1,5}[\^\d]{0,2}/\w{1,4}[\^\d]{0,2}|1/\w+|-|deg ?[cf]?"
    r"|[numµμckdhg]?(?:m[23]?|g|s|l|v|a|wh?|va|var|j|nm?|pa|hz|bar[ag]?|ohm)|[cfkhdt]|min|secs?"
    r"|(?:milli)?seconds?|minutes?|hours?|hrs?|days?|rpm|pp[mb]|psi[ag]?|[gl]pm|cfm|ph|rad|pct"
    r"|percent|mmhg|mmh2o|inh2o|lbs?|ft|tph",
    re.IGNORECASE,
)


def escaped(text: str) -> str:
    """With an apostrophe in front of what a spreadsheet would run as a formula."""
    return f"'{text}" if re.match(_FORMULA, text) else text


def unescaped(text: str) -> str:
    return text[1:] if re.match(f"'{_FORMULA}", text) else text


def folded(text: str) -> str:
    """Without the differences that typing makes: letter case, spaces, underscores, brackets."""
    return re.sub(r"[\s_()[\]^\ufeff]", "", unicodedata.normalize("NFKC", text).casefold())


def is_unit(text: str) -> bool:
    return bool(_UNIT.fullmatch(unicodedata.normalize("NFKC", text)))


def split_unit(header: str) -> tuple[str, str]:
    """`air [m3/s]` and `air, m3/s` are air in m3/s, but `x[0]` and `T (inlet)` are names."""
    if parts := _BRACKETS.fullmatch(header):
        unit = (parts["square"] or parts["round"] or "").strip()
        if is_unit(unit) or (parts["round"] is None and not unit.isdigit()):
            return parts["name"], unit
    if (parts := re.fullmatch(r"(.*?\S)(?:, | / | in )(.+)", header)) and is_unit(parts[2]):
        return parts[1], parts[2]
    return header, ""


def with_unit(name: str, unit: str | None) -> str:
    return f"{name} [{unit}]" if unit and not split_unit(name)[1] else name


def find(name: str, headers: Mapping[int, str], source: str) -> int | None:
    """The header that `name` means: the one that is closest to it as typed."""
    for key, wanted in (
        (str, name),
        (lambda header: split_unit(header)[0], name),
        (folded, folded(name)),
        (lambda header: folded(split_unit(header)[0]), folded(name)),
        (lambda header: folded(re.sub(r"(?i)[ ._]valuey?$", "", header)), folded(name)),
        (folded, folded(split_unit(name)[0])),
        (lambda header: folded(header.rpartition("\\")[2]), folded(name)),  # after its server
    ):
        found = [i for i, header in headers.items() if key(header) == wanted]
        if len(found) > 1:
            both = " and ".join(repr(headers[i]) for i in found[:2])
            raise InputError(f"{source} has {name!r} twice, as {both}: name one in full, or rename")
        if found:
            return found[0]
    return None
