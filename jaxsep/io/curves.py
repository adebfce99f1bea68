"""Beam transfer functions, bandpasses and power spectra, from text or FITS tables."""

import re
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxsep.errors import InputError
from jaxsep.io.atomic import Pathlike
from jaxsep.io.tables import NumberTable, read_table

_ELL = "l|ell|ℓ|multipoles?(moment)?l?"
_LARGEST_ELL = 10**6
_GHZ_PER = {"ghz": 1, "mhz": 1e-3, "thz": 1e3, "hz": 1e-9, "cm": 29.9792458}
_MICROKELVIN2_PER = {"uK^2": 1.0, "mK^2": 1e6, "K^2": 1e12}


def read_beam(path: Pathlike) -> Float[np.ndarray, "ell"]:
    """b_ℓ from ℓ = 0, from a table of (ℓ, b_ℓ, ...) or of b_ℓ alone. Gaps in ℓ are interpolated."""
    table = read_table(path)
    ell, column = _against_ell(table, "b(l|ell|ℓ)?|beam.*|t|temperature")
    values = table.numbers(column)
    if ell[0] > 2 or abs(values[0] - 1) > 0.1 or np.abs(values).max() > 1.5:
        raise InputError(
            f"{path} is not a b_ℓ, which starts near 1 by ℓ = 2 and falls: it starts with "
            f"{values[0]:g} at ℓ = {ell[0]:g} and peaks at {values.max():g}"
        )
    return np.interp(np.arange(ell[-1] + 1), ell, values)


def read_bandpass(path: Pathlike) -> tuple[Float[np.ndarray, "nu"], Float[np.ndarray, "nu"]]:
    """Rising frequencies in GHz, and the transmission at each, from a table of those two.

    Frequencies are in GHz unless their column is labelled Hz, MHz, THz or cm⁻¹ (wavenumber).
    """
    table = read_table(path)
    if len(table.columns) < 2:
        raise InputError(f"{path} has one column; a bandpass has frequency and transmission")
    axis = table.find("freq.*|nu|ν|wavenumber.*|.?hz") or 0
    column = table.find("trans.*|response|weights?|bandpass")
    label = table.labels[axis].lower()
    unit = re.search("[gmt]?hz|cm", label)
    scale = _GHZ_PER[unit[0] if unit else "cm" if "wavenumber" in label else "ghz"]
    freqs = scale * table.numbers(axis)
    transmission = table.numbers(_beside(axis) if column is None else column)
    if transmission.max() <= 0 or transmission.min() < -0.1 * transmission.max():
        raise InputError(f"{path}: the transmission is negative; give it as a fraction, not in dB")
    order = np.argsort(freqs, kind="stable")
    order = order[freqs[order] > 0]
    if order.size < 2 or not 0.1 < freqs[np.argmax(transmission)] < 1e4:
        raise InputError(f"{path}: the frequencies are not in GHz; label them, as in 'freq [Hz]'")
    return freqs[order], transmission[order]


def read_spectrum(
    path: Pathlike,
    *,
    kind: Literal["cl", "dl"] | None = None,
    unit: str | None = None,
    polarised: bool = False,
) -> Float[np.ndarray, "*pair ell"]:
    """The temperature spectrum C_ℓ in µK², from ℓ = 0; if `polarised`, the columns EE and BB.

    The table holds C_ℓ or D_ℓ = ℓ(ℓ+1)C_ℓ/2π, in its label's unit or else µK². Only one of the two
    readings can have the CMB's level and slope, which tells them apart. Any other spectrum needs
    `kind`, and `unit` ("uK^2", "mK^2" or "K^2") overrides the label.
    """
    table = read_table(path)
    ell, column = _against_ell(table, ".*tt.*", "temperature|t|[cd](l|ell|ℓ)")
    columns = [column, *(_labelled(table, name) for name in ("EE", "BB") if polarised)]
    values, label = np.array([table.numbers(each) for each in columns]), table.labels[column]
    if ell[0] > 2 or (np.diff(ell) != 1).any() or values.min() < 0:
        raise InputError(f"{path}: a spectrum needs a value ≥ 0 at every ℓ from 2 on, unbinned")
    if unit is None:
        prefix = re.search(r"(mu|micro|[uµμm]?)_?K(?:_?CMB)?\)?(?:\^|\*\*)?[2²]", label)
        unit = {"": "K^2", "m": "mK^2"}.get(prefix[1], "uK^2") if prefix else "uK^2"
    if unit not in _MICROKELVIN2_PER or kind not in (None, "cl", "dl"):
        raise InputError(f"kind is 'cl' or 'dl', and unit is one of {', '.join(_MICROKELVIN2_PER)}")
    values = np.pad(values, ((0, 0), (int(ell[0]), 0))) * _MICROKELVIN2_PER[unit]

    ell, wanted = np.arange(values.shape[1]), slice(1, 3) if polarised else 0
    to_dl = ell * (ell + 1) / (2 * np.pi)
    readings = {"cl": values, "dl": np.divide(values, to_dl, out=0 * values, where=ell > 0)}
    if kind is not None:
        return readings[kind][wanted]
    like_cmb = [name for name, cl in readings.items() if _on_the_plateau(to_dl * cl[0])]
    labelled = re.match(r"([cd])[_(]?(l|ell|ℓ)", label.lower())
    if len(like_cmb) != 1 or (labelled and like_cmb != [labelled[1] + "l"]):
        what = f"the CMB's {labelled[1].upper()}_ℓ" if labelled else "the CMB's C_ℓ or D_ℓ"
        raise InputError(
            f"{path} does not look like {what} in {unit}; say what it holds with "
            "read_spectrum(path, kind='cl' or 'dl', unit=...)"
        )
    return readings[like_cmb[0]][wanted]


def _labelled(table: NumberTable, name: str) -> int:
    if (
        column := table.find(f".*{name.lower()}.*", {"EE": "gradient", "BB": "curl"}[name])
    ) is None:
        raise InputError(f"{table.path} has no column that is labelled {name}")
    return column


def _on_the_plateau(dl: Float[np.ndarray, "ell"]) -> bool:
    """Whether D_ℓ is roughly flat at the Sachs–Wolfe level, about 900 µK², up to ℓ = 30."""
    if dl.size <= 30:
        return False
    low, high = np.median(dl[2:11]), np.median(dl[11:31])
    return bool(200 < high < 4000 and high / 4 < low < high * 4)


def _against_ell(table: NumberTable, *patterns: str) -> tuple[Float[np.ndarray, "row"], int]:
    """The ℓ of each row, and which column holds the values."""
    axis, column = table.find(_ELL), table.find(*patterns)
    first = table.columns[0]
    if axis is None and column != 0 and len(table.columns) > 1 and not (first % 1 > 0).any():
        axis = 0
    if axis is None:
        return np.arange(first.size, dtype=float), column or 0
    ell = table.numbers(axis)
    if len(table.columns) == 1:
        raise InputError(f"{table.path} has a column of ℓ and no values")
    if ell[0] < 0 or ell[-1] > _LARGEST_ELL or (np.diff(ell) <= 0).any() or (ell % 1).any():
        raise InputError(f"{table.path}: ℓ must be whole numbers that rise from row to row")
    return ell, _beside(axis) if column is None else column


def _beside(axis: int) -> int:
    """Where unlabelled values are: in the first column that is not the axis."""
    return int(axis == 0)
