"""A sky as the harmonic and needlet ILCs see it: one pass of transforms serves every gain draw.

Gains commute with every filter, so a bin of ℓ or a tile of a needlet band is a cell like a region:
a covariance to fit, and products to score. The output is the pixel ILC's map plus what the cells
change in it, so one last cell holds the rest: the whole sky's products less those of the others.

Cells are scored apart and added up. That is exact for bins on the full sky. Under a mask, and where
needlet bands overlap, it leaves out small cross terms; docs/ilcs.md gives their size.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from jaxsep.calibration.chance import redness
from jaxsep.errors import unknown
from jaxsep.memory import require_memory
from jaxsep.separation.harmonic import harmonic_edges
from jaxsep.separation.ilc import solve_ilc
from jaxsep.separation.local import TOLERANCE, Alm, modes_needed, ridged
from jaxsep.separation.needlet import band_maps, needlet_bands, neighbourhoods
from jaxsep.separation.rule import Rule
from jaxsep.separation.tapering import Maps, sky_fraction, taper_of, tapered_alm
from jaxsep.sphere.harmonics import lmax_of
from jaxsep.sphere.holes import holes_of
from jaxsep.sphere.multipoles import Bins, Edges, bin_centres
from jaxsep.sphere.needlets import band_centres
from jaxsep.sphere.power import binned_products
from jaxsep.sphere.transforms import Values, modes

DOMAINS = ("harmonic", "needlet")

_SAMPLE = 128


@dataclass(frozen=True, eq=False, kw_only=True)
class Scales:
    """The bins and bands of a Monte Carlo, as `harmonic_ilc` and `needlet_ilc` describe them."""

    lmax: int | None = None
    bins: Bins | None = None
    windows: str | Float[np.ndarray, "band ell"] = "cosine"
    peaks: Sequence[int] | None = None
    tolerance: float = TOLERANCE


class ScaleCells(NamedTuple):
    """The cells of one domain. A scale is a bin of ℓ, or a needlet band."""

    cov: Float[Array, "cell channel channel"]
    products: Float[Array, "cell field field"]
    """The cell's part of the mean of z zᵀ over the mask, for z = (x, true CMB, 1)."""
    share: Float[Array, "cell"]
    """Of the CMB's variance. α is the mean over the cells with these weights."""
    scale: Int[Array, "cell"]
    """For the rest, one past the last."""
    ell: Float[Array, "scale"]
    baseline_bias: Float[Array, "scale"]
    """E(s(ŝ − s))/E(s²) with perfect gains. Without the true CMB, it is an expectation."""


class Measured(NamedTuple):
    """The cells without the rest. Their fields are the channels, and perhaps the true CMB."""

    cov: Float[Values, "cell channel channel"]
    products: Float[Values, "cell field field"]
    scale: Int[Values, "cell"]
    ell: Float[Values, "scale"]
    modes: Float[Values, "scale"]


def measure_scales(
    fields: Maps,
    mask: ArrayLike | None,
    whole: Float[Array, "field field"],
    cov: Float[Array, "channel channel"],
    rule: Rule,
    domains: Collection[str],
    scales: Scales,
) -> dict[str, ScaleCells]:
    """Each domain's cells, for a sky with the products `whole` and the covariance `cov`."""
    for domain in set(domains) - set(DOMAINS):
        raise unknown("domain", domain, DOMAINS)
    assert scales.lmax is not None
    size = (56 if "needlet" in domains else 32) * len(fields) * modes(scales.lmax)
    require_memory(size, f"transforming {len(fields)} maps to ℓ = {scales.lmax}")
    taper = taper_of(mask, holes_of(fields))
    alm = tapered_alm(fields, np.asarray(whole)[-1, : len(fields)], taper, scales.lmax)
    measures = {"harmonic": _bins, "needlet": _tiles}
    return {
        domain: with_the_rest(measures[domain](alm, taper, rule, scales), whole, cov, rule.null)
        for domain in domains
    }


def edges_of(scales: Scales, lmax: int, rule: Rule, fsky: float) -> Edges:
    """The bins that `harmonic_ilc` would take."""
    needed = modes_needed(rule, scales.tolerance)
    return harmonic_edges(scales.bins, lmax, rule.response.size, needed, fsky)


def in_bins(sums: Values, lowest: Values, edges: Edges, channels: int, fsky: float) -> Measured:
    """Cells from Σ a a†/4π over each bin, and over ℓ < 2, which is cleaned but not fitted."""
    count = len(edges) - 1
    products = sums + (np.arange(count) == 0)[:, None, None] * lowest[None]
    cov = ridged(sums[:, :channels, :channels])
    return Measured(cov, products, np.arange(count), bin_centres(edges), fsky * np.diff(edges**2))


