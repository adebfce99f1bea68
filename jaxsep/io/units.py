"""The units that maps come in, and the factors that take them to µK_CMB."""

import re
from typing import Literal, NamedTuple

import numpy as np

from jaxsep.errors import InputError
from jaxsep.sky.emission import Values, intensity_to_rj
from jaxsep.sky.responses import Bandpass, emission_law

PLANCK_MJY_PER_K = {
    30: 23.5099, 44: 55.7349, 70: 129.1869, 100: 244.0960, 143: 371.7327,
    217: 483.6874, 353: 287.4517, 545: 58.0356, 857: 2.2681,
}  # fmt: skip
"""MJy/sr per K_CMB through Planck's bandpasses, from the Planck Explanatory Supplement."""

_TEMPERATURE = re.compile(
    r"(|m|milli|[uµμ]|mu|micro|n)k(?:elvin)?"
    r"(?:(t?cmb|thermo(?:dynamic)?|td|)|(rj|rayleighjeans|ant(?:enna)?|a|b|brightness))"
    r"(?:temp(?:erature)?)?"
)
_INTENSITY = re.compile(r"(|k|m|mega)(?:jy|jansky)(?:/|per)(?:sr|str|ster(?:adian)?)")
_MICROKELVIN = {"": 1e6, "m": 1e3, "milli": 1e3, "n": 1e-3}
_JANSKY = {"": 1.0, "k": 1e3, "m": 1e6, "mega": 1e6}


class Unit(NamedTuple):
    """A unit of `size` µK_CMB, µK_RJ or Jy/sr."""

    kind: Literal["cmb", "rj", "intensity"]
    size: float


def parse_unit(text: str) -> Unit:
    """Read "K_CMB", "mK, thermodynamic", "uK_RJ", "MJy/sr" and the like. A bare "mK" is mK_CMB."""
    plain = re.sub(r"[\s_,.*^$\\(){}\[\]'\"–-]", "", text)
    if match := _TEMPERATURE.fullmatch(plain.lower()):
        return Unit("rj" if match[3] else "cmb", _MICROKELVIN.get(match[1], 1.0))
    if match := _INTENSITY.fullmatch(re.sub("/?sr1$", "/sr", plain.lower())):
        return Unit("intensity", 1e-3 if plain.startswith("mJy") else _JANSKY[match[1]])
    raise InputError(f"the unit {text!r} is not K, mK or uK (with _CMB or _RJ), or MJy/sr")


def to_microkelvin(unit: Unit | str, freq: float, *, bandpass: Bandpass | None = None) -> float:
    """µK_CMB per `unit`, for a channel quoted at `freq` GHz.

    Through a bandpass τ, a map in Jy/sr is that of a source with νI_ν constant, as Planck's and
    IRAS's are, and one in K_RJ that of a source of constant Rayleigh–Jeans temperature. The factor
    is ∫ τ I_ν dν / ∫ τ (∂B_ν/∂T) dν, with I_ν that source at one unit.
    """
    kind, size = parse_unit(unit) if isinstance(unit, str) else unit
    if kind == "cmb":
        return size

    def source(nu: Values) -> Values:
        return np.ones_like(nu) if kind == "rj" else intensity_to_rj(nu) * freq / nu

    return size * float(emission_law(source, [freq], bandpasses=[bandpass])[0])
