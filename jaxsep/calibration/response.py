"""α, the ILC's response to the CMB when the channels are miscalibrated."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int

from jaxsep.memory import aligned_view
from jaxsep.separation.ilc import response_status
from jaxsep.separation.inputs import as_channels, as_covariance, as_response
from jaxsep.separation.linalg import dot, inverse_root, lower_dot
from jaxsep.separation.status import first_failure, nan_if_failed, raise_if_bad_input


def alpha(
    delta: Float[ArrayLike, "*draw channel"],
    cov: Float[ArrayLike, "channel channel"],
    *,
    response: Float[ArrayLike, "channel"] | None = None,
) -> Float[Array, "*draw"]:
    """The ILC's CMB response when maps of covariance `cov` are multiplied by 1 + `delta`.

    The gains G turn R into G R G, so with u = a / (1 + δ), α = aᵀR⁻¹u / uᵀR⁻¹u: one factorisation
    serves every draw. Differentiable to any order, forward and reverse, in δ, R and a.
    A singular `cov` is an `InputError`, or NaN under `jit`.
    """
    matrix = as_covariance(cov)
    channels = len(matrix)
    errors = as_channels(delta, channels, "delta")
    values, start = aligned_view(errors) if isinstance(errors, np.ndarray) else (errors, None)
    value, status = _alpha(values, start, errors.shape, matrix, as_response(response, channels))
    raise_if_bad_input(status, matrix)
    return jax.block_until_ready(value)  # The errors are read in place.


@partial(jax.jit, static_argnums=2)
def _alpha(
    delta: Float[Array, "..."],
    start: int | None,
    shape: tuple[int, ...],
    cov: Float[Array, "channel channel"],
    response: Float[Array, "channel"],
) -> tuple[Float[Array, "*draw"], Int[Array, ""]]:
    if start is not None:
        delta = lax.dynamic_slice(delta, (start,), (math.prod(shape),)).reshape(shape)
    return alpha_by_channel([delta[..., i] for i in range(len(cov))], cov, response)


def alpha_by_channel(
    delta: Sequence[Float[Array, "*draw"]] | Float[Array, "channel *draw"],
    cov: Float[Array, "channel channel"],
    response: Float[Array, "channel"],
) -> tuple[Float[Array, "*draw"], Int[Array, ""]]:
    """α and a status, for errors that come channel by channel."""
    root, status = inverse_root(cov)
    status = first_failure(status, response_status(response))
    root = nan_if_failed(root, status) * response[None]
    white = lower_dot(root, [1 / (1 + error) for error in delta])
    return dot(jnp.sum(root, axis=1), white) / dot(white, white), status
