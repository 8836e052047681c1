"""One HTML page that needs no network: a verdict, then sections of text, tables and plots."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2
from matplotlib.figure import Figure

from mbctl.files import PathLike, replacing

Table = Sequence[Sequence[object]]
"""Rows of cells; the first row is the header."""


@dataclass(frozen=True, kw_only=True)
class Section:
    heading: str
    text: str = ""
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()


def write_page(
    path: PathLike,
    *,
    title: str,
    verdict: str,
    sections: Sequence[Section],
    warnings: Sequence[str] = (),
) -> None:
    environment = jinja2.Environment(autoescape=True)
    environment.filters |= {"png": _png, "cell": _cell}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    html = template.render(title=title, verdict=verdict, sections=sections, warnings=warnings)
    with replacing(path) as scratch:
        scratch.write_text(html, "utf-8")


def _cell(value: object) -> object:
    return f"{value:.4g}" if isinstance(value, float) else value


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return base64.b64encode(image.getvalue()).decode()
