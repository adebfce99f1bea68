"""Power spectra of spherical harmonic coefficients, which are NumPy or JAX arrays."""

from itertools import pairwise

import jax
import numpy as np
from jaxtyping import Complex, Float

from jaxsep.sphere.harmonics import degrees, lmax_of
from jaxsep.sphere.multipoles import Edges
from jaxsep.sphere.transforms import Values

_FEW_FIELDS = 4
"""With more, one matrix product for each ℓ beats a pass over the coefficients for each pair."""


def power(
    alm: Complex[Values, "mode"], other: Complex[Values, "mode"] | None = None
) -> Float[Values, "ell"]:
    """C_ℓ = Σ_m Re(a_ℓm b*_ℓm)/(2ℓ + 1), where b is `other` or else a itself."""
    other, lmax = alm if other is None else other, lmax_of(alm.size)
    product = alm.real * other.real
    product += alm.imag * other.imag
    if isinstance(product, jax.Array):
        total: Values = jax.ops.segment_sum(product, degrees(lmax), lmax + 1)
    else:
        total = np.bincount(degrees(lmax), product)
    # Each m > 0 stands for −m too.
    return (2 * total - product[: lmax + 1]) / (2 * np.arange(lmax + 1) + 1)


def cross_power(alm: Complex[Values, "field mode"]) -> Float[Values, "ell field field"]:
    """The `power` of every pair of fields."""
    if isinstance(alm, np.ndarray) and len(alm) > _FEW_FIELDS:
        edges = np.arange(lmax_of(alm.shape[1]) + 2)
        return binned_products(alm, edges) / np.diff(edges**2)[:, None, None]
    left, right = np.triu_indices(len(alm))
    index = np.zeros((len(alm), len(alm)), int)
    index[left, right] = index[right, left] = np.arange(left.size)
    pairs = [power(alm[i], alm[j]) for i, j in zip(left, right, strict=True)]
    return alm.__array_namespace__().stack(pairs, axis=1)[:, index]


def binned_products(
    alm: Complex[np.ndarray, "field mode"], edges: Edges
) -> Float[np.ndarray, "bin field field"]:
    """Σ_ℓm a a† over each bin, with both signs of m."""
    lmax, sums = lmax_of(alm.shape[1]), []
    m = np.arange(lmax + 1)[:, None]
    for first, stop in pairwise(edges):
        ell = np.arange(first, stop)[None]
        index = (m[:stop] * (2 * lmax + 1 - m[:stop]) // 2 + ell)[m[:stop] <= ell]
        every, axial = alm.take(index, axis=1).view(float), alm[:, first:stop].real
        sums.append(2 * (every @ every.T) - axial @ axial.T)
    return np.array(sums)
