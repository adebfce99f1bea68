"""Where the sky is clean, judged from the maps alone.

Every judgement rests on a pixel's Mahalanobis distance xᵀR⁻¹x. It does not change with the
channels' gains or units, and it treats hot and cold CMB alike. A cut on temperature would not: it
keeps the foregrounds that lie on cold spots, and that anticorrelation reads as a gain error.
"""

import numpy as np
from jaxtyping import Bool, Complex, Float

from jaxsep.separation.linalg import host_inverse_root
from jaxsep.sphere.filtering import through
from jaxsep.sphere.harmonics import analysis
from jaxsep.sphere.healpix import blocks, nside_of
from jaxsep.sphere.masks import nearest

Alms = Complex[np.ndarray, "channel mode"]
Maps = Float[np.ndarray, "channel pixel"]
Map = Float[np.ndarray, "pixel"]
Mask = Bool[np.ndarray, "pixel"]

REGIONS = (0.35, 0.65, 0.88)
"""Where each region ends, with the sky ranked by foreground. What lies past the last is dropped."""

OVERLAP = 0.12
"""The share of the sky over which one region fades into the next."""

BROAD = 40
"""The band limit of the foreground's level, which is thus smoothed over about 7°."""

OUTLIERS = 1e-3
"""The share of a Gaussian sky that is taken for point sources."""


def taper(lmax: int) -> Float[np.ndarray, "ell"]:
    """A Hann window in ℓ, whose kernel is compact."""
    return np.cos(np.pi / 2 * np.arange(lmax + 1) / (lmax + 1)) ** 2


def windowed_maps(alms: Alms, window: Float[np.ndarray, "ell"], nside: int) -> Maps:
    """The maps of `alms` times a `window`, which is zero past its end."""
    maps = np.empty((len(alms), 12 * nside**2))
    for alm, row in zip(alms, maps, strict=True):
        row[:] = through(window, 0, alm, row, nside)
    return maps


def smoothed(values: Map | Mask, lmax: int, nside: int) -> Map:
    """A map through `taper(lmax)`, at `nside`."""
    values = np.asarray(values, float)
    return through(taper(lmax), 0, analysis(values, lmax, iterations=0), values, nside)


def clear_of(bad: Mask, lmax: int, *, share: float = 0.25) -> Map:
    """A smooth weight that is 0 where `share` of the kernel of `taper(lmax)` is on `bad` pixels."""
    return _ramp(1 - smoothed(bad, lmax, nside_of(bad.size)) / share) ** 2


def distance(maps: Maps, typical: Mask) -> Map:
    """xᵀR⁻¹x over its median, where R is the covariance of the `typical` pixels less outliers."""
    index = np.flatnonzero(typical)
    sample = core = maps[:, index[:: index.size // 20_000 + 1]]
    for _ in range(4):
        root = host_inverse_root(core @ core.T)
        squares = np.sum((root @ sample) ** 2, axis=0)
        core = sample[:, squares <= np.quantile(squares, 0.8)]
    root /= np.sqrt(np.median(squares))
    return np.concatenate(
        [np.sum((root @ maps[:, block]) ** 2, axis=0) for block in blocks(maps.shape[1], 2**13)]
    )


def foreground_rank(coarse: Maps, seen: Mask, nside: int) -> Map:
    """Each pixel's rank among the `seen` ones, from 0 to 1, by the activity of the maps nearby."""
    level = np.where(seen, np.log1p(distance(coarse, seen)), 0)
    level = smoothed(level, BROAD, nside) / np.maximum(smoothed(seen, BROAD, nside), 0.05)
    shares = np.linspace(0, 1, 101)
    return np.interp(level, np.quantile(nearest(level, nside_of(seen.size))[seen], shares), shares)


def region_weights(rank: Map) -> Float[np.ndarray, "region pixel"]:
    """Smooth weights of the `REGIONS`, whose squares sum to at most one."""
    below = np.clip((np.array(REGIONS)[:, None] - rank) / OVERLAP + 0.5, 0, 1)
    return _ramp(np.diff(below, axis=0, prepend=0))


def compact_sources(maps: Maps, typical: Mask) -> Mask:
    """The pixels of whitened `maps` that stand out from their surroundings."""
    from scipy.special import chdtri

    activity = distance(maps, typical)
    around = np.exp(smoothed(np.log(activity + 1e-3), BROAD, nside_of(typical.size)))
    threshold = chdtri(len(maps), OUTLIERS) / chdtri(len(maps), 0.5)
    return activity > threshold * np.maximum(around, 1)


def _ramp(x: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * np.clip(x, 0, 1))
