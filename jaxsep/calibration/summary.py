"""One pass over a sky's pixels, after which any number of gain draws need none.

Gains multiply whole maps, so a linear method's output is ŝ = Σ_r φ_r v_rᵀx in terms of the
error-free maps x, with v = G w. Every score is then a linear or quadratic form in v, whose
coefficients are the means of φ_r φ_r′ z zᵀ, for the fields z = (x, true CMB, 1).
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from jaxsep.calibration.scale_cells import ScaleCells, Scales, measure_scales
from jaxsep.separation.cells import Cells, Patch, cell_sums, pack
from jaxsep.separation.fastica import checked
from jaxsep.separation.ilc import solve_ilc
from jaxsep.separation.inputs import as_array, as_noise_cov
from jaxsep.separation.moments import Moments, Sums, central, rough_mean, total_sums
from jaxsep.separation.pixels import Pixels, as_pixels
from jaxsep.separation.regions import Regions, measure_regions
from jaxsep.separation.resolution import resolution
from jaxsep.separation.rule import Rule, as_rule
from jaxsep.separation.status import first_failure, raise_if_bad_input
from jaxsep.separation.unmixing import Options, Unmixing, unmix
from jaxsep.sphere.healpix import nside_of


class Summary(NamedTuple):
    """All that the methods and the scores need of one sky. Without regions there is one region."""

    cov: Float[Array, "region channel channel"]
    """What each region's weights are fitted to."""
    products: Float[Array, "band region field region field"]
    """Σ φ_r φ_r′ z zᵀ over each band's pixels, divided by the weight of all bands."""
    noise_cov: Float[Array, "channel channel"]
    fastica: Unmixing | None = None
    spectra: Float[Array, "bin channel+1 channel+1"] | None = None
    """Binned cross-spectra of the channels and the true CMB."""
    null: Float[Array, "law channel"] | None = None
    """Emission laws that every built-in ILC nulls."""
    harmonic: ScaleCells | None = None
    needlet: ScaleCells | None = None

    def __repr__(self) -> str:
        if np.ndim(self.cov) < 3:  # JAX fills trees with other things than arrays.
            return f"Summary{tuple(self)}"
        *skies, regions, channels, _ = np.shape(self.cov)
        parts = [f"{count} skies" for count in skies] + [f"{channels} channels"]
        parts += [f"{regions} regions"] * (regions > 1)
        parts += [name for name in self._fields[3:] if getattr(self, name) is not None]
        return f"<Summary: {', '.join(parts)}>"

    def in_one_band(self) -> Summary:
        """Without latitude bands or bandpowers, whose scores are most of the cost of a draw."""
        return self._replace(products=self.products.sum(axis=0, keepdims=True), spectra=None)

    @property
    def areas(self) -> Float[Array, "region"]:
        """Each region's share of the pixels used."""
        return self.products[:, :, -1, :, -1].sum(axis=(0, 2))


class Layout(NamedTuple):
    """How a sky is divided: cells for each band and each pair of regions that overlap in it."""

    cells: Cells
    slots: Int[Array, "band region region"]
    """The cell that holds each product."""
    regions: Regions | None


def layout(bands: Int[np.ndarray, "pixel"], regions: Regions | None = None) -> Layout:
    """Divide the sky by band number and by region."""
    if regions is None:
        shares = [Patch(np.arange(bands.size, dtype=np.int32), np.ones(bands.size))]
    else:
        regions.require_size(bands.size)
        shares = [regions.apply.patch(region) for region in range(len(regions))]
    slots = np.zeros((int(bands.max()) + 1, len(shares), len(shares)), int)
    patches: list[Patch] = []
    for r, q in combinations_with_replacement(range(len(shares)), 2):
        index, weight = _product(shares[r], shares[q])
        band_of = bands[index]
        for band in range(len(slots)):
            slots[band, r, q] = slots[band, q, r] = len(patches)
            patches.append(Patch(index[band_of == band], weight[band_of == band]))
    return Layout(pack(patches), jax.device_put(slots), regions)


def _product(one: Patch, other: Patch) -> Patch:
    if one is other:
        return Patch(one.index, one.weight**2)
    index, i, j = np.intersect1d(one.index, other.index, assume_unique=True, return_indices=True)
    return Patch(index, one.weight[i] * other.weight[j])


