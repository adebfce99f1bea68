"""Spherical harmonic transforms of NumPy arrays, by ducc0 on every core.

Coefficients are stored as healpy stores them: m ≥ 0 only, with m varying slowest. With a
`spin`, maps and coefficients come in pairs along a first axis: for spin 2 they are (Q, U) in
HEALPix's COSMO convention, and (E, B).
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import ducc0
import numpy as np
from jaxtyping import Complex, Float, Int

from jaxsep.sphere.healpix import nside_of
from jaxsep.sphere.rings import Rings

ALL_CORES = 0
"""What ducc0 takes as `nthreads` to use its whole pool; its default is one thread."""


@cache
def degrees(lmax: int) -> Int[np.ndarray, "mode"]:
    """The ℓ of each coefficient, so that `alm * f[degrees(lmax)]` applies the filter f_ℓ."""
    return np.concatenate([np.arange(m, lmax + 1) for m in range(lmax + 1)])


def modes_up_to(limit: int, lmax: int) -> Int[np.ndarray, "low"]:
    """Where those with ℓ ≤ `limit` are, among the coefficients up to `lmax`."""
    m = np.arange(limit + 1)
    index = np.repeat(m * (lmax - limit), m[::-1] + 1)
    index += np.arange(index.size)
    return index


def lmax_of(modes: int) -> int:
    """The band limit of a set of `modes` coefficients."""
    return (math.isqrt(8 * modes + 1) - 3) // 2


def spin_of(values: np.ndarray) -> int:
    """0 for one map or its coefficients, and 2 for a pair: (Q, U) or (E, B)."""
    return 2 * (values.ndim - 1)


def synthesis(
    alm: Complex[np.ndarray, "*pair mode"],
    nside: int | Rings,
    *,
    spin: int = 0,
    out: Float[np.ndarray, "*pair pixel"] | None = None,
) -> Float[np.ndarray, "*pair pixel"]:
    """The map Σ a_ℓm Y_ℓm at the pixel centres of `nside` or of some rings, written into `out`."""
    rings, lmax = nside if isinstance(nside, Rings) else Rings.whole(nside), lmax_of(alm.shape[-1])
    legendre, pixels, leg = _stages(rings, lmax, spin, alm.dtype)
    ducc0.sht.alm2leg(alm=np.atleast_2d(alm), leg=leg, **legendre)
    out = np.empty((*alm.shape[:-1], rings.size), alm.real.dtype) if out is None else out
    ducc0.sht.leg2map(leg=leg, map=np.atleast_2d(out), nthreads=ALL_CORES, **pixels)
    return out


def adjoint_synthesis(
    values: Float[np.ndarray, "*pair pixel"],
    lmax: int,
    *,
    spin: int = 0,
    rings: Rings | None = None,
    out: Complex[np.ndarray, "*pair mode"] | None = None,
) -> Complex[np.ndarray, "*pair mode"]:
    """Σ_p values(p) Y*_ℓm(p), with no pixel area, of a full-sky map or one on `rings`."""
    rings = rings or Rings.whole(nside_of(values.shape[-1]))
    legendre, pixels, leg = _stages(rings, lmax, spin, values.dtype)
    ducc0.sht.map2leg(map=np.atleast_2d(values), leg=leg, mmax=lmax, nthreads=ALL_CORES, **pixels)
    alm = ducc0.sht.leg2alm(leg=leg, alm=None if out is None else np.atleast_2d(out), **legendre)
    return alm if spin else alm[0]


def analysis(
    values: Float[np.ndarray, "*pair pixel"], lmax: int, *, spin: int = 0, iterations: int = 3
) -> Complex[np.ndarray, "*pair mode"]:
    """The coefficients of a map, refined by Jacobi iterations as in `healpy.map2alm`."""
    rings = Rings.whole(nside_of(values.shape[-1]))
    return jacobi(synthesis, adjoint_synthesis, values, lmax, spin, rings, iterations)


def jacobi(
    forward: Callable,
    adjoint: Callable,
    values: Any,
    lmax: int,
    spin: int,
    rings: Rings,
    iterations: int,
) -> Any:
    """`analysis`, by any pair of transforms like `synthesis` and `adjoint_synthesis`."""
    area = 4 * np.pi / (12 * rings.nside**2)
    alm = adjoint(values, lmax, spin=spin, rings=rings)
    alm *= area
    for _ in range(iterations):
        excess = forward(alm, rings, spin=spin)
        excess -= values
        alm -= area * adjoint(excess, lmax, spin=spin, rings=rings)
    return alm


def _stages(rings: Rings, lmax: int, spin: int, dtype: np.dtype) -> tuple[dict, dict, np.ndarray]:
    """What the Legendre stage and the Fourier stage need, and the array that passes between them.

    ducc0 would make that array itself, but NumPy's has huge pages and so far fewer page faults.
    """
    pixels = dict(rings.geometry)
    theta = pixels.pop("theta")
    leg = np.empty((2 if spin else 1, theta.size, lmax + 1), np.result_type(dtype, np.complex64))
    return {"lmax": lmax, "spin": spin, "theta": theta, "nthreads": ALL_CORES}, pixels, leg
