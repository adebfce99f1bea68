"""Maps on the host under a tapered mask: their moments, and their a_ℓm."""

import numpy as np
from jaxtyping import ArrayLike, Bool, Complex, Float, Shaped

from jaxsep.errors import InputError
from jaxsep.separation.inputs import MAX_CHANNELS, as_array
from jaxsep.separation.status import is_traced
from jaxsep.sphere.cut import Cut
from jaxsep.sphere.harmonics import adjoint_synthesis, spin_of
from jaxsep.sphere.healpix import blocks
from jaxsep.sphere.masks import usable
from jaxsep.sphere.threads import in_parallel
from jaxsep.sphere.transforms import modes

Maps = Float[np.ndarray, "channel *pair pixel"]
Taper = Shaped[np.ndarray, "pixel"] | None


def on_host(maps: ArrayLike, *, polarised: bool = False) -> Maps:
    """Users' maps, wherever they are held, as a NumPy array."""
    array = as_array(maps, "maps")
    if is_traced(array):
        raise InputError("the harmonic and needlet ILCs run on the host, not under jit or grad")
    shape, pair = ("channel, 2, pixel", (2,)) if polarised else ("channel, pixel", ())
    if array.ndim < 2 or array.shape[1:-1] != pair or not 0 < len(array) <= MAX_CHANNELS:
        raise InputError(
            f"maps must have shape ({shape}), with 1 to {MAX_CHANNELS} channels, not {array.shape}"
        )
    return np.asarray(array)


def taper_of(mask: ArrayLike | None, holes: Bool[np.ndarray, "pixel"] | None = None) -> Taper:
    """The mask without the holes, with its largest value at 1; None if it is uniform."""
    if mask is None and holes is None:
        return None
    taper = usable(mask, holes)
    if taper.min() == taper.max():
        return None
    return taper if taper.dtype == bool else taper / taper.max()


def sky_fraction(taper: Taper) -> float:
    """The share of the modes that a map keeps when it is multiplied by `taper`."""
    if taper is None or taper.dtype == bool:
        return 1.0 if taper is None else np.count_nonzero(taper) / taper.size
    return min(float(np.mean(taper**2) ** 2 / np.mean(taper**4)), 1.0)


def tapered_moments(
    maps: Maps, taper: Taper
) -> tuple[Float[np.ndarray, "channel"], Float[np.ndarray, "channel channel"]]:
    """The mean and covariance under the taper, with Q and U pooled, in one pass on the host.

    `moments.measure` would take the maps to the device, and a compilation longer than this pass.
    """

    def of_block(block: slice) -> tuple[float, np.ndarray, np.ndarray]:
        """Its weight, its mean, and its sums of products about that."""
        x, weights = maps[..., block], None if taper is None else taper[block]
        if weights is not None and not weights.all():
            x, weights = x.compress(weights > 0, axis=-1), weights[weights > 0]
        x = x.reshape(len(x), x[0].size).astype(float, copy=False)
        weights = (
            None if weights is None or weights.dtype == bool else np.resize(weights, x[0].size)
        )
        with np.errstate(invalid="ignore"):
            mean = np.average(x, axis=1, weights=weights)
            x = x - mean[:, None] if weights is None else (x - mean[:, None]) * np.sqrt(weights)
            return x[0].size if weights is None else weights.sum(), mean, x @ x.T

    used = [b for b in blocks(maps.shape[-1], 2**14) if taper is None or taper[b].any()]
    totals, means, scatters = map(np.array, zip(*in_parallel(of_block, used), strict=True))
    mean = np.average(means, axis=0, weights=totals)
    cov = (scatters.sum(axis=0) + (means - mean).T * totals @ (means - mean)) / totals.sum()
    # Rounding leaves a constant channel some variance; call it none.
    varies = ~(np.diag(cov) <= (1e-13 * mean) ** 2)
    return mean, cov * np.outer(varies, varies)


def tapered_alm(
    maps: Maps, mean: Float[np.ndarray, "channel"], taper: Taper, lmax: int
) -> Complex[np.ndarray, "channel *pair mode"]:
    """The plain quadrature of taper × (maps − mean). Where the taper is zero, maps are not read."""
    cut = Cut(np.ones(maps.shape[-1], bool) if taper is None else taper)
    alm = np.empty((*maps.shape[:-1], modes(lmax)), complex)

    def transform(values: np.ndarray, level: float, row: np.ndarray) -> None:
        adjoint_synthesis(cut(values, level), lmax, spin=spin_of(row), rings=cut.rings, out=row)
        row *= 4 * np.pi / maps.shape[-1]

    in_parallel(transform, maps, mean, alm)
    return alm
