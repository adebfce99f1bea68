"""From maps to the cross-spectra that self-calibration fits, in cells of sky region and ℓ bin.

Every channel goes through the same filters and weights. A sum of components and independent noises
stays one whatever those are, so no beam or mode coupling has to be undone. They decide only how
clean the cells are, and how many independent modes each holds.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsep.calibration.selfcal_weights import (
    REGIONS,
    Alms,
    Map,
    Maps,
    Mask,
    clear_of,
    compact_sources,
    foreground_rank,
    region_weights,
    taper,
    windowed_maps,
)
from jaxsep.errors import InputError
from jaxsep.memory import require_memory
from jaxsep.separation.tapering import sky_fraction
from jaxsep.sphere.harmonics import analysis, degrees, lmax_of
from jaxsep.sphere.healpix import nest_to_ring, nside_of
from jaxsep.sphere.holes import fill_holes
from jaxsep.sphere.masks import nearest
from jaxsep.sphere.power import binned_products, cross_power, power

LMIN = 20
"""Larger scales hold few modes, and the most foreground."""

NSIDES = (32, 512)
"""The coarsest grid that is accepted, and the one to which finer maps are averaged."""

LMAX = 1024
"""The information per ln ℓ goes as the CMB's D_ℓ over a flat foreground: little is left by here."""

FADED = 7e-4
"""The spectra end where the beam has brought the sky's D_ℓ down to this share of its peak."""

BINS = (3, 10)
"""The fewest and the most ℓ bins. There are fewer past ten channels, where a cell is dear."""

MODES_PER_CHANNEL = 12
"""The fewest modes in a cell, for its sample covariance to serve as its own weight."""


class Cells(NamedTuple):
    """Cross-spectra of the channels. Each has an arbitrary scale, which all channels share."""

    cov: Float[np.ndarray, "region bin channel channel"]
    modes: Float[np.ndarray, "region bin"]
    edges: Int[np.ndarray, "bin+1"]
    """Bin b holds edges[b] ≤ ℓ < edges[b + 1]."""
    independence: float
    """The share of a bin's variance that the weights do not spread to other bins."""


def measure_cells(maps: Maps, weight: Map | Mask) -> Cells:
    """The cells of RING `maps`, which are read only where the pixels' `weight` is positive."""
    alms, weight = _transform(maps, weight)
    seen, nside = weight > 0, nside_of(weight.size)

    coarse_nside = min(nside, 64)
    ell = np.arange(2.5 * coarse_nside)
    window = taper(ell.size - 1) * _above(ell, 2 * LMIN) * -np.expm1(-((ell / LMIN) ** 2))
    coarse, coarse_seen = windowed_maps(alms, window, coarse_nside), nearest(seen, coarse_nside)
    _require_modes(coarse_seen.sum(), len(maps))
    rank = foreground_rank(coarse, coarse_seen, nside)

    quietest = np.argsort(coarse[:, coarse_seen].std(axis=1))[:2]
    cleanest = region_weights(rank)[0] * clear_of(~seen, min(2 * nside, 256))
    whitening = _whitening(alms[quietest], cleanest)
    lmax = whitening.size - 1
    nside = min(nside, 2 ** int(np.ceil(np.log2(lmax / 3))))
    white = windowed_maps(alms, whitening * taper(lmax), nside)

    rank, weight = nearest(rank, nside), nearest(weight, nside)
    bad = compact_sources(white, (weight > 0) & (rank < REGIONS[1])) | (weight == 0)
    return _binned(white, region_weights(rank) * (clear_of(bad, lmax) * np.sqrt(weight)), lmax)