def summarise(
    maps: Float[ArrayLike, "channel pixel"],
    *,
    mask: ArrayLike | None = None,
    cmb: Float[ArrayLike, "pixel"] | None = None,
    noise_cov: Float[ArrayLike, "*channel channel"] | None = None,
    regions: Regions | None = None,
    contrast: str | None = None,
    null: Float[ArrayLike, "*law channel"] | None = None,
    domains: str | Collection[str] = (),
    scales: Scales | None = None,
) -> Summary:
    """Reduce maps to what `sensitivity` and `budget` need, taking their gains to be right.

    Args:
        maps: As for `ilc`, and so are `mask`, `regions` and `null`.
        cmb: The true CMB. Without it the ILC's map stands in, with its noise as its only error.
        noise_cov: The pixel noise covariance, or its diagonal.
        contrast: Fit FastICA too, with this contrast.
        domains: "harmonic", "needlet" or both, for the ILCs of these domains. The maps must be at
            one beam.
        scales: Their bins and bands.
    """
    values = as_array(maps if cmb is None else [*as_array(maps, "maps"), cmb], "maps")
    fields = as_pixels(values, mask)
    channels = fields.channels - (cmb is not None)
    options = None if contrast is None else checked(Options(contrast), channels)
    division = None if regions is None else layout(np.zeros(fields.npix, np.int8), regions)
    noise, rule = as_noise_cov(noise_cov, channels), as_rule(channels, null=null)
    summary = summarise_fields(fields, division, noise, options, rule)
    chosen = [domains] if isinstance(domains, str) else domains
    return with_scales(summary, values, fields.mask, rule, chosen, scales or Scales())


def summarise_fields(
    fields: Pixels,
    division: Layout | None,
    noise_cov: Float[Array, "channel channel"],
    fastica: Options | None,
    rule: Rule,
) -> Summary:
    """`summarise`, for `fields` that hold the channels and then perhaps the true CMB."""
    channels = len(noise_cov)
    summary, moments, status = _measure(fields, division, noise_cov, rule.null)
    raise_if_bad_input(status, summary.cov)
    if fastica is None:
        return summary
    fit = unmix(replace(fields, channels=channels), moments, noise_cov, jnp.ones(channels), fastica)
    raise_if_bad_input(fit.status, moments.cov)
    return summary._replace(fastica=fit)


def with_scales(
    summary: Summary,
    fields: Float[ArrayLike, "field pixel"],
    mask: ArrayLike,
    rule: Rule,
    domains: Collection[str],
    scales: Scales,
) -> Summary:
    """The summary of `fields`, with their cells in these domains."""
    if not domains:
        return summary
    values, n = np.asarray(fields), len(summary.noise_cov)
    lmax = resolution(n, nside_of(values.shape[1]), None, None, scales.lmax).lmax
    whole = np.sum(np.asarray(summary.products), axis=(0, 1, 3))
    cov = np.asarray(summary.cov)[0]
    if len(summary.cov) > 1:
        cov = whole[:n, :n] - np.outer(whole[-1, :n], whole[-1, :n])
    found = measure_scales(values, mask, whole, cov, rule, domains, replace(scales, lmax=lmax))
    return summary._replace(**found)  # type: ignore[arg-type]


@jax.jit
def _measure(
    fields: Pixels,
    division: Layout | None,
    noise_cov: Float[Array, "channel channel"],
    null: Float[Array, "law channel"],
) -> tuple[Summary, Moments, Int[Array, "region"]]:
    n, origin = len(noise_cov), rough_mean(fields)
    if division is None:
        sums = total_sums(fields, origin)
        sums = jax.tree.map(lambda part: part[None, None, None], sums)
    else:
        sums = cell_sums(fields, division.cells, origin)
        sums = jax.tree.map(lambda part: part[division.slots], sums)
    count, weight, first, second = jax.tree.map(lambda part: part.sum(axis=(0, 1, 2)), sums)
    whole = central(Sums(count, weight, first[:n], second[:n, :n]), origin[:n], fields.mask)
    if division is None or division.regions is None:
        fitted = jax.tree.map(lambda part: part[None], whole)
    else:
        fitted = measure_regions(replace(fields, channels=n), division.regions)
    weights, status = jax.vmap(solve_ilc, (0, None, None))(fitted.cov, jnp.ones(n), null)

    # The sums are of (fields − origin, 1); `to_z` turns those into z in each region.
    size = fields.channels
    upper = jnp.concatenate([sums.second, sums.first[..., None]], axis=-1)
    lower = jnp.concatenate([sums.first, sums.weight[..., None]], axis=-1)
    about_origin = jnp.concatenate([upper, lower[..., None, :]], axis=-2) / weight
    to_z = jnp.tile(jnp.eye(size + 1).at[:size, size].set(origin), (len(weights), 1, 1))
    if size == n:
        stand_in = (weights @ to_z[0, :n])[:, None]
        to_z = jnp.concatenate([to_z[:, :n], stand_in, to_z[:, n:]], axis=1)
    products = jnp.einsum("rik,brqkl,qjl->briqj", to_z, about_origin, to_z)
    if size == n:
        noise = (weights @ noise_cov @ weights.T)[None] * products[:, :, -1, :, -1]
        products = products.at[:, :, n, :, n].add(noise)
    status = first_failure(jnp.broadcast_to(whole.status, status.shape), fitted.status, status)
    return Summary(fitted.cov, products, noise_cov, null=null if len(null) else None), whole, status
