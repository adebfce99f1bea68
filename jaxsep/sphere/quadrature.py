"""An iterated HEALPix analysis for little more than the price of a plain one.

The plain quadrature errs mostly at the poles, where only low m live. So the Jacobi iterations run
on those m alone, and skip the FFT of every ring that is too long to alias them.
"""

import ducc0
import numpy as np
from jaxtyping import Complex, Float

from jaxsep.sphere.harmonics import ALL_CORES, adjoint_synthesis, analysis, spin_of
from jaxsep.sphere.healpix import nside_of, rings

POLAR_ORDERS = 16

_STEPS = (1.0, 8 / 7)
"""The slowest error falls by 1/8 in a plain iteration, so a step of 8/7 removes it."""


def whole_sky_alm(
    values: Float[np.ndarray, "*pair pixel"], lmax: int
) -> Complex[np.ndarray, "*pair mode"]:
    """The coefficients of a map, or of Q and U, by the cheapest iteration that serves `lmax`."""
    iterated = polar_analysis if lmax <= 2 * nside_of(values.shape[-1]) else analysis
    return iterated(values, lmax, spin=spin_of(values))


def polar_analysis(
    values: Float[np.ndarray, "*pair pixel"], lmax: int, *, spin: int = 0
) -> Complex[np.ndarray, "*pair mode"]:
    """The coefficients of a map: for `lmax` ≤ 2 nside, as good as after two full iterations."""
    area, mmax = 4 * np.pi / values.shape[-1], min(POLAR_ORDERS, lmax)
    alm = adjoint_synthesis(values, lmax, spin=spin)
    alm *= area
    geometry = rings(nside_of(values.shape[-1]))
    nphi, short = geometry["nphi"], geometry["nphi"] <= 2 * mmax
    caps = {"nphi": nphi[short], "phi0": geometry["phi0"][short]}
    caps["ringstart"] = np.cumsum(caps["nphi"]) - caps["nphi"]
    legendre = {"lmax": lmax, "spin": spin, "theta": geometry["theta"], "nthreads": ALL_CORES}
    orders = np.arange(mmax + 1, dtype=np.uint64)
    legendre |= {"mval": orders, "mstart": orders * (2 * lmax + 1 - orders) // 2}

    low = np.atleast_2d(alm)[:, : (mmax + 1) * (2 * lmax + 2 - mmax) // 2]
    plain = low.copy()
    for step in _STEPS:
        leg = ducc0.sht.alm2leg(alm=low, **legendre)
        aliased = ducc0.sht.map2leg(
            map=ducc0.sht.leg2map(leg=leg[:, short], **caps), mmax=mmax, **caps
        )
        leg *= nphi[:, None]
        leg[:, short] = aliased
        low += step * (plain - area * ducc0.sht.leg2alm(leg=leg, **legendre))
    return alm
