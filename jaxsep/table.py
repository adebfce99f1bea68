"""Results as tables, for a terminal and for Jupyter. Every cell shows as text, never as markup."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of cells that are already formatted. The first cell of a row labels it."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __repr__(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["─" * width for width in widths])
        text = [
            "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
            for first, *rest in lines
        ]
        return "\n".join([self.caption, *text])

    def _repr_html_(self) -> str:
        def line(tag: str, first: str, *rest: str) -> str:
            cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in rest)
            return f'<tr><{tag} style="text-align: left">{escape(first)}</{tag}>{cells}</tr>'

        # The classes keep MathJax 2 and 3 from reading dollar signs in a notebook. A
        # <caption> would be squeezed to the width of a narrow table.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self.caption)}</p>'
            f"<table><thead>{line('th', *self.header)}</thead>"
            f"<tbody>{''.join(line('td', *row) for row in self.rows)}</tbody></table></div>"
        )


class Tabular(ABC):
    """A result that prints as its tables."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """What printing shows."""

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.tables()))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.tables())


def percent(fraction: float, digits: int = 3) -> str:
    """0.002 as "0.2%"."""
    return f"{100 * fraction:.{digits}g}%"
