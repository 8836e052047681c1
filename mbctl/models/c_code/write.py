"""CasADi generates the arithmetic. The templates beside this file give it plain signatures."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import casadi
import jinja2

from mbctl.errors import InputError
from mbctl.files import PathLike, make_folder, replacing
from mbctl.models.operating_point import nearest_steady_state
from mbctl.system.sampled import Sampled
from mbctl.version import VERSION

_MARK = b"written by mbctl"  # at the top of both files
_MOST_STEPS = 100


def write_c(sampled: Sampled, folder: PathLike, name: str) -> tuple[Path, Path]:
    """Write NAME.h and NAME.c, where NAME is `name` as a C identifier."""
    name = _word(name) or "model"
    name = name if name[0].isalpha() else f"model_{name}"
    paths = Path(folder, f"{name}.h"), Path(folder, f"{name}.c")
    for path in filter(Path.is_file, paths):
        if _MARK not in path.read_bytes()[:100].lower():
            raise InputError(f"{path} exists, and mbctl did not write it: choose another name")
    if sampled.substeps > _MOST_STEPS:
        raise InputError(
            f"dt can be {_MOST_STEPS} times the model's {sampled.model.dt:g} s at most, as each "
            "step is written out: call the step in a loop"
        )
    signals, functions = sampled.model.signals, _functions(sampled, name)
    generator = casadi.CodeGenerator(name)
    for function in functions.values():
        generator.add(function)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["literal"] = _literal
    content = {
        "name": name,
        "NAME": name.upper(),
        "version": VERSION,
        "sampled": sampled,
        "signals": signals,
        "constants": dict(zip(signals.names, _constants(signals.names), strict=True)),
        "steady": nearest_steady_state(sampled, {})[0],
        "functions": functions,
        "stack": 1 + 8 * (max(f.sz_w() for f in functions.values()) + 2 * sampled.states) // 1000,
        "generated": generator.dump(),
    }
    make_folder(folder)
    with replacing(paths[0]) as header, replacing(paths[1]) as source:
        header.write_text(templates.get_template("model.h.jinja").render(content), "ascii")
        source.write_text(templates.get_template("model.c.jinja").render(content), "ascii")
    return paths


def _functions(sampled: Sampled, name: str) -> dict[str, Any]:
    """A Jacobian is one reverse sweep, run for each row. Unrolled, it takes minutes to compile."""
    functions = {}
    for function in sampled.to_casadi():
        own, (x, u) = function.name(), function.mx_in()
        value = casadi.densify(function.call([x, u], True)[0])
        seed = casadi.MX.sym("seed", value.numel())
        row = casadi.densify(casadi.jtimes(value, casadi.vertcat(x, u), seed, True))
        functions[own] = casadi.Function(f"{name}_casadi_{own}", [x, u], [value])
        functions[f"{own}_row"] = casadi.Function(f"{name}_casadi_{own}_row", [x, u, seed], [row])
    return functions


def _word(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[A-Za-z0-9]+", plain))


def _constants(names: Sequence[str]) -> list[str]:
    """A word for each name. Where two would be alike, or one empty, all get their position too."""
    words = [_word(name).upper() for name in names]
    if all(words) and len(set(words)) == len(words):
        return words
    return [f"{word}_{position}".lstrip("_") for position, word in enumerate(words)]


def _literal(text: str) -> str:
    """Octal escapes keep quotes, trigraphs and UTF-8 from being read as anything else."""
    plain = (
        chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in text.encode()
    )
    return f'"{"".join(plain)}"'
