"""Bringing a map to another beam, nside or coordinate system."""

import ducc0
import numpy as np
from jaxtyping import Float

from jaxsep.sphere.beams import Beam, beam_ratio
from jaxsep.sphere.coordinates import euler_angles
from jaxsep.sphere.filtering import through
from jaxsep.sphere.harmonics import ALL_CORES, spin_of
from jaxsep.sphere.healpix import nside_of
from jaxsep.sphere.holes import fill_holes
from jaxsep.sphere.masks import nearest
from jaxsep.sphere.pixel_window import pixel_window
from jaxsep.sphere.quadrature import whole_sky_alm

LEAK = 0.01
"""An output pixel that owes more than this share of its value to a hole becomes a hole."""

WORKING_MAPS = 8
"""The memory that `resample` needs, in float64 maps of the larger nside."""

_NEGLIGIBLE = 1e-7


def resample(
    values: Float[np.ndarray, "*pair old"],
    nside: int,
    *,
    beam: Beam = 0.0,
    fwhm: float = 0.0,
    rotate: tuple[str, str] | None = None,
) -> Float[np.ndarray, "*pair pixel"]:
    """`values`, seen through `beam`, as a map at `nside` with a Gaussian beam of `fwhm` arcmin.

    a_ℓm is multiplied by (b_ℓ p_ℓ)_new / (b_ℓ p_ℓ)_old, where p_ℓ is the pixel window, and turned
    by `rotate` = (from, to). NaN marks holes: they stay holes, and grow as far as they would leak.
    A pair of maps is Q and U, in the COSMO convention.
    """
    old = nside_of(values.shape[-1])
    lmax = min(3 * old - 1, 4 * nside)
    ratio = beam_ratio(beam, fwhm, lmax, spin=spin_of(values))
    if nside != old:
        ratio = ratio * pixel_window(nside, lmax) / pixel_window(old, lmax)
    # Past the band limit of the new beam there is nothing to transform.
    ratio = ratio[: max(np.flatnonzero(ratio > _NEGLIGIBLE)[-1], spin_of(values)) + 1]

    holes = np.isnan(np.atleast_2d(values)).any(axis=0)
    if not holes.any():
        return _filter(values.astype(np.float64), ratio, nside, rotate)
    filled, doubt = fill_holes(values)
    result = _filter(filled, ratio, nside, rotate)
    if doubt.any():
        result[..., np.abs(_filter(doubt, ratio, nside, rotate)) > LEAK] = np.nan
    if nside >= old:
        result[..., nearest(holes, nside, rotate=rotate)] = np.nan
    return result


def _filter(
    values: Float[np.ndarray, "*pair old"],
    ratio: Float[np.ndarray, "ell"],
    nside: int,
    rotate: tuple[str, str] | None,
) -> Float[np.ndarray, "*pair pixel"]:
    """Multiply the a_ℓm of `values`, which is overwritten, by `ratio`."""
    old, lmax, spin = nside_of(values.shape[-1]), ratio.size - 1, spin_of(values)
    mean = 0.0 if spin else values.mean()
    values -= mean
    alm = whole_sky_alm(values, lmax)
    if rotate is not None:
        for row in np.atleast_2d(alm):
            row[:] = ducc0.sht.rotate_alm(row, lmax, *euler_angles(*rotate), nthreads=ALL_CORES)
    # On an unchanged grid, what lies past the band limit stays, as in a channel with no filter.
    tail = ratio[-1] if nside == old and rotate is None else 0.0
    result = through(ratio, tail, alm, values, nside)
    result += ratio[0] * mean
    return result
