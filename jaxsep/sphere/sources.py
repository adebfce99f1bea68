"""Point sources: finding the brightest, and masking them."""

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsep.errors import InputError
from jaxsep.sphere.beams import ARCMIN
from jaxsep.sphere.healpix import grid, nside_of
from jaxsep.sphere.holes import holes_of
from jaxsep.sphere.masks import usable


def source_mask(
    nside: int,
    longitude_deg: Float[np.ndarray, "source"],
    latitude_deg: Float[np.ndarray, "source"],
    radius: float | Float[np.ndarray, "source"],
) -> Bool[np.ndarray, "pixel"]:
    """A RING mask that is false within `radius` arcmin of each source, and in its own pixel.

    Positions are in the map's own coordinates. `radius` is one value, or one for each source.
    """
    try:
        columns = np.broadcast_arrays(longitude_deg, latitude_deg, radius)
    except ValueError:
        raise InputError("give one longitude, latitude and radius for each source") from None
    sources = np.column_stack(columns).astype(float)
    lon, lat, size = sources.T
    if not (np.isfinite(sources).all() and np.all(np.abs(lat) <= 90) and np.all(size >= 0)):
        raise InputError("sources need finite positions, latitudes within ±90°, and radii ≥ 0")
    base, mask = grid(nside), np.ones(12 * nside**2, bool)
    centres = np.radians(np.column_stack([90 - lat, lon % 360]))
    mask[base.ang2pix(centres)] = False
    for centre, angle in zip(centres, size * ARCMIN, strict=True):
        for start, stop in base.query_disc(centre, angle).tolist():
            mask[start:stop] = False
    return mask


def brightest_sources(
    values: Float[ArrayLike, "pixel"],
    count: int,
    radius: float,
    *,
    mask: ArrayLike | None = None,
) -> Float[np.ndarray, "2 source"]:
    """The longitudes and latitudes, in degrees, of the `count` highest peaks of a RING map.

    They are at least `radius` arcmin apart. Fewer are returned if `mask` runs out of pixels.
    """
    if not 0 <= radius < np.inf:
        raise InputError(f"the radius is in arcmin, and cannot be {radius:g}")
    heights = np.asarray(values)
    base, free = grid(nside_of(heights.size)), usable(mask, holes_of(heights)) > 0
    heights, found = np.where(free, heights, -np.inf), list[np.ndarray]()
    while len(found) < count and heights[peak := heights.argmax()] > -np.inf:
        found.append(base.pix2ang(np.array([peak]))[0])
        for start, stop in [(peak, peak + 1), *base.query_disc(found[-1], radius * ARCMIN)]:
            heights[start:stop] = -np.inf
    theta, phi = np.degrees(np.reshape(found, (-1, 2))).T
    return np.array([phi, 90 - theta])
