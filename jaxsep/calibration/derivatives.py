"""The kernels of `sensitivity`. What is left to do with their few numbers is done in NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxsep.calibration.by_scale import for_a_search
from jaxsep.calibration.draws import score_gains
from jaxsep.calibration.methods import InDomain, Method, Root
from jaxsep.calibration.scores import all_scores
from jaxsep.calibration.searching import alphas
from jaxsep.calibration.summary import Summary

_ASCENT_STEPS = 150
_DEPTH_STEP = 0.01


@partial(jax.jit, static_argnums=0)
def expand(method: Method, summary: Summary, root: Root) -> tuple[Array, Array, Array]:
    """Values, gradients and Hessians at δ = 0: of α, the error's variance, then α in each scale."""

    def scores(delta: Float[Array, "channel"]) -> Float[Array, "score"]:
        found = score_gains(method, all_scores, summary, delta[:, None], root)
        variance = found["error_square"] - found["mean_error"] ** 2
        each = [found[f"{method.domain}_alpha"][:, 0]] if isinstance(method, InDomain) else []
        return jnp.concatenate([found["alpha"], variance, *each])

    def slopes(delta: Float[Array, "channel"]) -> tuple[Array, tuple[Array, Array]]:
        gradient, value = jax.jacfwd(lambda delta: (scores(delta),) * 2, has_aux=True)(delta)
        return gradient, (gradient, value)

    hessian, (gradient, value) = jax.jacfwd(slopes, has_aux=True)(jnp.zeros(len(root)))
    return value, gradient, hessian


@partial(jax.jit, static_argnums=0)
def by_depth(
    method: Method, summary: Summary, root: Root, delta: Float[Array, "channel draw"]
) -> Float[Array, "2 channel"]:
    """∂/∂ ln depth of the means of α and of the rms error over these draws.

    Central differences compile in half the time of `jacfwd`, and err far less than the draws do.
    """

    def averages(ratio: Float[Array, "channel"]) -> Float[Array, "2"]:
        found = score_gains(method, all_scores, with_depths(summary, ratio), delta, root)
        return jnp.nanmean(jnp.stack([found["alpha"], found["rms_error"]]), axis=1)

    steps = _DEPTH_STEP * np.eye(len(root))
    more, less = jnp.split(lax.map(averages, np.exp(np.vstack([steps, -steps]))), 2)
    return (more - less).T / (2 * _DEPTH_STEP)


def with_depths(summary: Summary, ratio: Float[Array, "channel"]) -> Summary:
    """The expected summary if each channel's noise rms were multiplied by `ratio`.

    FastICA keeps its fit, since it subtracts the noise.
    """
    noise, n = summary.noise_cov * jnp.outer(ratio, ratio), len(ratio)
    added = noise - summary.noise_cov
    in_bands = jnp.einsum("brq,ij->briqj", summary.products[:, :, -1, :, -1], added)
    products = summary.products.at[:, :, :n, :, :n].add(in_bands)
    return summary._replace(cov=summary.cov + added[None], products=products, noise_cov=noise)


@partial(jax.jit, static_argnums=0)
def climb(
    method: Method, summary: Summary, root: Root, starts: Float[Array, "channel start"]
) -> tuple[Float[Array, "channel"], Float[Array, ""]]:
    """The δ = root ε with |ε| ≤ √n that is worst for the exact |1 − α|, and its α."""
    scaled, sampled = np.sqrt(len(root)) * root, for_a_search(summary)

    def total_loss(points: Array) -> tuple[Array, Array]:
        alpha = alphas(method, sampled, scaled @ points, root)
        return jnp.abs(1 - alpha).sum(), alpha

    def step(_: Array, state: tuple) -> tuple:
        stride, *old = state
        points, slope, height, _ = old
        trial = points + stride[None] * slope / _length(slope, 1e-300)
        trial /= _length(trial, 1)
        slope, alpha = jax.grad(total_loss, has_aux=True)(trial)
        better = jnp.abs(1 - alpha) > height
        new = trial, slope, jnp.abs(1 - alpha), alpha
        kept = (
            jnp.where(jnp.broadcast_to(better, a.shape), a, b)
            for a, b in zip(new, old, strict=True)
        )
        return jnp.where(better, jnp.minimum(2 * stride, 100), stride / 4), *kept

    each = jnp.ones(starts.shape[1])
    state = 0.05 * each, starts / _length(starts, 1e-300), 0 * starts, -each, jnp.nan * each
    _, points, _, height, alpha = lax.fori_loop(0, _ASCENT_STEPS, step, state)
    best = height.argmax()
    delta = scaled @ points[:, best]
    if isinstance(method, InDomain):  # The climb saw a sample of the cells.
        return delta, alphas(method, summary, delta[:, None], root)[0]
    return delta, alpha[best]


def _length(columns: Float[Array, "channel start"], least: float) -> Float[Array, "1 start"]:
    return jnp.maximum(jnp.linalg.norm(columns, axis=0, keepdims=True), least)
