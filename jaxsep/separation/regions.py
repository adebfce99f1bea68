"""Regions of the sky, each with weights of its own, as in the WMAP team's ILC (§4.7)."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int, Shaped

from jaxsep.errors import InputError
from jaxsep.separation.cells import Cells, Patch, cell_sums, pack, patch_of
from jaxsep.separation.inputs import as_array
from jaxsep.separation.moments import Moments, central, rough_mean
from jaxsep.separation.pixels import Pixels, combine, unseen
from jaxsep.sphere.healpix import UNSEEN, nside_of
from jaxsep.sphere.resample import resample

MAX_REGIONS = 64
"""A study keeps moments for each pair of regions, so its size grows with their square."""

WMAP_EDGE = 90.0

_RINGING = 0.01
"""A smoothed region ends where it falls to this, below which it is mostly ringing."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Regions:
    """Where each region's weights are fitted, and its share φ_r(p) of the output; Σ_r φ_r = 1."""

    fit: Cells
    apply: Cells
    npix: int = field(metadata={"static": True})

    def __len__(self) -> int:
        return self.fit.count

    def __repr__(self) -> str:
        return f"Regions({len(self)} regions on {self.npix} pixels)"

    def require_size(self, npix: int) -> None:
        """Refuse maps on another grid."""
        if npix != self.npix:
            raise InputError(f"the regions have {self.npix} pixels, but the maps have {npix}")


def regions(
    labels: Int[ArrayLike, "pixel"],
    *,
    fit: Shaped[ArrayLike, "region pixel"] | None = None,
    edge: float = WMAP_EDGE,
) -> Regions:
    """Divide the sky for `ilc(..., regions=)`.

    Args:
        labels: The region, from 0, whose weights are applied at each pixel of a RING map.
        fit: For each region, a mask of where its weights are fitted; by default the region itself.
        edge: FWHM in arcmin of the Gaussian that blends neighbouring regions. WMAP used 90′.
    """
    numbers = np.asarray(as_array(labels, "labels"))
    within = (
        numbers.ndim == 1 and numbers.size and 0 <= numbers.min() <= numbers.max() < MAX_REGIONS
    )
    if not (within and np.array_equal(numbers, numbers.astype(np.int8))):
        raise InputError(f"labels must be one map of whole numbers from 0 to {MAX_REGIONS - 1}")
    if not 0 <= edge < np.inf:
        raise InputError(f"the edge is a FWHM in arcmin, and cannot be {edge:g}")
    count = int(numbers.max()) + 1
    fitted = applied = [patch_of(numbers == region) for region in range(count)]
    if fit is not None:
        masks = np.asarray(as_array(fit, "fit", hidden=0))
        if masks.shape != (count, numbers.size) or not (masks >= 0).all():
            raise InputError(f"fit must be masks of shape {(count, numbers.size)}, none negative")
        fitted = [patch_of(mask) for mask in masks]
    if empty := [region for region, patch in enumerate(fitted) if not patch.index.size]:
        raise InputError(f"region {empty[0]} has no pixels to fit; number the regions from 0")
    if edge:
        applied = _smoothed(numbers, count, edge)
    return Regions(pack(fitted), pack(applied), numbers.size)


def _smoothed(labels: Int[np.ndarray, "pixel"], count: int, edge: float) -> list[Patch]:
    nside, total, patches = nside_of(labels.size), np.zeros(labels.size), []
    for region in range(count):
        share = resample((labels == region).astype(np.float64), nside, fwhm=edge)
        patches.append(patch_of(np.maximum(share - _RINGING, 0)))
        total[patches[-1].index] += patches[-1].weight
    return [Patch(index, weight / total[index]) for index, weight in patches]


@jax.jit
def measure_regions(pixels: Pixels, regions: Regions) -> Moments:
    """The moments where each region is fitted, under the mask."""
    regions.require_size(pixels.npix)
    origin = rough_mean(pixels)
    sums = cell_sums(pixels, regions.fit, origin)
    return jax.vmap(central, (0, None, None))(sums, origin, pixels.mask)


@jax.jit
def blend(
    weights: Float[Array, "region channel"], pixels: Pixels, regions: Regions
) -> Float[Array, "pixel"]:
    """Σ_r φ_r(p) w_rᵀx(p)."""
    regions.require_size(pixels.npix)

    def add(sky: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
        index, share, region = block
        values = weights[region] @ pixels.take(index)
        return sky.at[index].add(jnp.where(share > 0, share * values, 0)), None

    cells = regions.apply
    sky, _ = lax.scan(add, jnp.zeros(pixels.npix), (cells.index, cells.weight, cells.cell))
    return jnp.where(unseen([combine(jnp.zeros(pixels.channels), pixels)]), UNSEEN, sky)
