"""Masks: true or non-zero where pixels are used."""

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Shaped

from jaxsep.errors import InputError
from jaxsep.sphere.coordinates import coordinate_system, rotation
from jaxsep.sphere.healpix import (
    UNSEEN_BELOW,
    blocks,
    directions,
    grid,
    nest_to_ring,
    nside_of,
    per_pixel,
    ring_latitudes,
)


def as_weights(mask: ArrayLike, npix: int | None = None) -> Shaped[np.ndarray, "pixel"]:
    """A user's mask as a NumPy map of weights, for maps of `npix` pixels. UNSEEN is zero."""
    weights = np.asarray(np.ma.filled(mask, 0))
    if weights.dtype.kind not in "biuf":
        raise InputError(f"mask must hold real numbers, not {weights.dtype}")
    if npix is not None and weights.shape != (npix,):
        raise InputError(f"the mask has shape {weights.shape}, but the maps have {npix} pixels")
    if weights.ndim != 1:
        raise InputError(f"the mask must be one map, not an array of shape {weights.shape}")
    nside_of(weights.size)
    weights = weights if weights.dtype == bool else weights.astype(float, copy=False)
    if weights.min() < 0:
        weights = np.where(weights < UNSEEN_BELOW, 0, weights)
    if not 0 <= weights.min() <= weights.max() < np.inf:
        raise InputError("the mask holds NaN, infinite or negative values")
    return weights


def usable(
    mask: ArrayLike | None, holes: Bool[np.ndarray, "pixel"] | None = None
) -> Shaped[np.ndarray, "pixel"]:
    """The weights of `mask`, which are zero in the `holes`. Some pixel must be left."""
    if holes is None:
        weights = as_weights(mask)  # type: ignore[arg-type]
    else:
        weights = ~holes if mask is None else as_weights(mask, holes.size) * ~holes
    if not weights.any():
        raise InputError("the mask is empty: it leaves no pixel with data")
    return weights


def latitude_mask(
    nside: int, degrees: float, *, coords: str | None = None
) -> Bool[np.ndarray, "pixel"]:
    """A RING mask that is true where the Galactic latitude is beyond ±`degrees`.

    Args:
        nside: The mask's resolution.
        degrees: Half the width of the cut.
        coords: The map's coordinates: "galactic" (the default), "equatorial" or "ecliptic".
    """
    if not 0 <= degrees < 90:
        raise InputError(f"a latitude cut is at least 0° and less than 90°, not {degrees:g}°")
    if coords is None or coordinate_system(coords) == "G":
        return per_pixel(np.abs(ring_latitudes(nside)) > degrees, nside)
    pole, sine = rotation(coords, "G")[2], np.sin(np.radians(degrees))
    return np.concatenate(
        [np.abs(directions(nside, block) @ pole) > sine for block in blocks(12 * nside**2)]
    )


def brightness_mask(
    maps: Float[np.ndarray, "channel pixel"], cmb_rms: float, *, threshold: float = 4.0
) -> Bool[np.ndarray, "pixel"]:
    """True where |T| ≤ `threshold` × `cmb_rms` in every one of `maps`; false where one has no data.

    Dick, Remazeilles & Delabrouille (section 3.2) apply it to the 70 and 100 GHz channels, with the
    rms that the theoretical spectrum predicts at the maps' beam.
    """
    channels = np.atleast_2d(np.ma.filled(maps, np.nan))
    mask = np.ones(channels.shape[1], bool)
    for channel in channels:
        mask &= np.abs(channel) <= threshold * cmb_rms
    return mask


def nearest(
    values: Shaped[np.ndarray, "old"], nside: int, *, rotate: tuple[str, str] | None = None
) -> Shaped[np.ndarray, "pixel"]:
    """The value of `values` under each pixel centre at `nside`, turned by `rotate` = (from, to)."""
    old = grid(nside_of(values.size))
    if old.nside() == nside and rotate is None:
        return values
    turn = np.eye(3) if rotate is None else rotation(*rotate)
    return np.concatenate(
        [
            values[old.vec2pix(directions(nside, b) @ turn, nthreads=0)]
            for b in blocks(12 * nside**2)
        ]
    )


def regrade_mask(
    mask: Shaped[np.ndarray, "old"], nside: int, *, rotate: tuple[str, str] | None = None
) -> Shaped[np.ndarray, "pixel"]:
    """A mask at another `nside`, turned by `rotate` = (from, to).

    A coarser pixel is used only if all of its sub-pixels are, and takes their mean weight.
    """
    old = nside_of(mask.size)
    if old <= nside:
        return nearest(mask, nside, rotate=rotate)
    children = nearest(mask, old, rotate=rotate)[nest_to_ring(old)].reshape(12 * nside**2, -1)
    used = children.all(axis=1)
    coarse = np.empty(used.size, mask.dtype)
    coarse[nest_to_ring(nside)] = used if mask.dtype == bool else used * children.mean(axis=1)
    return coarse
