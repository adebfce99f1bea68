"""How a fit ended: an error when called directly, a field of the result under `jit` or `vmap`."""

from enum import IntEnum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from jaxsep.errors import InputError


class Status(IntEnum):
    """The `status` of a fit. With anything but `OK`, its weights and map are NaN."""

    OK = 0
    BAD_MASK = 1
    EMPTY_MASK = 2
    TOO_FEW_PIXELS = 3
    NOT_FINITE = 4
    SINGULAR = 5
    BAD_RESPONSE = 6
    BAD_NOISE = 7
    NO_SIGNAL = 8
    NOT_CONVERGED = 9
    NOT_ISOLATED = 10
    BAD_CONSTRAINTS = 11

    @property
    def cause(self) -> str:
        """The status in words."""
        return _CAUSES[self]


_CAUSES = {
    Status.OK: "the fit succeeded",
    Status.BAD_MASK: "the mask holds NaN, infinite or negative values",
    Status.EMPTY_MASK: "the mask is empty: it leaves no pixel with data in every channel",
    Status.TOO_FEW_PIXELS: "too few pixels: a covariance needs more pixels than channels",
    Status.NOT_FINITE: "NaN or infinite values, in pixels that are neither masked nor UNSEEN",
    Status.SINGULAR: "singular covariance: duplicate, constant or linearly dependent channels",
    Status.BAD_RESPONSE: "the response must be finite and not zero",
    Status.BAD_NOISE: "noise_cov must be finite and positive definite",
    Status.NO_SIGNAL: "noise_cov leaves too little signal: check its unit and beam, or the rank",
    Status.NOT_CONVERGED: "FastICA did not converge from any start",
    Status.NOT_ISOLATED: "FastICA did not isolate the CMB, which stayed split among its sources",
    Status.BAD_CONSTRAINTS: "the laws to keep and to null must be finite and linearly independent",
}


def first_failure(*statuses: ArrayLike) -> Int[Array, ""]:
    """The first of `statuses` that is not `OK`, or `OK`."""
    first = jnp.asarray(statuses[0], jnp.int32)
    for status in statuses[1:]:
        first = jnp.where(first == Status.OK, status, first)
    return first


def unless(good: ArrayLike, status: Status) -> Int[Array, "..."]:
    """`OK` where `good`, and `status` elsewhere."""
    return jnp.where(good, jnp.int32(Status.OK), jnp.int32(status))


def nan_if_failed(values: Float[Array, "*shape"], status: ArrayLike) -> Float[Array, "*shape"]:
    """Spoil the values of a failed fit, and their derivatives, so that none passes for a result."""
    return values * jnp.where(status == Status.OK, 1.0, jnp.nan)


def is_traced(value: object) -> bool:
    """Whether any part of `value` is unknown yet, as under `jit` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def raise_if_bad_input(
    status: Int[ArrayLike, "*region"], cov: Float[ArrayLike, "*region channel channel"]
) -> None:
    """Raise for a status that the input caused, naming the channels that `cov` shows at fault."""
    if is_traced(status):
        return
    codes = np.asarray(status)
    if not codes.any():
        return
    where = np.unravel_index(np.argmax(codes != Status.OK), codes.shape)
    code = Status(codes[where])
    if code in (Status.NOT_CONVERGED, Status.NOT_ISOLATED):
        return
    message = f"region {where[0]}: {code.cause}" if codes.size > 1 else code.cause
    if code in (Status.NOT_FINITE, Status.SINGULAR) and not is_traced(cov):
        channels = ", ".join(map(str, _culprits(np.asarray(cov)[where])))
        message += f" (channel {channels}, counted from 0)"
    raise InputError(message)


def _culprits(cov: Float[np.ndarray, "channel channel"]) -> Int[np.ndarray, "culprit"]:
    variance = np.diag(cov)
    if not np.isfinite(cov).all():
        spoilt = (~np.isfinite(cov)).sum(axis=1)
        return np.flatnonzero(spoilt == spoilt.max())
    if (variance <= 0).any():
        return np.flatnonzero(variance <= 0)
    null = np.abs(np.linalg.eigh(cov / np.sqrt(np.outer(variance, variance)))[1][:, 0])
    return np.flatnonzero(null > 1e-3 * null.max())
