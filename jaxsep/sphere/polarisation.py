"""E and B modes from Stokes Q and U, on the whole sky or under a mask.

Q and U are in HEALPix's COSMO convention. The map of E is the scalar Σ E_ℓm Y_ℓm, and likewise B.
"""

from __future__ import annotations

from numbers import Integral

import numpy as np
from jaxtyping import ArrayLike, Bool, Complex, Float

from jaxsep.errors import InputError, unknown
from jaxsep.sphere.cut import Cut
from jaxsep.sphere.healpix import UNSEEN, nside_of
from jaxsep.sphere.holes import holes_of, with_nan
from jaxsep.sphere.masks import usable
from jaxsep.sphere.quadrature import polar_analysis, whole_sky_alm
from jaxsep.sphere.rings import Rings
from jaxsep.sphere.transforms import Values, adjoint_synthesis, modes, synthesis

FIELDS = ("T", "E", "B", "QU")
"""What is read or simulated: one of three scalar maps, or the pair of Q and U."""

STEPS = 16
"""Of the fit of E modes under a mask, at two transforms each. Leakage falls as about 1/steps²."""

_ORDER = 1.5
"""Brakhage's ν."""


def as_field(field: str, known: tuple[str, ...] = FIELDS) -> str:
    """The field's name in capitals."""
    if (name := str(field).strip().upper()) not in known:
        raise unknown("field", field, known)
    return name


def eb_maps(
    stokes: Float[ArrayLike, "*map 2 pixel"],
    *,
    mask: ArrayLike | None = None,
    lmax: int | None = None,
) -> Float[np.ndarray, "*map 2 pixel"]:
    """The maps of E and B, from those of Q and U, with no E modes leaked into B. It is linear.

    Pixels where `mask` is zero, or where any of the maps is UNSEEN or NaN, are not read and are
    UNSEEN in the result. Modes that the rest cannot tell apart are counted as E, so B lacks some
    power near the edges. `lmax` is 3 nside − 1 by default.
    """
    maps = with_nan(stokes)
    if maps.shape[-2:-1] != (2,):
        raise InputError(f"Q and U must have shape (..., 2, pixel), not {maps.shape}")
    nside, pairs = nside_of(maps.shape[-1]), maps.reshape(-1, *maps.shape[-2:])
    lmax = 3 * nside - 1 if lmax is None else lmax
    if not (isinstance(lmax, Integral) and 2 <= lmax < 3 * nside):
        raise InputError(f"ℓmax must be a whole number from 2 to {3 * nside - 1}, not {lmax}")
    used = usable(mask, holes_of(pairs)) > 0
    result = [scalar_maps(eb_alm(pair, lmax, used), used) for pair in pairs]
    return np.reshape(result, maps.shape)


def scalar_maps(
    alm: Complex[np.ndarray, "field mode"], used: Bool[np.ndarray, "pixel"]
) -> Float[np.ndarray, "field pixel"]:
    """The map of each set of coefficients, UNSEEN where it is not `used`."""
    return np.where(used, [synthesis(row, nside_of(used.size)) for row in alm], UNSEEN)


def eb_alm(
    stokes: Float[np.ndarray, "2 pixel"], lmax: int, used: Bool[np.ndarray, "pixel"] | None = None
) -> Complex[np.ndarray, "2 mode"]:
    """E_ℓm and B_ℓm from the `used` pixels.

    A full sky of E modes is fitted to those pixels and subtracted from them, and only what is left
    is cut by the mask. So the mask has next to no E to turn into B.
    """
    stokes = np.asarray(stokes, np.float64)
    if used is None or used.all():
        return whole_sky_alm(stokes, lmax)
    cut = Cut(used)
    fitted, rest = fit_e_modes(cut.take(stokes), cut.used, cut.rings, lmax)
    return fitted + polar_analysis(cut.rings.embed(rest), lmax, spin=2)


def fit_e_modes(
    stokes: Float[Values, "2 kept"],
    kept: Bool[np.ndarray, "kept"],
    rings: Rings,
    lmax: int,
    steps: int = STEPS,
) -> tuple[Complex[Values, "2 mode"], Float[Values, "2 kept"]]:
    """The sky of E modes that fits the `kept` pixels, and what is left. The others must be zero.

    This is least squares by the ν-method, which is as quick as conjugate gradients but linear.
    """
    # The eigenvalues of analysis × synthesis must not exceed 1. Aliasing takes them up to 2.
    top, nu = 1.15 if lmax <= 2 * rings.nside else 2.1, _ORDER
    only_e = np.array([[np.pi / (3 * rings.nside**2) / top], [0]])
    alm = step = np.zeros((2, modes(lmax)), complex)
    rest = stokes
    for k in range(1, round(steps * np.sqrt(top)) + 1):
        shared = (2 * k + 2 * nu - 1) / ((k + 2 * nu - 1) * (2 * k + 4 * nu - 1))
        memory = shared * (k - 1) * (2 * k - 3) / (2 * k + 2 * nu - 3)
        slope = adjoint_synthesis(rest, lmax, spin=2, rings=rings)
        step = memory * step + 4 * shared * (k + nu - 1) * only_e * slope
        alm = alm + step
        rest = synthesis(-alm, rings, spin=2)
        rest += stokes
        rest *= kept[None]
    return alm, rest
