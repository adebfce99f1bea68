"""Geometry of the HEALPix grid in RING order."""

import math
from collections.abc import Iterator
from functools import cache

import ducc0
import numpy as np
from jaxtyping import Float, Int

from jaxsep.errors import InputError

UNSEEN = -1.6375e30
"""HEALPix's mark for a pixel without data."""

UNSEEN_BELOW = -1e20
"""Anything lower is UNSEEN, give or take a cast to float32 or a change of unit."""


def nside_of(npix: int) -> int:
    """The resolution of a full-sky map of `npix` pixels."""
    nside = math.isqrt(npix // 12)
    if nside == 0 or 12 * nside**2 != npix:
        raise InputError(f"{npix} pixels is not a HEALPix map, which has 12 × nside² of them")
    return nside


def check_nside(nside: float, name: str = "nside") -> int:
    """`nside` as an integer, if it is a power of 2. A refusal calls it `name`."""
    if not (nside >= 1 and math.frexp(nside)[0] == 0.5):
        raise InputError(f"{name} must be a power of 2, not {nside:g}")
    return int(nside)


@cache
def rings(nside: int) -> dict[str, np.ndarray]:
    """Each ring's `theta`, `nphi`, `phi0` and `ringstart`, as ducc0's transforms take them."""
    return ducc0.healpix.Healpix_Base(nside, "RING").sht_info()


def per_pixel(values: np.ndarray, nside: int) -> np.ndarray:
    """Spread one value per ring over that ring's pixels."""
    return np.repeat(values, rings(nside)["nphi"].astype(np.int64))


def ring_latitudes(nside: int) -> Float[np.ndarray, "ring"]:
    """Latitude of each ring in degrees, from north to south."""
    # Rounded, so that a ring exactly on a cut (there is one at ±30°) falls alike in both halves.
    return np.round(90 - np.degrees(rings(nside)["theta"]), 10)


def latitudes(nside: int) -> Float[np.ndarray, "pixel"]:
    """Latitude of each pixel in degrees."""
    return per_pixel(ring_latitudes(nside), nside)


def latitude_bands(nside: int, count: int) -> Int[np.ndarray, "pixel"]:
    """Which of `count` bands of equal width in latitude holds each pixel, from south to north."""
    band = (ring_latitudes(nside) + 90) * count // 180
    return per_pixel(band.astype(np.int8), nside)


def grid(nside: int, ordering: str = "RING") -> ducc0.healpix.Healpix_Base:
    """ducc0's pixel functions at this resolution, for "RING" or "NEST" indices."""
    if ordering == "NEST":
        check_nside(nside, "to reorder or resample a map, its nside")
    return ducc0.healpix.Healpix_Base(nside, ordering)


def blocks(count: int, size: int = 2**18) -> Iterator[slice]:
    """Cut `count` pixels into runs short enough that their temporaries stay in the cache."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def nest_to_ring(nside: int) -> Int[np.ndarray, "pixel"]:
    """The RING index of each NESTED pixel: `nested = ring[nest_to_ring(nside)]`."""
    base, npix = grid(nside, "NEST"), 12 * nside**2
    index = np.empty(npix, np.int32 if npix < 2**31 else np.int64)
    for block in blocks(npix):
        index[block] = base.nest2ring(np.arange(block.start, block.stop), nthreads=0)
    return index


def directions(nside: int, block: slice) -> Float[np.ndarray, "pixel 3"]:
    """Unit vectors to the centres of a run of pixels."""
    return grid(nside).pix2vec(np.arange(block.start, block.stop), nthreads=0)
