"""Holes in a mask, and tapering its edges."""

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxsep.errors import InputError
from jaxsep.sphere.beams import ARCMIN
from jaxsep.sphere.healpix import blocks, grid, nside_of

TAPERS = {
    "C1": lambda x: x - np.sin(2 * np.pi * x) / (2 * np.pi),
    "C2": lambda x: (1 - np.cos(np.pi * x)) / 2,
}
"""Named as NaMaster names them."""


def apodise(
    mask: Shaped[np.ndarray, "pixel"], degrees: float, *, taper: str = "C2"
) -> Float[np.ndarray, "pixel"]:
    """`mask`, tapered to zero over the last `degrees` before each masked pixel.

    A pixel θ from the nearest masked one is multiplied by f(x), x = sin(θ/2)/sin(`degrees`/2) < 1,
    where f is (1 − cos πx)/2 for "C2" and x − sin(2πx)/2π for "C1".
    """
    from scipy.spatial import KDTree

    if taper not in TAPERS:
        raise InputError(f"unknown taper {taper!r}; choose from {', '.join(TAPERS)}")
    if not 0 <= degrees <= 90:
        raise InputError(f"a mask is apodised over 0° to 90°, not {degrees:g}°")
    result = np.array(np.ma.filled(mask, 0), np.float64)
    if result.ndim != 1:
        raise InputError(f"the mask must be one map, not an array of shape {result.shape}")
    used, base = result > 0, grid(nside_of(result.size))
    result[~used] = 0
    if degrees == 0 or used.all():
        return result

    def pixels(where: Bool[np.ndarray, "pixel"]) -> list[np.ndarray]:
        return [block.start + np.flatnonzero(where[block]) for block in blocks(where.size)]

    # The nearest masked pixel is one that touches a used one.
    rim = [p[used[base.neighbors(p, nthreads=0)].any(axis=1)] for p in pixels(~used)]
    tree = KDTree(base.pix2vec(np.concatenate(rim)), leafsize=64)
    chord = 2 * np.sin(np.radians(degrees) / 2)
    for block in pixels(used):
        directions = base.pix2vec(block, nthreads=0)
        distance = tree.query(directions, distance_upper_bound=chord, workers=-1)[0]
        near = distance < chord
        result[block[near]] *= TAPERS[taper](distance[near] / chord)
    return result


def source_mask(
    nside: int,
    longitude: Float[np.ndarray, "source"],
    latitude: Float[np.ndarray, "source"],
    radius: float | Float[np.ndarray, "source"],
) -> Bool[np.ndarray, "pixel"]:
    """False within `radius` arcmin of each source, and in the pixel that holds it.

    Positions are in degrees, in the map's own coordinates.
    """
    try:
        sources = np.column_stack(np.broadcast_arrays(longitude, latitude, radius)).astype(float)
    except ValueError:
        raise InputError("give one longitude, latitude and radius for each source") from None
    lon, lat, size = sources.T
    if not (np.isfinite(sources).all() and np.all(np.abs(lat) <= 90) and np.all(size >= 0)):
        raise InputError("sources need finite positions, latitudes within ±90°, and radii ≥ 0")
    base, mask = grid(nside), np.ones(12 * nside**2, bool)
    centres = np.radians(np.column_stack([90 - lat, lon % 360]))
    mask[base.ang2pix(centres)] = False
    for centre, angle in zip(centres, size * ARCMIN, strict=True):
        for start, stop in base.query_disc(centre, angle):
            mask[start:stop] = False
    return mask


def brightest_sources(
    sky: Float[np.ndarray, "pixel"],
    count: int,
    radius: float,
    *,
    mask: Shaped[np.ndarray, "pixel"] | None = None,
) -> Float[np.ndarray, "2 source"]:
    """The longitudes and latitudes of the `count` highest peaks that are `radius` arcmin apart.

    Fewer are returned if `mask` runs out of pixels.
    """
    nside = nside_of(sky.size)
    found: list[tuple[float, float]] = []
    free = np.isfinite(sky) if mask is None else np.isfinite(sky) & (mask > 0)
    while len(found) < count and free.any():
        peak = np.flatnonzero(free)[np.argmax(sky[free])]
        theta, phi = np.degrees(grid(nside).pix2ang(np.array([peak]))[0])
        found.append((phi, 90 - theta))
        free &= source_mask(nside, phi, 90 - theta, radius)
    return np.reshape(found, (-1, 2)).T
