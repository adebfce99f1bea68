"""The search for a budget, in ln σ. Its loops run on the device, a batch of draws at a time."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxsep.calibration.by_scale import for_a_search
from jaxsep.calibration.methods import InDomain, Method, Root
from jaxsep.calibration.searching import alphas
from jaxsep.calibration.summary import Summary

SMALLEST_SIGMA = 1e-9

_STEPS, _HALVINGS = 200, 12

_BATCHES, _BATCH, _IN_THE_TAIL = 32, 2048, 10
"""A sample has so many batches. A batch has so many draws, or more to put so many in the tail."""

_CHORD = 0.05
"""In ln σ. One batch sets the scale to about this, and the whole sample is taken either side."""

Batch = Float[Array, "sky channel draw"]
LogSigma = Float[np.ndarray, "channel"]


class Goal(NamedTuple):
    """What `budget` was asked for."""

    root: Root
    """Of the errors' correlation."""
    max_loss: float
    quantile: float | None
    ceiling: float
    prices: Float[np.ndarray, "channel"]
    """They sum to one."""


def search(
    method: Method, summaries: Summary, goal: Goal, seed: int
) -> tuple[Float[np.ndarray, "channel"], float, float]:
    """Each channel's σ, the common σ, and the loss at the first on fresh draws."""
    skies, channels, rng = len(summaries.cov), len(goal.root), np.random.default_rng(seed)
    tail = 1 if goal.quantile is None else min(goal.quantile, 1 - goal.quantile)
    each = -(-max(_BATCH, round(_IN_THE_TAIL / tail)) // skies)
    sample, fresh = rng.standard_normal((2, _BATCHES, skies, channels, each))
    whole = sampled = jax.device_put(summaries._replace(spectra=None))
    if isinstance(method, InDomain):
        sampled = _thin(whole)

    def loss(log_sigma: LogSigma, summaries: Summary = sampled, draws: Array = sample) -> float:
        bounds = np.stack([log_sigma] * 2)
        found = jax.device_get([bisect(method, summaries, goal, b, bounds, 1)[1] for b in draws])
        return float(np.mean(found) if goal.quantile is None else np.quantile(found, goal.quantile))

    def rescaled(log_sigma: LogSigma) -> LogSigma:
        shifts = np.log(SMALLEST_SIGMA) - log_sigma.max(), goal.ceiling - log_sigma.min()
        bounds = np.add.outer(shifts, log_sigma)
        rough = np.mean(
            np.asarray(bisect(method, sampled, goal, sample[0], bounds, _HALVINGS)[0]), 0
        )
        low, high = (np.log(max(loss(rough + side), 1e-300)) for side in (-_CHORD, _CHORD))
        shift = (2 * np.log(goal.max_loss) - low - high) / max(high - low, 1e-9) * _CHORD
        return np.minimum(rough + np.clip(shift, -8 * _CHORD, 8 * _CHORD), goal.ceiling)

    common = rescaled(np.zeros(channels))
    log_sigma = np.asarray(descend(method, sampled, goal, sample, common))
    log_sigma = rescaled(log_sigma + (log_sigma >= goal.ceiling))  # What is at the cap stays there.
    if goal.prices @ log_sigma < common[0]:  # The chance of a failed fit has no gradient to follow.
        log_sigma = common
    return np.exp(log_sigma), float(np.exp(common[0])), loss(log_sigma, whole, fresh)


_thin = jax.jit(jax.vmap(for_a_search))


@partial(jax.jit, static_argnums=0)
def bisect(
    method: Method,
    summaries: Summary,
    goal: Goal,
    batch: Batch,
    bounds: Float[Array, "2 channel"],
    halvings: int,
) -> tuple[Float[Array, "2 channel"], Float[Array, "sky draw"]]:
    """Narrower bounds on the ln σ that meets the goal, and the losses at the last one tried.

    Equal bounds thus give the losses at one point, with nothing more to compile.
    """

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = state[0].mean(axis=0)
        losses = _losses(method, summaries, goal, batch, jnp.minimum(middle, goal.ceiling))
        if goal.quantile is None:
            over = losses.mean() > goal.max_loss
        else:
            over = jnp.mean(losses <= goal.max_loss) < goal.quantile
        return state[0].at[over.astype(int)].set(middle), losses

    return lax.fori_loop(0, halvings, halve, (bounds, jnp.zeros_like(batch[:, 0])))


@partial(jax.jit, static_argnums=0)
def descend(
    method: Method,
    summaries: Summary,
    goal: Goal,
    sample: Float[Array, "batch sky channel draw"],
    start: Float[Array, "channel"],
) -> Float[Array, "channel"]:
    """Adam, on Σ price × ln σ less a penalty for missing the goal. It finds the ratios of the σ."""
    import optax

    def objective(log_sigma: Array, batch: Batch) -> Array:
        losses = _losses(method, summaries, goal, batch, log_sigma).ravel()
        if goal.quantile is not None:  # Its gradient rests on one draw, so average its neighbours.
            tail = jnp.minimum(goal.quantile, 1 - goal.quantile)
            losses = jnp.quantile(losses, goal.quantile + tail * np.linspace(-0.5, 0.5, 21))
        miss = jnp.log(losses.mean() / goal.max_loss)
        return optax.huber_loss(miss, delta=1.0) * 5 - goal.prices @ log_sigma

    def step(number: Array, state: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        log_sigma, memory = state
        slope = jax.grad(objective)(log_sigma, sample[number % len(sample)])
        change, memory = adam.update(slope, memory)
        return jnp.minimum(log_sigma + change, goal.ceiling), memory

    adam = optax.adam(optax.cosine_decay_schedule(0.15, _STEPS), b1=0.7, b2=0.9)
    return lax.fori_loop(0, _STEPS, step, (start, adam.init(start)))[0]


def _losses(
    method: Method, summaries: Summary, goal: Goal, batch: Batch, log_sigma: Array
) -> Float[Array, "sky draw"]:
    """|1 − α|, and 1 where the fit failed."""
    root = jnp.exp(log_sigma)[:, None] * goal.root
    alpha = jax.vmap(lambda summary, normals: alphas(method, summary, root @ normals, root))
    found = alpha(summaries, batch)
    return jnp.abs(1 - jnp.where(jnp.isfinite(found), found, 0))
