"""Tables of numbers, from FITS or from text as people save it."""

import csv
import re
import statistics
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsep.errors import InputError
from jaxsep.io.atomic import Pathlike

_FITS_NAME = re.compile(r"(.*\.(?:fits?|fts)(?:\.gz)?)(?:\[(.+)\])?", re.IGNORECASE)
_UNIT = re.compile(r"\s*[\[(](?![l\u2113]\)|ell\)|nu\))[^\])]*[\])]")
"""A unit in brackets after a column's name, but not the argument of B(l)."""

_COMMA_IN_A_NUMBER = re.compile(r"\d,\d\S*\d\s+[-+.\d]|\d\s+[-+]?\d+,\d")
_COMMENT = re.compile(r"^\s*[%!]|#(?!N/A|[A-Z]+(?:/0)?[!?])")
"""The start of a comment, but not of a spreadsheet's error such as #DIV/0!."""


@dataclass(frozen=True)
class NumberTable:
    """Columns of numbers, with the label of each ("name [unit]", or "" if it has none)."""

    path: Pathlike
    columns: Float[np.ndarray, "column row"]
    labels: tuple[str, ...]
    lines: tuple[int, ...] = ()
    """In a text file, the line that each row is on."""

    def find(self, *patterns: str) -> int | None:
        """The first column whose name, in lower case and without punctuation, is a pattern."""
        names = [re.sub(r"[\W_]", "", _UNIT.sub("", label).lower()) for label in self.labels]
        found = (i for p in patterns for i, name in enumerate(names) if re.fullmatch(p, name))
        return next(found, None)

    def numbers(self, column: int) -> Float[np.ndarray, "row"]:
        """One column, which may have no gaps."""
        values = self.columns[column]
        if not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values)))
            place = f"line {self.lines[row]}" if self.lines else f"row {row + 1}"
            raise InputError(f"{self.path}, {place}: a value is missing, or is not a finite number")
        return values


def read_table(path: Pathlike) -> NumberTable:
    """Read `name.fits`, one extension of it as `name.fits[EXTNAME]`, or text of any other name."""
    fits_name = _FITS_NAME.fullmatch(str(path))
    return _from_fits(*fits_name.groups()) if fits_name else _from_text(path)


@contextmanager
def open_fits(path: Pathlike) -> Iterator[Any]:
    """The HDUs of a FITS file, compressed or not; a file that cannot be read is an `InputError`."""
    import zlib

    from astropy.io import fits

    try:
        # astropy would download a string that looks like an address; it never does a Path.
        with fits.open(Path(path).expanduser(), memmap=False) as hdus:
            yield hdus
    except (OSError, EOFError, zlib.error, fits.VerifyError) as error:
        cause = getattr(error, "strerror", None) or "it is not a FITS file, or is damaged"
        raise InputError(f"cannot read {path}: {cause}") from error


@contextmanager
def without_fits_warnings() -> Iterator[None]:
    """Silence astropy on untidy headers; what matters in a file is checked by its reader."""
    from astropy.utils.exceptions import AstropyWarning

    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        yield


def _from_fits(path: str, extension: str | None) -> NumberTable:
    with without_fits_warnings(), open_fits(path) as hdus:
        tables = [hdu for hdu in hdus if hasattr(hdu, "columns")]
        chosen = [hdu for hdu in tables if (extension or hdu.name).upper() == hdu.name.upper()]
        if len(chosen) != 1:
            names = ", ".join(hdu.name for hdu in tables[:6]) or "none"
            raise InputError(f"{path}: name one of its tables ({names}) as {path}[NAME]")
        try:
            data = chosen[0].data
            numeric = [c for c in data.columns if data[c.name].dtype.kind in "iuf"]
            columns = np.stack([np.ravel(data[c.name]).astype(np.float64) for c in numeric])
        except (TypeError, ValueError) as error:
            raise InputError(f"{path} is cut short, or is not a table of numbers") from error
        labels = tuple(f"{c.name} [{c.unit}]" if c.unit else c.name for c in numeric)
        return NumberTable(path, columns, labels)


def _from_text(path: Pathlike) -> NumberTable:
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as that, or name a FITS file *.fits")

    lines = text.splitlines()
    cells = {n: row for n, line in enumerate(lines, start=1) if any(row := _cells(line))}
    rows = {n: [_number(cell) for cell in row] for n, row in cells.items()}
    numeric = [n for n, row in rows.items() if not np.isnan(row).all()]
    for n, row in cells.items():
        if any(re.fullmatch(r"[-+\d.]+,[-+\d.,eE]+", cell) for cell in row):
            raise InputError(
                f"{path}, line {n}: the comma in {lines[n - 1].strip()[:40]!r} is ambiguous; "
                "write decimals with a point, and no thousands separators"
            )
    if len(numeric) < 2:
        raise InputError(f"{path} holds no table of numbers")

    width = statistics.mode(len(rows[n]) for n in numeric)
    starts = (n for n, m in pairwise(rows) if _starts_table(rows[n], rows[m], width))
    start = next(starts, numeric[0])
    end = max(n for n in rows if re.search(r"\d", "".join(cells[n])) or n == numeric[-1])
    body = [n for n in rows if start <= n <= end]
    for n in body:
        if len(rows[n]) != width:
            raise InputError(
                f"{path}, line {n}: expected {width} columns, found "
                f"{lines[n - 1].strip()[:40]!r}; start a comment with #"
            )
    columns = np.array([rows[n] for n in body]).T
    labels = _labels([line.strip(" ").lstrip("#%!") for line in lines[: start - 1]], width)
    kept = [i for i in range(width) if not np.isnan(columns[i]).all()]
    if not labels[0] and any(labels) and len(kept) > 1 and kept[0] == 0:
        del kept[0]  # pandas and R save the row numbers as a first column without a name
    return NumberTable(path, columns[kept], tuple(labels[i] for i in kept), tuple(body))


def _starts_table(row: list[float], below: list[float], width: int) -> bool:
    """Whether a line is data, perhaps damaged, and not a row count or a title with a number."""
    if np.isnan(row).any():
        return len(row) == width and not (np.isnan(row).all() or np.isnan(below).all())
    return len(row) > 1 or width == 1


def _number(cell: str) -> float:
    """A cell's value, with Fortran's exponents and a typeset minus; NaN if it is text."""
    try:
        return float(re.sub("[dD]", "e", cell).replace("−", "-"))
    except ValueError:
        return np.nan


def _cells(line: str) -> list[str]:
    """Split a line, less its comment, at the one separator that it uses."""
    line = _COMMENT.split(line, maxsplit=1)[0]
    if ";" in line or "|" in line:
        cells = re.split("[;|]", line)
    elif "," in line and not _COMMA_IN_A_NUMBER.search(line):
        cells = next(csv.reader([line], skipinitialspace=True))
    else:
        cells = line.split()
    return [cell.strip().strip("\"'") for cell in cells]


def _labels(headings: list[str], count: int) -> list[str]:
    """The column names: the last line above the numbers that has one cell for each column."""
    for heading in [line for line in headings if re.search(r"[^\W_]", line)][::-1][:2]:
        # Glue a unit to its name, whatever spaces it has: "freq (GHz)" is one cell.
        glued = _UNIT.sub(lambda unit: unit[0].replace(" ", ""), heading)
        for cells in (glued.split("\t"), _cells(glued)):
            if len(cells) == count and not all(_UNIT.fullmatch(c) for c in cells):
                return [cell.strip() for cell in cells]
    return [""] * count
