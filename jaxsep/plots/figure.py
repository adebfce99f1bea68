"""The figure that every plot is drawn on. It needs no pyplot, and so no display or global state."""

from io import BytesIO

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return png(self, dpi=100)


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of this size in inches."""
    return Picture(figsize=(width, height), layout="constrained")


def png(figure: Figure, *, dpi: float) -> bytes:
    """The bytes of a PNG file."""
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


def plain(text: object) -> str:
    """A user's text, which matplotlib would read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def decimal_ticks(axis: Axis) -> None:
    """Label a logarithmic axis of one to three decades 0.1, 0.2, 0.5, 1, and so on."""
    low, high = axis.get_view_interval()
    if 5 < high / low < 1000:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
