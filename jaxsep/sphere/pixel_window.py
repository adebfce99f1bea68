"""The HEALPix pixel window, computed from the shapes of the pixels."""

from functools import cache

import numpy as np
from jaxtyping import Float

from jaxsep.sphere.healpix import blocks, grid

_TERMS = 24
_FINEST_SHAPES = 32
"""Beyond this nside, pixels are smaller copies of the same shapes."""


def pixel_window(nside: int, lmax: int) -> Float[np.ndarray, "ell"]:
    """p_ℓ for temperature, up to `lmax` ≤ 4 nside, as `healpy.pixwin` tabulates it.

    p_ℓ² is the mean of P_ℓ(cos γ) over pairs of points γ apart in one pixel, and over pixels. With
    P_ℓ(cos γ) = Σ_k (−1)^k C(ℓ, k) C(ℓ + k, k) sin²ᵏ(γ/2), a few moments of γ give every ℓ.
    """
    if lmax > 4 * nside:
        raise ValueError(f"the pixel window of nside {nside} ends at ℓ = {4 * nside}, not {lmax}")
    ell = np.arange(lmax + 1.0)
    coefficient, square = np.ones(lmax + 1), np.ones(lmax + 1)
    for k, moment in enumerate(_separation_moments(min(nside, _FINEST_SHAPES)), start=1):
        coefficient *= -(ell + k) * (ell - k + 1) / (k * nside) ** 2
        square += coefficient * moment
    return np.sqrt(square)


@cache
def _separation_moments(nside: int) -> Float[np.ndarray, "term"]:
    """The mean of (nside sin(γ/2))²ᵏ for k = 1, 2, ..., by Gauss quadrature in every pixel."""
    nodes, weights = np.polynomial.legendre.leggauss(6)
    # Quadrature points are named as pixels of a far finer grid.
    fine = grid(2**28, "NEST")
    along = ((np.arange(nside)[:, None] + (nodes + 1) / 2) * (2**28 / nside)).astype(np.int64)
    i, j = np.triu_indices(nside)  # Each face is symmetric about its diagonal.
    x, y = np.broadcast_arrays(along[i, :, None], along[j, None, :])
    copies = (2 - (i == j)) / nside**2
    area = np.outer(weights, weights).ravel() / 4
    first, second = np.triu_indices(area.size, 1)
    moments = np.zeros(_TERMS)
    for face, share in ((0, 8 / 12), (4, 4 / 12)):  # a polar face and an equatorial one
        xyf = np.stack([x, y, np.full_like(x, face)], axis=-1).reshape(i.size, -1, 3)
        for block in blocks(i.size, 48):
            points = fine.pix2vec(fine.xyf2pix(xyf[block]))
            separation = nside**2 * (1 - points @ points.mT)[:, first, second] / 2
            term = np.outer(2 * share * copies[block], area[first] * area[second])
            for k in range(_TERMS):
                term *= separation
                moments[k] += term.sum()
    return moments
