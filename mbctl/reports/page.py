"""One HTML page that needs no network: a verdict, then sections of text, tables and plots."""

import base64
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

import jinja2
from matplotlib.figure import Figure

from mbctl.files import PathLike, replacing
from mbctl.wording import Table, columns

Tone = Literal["neutral", "good", "caution", "bad"]
"""The colour of a verdict."""


@dataclass(frozen=True, kw_only=True)
class Section:
    heading: str
    text: str = ""
    command: str = ""  # to copy
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()


def write_page(
    path: PathLike,
    *,
    title: str,
    verdict: str,
    sections: Sequence[Section],
    tone: Tone = "neutral",
    warnings: Sequence[str] = (),
) -> None:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"png": _png, "columns": columns, "alignment": _alignment}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    html = template.render(
        title=title, verdict=verdict, tone=tone, sections=sections, warnings=warnings
    )
    with replacing(path) as scratch:
        scratch.write_text(html, "utf-8")


def _alignment(column: list[str]) -> str:
    cells = [cell for cell in column[1:] if cell]
    figures = sum(bool(re.match(r"-?\d|inf$", cell)) for cell in cells)
    return "figures" if figures > 0.8 * len(cells) else "words"


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150)
    return base64.b64encode(image.getvalue()).decode()
