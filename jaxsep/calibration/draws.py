"""Gain draws, and the scores of each."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxsep.calibration.by_scale import over_cells
from jaxsep.calibration.methods import BUILT_IN, InDomain, Method, Root
from jaxsep.calibration.response import alpha_by_channel
from jaxsep.calibration.scores import Scorer, Scores, response
from jaxsep.calibration.summary import Summary
from jaxsep.devices import on_cpu
from jaxsep.errors import InputError, require_count
from jaxsep.memory import require_memory
from jaxsep.separation.inputs import as_float
from jaxsep.separation.linalg import dot
from jaxsep.separation.prior import Sigma, prior_root

BLOCK = 12_000
"""Draws per random key. It fixes the random stream, so stored studies depend on it."""


def gain_errors(
    sigma: Sigma, *, channels: int, draws: int, seed: int = 0, index: int = 0
) -> Float[Array, "draw channel"]:
    """Gaussian gain errors δ, as fractions: maps get multiplied by 1 + δ.

    They are those that a study of this `seed` draws for sky number `index`. Every prior scales the
    same unit normals, and more draws only add to the end.

    Args:
        sigma: The rms error, one such per channel, or their covariance.
    """
    draws, channels = require_count("draws", draws), require_count("channels", channels)
    seed, index = require_count("seed", seed, 0), require_count("index", index, 0)
    require_memory(24 * channels * draws, f"keeping {draws:,} gain draws")
    return _scaled(prior_root(sigma, channels), seed, index, draws)


@partial(jax.jit, static_argnums=3)
def _scaled(root: Root, seed: int, index: int, draws: int) -> Float[Array, "draw channel"]:
    return (root @ unit_normals(seed, index, 0, draws, len(root))).T


@partial(jax.jit, static_argnums=(3, 4))
def unit_normals(
    seed: ArrayLike, index: ArrayLike, first_block: ArrayLike, draws: int, channels: int
) -> Float[Array, "channel draw"]:
    """Normals from block `first_block` on. Float32 ones are four times cheaper, and as good."""
    key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), index)

    def block(number: Array) -> Float[Array, "channel draw"]:
        return jax.random.normal(jax.random.fold_in(key, number), (channels, BLOCK), jnp.float32)

    blocks = jax.vmap(block, out_axes=1)(jnp.arange(-(-draws // BLOCK)) + first_block)
    return blocks.reshape(channels, -1)[:, :draws].astype(jnp.float64)


def as_levels(sigma: Sigma, channels: int) -> list[np.ndarray]:
    """A Monte Carlo's priors. A list holds one per level, so a vector or matrix goes in one."""
    levels: Any = sigma if isinstance(sigma, list | tuple) or np.ndim(sigma) else [sigma]
    priors = [np.asarray(as_float(level, "sigma")) for level in levels]
    if not priors:
        raise InputError("give at least one sigma")
    if [prior.shape for prior in priors] == [(channels,)] * channels and np.allclose(
        priors, np.transpose(priors), atol=0
    ):
        raise InputError("sigma lists levels, so give a covariance matrix as [matrix]")
    if getattr(sigma, "shape", ()) == (channels,) and np.any(np.diff(priors) <= 0):
        raise InputError(
            f"sigma lists levels, and this array has a value for each of the {channels} channels: "
            "give [sigma] if it is one prior, such as a budget's, or list(sigma) if not"
        )
    for prior in priors:
        prior_root(prior, channels)
    return priors


def score_gains(
    method: Method, scorer: Scorer, sky: Summary, delta: Float[Array, "channel draw"], root: Root
) -> Scores:
    """The scores of each draw, along the last axis; NaN where the fit failed."""
    if isinstance(method, InDomain):
        score = partial(score_gains, method.method, scorer, delta=delta, root=root)
        # The others batch their own solves, and a user's LAPACK must not be batched on a CPU.
        fits = (BLOCK if method.method is BUILT_IN["ilc"] else 1) if on_cpu() else 16 * BLOCK
        return over_cells(score, sky, method.domain, max(fits // delta.shape[1], 1))
    # Several times faster without the weights.
    if method is BUILT_IN["ilc"] and scorer is response and sky.null is None:
        each, _ = jax.vmap(alpha_by_channel, (None, 0, None))(delta, sky.cov, jnp.ones(len(delta)))
        return {"alpha": dot(sky.areas, each)}
    return scorer(sky, method(sky, 1 + delta, root))
