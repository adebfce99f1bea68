"""The closed forms of Dick, Remazeilles & Delabrouille's appendix, all differentiable.

Their model is x = (a + δ) s + n, where s has variance σ² and n, the foregrounds and the noise
together, has covariance R_n. Where gains G multiply whole maps, as in the Monte Carlo, pass
G R_n G as `contamination`. A singular R_n is an `InputError`, or NaN under `jit`.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxsep.errors import InputError
from jaxsep.separation.inputs import as_channels, as_covariance, as_float, as_response
from jaxsep.separation.linalg import inverse_root
from jaxsep.separation.status import nan_if_failed, raise_if_bad_input
from jaxsep.sphere.rings import Values

Delta = Float[ArrayLike, "channel"]
Covariance = Float[ArrayLike, "channel channel"]


class ErrorMoments(NamedTuple):
    """Moments of the output ŝ = αs + c and of its error d = ŝ − s."""

    mean_output: Float[Array, ""]
    """E(ŝ), eq. 49."""
    mean_error: Float[Array, ""]
    """E(d), eqs. 17 and 52."""
    cmb_error_product: Float[Array, ""]
    """E(s d), eqs. 18 and 53."""
    contamination_square: Float[Array, ""]
    """E(c²) = wᵀR_n w."""
    error_square: Float[Array, ""]
    """E(d²), eqs. 19 and 54."""
    truncated_error_square: Float[Array, ""]
    """E(d²) with E(c²) cut at second order in δ, eq. 58."""
    output_square: Float[Array, ""]
    """E(ŝ²)."""


class Modes(NamedTuple):
    """Unit vectors in gain space, the most harmful first, and the strength of each."""

    strengths: Float[Values, "mode"]
    vectors: Float[Values, "mode channel"]


class _Solution(NamedTuple):
    weights: Array
    alpha: Array
    moments: ErrorMoments


def _root(contamination: Covariance) -> Float[Array, "channel channel"]:
    matrix = as_covariance(contamination, "contamination")
    root, status = _root_or_nan(matrix)
    raise_if_bad_input(status, matrix)
    return root


@jax.jit
def _root_or_nan(matrix: Array) -> tuple[Array, Array]:
    root, status = inverse_root(matrix)
    return nan_if_failed(root, status), status


def _solve(
    delta: Delta,
    contamination: Covariance,
    variance: ArrayLike,
    response: Delta | None,
    mean: ArrayLike = 0.0,
) -> _Solution:
    root = _root(contamination)
    vectors = as_response(response, len(root)), as_response(delta, len(root), "delta")
    if jnp.ndim(variance):
        raise InputError("cmb_variance must be one number")
    return _closed_forms(root, *vectors, variance, mean)


@jax.jit
def _closed_forms(
    root: Array, response: Array, delta: Array, variance: Array, mean: Array
) -> _Solution:
    """In coordinates whitened by K, with KᵀK = R_n⁻¹."""
    a, d = root @ response, root @ delta
    aa, ad = a @ a, a @ d
    across = d - a * ad / aa
    gram = aa * (across @ across)  # (aᵀR_n⁻¹a)(δᵀR_n⁻¹δ) − (aᵀR_n⁻¹δ)², without the cancellation
    norm = aa + variance * gram
    white = a / aa - variance * (aa + ad) / norm * across
    kept = (aa + ad) / norm
    loss, leak = kept - 1, white @ white
    truncated = (aa + variance * (2 + variance * aa) * gram) / norm**2
    found = ErrorMoments(
        mean_output=kept * mean,
        mean_error=loss * mean,
        cmb_error_product=loss * variance,
        contamination_square=leak,
        error_square=loss**2 * variance + leak,
        truncated_error_square=loss**2 * variance + truncated,
        output_square=kept**2 * variance + leak,
    )
    return _Solution(white @ root, kept, found)


def weights(
    delta: Delta,
    contamination: Covariance,
    cmb_variance: ArrayLike,
    *,
    response: Delta | None = None,
) -> Float[Array, "channel"]:
    """The ILC's weights, eq. 40."""
    return _solve(delta, contamination, cmb_variance, response).weights


def alpha(
    delta: Delta,
    contamination: Covariance,
    cmb_variance: ArrayLike,
    *,
    response: Delta | None = None,
) -> Float[Array, ""]:
    """The ILC's response to the CMB, eq. 16."""
    return _solve(delta, contamination, cmb_variance, response).alpha


def moments(
    delta: Delta,
    contamination: Covariance,
    cmb_variance: ArrayLike,
    *,
    response: Delta | None = None,
    cmb_mean: ArrayLike = 0.0,
) -> ErrorMoments:
    """Eqs. 17–19 and 49–58, for a CMB of mean `cmb_mean` and mean square `cmb_variance`."""
    return _solve(delta, contamination, cmb_variance, response, cmb_mean).moments


def regime_number(
    delta: Float[ArrayLike, "*draw channel"], contamination: Covariance, cmb_variance: ArrayLike
) -> Float[Array, "*draw"]:
    """σ²δᵀR_n⁻¹δ, eq. 32: the ILC keeps the CMB when this is small, and cancels it when large."""
    root = _root(contamination)
    return jnp.asarray(cmb_variance) * jnp.sum(
        (as_channels(delta, len(root), "delta") @ root.T) ** 2, axis=-1
    )


def regime_modes(contamination: Covariance, cmb_variance: ArrayLike) -> Modes:
    """Eq. 33: the regime number is Σ strength × (vector·δ)². Differentiable if no two are equal."""
    root = _root(contamination)
    return strongest_first(cmb_variance * root.T @ root)


def strongest_first(form: Float[Values, "channel channel"]) -> Modes:
    """The eigenmodes of a quadratic form in δ, each with its largest entry positive."""
    xp = form.__array_namespace__()
    strengths, vectors = xp.linalg.eigh(form)
    largest = xp.take_along_axis(vectors, xp.abs(vectors).argmax(axis=0)[None], axis=0)
    return Modes(strengths[::-1], (vectors * xp.sign(largest)).T[::-1])


def loss_bound(
    weights: Float[ArrayLike, "*region channel"], limit: Delta
) -> Float[Array, "*region"]:
    """Eqs. 29–31: |1 − α| ≤ Σ |w_i| limit_i, for given weights and errors |δ_i| ≤ limit_i."""
    sizes = jnp.abs(as_float(weights, "weights"))
    return sizes @ jnp.broadcast_to(jnp.abs(as_float(limit, "limit")), sizes.shape[-1:])
