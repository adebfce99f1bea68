"""Isotropic filters of a map. One that does not fall to zero keeps its last value at higher ℓ."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Complex, Float

from jaxsep.sphere.harmonics import degrees, lmax_of, modes_up_to, spin_of, synthesis
from jaxsep.sphere.healpix import blocks
from jaxsep.sphere.rings import Rings
from jaxsep.sphere.transforms import analysis

NEGLIGIBLE = 1e-3
"""A filter ends where it stays within this share of its peak from its last value."""


def filtered(
    values: Float[np.ndarray, "kept"], filters: Sequence[Float[np.ndarray, "ell"]], rings: Rings
) -> Float[np.ndarray, "filter kept"]:
    """A map that is zero off its `rings`, through each of `filters`, from one analysis."""
    ends = [
        int(np.flatnonzero(np.abs(f - f[-1]) > NEGLIGIBLE * np.abs(f).max()).max(initial=0))
        for f in filters
    ]
    alm = analysis(values, max(ends), iterations=0, rings=rings)
    pairs = zip(filters, ends, strict=True)
    return np.array([through(f[: end + 1], f[-1], alm, values, rings) for f, end in pairs])


def through(
    window: Float[np.ndarray, "ell"],
    tail: float,
    alm: Complex[np.ndarray, "*pair mode"],
    values: Float[np.ndarray, "*pair pixel"],
    grid: int | Rings,
) -> Float[np.ndarray, "*pair pixel"]:
    """The map `values`, whose coefficients are `alm`, through `window` and then `tail` at higher ℓ.

    The tail acts on the pixels, and so passes what lies beyond any band limit. Without one, `grid`
    need not be that of `values`.
    """
    limit, lmax = window.size - 1, lmax_of(alm.shape[-1])
    low = alm if limit == lmax else alm.take(modes_up_to(limit, lmax), axis=-1)
    result = synthesis(low * (window - tail)[degrees(limit)], grid, spin=spin_of(alm))
    for block in blocks(result.shape[-1]) if tail else ():
        result[..., block] += tail * values[..., block]
    return result
