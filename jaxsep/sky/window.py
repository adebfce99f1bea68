"""The window of a simulated map: a Gaussian beam, averaged over a pixel.

A pixel acts much like a Gaussian, so the whole window is one, and is described by its variance
in rad². Variances add under convolution.
"""

import math

import numpy as np
from jaxtyping import Float

from jaxsep.sphere.harmonics import adjoint_synthesis, degrees, spin_of, synthesis
from jaxsep.sphere.healpix import nside_of

FLOOR = 1e-3
"""A window is taken to end where it has fallen to this."""


def pixel_variance(nside: int) -> float:
    """The variance of the Gaussian that matches HEALPix's pixel window (a square's is area/12)."""
    return 4 * math.pi / (12 * nside**2) / 11.1


def gaussian_window(variance: float, lmax: int) -> Float[np.ndarray, "ell"]:
    """b_ℓ = exp(−ℓ(ℓ+1) variance/2)."""
    ell = np.arange(lmax + 1)
    return np.exp(-0.5 * ell * (ell + 1) * variance)


def band_limit(variance: float) -> int:
    """The ℓ at which the window reaches `FLOOR`."""
    return max(2, math.ceil(math.sqrt(-2 * math.log(FLOOR) / variance)))


def convolve(
    values: Float[np.ndarray, "*pair old"], variance: float, nside: int
) -> Float[np.ndarray, "*pair pixel"]:
    """One map, or Q and U, through a Gaussian window, at the pixel centres of `nside`.

    This is a plain quadrature, so its errors stay local: an iterated analysis would spread those
    of the Galactic plane to the poles. Onto another grid, the window must span a pixel of `values`.
    """
    old, spin = nside_of(values.shape[-1]), spin_of(values)
    # A window that is cut makes bright things ring. On another grid it is followed past 3 nside;
    # on the same grid, what it still passes there is applied to the pixels.
    lmax = min(band_limit(variance), 3 * old - 1 if old == nside else 4 * old)
    window = gaussian_window(variance, lmax)
    direct = window[-1] if old == nside else 0.0
    # The quadrature is worst at the poles, so their level goes around the transforms.
    level = 0.0 if spin else (values[:4].mean() + values[-4:].mean()) / 2
    values = values - level
    alm = adjoint_synthesis(values, lmax, spin=spin)
    alm *= (4 * np.pi / values.shape[-1] * (window - direct))[degrees(lmax)]
    alm[..., 0] += math.sqrt(4 * np.pi) * level
    result = synthesis(alm, nside, spin=spin)
    if direct:
        result += direct * values
    return result
