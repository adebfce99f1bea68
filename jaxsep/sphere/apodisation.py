"""Tapering the edges of a mask."""

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsep.errors import InputError, unknown
from jaxsep.sphere.healpix import blocks, grid, nside_of
from jaxsep.sphere.masks import as_weights

TAPERS = {
    "C1": lambda x: x - np.sin(2 * np.pi * x) / (2 * np.pi),
    "C2": lambda x: (1 - np.cos(np.pi * x)) / 2,
}
"""Named as NaMaster names them."""


def apodise(mask: ArrayLike, degrees: float, *, taper: str = "C2") -> Float[np.ndarray, "pixel"]:
    """`mask`, tapered to zero over the last `degrees` before each masked pixel.

    A pixel θ from the nearest masked one is multiplied by f(x), x = sin(θ/2)/sin(`degrees`/2) < 1,
    where f is (1 − cos πx)/2 for "C2" and x − sin(2πx)/2π for "C1".
    """
    if taper not in TAPERS:
        raise unknown("taper", taper, TAPERS)
    if not 0 <= degrees <= 90:
        raise InputError(f"a mask is apodised over 0° to 90°, not {degrees:g}°")
    result = as_weights(mask).astype(float)
    used, base = result > 0, grid(nside_of(result.size))
    if degrees == 0 or used.all():
        return result
    from scipy.spatial import KDTree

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
