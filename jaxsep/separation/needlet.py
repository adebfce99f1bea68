"""The needlet ILC of one scalar field's a_ℓm: weights that vary with scale and over the sky."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Complex, Float, Int, Shaped

from jaxsep.errors import InputError
from jaxsep.separation.local import (
    TOLERANCE,
    Alm,
    alive_at,
    as_alm,
    local_weights,
    modes_needed,
    ridged,
)
from jaxsep.separation.prior import Sigma
from jaxsep.separation.rule import Rule, as_rule
from jaxsep.separation.tapering import sky_fraction, taper_of
from jaxsep.separation.weights import scale_table
from jaxsep.sphere.harmonics import degrees, lmax_of, modes_up_to
from jaxsep.sphere.healpix import rings
from jaxsep.sphere.needlets import (
    Windows,
    as_windows,
    band_centres,
    band_limits,
    band_modes,
    default_peaks,
    windows_at,
)
from jaxsep.sphere.tiles import Tiles
from jaxsep.table import Table, Tabular

Mask = Shaped[np.ndarray, "pixel"] | None

FIRST_BAND_BIAS = 0.01
"""The first band is fitted on the whole sky, and by default is wide enough to lose only this."""

LEAST_COVER = 0.5
"""A neighbourhood that the mask leaves less of is made up to this with the mean covariance."""

SMALLEST = np.pi / 128
"""The least σ of a neighbourhood, 1.4°. The cost of the covariances grows as 1/σ³."""


class Band(NamedTuple):
    """One needlet band: its window, its grid, and the σ in radians of its neighbourhoods."""

    window: Float[np.ndarray, "ell"]
    tiles: Tiles
    sigma_rad: float


class Neighbourhoods(NamedTuple):
    """A band's moments under the mask. The sphere's area is 1."""

    products: Float[np.ndarray, "row tile field field"]
    """∫ x xᵀ over each tile."""
    area: Float[np.ndarray, "row tile"]
    cov: Float[np.ndarray, "row tile field field"]
    """The mean of x xᵀ around each tile."""
    modes: float
    """The number of modes in such a mean: its harmonic mean over the tiles."""


@dataclass(frozen=True, eq=False, repr=False)
class NeedletFit(Tabular):
    """The cleaned coefficients, and each band's weights at the centres of its tiles."""

    alm: Complex[np.ndarray, "mode"]
    weights: tuple[Float[np.ndarray, "row tile channel"], ...]
    cov: tuple[Float[np.ndarray, "row tile channel channel"], ...]
    bias: Float[np.ndarray, "band"]
    """The nominal baseline bias: minus the number of free weights over that of the modes."""
    mean_weights: Float[np.ndarray, "band channel"]
    """Averaged over the mask."""
    bands: tuple[Band, ...]

    @property
    def windows(self) -> Windows:
        """Each band's h(ℓ)."""
        return np.array([band.window for band in self.bands])

    @property
    def ell(self) -> Float[np.ndarray, "band"]:
        """The mean ℓ of each window."""
        return band_centres(self.windows)

    def apply(self, alm: Complex[ArrayLike, "channel mode"]) -> Complex[np.ndarray, "mode"]:
        """The same weights on other coefficients: noise, a split, or one component."""
        alm = as_alm(alm, self.mean_weights.shape[1], lmax_of(self.alm.size))
        cleaned, alive = np.zeros_like(self.alm), self.mean_weights != 0
        for j, maps in enumerate(band_maps(alm, self.bands, alive)):
            _add_band(cleaned, self.bands[j], self.weights[j], maps)
        return cleaned

    def weight_maps(self, band: int, nside: int) -> Float[np.ndarray, "channel pixel"]:
        """One band's weights, as RING maps."""
        geometry, tiles, parts = rings(nside), self.bands[band].tiles, []
        for theta, start, count in zip(*map(geometry.get, ("theta", "phi0", "nphi")), strict=True):
            down, along = tiles.hats(
                np.array([theta]), start + 2 * np.pi * np.arange(count) / count
            )
            parts.append(np.tensordot(down[:, 0], self.weights[band], 1).T @ along)
        return np.hstack(parts)

    def tables(self) -> list[Table]:
        """What printing shows."""
        caption = "Needlet ILC weights, averaged over the mask"
        return [scale_table(caption, self.ell, self.mean_weights, self.bias)]


