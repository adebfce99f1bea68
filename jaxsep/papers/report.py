"""A report as one self-contained HTML page. Every string in it shows as text, never as markup."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib.figure

from jaxsep.errors import InputError
from jaxsep.io.atomic import Pathlike, creating, refuse_existing
from jaxsep.plots.figure import png
from jaxsep.table import Table


@dataclass(frozen=True)
class Figure:
    """A matplotlib figure, which the page holds as a PNG."""

    caption: str
    figure: matplotlib.figure.Figure


@dataclass(frozen=True)
class Section:
    """A heading over paragraphs (plain strings), tables and figures, in the order given."""

    heading: str
    blocks: Sequence[str | Table | Figure]


def prepare_report(out: Pathlike) -> Path:
    """Make the folder `out`, and name the page to come. Call it before the work, to fail early."""
    folder = Path(out).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    refuse_existing(folder / "index.html")
    return folder / "index.html"


def write_report(out: Pathlike, title: str, sections: Sequence[Section]) -> Path:
    """Write `out`/index.html, which must not exist yet, and return its path."""
    path = prepare_report(out)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["png"] = lambda figure: base64.b64encode(png(figure, dpi=120)).decode()
    environment.tests["table"] = lambda block: isinstance(block, Table)
    template = (resources.files("jaxsep.papers") / "report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(title=title, sections=sections)
    with creating(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
    return path
