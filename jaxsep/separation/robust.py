"""An ILC that allows for gain errors.

Write the ILC as a plain average of the channels, less its regression on their differences. A gain
error σ leaks CMB into a difference of variance e, which shifts that difference's coefficient by
σ σ_s²/e. If the coefficients that the foregrounds call for are of size τ, the best estimate keeps
the share e²/(e² + λ²) of each, with λ = σ σ_s²/τ. That share is the real part of e/(e + iλ), so
one solve with an *imaginary* diagonal loading does it. It cuts quiet differences off more sharply
than real loading, e/(e + λ), and leaves loud ones alone.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import ArrayLike, Float

from jaxsep.separation.ilc import ILCFit, Solution, fit_weights, solve_ilc
from jaxsep.separation.inputs import as_null, as_response
from jaxsep.separation.pixels import as_pixels
from jaxsep.separation.prior import Sigma, prior_root
from jaxsep.separation.regions import Regions
from jaxsep.separation.status import nan_if_failed

GUARD = 0.03
"""Real loading, in units of the CMB's variance, under which 5% gain errors cancel little CMB."""

TYPICAL_WEIGHT, TYPICAL_NORM = 0.5, 1.5
"""τ is the first, or the second over √channels if that is less: more channels share the weight.
A difference costs α at most σ τ/2 on average."""


def robust_ilc(
    maps: Float[ArrayLike, "channel pixel"],
    *,
    sigma: Sigma,
    mask: ArrayLike | None = None,
    response: Float[ArrayLike, "channel"] | None = None,
    null: Float[ArrayLike, "*law channel"] | None = None,
    regions: Regions | None = None,
) -> ILCFit:
    """An ILC that does not cancel the CMB when the gains are off by about `sigma`.

    `sigma` is the rms gain error as a fraction: one value, one per channel, or a covariance matrix.
    At zero this is `ilc`, which describes the other arguments.
    """
    pixels = as_pixels(maps, mask)
    wanted = as_response(response, pixels.channels)
    root, laws = prior_root(sigma, pixels.channels), as_null(null, pixels.channels)
    return fit_weights(solve_robust, pixels, regions, wanted, root, laws)


@jax.jit
def solve_robust(
    cov: Float[Array, "channel channel"],
    response: Float[Array, "channel"],
    root: Float[Array, "channel channel"],
    null: Float[Array, "law channel"] | None = None,
) -> Solution:
    """`robust_weights`, and the plain ILC's status: a loading would hide a singular R."""
    _, status = solve_ilc(cov, response, null)
    return nan_if_failed(robust_weights(cov, response, root, null), status), status


def robust_weights(
    cov: Float[Array, "channel channel"],
    response: Float[Array, "channel"],
    root: Float[Array, "channel channel"],
    null: Float[Array, "law channel"] | None,
) -> Float[Array, "channel"]:
    """For a gain prior whose covariance has the symmetric square root `root`."""
    typical = min(TYPICAL_WEIGHT, TYPICAL_NORM / len(cov) ** 0.5)
    loading = cmb_variance(cov, response) / typical * root * jnp.outer(response, response)
    return solve_ilc(lax.complex(cov, loading), response, null)[0].real


def cmb_variance(
    cov: Float[Array, "channel channel"], response: Float[Array, "channel"]
) -> Float[Array, ""]:
    """The variance of the CMB, from an ILC loaded so heavily that gain errors cannot cancel it."""

    def refine(_: Array, variance: Array) -> Array:
        weights, _ = solve_ilc(cov + GUARD * variance * jnp.diag(response**2), response)
        return weights @ cov @ weights

    return lax.fori_loop(0, 3, refine, 1 / jnp.max(response**2 / jnp.diag(cov)))
