"""Users' arrays, checked for shape and brought to the types that the kernels take."""

from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxsep.devices import on_cpu
from jaxsep.errors import InputError
from jaxsep.separation.status import is_traced
from jaxsep.sphere.healpix import UNSEEN

MAX_CHANNELS = 64
"""Sums over channels are unrolled, so compilation grows with the square of their number."""


def as_array(
    values: ArrayLike | Sequence, name: str, *, hidden: float = UNSEEN
) -> Array | np.ndarray:
    """`values` as one real array in native byte order, with masked entries set to `hidden`."""
    if not jax.enable_x64.value:
        raise InputError(
            "jaxsep needs 64-bit floats, and jax_enable_x64 has been turned off: "
            "float32 moments give wrong ILC weights"
        )
    if isinstance(values, list | tuple):
        if any(np.ndim(item) or isinstance(item, Array) for item in values):
            rows = [as_array(item, name, hidden=hidden) for item in values]
            if len(shapes := {row.shape for row in rows}) > 1:
                raise InputError(f"the rows of {name} have mismatched shapes: {sorted(shapes)}")
            return (jnp if any(isinstance(row, Array) for row in rows) else np).stack(rows)
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.result_type(values, np.float32), copy=False), hidden)
    array = values if isinstance(values, Array) else np.asarray(values)
    if array.dtype.kind not in "biuf":
        kind = "text" if array.dtype.kind in "US" else array.dtype
        raise InputError(f"{name} must hold real numbers, not {kind}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def placed(array: Array | np.ndarray) -> Array:
    """`array` where the kernels can read it. On the CPU that is where it is already.

    A few calls of `device_put` take longer than a small fit.
    """
    return cast(Array, array) if on_cpu() else jax.device_put(array)


def as_float(values: ArrayLike | Sequence, name: str) -> Array | np.ndarray:
    """`values` in float64."""
    array = as_array(values, name, hidden=np.nan)
    return array if array.dtype == np.float64 else array.astype(np.float64)


def as_covariance(cov: ArrayLike, name: str = "cov") -> Float[Array, "channel channel"]:
    """A square matrix of at most `MAX_CHANNELS` rows."""
    matrix = as_float(cov, name)
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1] <= MAX_CHANNELS:
        raise InputError(
            f"{name} must have shape (channel, channel), with 1 to {MAX_CHANNELS} channels, "
            f"not {matrix.shape}"
        )
    if not is_traced(matrix):
        known = np.asarray(matrix)
        if np.any((known - known.T) ** 2 > 1e-4 * np.abs(np.outer(*[np.diag(known)] * 2))):
            raise InputError(f"{name} is not symmetric, so it is no covariance")
    return placed(matrix)


def as_channels(values: ArrayLike, channels: int, name: str) -> Float[Array, "*batch channel"]:
    """An array whose last axis runs over the channels."""
    array = as_float(values, name)
    if array.shape[-1:] != (channels,):
        raise InputError(f"{name} has shape {array.shape}, but there are {channels} channels")
    return placed(array)


def as_response(
    response: ArrayLike | None, channels: int, name: str = "response"
) -> Float[Array, "channel"]:
    """The emission law a of the wanted component; by default the CMB's, all ones."""
    vector = as_channels(np.ones(channels) if response is None else response, channels, name)
    if vector.ndim != 1:
        raise InputError(f"{name} must have shape ({channels},), not {vector.shape}")
    return vector


def as_null(null: ArrayLike | None, channels: int) -> Float[Array, "law channel"]:
    """The emission laws to null, from one vector or several; by default none."""
    if null is None or (isinstance(null, list | tuple) and not null):
        null = np.zeros((0, channels))
    laws = as_float(null, "null")
    if laws.ndim > 2 or laws.shape[-1:] != (channels,):
        raise InputError(f"null has shape {laws.shape}, but there are {channels} channels")
    laws = laws.reshape(-1, channels)
    if len(laws) >= channels:
        raise InputError(f"{channels} channels can null {channels - 1} laws, not {len(laws)}")
    return placed(laws)


def as_noise_cov(noise_cov: ArrayLike | None, channels: int) -> Float[Array, "channel channel"]:
    """The noise covariance, from a matrix or its diagonal; by default zero."""
    noise = as_float(np.zeros(channels) if noise_cov is None else noise_cov, "noise_cov")
    matrix = noise.__array_namespace__().diag(noise) if noise.ndim == 1 else noise
    return as_channels(as_covariance(matrix, "noise_cov"), channels, "noise_cov")
