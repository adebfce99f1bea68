"""Writing a map as HEALPix FITS."""

from __future__ import annotations

import gzip
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.errors import InputError
from jaxsep.io.atomic import Pathlike, creating
from jaxsep.io.options import u_sign
from jaxsep.sphere.coordinates import coordinate_system
from jaxsep.sphere.healpix import UNSEEN, UNSEEN_BELOW, blocks, nside_of
from jaxsep.sphere.holes import with_nan
from jaxsep.sphere.polarisation import as_field

_FITS_BLOCK = 2880
_COLUMNS = {
    "T": ["TEMPERATURE"],
    "E": ["E_MODES"],
    "B": ["B_MODES"],
    "EB": ["E_MODES", "B_MODES"],
    "QU": ["Q_POLARISATION", "U_POLARISATION"],
}


def write_map(
    path: Pathlike,
    values: Float[ArrayLike, "*pair pixel"],
    *,
    field: str = "T",
    convention: str = "cosmo",
    unit: str = "uK_CMB",
    fwhm: float | None = None,
    coords: str | None = None,
    weights: Float[ArrayLike, "*cell channel"] | None = None,
    keywords: Mapping[str, Any] | None = None,
) -> None:
    """Write a RING map to a new HEALPix FITS file, whole or not at all. NaN becomes UNSEEN.

    Args:
        path: It must not exist. If it ends in .gz, the file is gzipped.
        values: A float32 map stays float32; any other is written as float64.
        field: "T", "E" or "B" for one map, and "QU" or "EB" for a pair.
        convention: Q and U are given in the COSMO convention, and stored in this: "cosmo" or "iau".
        unit: The unit that `values` are in.
        fwhm: Their Gaussian beam, in arcmin.
        coords: "galactic", "equatorial" or "ecliptic".
        weights: One vector, or one for each region or ℓ bin. They go in a table named WEIGHTS, and
            a single vector also in the keywords WEIGHT1, WEIGHT2, ....
        keywords: More of the header. A list is numbered: `{"FREQ": [23, 33]}` gives FREQ1 and
            FREQ2. What is not printable ASCII, and the backslash, is written as Python's escapes.
    """
    from astropy.io import fits

    field = as_field(field, tuple(_COLUMNS))
    maps, flip = _as_maps(values, field), u_sign(convention) < 0 and field == "QU"
    width = 1024 if maps.shape[1] % 1024 == 0 else 1
    stored = np.dtype(">f4" if maps.dtype.newbyteorder("=") == np.float32 else ">f8")
    header = _table_header(_COLUMNS[field], maps.shape[1], width, stored, _printable(unit))
    if field == "QU":
        header.update(POLAR=True, POLCCONV="IAU" if flip else "COSMO")
    if coords is not None:
        header["COORDSYS"] = coordinate_system(coords), "G Galactic, C equatorial, E ecliptic"
    if fwhm is not None:
        header["FWHM"] = float(fwhm), "[arcmin] of the Gaussian beam"
        header["BMAJ"] = header["BMIN"] = float(fwhm) / 60, "[deg] the same"
    header["CREATOR"] = f"jaxsep {version('jaxsep')}"
    header["DATE"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S"), "UTC"

    rows = None if weights is None else np.asarray(weights, np.float64)
    if rows is not None and rows.size == rows.shape[-1] and np.isfinite(rows).all():
        _add_keywords(header, {"WEIGHT": rows.ravel()})
    _add_keywords(header, keywords or {})

    opener: Any = gzip.open if Path(path).suffix == ".gz" else open
    with creating(path) as temporary, opener(temporary, "xb") as file:
        file.write(fits.PrimaryHDU().header.tostring().encode() + header.tostring().encode())
        for block in blocks(maps.shape[1], 2**16):
            part = maps[:, block].reshape(len(maps), -1, width).swapaxes(0, 1)
            pixels = part.astype(stored, order="C")
            if flip:
                pixels[:, 1] *= np.where(part[:, 1] > UNSEEN_BELOW, -1, 1)
            pixels[~np.isfinite(part)] = UNSEEN
            file.write(pixels)
        file.write(bytes(-maps.size * stored.itemsize % _FITS_BLOCK))
        if rows is not None:
            file.write(_weights_table(rows.reshape(-1, rows.shape[-1])))


def _as_maps(values: ArrayLike, field: str) -> Float[np.ndarray, "column pixel"]:
    maps = with_nan(values) if np.ma.isMA(values) else np.asarray(values)
    if maps.ndim == 0 or maps.shape[:-1] != (2,) * (len(field) - 1):
        raise InputError(
            f'write_map takes one map, or two with field="QU" or "EB"; not an array of shape '
            f"{maps.shape} for {field}"
        )
    return np.atleast_2d(maps)


def _add_keywords(header: Any, keywords: Mapping[str, Any]) -> None:
    for stem, given in keywords.items():
        listed = isinstance(given, list | tuple) or np.ndim(given)
        for keyword, value in (_numbered(stem, given) if listed else {stem: given}).items():
            if keyword in header:
                raise InputError(f"the keyword {keyword} is in the header already")
            if value is not None:
                header.append(_card(keyword if len(keyword) <= 8 else f"HIERARCH {keyword}", value))


def _table_header(names: list[str], npix: int, width: int, stored: np.dtype, unit: str) -> Any:
    """The header of a map's table. The pixels are streamed after it, to save a copy of them."""
    header, nside = _binary_table("MAP", names, npix // width, width, stored), nside_of(npix)
    header.update({f"TUNIT{number}": unit for number in range(1, len(names) + 1)})
    header.update(PIXTYPE="HEALPIX", ORDERING="RING", NSIDE=nside)
    header.update(FIRSTPIX=0, LASTPIX=npix - 1, INDXSCHM="IMPLICIT", OBJECT="FULLSKY")
    header.update(BAD_DATA=UNSEEN, LONGSTRN="OGIP 1.0")
    return header


def _weights_table(rows: Float[np.ndarray, "cell channel"]) -> bytes:
    stored = rows.astype(">f8")
    header = _binary_table("WEIGHTS", ["WEIGHTS"], len(rows), rows.shape[1], stored.dtype)
    return header.tostring().encode() + stored.tobytes() + bytes(-stored.nbytes % _FITS_BLOCK)


def _binary_table(name: str, columns: list[str], rows: int, width: int, stored: np.dtype) -> Any:
    """A table's header. `BinTableHDU` would import astropy.table, a tenth of a small job's time."""
    from astropy.io import fits

    shape = {"NAXIS": 2, "NAXIS1": len(columns) * width * stored.itemsize, "NAXIS2": rows}
    cards = {"XTENSION": "BINTABLE", "BITPIX": 8, **shape, "PCOUNT": 0, "GCOUNT": 1}
    cards |= {"TFIELDS": len(columns), "EXTNAME": name} | _numbered("TTYPE", columns)
    form = f"{width}{'E' if stored.itemsize == 4 else 'D'}"
    return fits.Header(cards | _numbered("TFORM", [form] * len(columns)))


def _card(keyword: str, value: Any) -> Any:
    from astropy.io import fits

    if not isinstance(value, str | PathLike):
        return fits.Card(keyword, np.asarray(value).item())
    text = _printable(str(value))
    # A reader drops trailing spaces, and can take "' /" for the end and "&" for a continuation.
    if fits.Card.fromstring(fits.Card(keyword, text).image).value != text:
        text = re.sub(r"['&:]| $", lambda match: f"\\x{ord(match[0]):02x}", text)
    return fits.Card(keyword, text)


def _numbered(stem: str, values: Sequence[Any]) -> dict[str, Any]:
    return {f"{stem}{number}": value for number, value in enumerate(values, start=1)}


def _printable(text: str) -> str:
    return text.encode("unicode_escape").decode()
