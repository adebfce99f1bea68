"""What a set of weights does to the CMB (§3), from a sky's summary alone."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxsep.calibration.summary import Summary
from jaxsep.separation.linalg import dot
from jaxsep.sphere.rings import Values

Scores = dict[str, Float[Array, "..."]]
Scorer = Callable[[Summary, Float[Array, "region channel draw"]], Scores]

MEANINGS = {
    "alpha": ("α, the response to the CMB", "1"),
    "rms_error": ("rms of ŝ − s about its mean", "uK"),
    "band_error": ("the same in each latitude band, over the rms of s there", "1"),
    "contamination_mean": ("E(c), for c = ŝ − αs", "uK"),
    "contamination_square": ("E(c²)", "uK2"),
    "mean_error": ("E(ŝ − s)", "uK"),
    "error_square": ("E((ŝ − s)²)", "uK2"),
    "cmb_error_product": ("E(s(ŝ − s))", "uK2"),
    "cmb_square": ("E(s²)", "uK2"),
    "output_square": ("E(ŝ²)", "uK2"),
    "bandpower_bias": ("each bandpower of ŝ over that of s, less one", "1"),
    "harmonic_alpha": ("α in each bin of ℓ", "1"),
    "needlet_alpha": ("α in each needlet band", "1"),
    "harmonic_power_bias": ("the power of ŝ over that of s in each bin of ℓ, less one", "1"),
    "needlet_power_bias": ("the power of ŝ over that of s in each needlet band, less one", "1"),
}
"""Each score's meaning and unit. E is the mean over the mask, and includes monopoles."""


def response(sky: Summary, weights: Float[Array, "region channel draw"]) -> Scores:
    """α = Σ_i w_i (1 + δ_i), eq. 15, averaged over the regions by their area under the mask."""
    _, channels, draws = weights.shape
    return {"alpha": _over_rows(jnp.repeat(sky.areas, channels), weights.reshape(-1, draws))}


def all_scores(sky: Summary, weights: Float[Array, "region channel draw"]) -> Scores:
    """Every score in `MEANINGS`, with draws along the last axis."""
    regions, channels, draws = weights.shape
    size, v = regions * (channels + 2), weights.reshape(-1, draws)
    bands = sky.products.reshape(-1, size, size)
    whole = bands.sum(axis=0)

    # Maps, as their coefficients on z in each region. ŝ is vᵀ maps, and c is vᵀ others.
    z = np.eye(size).reshape(regions, channels + 2, size)
    maps, cmb, one = z[:, :-2].reshape(-1, size), z[:, -2].sum(axis=0), z[:, -1].sum(axis=0)
    others = (z[:, :-2] - z[:, -2:-1]).reshape(-1, size)

    # No method measures the monopole, so the rms errors leave it out.
    centred = np.vstack([maps, -cmb]) @ (np.eye(size) - jnp.outer(whole @ one, one))
    forms = jnp.einsum("ik,bkl,jl->bij", centred, bands, centred)
    band_variance = _quadratic(forms, jnp.vstack([v, jnp.ones(draws)]))
    variance, cmb_square = _over_rows(np.ones(len(bands)), band_variance), cmb @ whole @ cmb
    mean_error = _over_rows(maps @ whole @ one, v) - cmb @ whole @ one
    product = _over_rows(maps @ whole @ cmb, v) - cmb_square
    scores, error_square = response(sky, weights), variance + mean_error**2
    if regions == 1:  # Eq. 19 saves a quadratic form.
        loss = 1 - scores["alpha"]
        contamination = error_square + loss * (2 * product + loss * cmb_square)
    else:
        contamination = _quadratic((others @ whole @ others.T)[None], v)[0]
    scores |= {
        "rms_error": jnp.sqrt(jnp.maximum(variance, 0)),
        "band_error": jnp.sqrt(jnp.maximum(band_variance, 0) / (bands @ cmb @ cmb)[:, None]),
        "contamination_mean": _over_rows(others @ whole @ one, v),
        "contamination_square": contamination,
        "mean_error": mean_error,
        "error_square": error_square,
        "cmb_error_product": product,
        "cmb_square": jnp.full(draws, cmb_square),
        "output_square": cmb_square + error_square + 2 * product,
    }
    if sky.spectra is not None:
        power = _quadratic(sky.spectra[:, :-1, :-1], weights[0])
        scores["bandpower_bias"] = power / sky.spectra[:, -1, -1, None] - 1
    return scores


def _quadratic(
    matrices: Float[Values, "form n n"], vectors: Float[Array, "n draw"]
) -> Float[Array, "form draw"]:
    return _over_rows(vectors[:, None], jnp.tensordot(matrices.swapaxes(0, 1), vectors, 1))


def _over_rows(left: Values, right: Array) -> Array:
    """Σ_i l_i r_i. Written out it is three times faster, but many regions would compile slowly."""
    return dot(left, right) if len(left) <= 32 else jnp.einsum("i...,i...->...", left, right)
