"""Pure B modes under a smooth mask (Smith 2006).

The scalar χ_B, whose coefficients are N_ℓ B_ℓm with N_ℓ² = (ℓ + 2)!/(ℓ − 2)!, is made of local
second derivatives of Q and U. So mask × χ_B holds no E. Integration by parts moves the derivatives
onto the mask, and the pure coefficients are those of mask × χ_B, over N_ℓ.

On pixels that integration is not exact, and leaves enough E to swamp the lowest bins. So most of
the E modes are fitted and subtracted first, which changes nothing else: pure B does not see them.
"""

import numpy as np
from jaxtyping import Complex, Float

from jaxsep.errors import InputError
from jaxsep.spectra.masking import MaskedTransform
from jaxsep.sphere.harmonics import degrees
from jaxsep.sphere.healpix import nside_of
from jaxsep.sphere.polarisation import fit_e_modes
from jaxsep.sphere.power import power
from jaxsep.sphere.rings import Rings
from jaxsep.sphere.transforms import Values, analysis, synthesis

ROUGHEST = 0.5
"""The largest share of the mask's squared curvature that may lie beyond ℓ = 2 nside."""

_TAPER_PIXELS = 8


def curvature_scale(lmax: int) -> Float[np.ndarray, "ell"]:
    """N_ℓ, and 1 where that is zero."""
    ell = np.arange(lmax + 1.0)
    return np.sqrt(np.maximum((ell - 1) * ell * (ell + 1) * (ell + 2), 1))


def mask_derivatives(
    mask: Float[np.ndarray, "pixel"], rings: Rings
) -> Float[np.ndarray, "2 2 kept"]:
    """ðW and ð²W on the rings, each as its real and imaginary part."""
    nside = nside_of(mask.size)
    ell = np.arange(3 * nside)
    # The quadrature is worst at the poles, so their level is kept out of it.
    alm = analysis(mask - (mask[:4].mean() + mask[-4:].mean()) / 2, ell[-1])
    curvature = power(alm) * ell**5.0
    if curvature[2 * nside :].sum() > ROUGHEST * curvature.sum():
        taper = _TAPER_PIXELS * np.degrees(np.sqrt(np.pi / 3)) / nside
        raise InputError(
            f"pure B modes need a smoother mask: at nside {nside}, apodise it over {taper:.2g}°"
        )
    scales = -np.sqrt(ell * (ell + 1)), curvature_scale(ell[-1])
    pairs = [np.array([alm * scale[degrees(ell[-1])], 0 * alm]) for scale in scales]
    return np.array([synthesis(pair, rings, spin=s) for s, pair in enumerate(pairs, start=1)])


def pure_b(
    stokes: Float[Values, "2 kept"],
    derivatives: Float[np.ndarray, "2 2 kept"],
    masked: MaskedTransform,
    steps: int,
) -> Complex[Values, "mode"]:
    """The pure B_ℓm of Q and U, which are zero where the mask is, after `steps` of the E fit."""
    cut, lmax = masked.cut, masked.lmax
    _, stokes = fit_e_modes(stokes, cut.used, cut.rings, lmax, steps)
    plain = masked.of_masked(stokes * cut.weights[None], spin=2)[1]
    (q, u), ((real_1, imag_1), (real_2, imag_2)) = stokes, derivatives
    ell, scale = np.arange(lmax + 1), curvature_scale(lmax)
    vector = stokes.__array_namespace__().stack([q * real_1 + u * imag_1, u * real_1 - q * imag_1])
    first = masked.of_masked(vector, spin=1)[1]
    second = masked.of_masked(u * real_2 - q * imag_2)
    part = first * (2 * np.sqrt(ell * (ell + 1)))[degrees(lmax)] + second
    return plain + part * ((ell > 1) / scale)[degrees(lmax)]
