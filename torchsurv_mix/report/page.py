"""Self-contained HTML pages of text, tables and figures."""

import io
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from jinja2 import Environment, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from .text import cell


@dataclass
class Section:
    title: str
    text: str = ""
    tables: list[pd.DataFrame] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)


def _image(figure: Figure) -> str:
    """A data URL. As an image, nothing in the figure can run or restyle the page."""
    buffer = io.BytesIO()
    with rc_context({"svg.hashsalt": "torchsurv_mix"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return "data:image/svg+xml;base64," + b64encode(buffer.getvalue()).decode()


def render(title: str, warnings: list[str], sections: list[Section]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"cell": cell, "image": _image}
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(title=title, warnings=warnings, sections=sections)
