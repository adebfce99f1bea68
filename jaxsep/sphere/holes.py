"""Pixels without data: finding them, and filling them so that a filter does not spread a step."""

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsep.sphere.healpix import UNSEEN_BELOW, blocks, grid, nest_to_ring, nside_of

_STENCIL = np.tile([0.5, -0.25], 4)
"""Weights of the neighbours, by edge and corner in turn, that are exact for a biquadratic."""


def with_nan(maps: ArrayLike) -> Float[np.ndarray, "*map pixel"]:
    """A float64 copy in which what is UNSEEN, or hidden in a masked array, is NaN."""
    values: np.ndarray = np.ma.array(maps, np.float64, copy=True).filled(np.nan)
    values[values < UNSEEN_BELOW] = np.nan
    return values


def holes_of(maps: Float[np.ndarray, "*map pixel"]) -> Bool[np.ndarray, "pixel"]:
    """Pixels that are UNSEEN, NaN or infinite in some map."""
    holes, rows = np.empty(maps.shape[-1], bool), tuple(range(maps.ndim - 1))
    with np.errstate(invalid="ignore"):
        for block in blocks(holes.size, 2**15):
            total = maps[..., block].sum(axis=rows, dtype=float)
            holes[block] = ~((total > UNSEEN_BELOW) & (total < np.inf))
    return holes


def fill_holes(
    values: Float[np.ndarray, "*pair pixel"],
) -> tuple[Float[np.ndarray, "*pair pixel"], Float[np.ndarray, "pixel"]]:
    """A float64 copy of `values` with each NaN replaced from the data around it, and the doubt.

    The doubt is 0 where there are data, or where at most two neighbours are missing too, so that
    the pixel can be interpolated. Elsewhere it is the share of its neighbours that are missing.
    """
    if values.ndim == 2:
        rows, doubts = zip(*map(fill_holes, values), strict=True)
        return np.array(rows), np.max(doubts, axis=0)
    nside = nside_of(values.size)
    base, order = grid(nside), nest_to_ring(nside)
    filled, doubt = np.empty(values.size), np.zeros(values.size)
    filled[order] = _fill_from_parents(values[order].astype(np.float64, copy=False))
    for block in blocks(values.size):
        holes = block.start + np.flatnonzero(np.isnan(values[block]))
        neighbours = base.neighbors(holes, nthreads=0)
        known = ~np.isnan(values[neighbours]) & (neighbours >= 0)  # 24 pixels have only seven
        count = known.sum(axis=1)
        doubt[holes] = np.where(count < 6, 1 - count / 8, 0)

        rim = count > 0
        filled[holes[rim]] = filled[neighbours[rim]].mean(axis=1, where=known[rim])
        small = (count >= 6) & (neighbours >= 0).all(axis=1)
        holes, neighbours = holes[small], neighbours[small]
        for _ in range(8):  # damped, since adjacent holes lean on each other
            filled[holes] += 0.6 * (filled[neighbours] @ _STENCIL - filled[holes])
    return filled, doubt


def _fill_from_parents(nested: Float[np.ndarray, "pixel"]) -> Float[np.ndarray, "pixel"]:
    """Give each NaN, in place, the mean of the smallest enclosing pixel that has data."""
    children = nested.reshape(-1, 4 if nested.size > 12 else 12)
    known = ~np.isnan(children)
    with np.errstate(invalid="ignore"):
        parents = children.sum(axis=1, where=known) / known.sum(axis=1)
    if nested.size > 12 and np.isnan(parents).any():
        _fill_from_parents(parents)
    np.copyto(children, parents[:, None], where=~known)
    return nested