def _bins(alm: Alm, taper: np.ndarray | None, rule: Rule, scales: Scales) -> Measured:
    fsky = sky_fraction(taper)
    edges = edges_of(scales, lmax_of(alm.shape[1]), rule, fsky)
    sums = binned_products(alm, np.r_[0, edges]) / (4 * np.pi * _mean_power(taper, 2))
    cells = in_bins(sums[1:], sums[0], edges, rule.response.size, fsky)
    inside = np.digitize(np.arange(edges[-1]), edges)[None] == np.arange(1, len(edges))[:, None]
    return _with_effective_modes(cells, alm, inside * 1.0, rule)


def _tiles(alm: Alm, taper: np.ndarray | None, rule: Rule, scales: Scales) -> Measured:
    lmax, n, area = lmax_of(alm.shape[1]), rule.response.size, _mean_power(taper, 3)
    bands = needlet_bands(scales.windows, scales.peaks, lmax, rule, scales.tolerance, taper)
    each = band_maps(alm, bands, np.ones((len(bands), len(alm)), bool))
    found = [neighbourhoods(band, maps, taper) for band, maps in zip(bands, each, strict=True)]
    windows = np.array([band.window for band in bands])
    cells = Measured(
        np.concatenate([band.cov[band.area > 0, :n, :n] for band in found]),
        np.concatenate([band.products[band.area > 0] for band in found]) / area,
        np.repeat(np.arange(len(found)), [np.count_nonzero(band.area) for band in found]),
        band_centres(windows),
        np.array([band.modes for band in found]),
    )
    return _with_effective_modes(cells, alm, windows**2, rule)


def _with_effective_modes(cells: Measured, alm: Alm, squares: np.ndarray, rule: Rule) -> Measured:
    if len(alm) > rule.response.size:  # The true CMB is there, so the bias will be measured.
        return cells
    return cells._replace(modes=cells.modes / np.maximum(redness(alm, squares, rule.null), 1e-3))


def _mean_power(taper: np.ndarray | None, power: int) -> float:
    if taper is None:
        return 1.0
    return float(np.mean(taper if taper.dtype == bool else taper**power))


@jax.jit
def with_the_rest(
    cells: Measured,
    whole: Float[Array, "field field"],
    cov: Float[Array, "channel channel"],
    null: Float[Array, "law channel"],
) -> ScaleCells:
    """Add the last cell. Without the true CMB, each cell's own ILC stands in for it."""
    n, known, count = len(cov), cells.products.shape[-1] > len(cov), len(cells.ell)
    spare = (0, n + 2 - cells.products.shape[-1])
    products = jnp.pad(cells.products, ((0, 0), spare, spare))
    products = jnp.concatenate([products, (whole - products.sum(axis=0))[None]])
    covs, scale = jnp.concatenate([cells.cov, cov[None]]), jnp.append(cells.scale, count)
    weights, _ = jax.vmap(solve_ilc, (0, None, None))(covs, jnp.ones(n), null)
    if not known:
        to_z = (
            jnp.tile(jnp.eye(n + 2), (len(covs), 1, 1))
            .at[:, n]
            .set(jnp.pad(weights, ((0, 0), (0, 2))))
        )
        products = to_z @ products @ to_z.mT
    power = products[:, n, n]
    # A cell without any CMB keeps a trace, so that its own α is defined.
    variance = jnp.maximum(power - products[:, n, -1] ** 2, 1e-30 * power.max())
    if known:
        kept = jnp.sum(weights * products[:, n, :n], axis=1)
        bias = (
            jax.ops.segment_sum(kept, scale, count) / jax.ops.segment_sum(power, scale, count) - 1
        )
    else:
        bias = (1 + len(null) - n) / cells.modes
    return ScaleCells(covs, products, variance / variance.sum(), scale, cells.ell, bias)


def thinned(cells: ScaleCells) -> ScaleCells:
    """A systematic sample of the cells by their share, for a search that needs α often."""
    if len(cells.cov) <= _SAMPLE:
        return cells
    picked = jnp.searchsorted(jnp.cumsum(cells.share), (np.arange(_SAMPLE) + 0.5) / _SAMPLE)
    return cells._replace(
        cov=cells.cov[picked],
        products=cells.products[picked],
        share=jnp.full(_SAMPLE, 1 / _SAMPLE),
        scale=cells.scale[picked],
    )