def needlet_ilc_alm(
    alm: Complex[ArrayLike, "channel mode"],
    *,
    mask: ArrayLike | None = None,
    windows: str | Float[ArrayLike, "band ell"] = "cosine",
    peaks: Sequence[int] | None = None,
    tolerance: float = TOLERANCE,
    reach: Int[ArrayLike, "channel"] | None = None,
    response: Float[ArrayLike, "channel"] | None = None,
    null: Float[ArrayLike, "*law channel"] | None = None,
    sigma: Sigma | None = None,
) -> NeedletFit:
    """`needlet_ilc` for the coefficients of T, E or B, at one beam and in healpy's order.

    Args:
        alm: What the weights are fitted and applied to.
        mask: A RING map at any nside, which weights the points in the covariances.
        reach: The last ℓ of each channel. A band that goes further does without that channel.
        windows: As for `needlet_ilc`, and so are the rest.
    """
    alm, mask = as_alm(alm), taper_of(mask)
    rule = as_rule(len(alm), response, null, sigma)
    bands = needlet_bands(windows, peaks, lmax_of(alm.shape[1]), rule, tolerance, mask)
    alive = np.array([alive_at(reach, band.tiles.lmax, rule) for band in bands])
    cleaned, found = np.zeros_like(alm[0]), []
    for band, used, maps in zip(bands, alive, band_maps(alm, bands, alive), strict=True):
        _, area, cov, modes = neighbourhoods(band, maps, mask)
        weights = local_weights(cov, used, rule)
        _add_band(cleaned, band, weights, maps)
        bias = (1 + len(rule.null) - used.sum()) / modes
        found.append((weights, cov, bias, np.tensordot(area, weights) / area.sum()))
    each, covs, biases, means = zip(*found, strict=True)
    return NeedletFit(cleaned, each, covs, np.array(biases), np.array(means), bands)


def needlet_bands(
    windows: str | ArrayLike,
    peaks: Sequence[int] | None,
    lmax: int,
    rule: Rule,
    tolerance: float,
    mask: Mask,
) -> tuple[Band, ...]:
    """Each band, with neighbourhoods just large enough for the tolerance.

    A Gaussian of σ radians holds the share σ²/2 of a band's modes. Where that would be over half
    of them, the neighbourhood is the whole sky.
    """
    if isinstance(windows, str):
        lowest = round(np.sqrt(modes_needed(rule, FIRST_BAND_BIAS) / sky_fraction(mask)))
        table = windows_at(windows, default_peaks(lowest, lmax) if peaks is None else peaks, lmax)
    elif peaks is None:
        table = as_windows(windows, lmax)
    else:
        raise InputError("peaks are for the windows 'cosine' and 'gaussian', not for a table")
    shares = modes_needed(rule, tolerance) / band_modes(table)
    sigmas = np.where(shares < 0.5, np.maximum(np.sqrt(2 * shares), SMALLEST), np.inf).tolist()
    limits = band_limits(table).tolist()
    return tuple(map(Band, table, map(Tiles.no_wider_than, sigmas, limits), sigmas))


def band_maps(
    alm: Alm, bands: Sequence[Band], alive: Bool[np.ndarray, "band channel"]
) -> Iterator[Float[np.ndarray, "channel ring column"]]:
    """The channels in each band in turn, in one buffer. Those not `alive` are zero."""
    buffer = np.empty(len(alm) * max(np.prod(band.tiles.shape) for band in bands))
    for (window, tiles, _), used in zip(bands, alive, strict=True):
        maps = buffer[: len(alm) * np.prod(tiles.shape)].reshape(len(alm), *tiles.shape)
        index = modes_up_to(tiles.lmax, lmax_of(alm.shape[1]))
        passed, filtered = window[degrees(tiles.lmax)], np.empty(index.size, complex)
        for channel in np.flatnonzero(used):
            alm[channel].take(index, out=filtered, mode="clip")
            filtered *= passed
            tiles.synthesis(filtered, maps[channel])
        maps[~used] = 0
        yield maps


def neighbourhoods(
    band: Band, maps: Float[np.ndarray, "field ring column"], mask: Mask
) -> Neighbourhoods:
    """The local covariances of one band."""
    window, tiles, sigma = band
    products, area = tiles.products(maps, mask)
    fsky = area.sum()
    if (count := band_modes(window[None])[0]) * fsky <= len(maps):
        raise InputError(
            f"the needlet band up to ℓ = {tiles.lmax} has {count * fsky:.0f} modes, too few for "
            f"{len(maps)} channels; widen the band or the mask"
        )
    cover = tiles.smooth(area, sigma)
    lack = np.maximum(LEAST_COVER * tiles.smooth(tiles.tile_area, sigma) - cover, 0)
    cov = tiles.smooth(products, sigma) + np.multiply.outer(lack / fsky, products.sum(axis=(0, 1)))
    cover += lack
    own_share = np.sum(area * (1 + lack / fsky) / cover) / fsky
    return Neighbourhoods(products, area, ridged(cov / cover[..., None, None]), count / own_share)


def _add_band(
    cleaned: Complex[np.ndarray, "mode"],
    band: Band,
    weights: Float[np.ndarray, "row tile channel"],
    maps: Float[np.ndarray, "channel ring column"],
) -> None:
    window, tiles, _ = band
    alm = tiles.analysis(tiles.combine(weights, maps))
    alm *= window[degrees(tiles.lmax)]
    cleaned[modes_up_to(tiles.lmax, window.size - 1)] += alm
