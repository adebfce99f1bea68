"""The channels of a harmonic or needlet ILC: their beams, their mask, and their a_ℓm under it."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from jaxtyping import ArrayLike, Bool, Complex, Float, Int, Shaped

from jaxsep.errors import InputError
from jaxsep.separation.inputs import MAX_CHANNELS, as_array
from jaxsep.separation.status import is_traced
from jaxsep.sphere.beams import FAINT, Beam, gaussian_beam, narrowest_gaussian, transfer
from jaxsep.sphere.cut import Cut
from jaxsep.sphere.harmonics import adjoint_synthesis, spin_of
from jaxsep.sphere.healpix import blocks
from jaxsep.sphere.masks import usable
from jaxsep.sphere.threads import in_parallel
from jaxsep.sphere.transforms import modes

Beams = Beam | Sequence[Beam] | None
Maps = Float[np.ndarray, "channel *pair pixel"]
Taper = Shaped[np.ndarray, "pixel"] | None

_NOTHING = 1e-30
"""Where the output's beam is below this, the channels' squares would soon underflow."""


@dataclass(frozen=True, eq=False)
class Resolution:
    """The output's beam and band limit, and what takes each channel there."""

    lmax: int
    fwhm: float | None
    filters: Float[np.ndarray, "channel ell"] | None = None
    """b_out/b_i, and zero past the channel's reach. None if every channel has the output's beam."""
    reach: Int[np.ndarray, "channel"] | None = None
    widest: float = 0.0


def resolution(
    channels: int,
    nside: int,
    fwhm: Beams,
    smooth_to: float | None,
    lmax: int | None,
    *,
    spin: int = 0,
) -> Resolution:
    """Check the beams. A channel's reach ends where its beam falls to `FAINT` of the output's."""
    limit = 3 * nside - 1
    if lmax is not None and not (isinstance(lmax, Integral) and 2 <= lmax <= limit):
        raise InputError(
            f"ℓmax must be a whole number from 2 to {limit} at nside {nside}, not {lmax}"
        )
    if fwhm is None:
        if smooth_to is not None:
            raise InputError("smooth_to needs fwhm, the beams that the maps have now")
        return Resolution(lmax or limit, None)
    beams = _as_beams(fwhm, channels)
    widths = [float(narrowest_gaussian(beam, limit)) for beam in beams]
    common = max(widths) if smooth_to is None else float(smooth_to)
    if not min(widths) * (1 - 1e-6) <= common < np.inf:
        raise InputError(
            f"a beam of {common:g}′ would sharpen every channel; the narrowest has {min(widths):g}′"
        )
    lmax = lmax or max(int(np.flatnonzero(gaussian_beam(common, limit) >= FAINT)[-1]), 2)
    if all(np.ndim(beam) == 0 and np.isclose(beam, common) for beam in beams):
        return Resolution(lmax, common)
    lmax = min(lmax, max(int(np.sum(gaussian_beam(common, lmax) > _NOTHING)) - 1, 2))
    own = np.array([transfer(beam, lmax, spin=spin) for beam in beams])
    wanted = gaussian_beam(common, lmax, spin=spin)
    alive = np.logical_and.accumulate(own > FAINT * wanted, axis=1)
    filters = np.divide(wanted[None], own, out=np.zeros_like(own), where=alive)
    return Resolution(lmax, common, filters, alive.sum(axis=1) - 1, max(widths))


def _as_beams(fwhm: Beam | Sequence[Beam], channels: int) -> list[Beam]:
    listed = list(fwhm) if isinstance(fwhm, list | tuple) or np.ndim(fwhm) else [fwhm] * channels  # type: ignore[arg-type]
    beams = [np.asarray(beam, float) for beam in listed]
    if len(beams) != channels:
        raise InputError(
            f"fwhm has {len(beams)} values for {channels} channels; give one FWHM in arcmin, or "
            "for each channel a FWHM or a table of b_ℓ"
        )
    for beam in beams:
        table = beam.ndim == 1 and beam.size > 2 and abs(beam[0] - 1) < 0.1
        if not (np.isfinite(beam).all() and (table or (beam.ndim == 0 and beam >= 0))):
            raise InputError("a beam is a FWHM ≥ 0 in arcmin, or a table of b_ℓ that starts near 1")
    return [beam if beam.ndim else float(beam) for beam in beams]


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
