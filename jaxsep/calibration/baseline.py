"""The ILC's baseline bias: the CMB that it loses to chance correlations, with perfect gains."""

from __future__ import annotations

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.calibration.chance import combinations, on_the_plateau
from jaxsep.calibration.summary import summarise
from jaxsep.separation.inputs import as_array, as_null
from jaxsep.separation.pixels import as_pixels, combine
from jaxsep.separation.regions import Regions, blend
from jaxsep.sphere.harmonics import adjoint_synthesis, degrees
from jaxsep.sphere.healpix import UNSEEN_BELOW, nside_of

_LMAX = 512
"""Chance correlations come from large scales: past this they add under 0.01% for each channel."""


def baseline_bias(
    maps: Float[ArrayLike, "channel pixel"],
    *,
    mask: ArrayLike | None = None,
    null: Float[ArrayLike, "*law channel"] | None = None,
    regions: Regions | None = None,
) -> float:
    """The expected E(s(ŝ − s))/E(s²) of `ilc` on RING maps with perfect gains. It is negative.

    The ILC subtracts its regression on the n − 1 differences of the channels. They hold no CMB, but
    correlate with it by chance. With the differences f_k orthonormal under the mask, the loss is
    Σ_k Σ_ℓm C_ℓ |⟨f_k Y*_ℓm⟩|² over the CMB's variance. C_ℓ is that of the ILC's own map.
    Each law in `null` takes one difference away.
    """
    # By way of `summarise`, which an audit of these maps has already compiled.
    covs = np.asarray(summarise(maps, mask=mask, regions=regions, null=null).cov)
    pixels = as_pixels(maps)
    laws = np.vstack([np.ones(pixels.channels), as_null(null, pixels.channels)])
    weights, differences = map(np.array, zip(*(combinations(laws, c) for c in covs), strict=True))
    cleaned = np.asarray(
        combine(weights[0], pixels) if regions is None else blend(weights, pixels, regions)
    )
    used = (cleaned > UNSEEN_BELOW) * 1.0
    if mask is not None:
        used *= np.maximum(np.asarray(as_array(mask, "mask", hidden=0)), 0)
    lmax = min(3 * nside_of(pixels.npix) - 1, _LMAX)
    ell = degrees(lmax)
    both_signs = np.where(np.arange(ell.size) > lmax, 2.0, 1.0)

    def centred(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        values = np.where(used > 0, values, 0)
        return values - values @ weight / weight.sum()

    cleaned = centred(cleaned, used)
    pseudo = np.abs(adjoint_synthesis(used * cleaned, lmax)) ** 2 * both_signs
    multipole = np.arange(lmax + 1.0)
    spectrum = np.bincount(ell, pseudo) / (2 * multipole + 1)
    spectrum *= (4 * np.pi) ** 2 / (used.size * used @ used)
    spectrum = on_the_plateau(spectrum)

    loss = 0.0
    for region, rows in enumerate(differences):
        fitted = applied = used
        if regions is not None:
            fitted, applied = (
                used * np.bincount(*cells.patch(region), minlength=used.size)
                for cells in (regions.fit, regions.apply)
            )
        for row in rows:
            difference = centred(np.asarray(combine(row, pixels)), fitted)
            seen = adjoint_synthesis(fitted * difference, lmax)
            felt = seen if regions is None else adjoint_synthesis(applied * difference, lmax)
            loss += (spectrum[ell] * both_signs) @ (seen * felt.conj()).real / fitted.sum()
    return float(-loss / (used @ cleaned**2))
