"""Emission laws as the channels see them: the vectors that a constrained ILC keeps or nulls."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from jaxsep.errors import InputError, unknown
from jaxsep.sky import emission

Bandpass = tuple[Float[np.ndarray, "nu"], Float[np.ndarray, "nu"]]
Law = Callable[..., emission.Values]

NAMED: dict[str, tuple[Law, float | None]] = {
    "cmb": (lambda freq: 1 / emission.rj_to_cmb(freq), None),
    "thermal-sz": (emission.thermal_sz, None),
    "dust": (emission.modified_blackbody, 353.0),
    "synchrotron": (emission.power_law, 23.0),
    "free-free": (emission.free_free, 23.0),
    "spinning-dust": (emission.spinning_dust, 23.0),
}
"""Each law, and the frequency at which its amplitude is in µK_RJ; None if it has its own unit."""

_STEP = 1e-3
_WIEN_CUTOFF = 5e3
"""GHz. A bandpass is cut here: the CMB has no power left, and its conversion factor overflows."""


def emission_law(
    law: str | Law,
    freqs: Sequence[float],
    *,
    bandpasses: Sequence[Bandpass | None] | None = None,
    moment: str | Sequence[str] = (),
    pivot: float | None = None,
    **parameters: float,
) -> Float[np.ndarray, "channel"]:
    """The µK_CMB that each channel sees of one unit of a component, for `response=` or `null=`.

    Through a bandpass τ that is ∫ τ I_ν dν / ∫ τ (∂B_ν/∂T) dν.

    Args:
        law: "cmb" (in µK_CMB), "thermal-sz" (in Compton y), "dust" (in µK_RJ at 353 GHz),
            "synchrotron", "free-free" or "spinning-dust" (in µK_RJ at 23 GHz); or a function
            law(ν, **parameters) that gives Rayleigh–Jeans temperature at ν GHz.
        freqs: The channels' frequencies in GHz.
        bandpasses: For each channel, frequencies and the response to intensity at each, or None.
        moment: Differentiate by these parameters: "index" is the first moment in the spectral
            index, and ("index", "temperature") a second moment of dust.
        pivot: The frequency at which the law is 1 µK_RJ, in place of those above.
        parameters: The law's own, such as `index=1.6` or `temperature=19.6`.
    """
    if not callable(law) and law not in NAMED:
        raise unknown("emission law", law, NAMED)
    function, usual = (law, None) if callable(law) else NAMED[law]
    pivot = usual if pivot is None else pivot
    if not np.all(np.greater([*freqs, 1 if pivot is None else pivot], 0)):
        raise InputError(f"frequencies must be positive, in GHz, not {list(freqs)}")
    bands = [None] * len(freqs) if bandpasses is None else bandpasses
    if len(bands) != len(freqs):
        raise InputError(f"there are {len(bands)} bandpasses for {len(freqs)} frequencies")
    moments = [moment] if isinstance(moment, str) else list(moment)
    values = _parameters(function, parameters, moments)

    def derivative(values: dict[str, float], by: list[str]) -> Float[np.ndarray, "channel"]:
        if not by:
            seen = [
                _seen(lambda nu: function(nu, **values), *pair)
                for pair in zip(freqs, bands, strict=True)
            ]
            return np.array(seen) / (1 if pivot is None else function(pivot, **values))
        here, step = values[by[0]], _STEP * max(abs(values[by[0]]), 1)
        below, above = (derivative(values | {by[0]: here + s}, by[1:]) for s in (-step, step))
        return (above - below) / (2 * step)

    with np.errstate(all="ignore"):
        vector = derivative(values, moments)
    if not np.isfinite(vector).all():
        raise InputError(f"the law is not finite at {freqs[np.isfinite(vector).argmin()]:g} GHz")
    return vector


def _parameters(function: Law, given: dict[str, float], moments: list[str]) -> dict[str, float]:
    """The given values, and the defaults of those that a moment needs."""
    _, *own = inspect.signature(function).parameters.values()
    known = {parameter.name: parameter.default for parameter in own}
    for name in (*given, *moments):
        if name not in known:
            raise (
                unknown("parameter", name, known)
                if known
                else InputError(f"this law has no parameters, so no {name!r}")
            )
    return {name: known[name] for name in moments} | given


def _seen(law: Law, freq: float, bandpass: Bandpass | None) -> float:
    if bandpass is None:
        return float(law(freq) * emission.rj_to_cmb(freq))
    nu, transmission = (
        np.asarray(column)[np.less(bandpass[0], _WIEN_CUTOFF)] for column in bandpass
    )
    intensity = transmission * nu**2
    return np.trapezoid(intensity * law(nu), nu) / np.trapezoid(
        intensity / emission.rj_to_cmb(nu), nu
    )
