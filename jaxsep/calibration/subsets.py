"""The ILC of every subset of the channels (§4.10), in one batch."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxsep.calibration.draws import gain_errors
from jaxsep.calibration.scores import all_scores
from jaxsep.calibration.summary import Summary
from jaxsep.errors import InputError
from jaxsep.separation.ilc import solve_ilc
from jaxsep.separation.prior import Sigma

MOST_CHANNELS = 15
"""n channels have 2ⁿ − 1 subsets."""


class Subsets(NamedTuple):
    """Which channels each subset has, and its ILC's mean scores over the draws."""

    channels: Bool[np.ndarray, "subset channel"]
    alpha: Float[np.ndarray, "subset"]
    rms_error: Float[np.ndarray, "subset"]


def channel_subsets(summary: Summary, *, sigma: Sigma, draws: int = 1000, seed: int = 0) -> Subsets:
    """Score the ILC of each non-empty subset of the channels, on the same gain draws.

    Args:
        summary: One sky's, of at most 15 channels.
        sigma: The gain prior: one fraction, one per channel, or their covariance.
        draws: How many gain errors to draw.
        seed: Of the draws.
    """
    count = summary.cov.shape[-1]
    if count > MOST_CHANNELS:
        raise InputError(f"{count} channels have too many subsets; the limit is {MOST_CHANNELS}")
    chosen = np.arange(1, 2**count)[:, None] >> np.arange(count) & 1 > 0
    delta = gain_errors(sigma, channels=count, draws=draws, seed=seed)
    return Subsets(chosen, *jax.device_get(_score(summary, chosen, delta)))


@jax.jit
def _score(
    summary: Summary, subsets: Bool[Array, "subset channel"], delta: Float[Array, "draw channel"]
) -> tuple[Array, Array]:
    summary = summary.in_one_band()

    def one(chosen: Bool[Array, "channel"]) -> tuple[Array, Array]:
        """A channel that is uncorrelated with the rest and has no response gets no weight."""
        covs = jnp.where(jnp.outer(chosen, chosen)[None], summary.cov, jnp.eye(chosen.size)[None])
        over_draws = jax.vmap(lambda cov, apparent: solve_ilc(cov, apparent)[0], (None, 0), 1)
        scores = all_scores(
            summary, jax.vmap(over_draws, (0, None))(covs, chosen[None] / (1 + delta))
        )
        return scores["alpha"].mean(), scores["rms_error"].mean()

    return lax.map(one, subsets)
