"""The internal linear combination (Dick, Remazeilles & Delabrouille, eqs. 4–5)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from jaxsep.errors import InputError
from jaxsep.separation.inputs import as_covariance, as_null, as_response
from jaxsep.separation.linalg import dot, inverse_root
from jaxsep.separation.moments import Moments, measure
from jaxsep.separation.pixels import Pixels, as_pixels, combine
from jaxsep.separation.regions import Regions, blend, measure_regions
from jaxsep.separation.status import (
    Status,
    first_failure,
    nan_if_failed,
    raise_if_bad_input,
    unless,
)
from jaxsep.separation.weights import weight_table
from jaxsep.table import Table, Tabular

Solution = tuple[Float[Array, "channel"], Int[Array, ""]]
"""Weights and their status."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class ILCFit(Tabular):
    """Weights, the map ŝ = wᵀx on every pixel, the covariance they came from, and a `Status`."""

    weights: Float[Array, "*region channel"]
    map: Float[Array, "pixel"]
    cov: Float[Array, "*region channel channel"]
    status: Int[Array, "*region"]

    def tables(self) -> list[Table]:
        """The weights."""
        return [weight_table("ILC weights", self.weights, each="set")]

    def apply(
        self, maps: Float[ArrayLike, "channel pixel"], *, regions: Regions | None = None
    ) -> Float[Array, "pixel"]:
        """The same weights on other maps: noise, a split, or one component.

        A fit in regions needs them again.
        """
        pixels = as_pixels(maps)
        shape = (pixels.channels,) if regions is None else (len(regions), pixels.channels)
        if self.weights.shape != shape:
            raise InputError(
                f"the weights have shape {self.weights.shape}, and these maps need {shape}"
            )
        # The maps are read in place, so the caller may not have them back before that is done.
        return jax.block_until_ready(
            combine(self.weights, pixels)
            if regions is None
            else blend(self.weights, pixels, regions)
        )


def ilc(
    maps: Float[ArrayLike, "channel pixel"],
    *,
    mask: ArrayLike | None = None,
    response: Float[ArrayLike, "channel"] | None = None,
    null: Float[ArrayLike, "*law channel"] | None = None,
    regions: Regions | None = None,
) -> ILCFit:
    """The combination of the maps with the least variance and unit response to one component.

    Differentiable in the maps and the response.

    Args:
        maps: In any one unit. Pixels that are UNSEEN, or hidden in a masked array, are left out of
            the fit and are UNSEEN in the result.
        mask: True or non-zero where the weights are fitted; fractional values weight the pixels.
            The weights are applied everywhere.
        response: The component's amplitude a in each channel; by default the CMB's, all ones.
        null: Emission laws that the result must not respond to; see `emission_law`.
        regions: Fit one set of weights in each of these (§4.7), and blend them across the edges.

    Raises:
        InputError: For input that cannot be fitted. Under `jit` or `vmap`, `status` names the
            cause instead, and the weights and map are NaN.
    """
    pixels = as_pixels(maps, mask)
    laws = as_response(response, pixels.channels), as_null(null, pixels.channels)
    return fit_weights(solve_ilc, pixels, regions, *laws)


def ilc_weights(
    cov: Float[ArrayLike, "channel channel"],
    *,
    response: Float[ArrayLike, "channel"] | None = None,
    null: Float[ArrayLike, "*law channel"] | None = None,
) -> Float[Array, "channel"]:
    """w = R⁻¹a / aᵀR⁻¹a (eq. 4). A singular R is an `InputError`, or NaN under `jit`."""
    matrix = as_covariance(cov)
    weights, status = solve_ilc(
        matrix, as_response(response, len(matrix)), as_null(null, len(matrix))
    )
    raise_if_bad_input(status, matrix)
    return weights


@jax.jit
def solve_ilc(
    cov: Float[Array, "channel channel"],
    response: Float[Array, "channel"],
    null: Float[Array, "law channel"] | None = None,
) -> Solution:
    """Eq. 4, with wᵀb = 0 for each b in `null`. Mapped over responses, it factorises R once."""
    root, status = inverse_root(cov)
    white = root @ response
    status = first_failure(status, response_status(response))
    if null is not None and len(null):
        white, apart = _orthogonal_part(white, null @ root.T)
        status = first_failure(status, unless(apart, Status.BAD_CONSTRAINTS))
    return nan_if_failed(root.T @ white / dot(white, white), status), status


def _orthogonal_part(vector: Array, others: Array) -> tuple[Array, Array]:
    """`vector` less its projection on `others`, by Gram–Schmidt, and if all are independent."""
    rows, done = jnp.vstack([others, vector]), []
    sizes = jnp.sum(jnp.abs(rows) ** 2, axis=1)
    while len(rows) > 1:
        first, rows = rows[0], rows[1:]
        done.append(first)
        for _ in range(2):  # A law and its moments are nearly parallel, so once is not enough.
            rows -= jnp.outer(rows @ first / (first @ first), first)
    left = jnp.sum(jnp.abs(jnp.vstack([*done, rows])) ** 2, axis=1)
    return rows[0], jnp.all(left > 1e-20 * sizes)


def response_status(response: Float[Array, "channel"]) -> Int[Array, ""]:
    """Whether any weights can have unit response to this vector."""
    return unless(jnp.isfinite(response).all() & response.any(), Status.BAD_RESPONSE)


def fit_weights(
    solve: Callable[..., Solution], pixels: Pixels, regions: Regions | None, *arguments: Array
) -> ILCFit:
    """Measure the covariance, get weights from `solve(cov, *arguments)`, and apply them."""
    fit = _fit_weights(solve, pixels, regions, *arguments)
    raise_if_bad_input(fit.status, fit.cov)
    return fit


@partial(jax.jit, static_argnums=0)
def _fit_weights(
    solve: Callable[..., Solution], pixels: Pixels, regions: Regions | None, *arguments: Array
) -> ILCFit:
    def weigh(moments: Moments) -> Solution:
        weights, status = solve(moments.cov, *arguments)
        status = first_failure(moments.status, status)
        return nan_if_failed(weights, status), status

    if regions is None:
        moments = measure(pixels)
        weights, status = weigh(moments)
        return ILCFit(weights, combine(weights, pixels), moments.cov, status)
    moments = measure_regions(pixels, regions)
    weights, status = jax.vmap(weigh)(moments)
    return ILCFit(weights, blend(weights, pixels, regions), moments.cov, status)