def _transform(maps: Maps, weight: Map | Mask) -> tuple[Alms, Map]:
    """The a_ℓm of the maps with their holes filled, and the weight, on the working grid."""
    own = nside_of(weight.size)
    if own < NSIDES[0]:
        raise InputError(f"self-calibration needs maps of nside {NSIDES[0]} or more, not {own}")
    nside = min(own, NSIDES[1])
    require_memory(
        8 * 12 * ((3 * len(maps) + 24) * nside**2 + 2 * own**2),
        f"calibrating {len(maps)} maps at nside {own}",
    )
    seen = weight > 0
    if own > nside:
        children = np.empty((12 * nside**2, (own // nside) ** 2), np.int32)
        children[nest_to_ring(nside)] = nest_to_ring(own).reshape(children.shape)
        known = seen[children]
        count = known.sum(axis=1)
        maps = np.stack([row[children].sum(axis=1, where=known, dtype=float) for row in maps])
        maps /= np.maximum(count, 1)
        seen = 2 * count > known.shape[1]
        weight = weight[children].mean(axis=1) * seen

    def coefficients(row: Map) -> np.ndarray:
        full = row.astype(float) if seen.all() else fill_holes(np.where(seen, row, np.nan))[0]
        full -= full.mean()
        return analysis(full, min(3 * nside - 1, LMAX), iterations=0)

    return np.stack([coefficients(row) for row in maps]), weight.astype(float)


def _whitening(pair: Alms, weight: Map) -> Float[np.ndarray, "ell"]:
    """The filter that flattens the spectrum of two quiet channels, up to where their sky fades.

    Without it, cutting out the sources would spread the large scales over all that the beam has
    damped, and the same few modes would be counted many times.
    """
    ell = np.arange(lmax_of(pair.shape[1]) + 1)
    lmax, step = ell[-1], 16
    _require_modes(lmax**2 * _sky_share(weight), 2)
    flatten = _above(ell, 5 * LMIN) * np.minimum(4 * taper(lmax), 1)
    flat = windowed_maps(pair, flatten, nside_of(weight.size))
    spectra = np.asarray(cross_power(_weighted_alms(flat, weight, lmax)))
    trusted = slice(step, int(0.85 * lmax) // step * step)
    dl = spectra[trusted] * (ell[trusted] / flatten[trusted])[:, None, None] ** 2
    dl, centres = dl.reshape(-1, step, 2, 2).mean(axis=1), ell[trusted][step // 2 :: step]
    total, shared = np.sqrt(dl[:, 0, 0] * dl[:, 1, 1]), dl[:, 0, 1]

    faded = shared < np.maximum(FADED * np.maximum.accumulate(shared), 0.05 * total)
    if faded[4:].any():
        end = 4 + faded[4:].argmax()
        centres, total, lmax = centres[:end], total[:end], centres[end] // 32 * 32
    trend = np.polynomial.Polynomial.fit(centres, np.log(total), min(centres.size // 2, 4))
    ell = ell[: lmax + 1]
    return ell**2 / np.hypot(ell, LMIN) * np.exp(-trend(np.clip(ell, *centres[[0, -1]])) / 2)


def _binned(white: Maps, weights: Float[np.ndarray, "region pixel"], lmax: int) -> Cells:
    """The cells of maps that are white but for `taper(lmax)`, whose far end is left out."""
    top, shares = int(0.8 * lmax), np.array([_sky_share(weight) for weight in weights])
    for count in range(min(BINS[1], BINS[1] ** 2 // len(white)), BINS[0] - 1, -1):
        edges = np.rint(np.linspace(LMIN**1.3, top**1.3, count + 1) ** (1 / 1.3)).astype(int)
        modes = np.outer(shares, np.diff(edges**2))
        if modes.min() >= 2 * MODES_PER_CHANNEL * len(white):
            break
    _require_modes(modes.min(), len(white))

    ell = np.arange(top)
    untaper = 1 / taper(lmax)[degrees(top - 1)]
    # A ripple of the weight with multipole L moves ℓ by 2L/π on average.
    stays = np.maximum(1 - 2 / np.pi * ell / np.diff(edges)[:, None], 0).mean(axis=0)
    cov, independence = [], []
    for weight in weights:
        sums = binned_products(_weighted_alms(white, weight, top - 1) * untaper, edges)
        cov.append(sums / np.diff(edges**2)[:, None, None] / np.mean(weight**2))
        ripples = (2 * ell + 1) * power(analysis(weight**2, top - 1, iterations=0))
        independence.append(stays @ ripples / (4 * np.pi * np.mean(weight**4)))
    return Cells(np.array(cov), modes, edges, float(np.mean(independence)))


def _weighted_alms(maps: Maps, weight: Map, lmax: int) -> Alms:
    return np.stack([analysis(row * weight, lmax, iterations=0) for row in maps])


def _above(ell: np.ndarray, knee: float) -> np.ndarray:
    return ell**2 / (ell**2 + knee**2)


def _sky_share(weight: Map) -> float:
    return sky_fraction(weight) if weight.any() else 0.0


def _require_modes(modes: float, channels: int) -> None:
    if modes < MODES_PER_CHANNEL * channels:
        raise InputError(
            "too few independent modes to calibrate these maps: "
            "they need more sky, a higher nside or a narrower beam"
        )
