"""Small matrices: a safe factorisation, and products that stay fast over a million draws."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Inexact, Int

from jaxsep.separation.status import Status, first_failure, unless

SMALLEST_EIGENVALUE = 2e-14
"""Of a correlation matrix. Below this, rounding decides the weights."""


def inverse_root(
    cov: Inexact[Array, "channel channel"],
) -> tuple[Inexact[Array, "channel channel"], Int[Array, ""]]:
    """The lower-triangular K with KᵀK = R⁻¹, and a status. R may be complex and symmetric.

    Planck's covariance has a condition number near 10¹³ in µK_CMB and 10⁶ at unit diagonal, so it
    is scaled first. The elimination is written out because jaxlib's batched LAPACK calls wait on
    the thread pool that runs them: under `vmap`, as many at once as there are cores deadlock.
    """
    size, scale = len(cov), jnp.sqrt(jnp.diag(cov).real)
    position = jnp.arange(size)

    def eliminate(rows: Array, k: Array) -> tuple[Array, Array]:
        """Row k holds K's entries before column k, and what is left of R from there on."""
        pivot = lax.rsqrt(rows[k, k])
        row = jnp.where(position == k, 1, rows[k]) * pivot
        rest = jnp.where((position == k)[None], 0, rows) - jnp.outer(rows[:, k] * pivot, row)
        return rest, jnp.where(position <= k, row, 0)

    _, inverse = lax.scan(eliminate, (cov + cov.T) / jnp.outer(2 * scale, scale), position)
    status = first_failure(
        unless(jnp.isfinite(cov).all(), Status.NOT_FINITE),
        unless(jnp.sum(jnp.abs(inverse) ** 2) < 1 / SMALLEST_EIGENVALUE, Status.SINGULAR),
    )
    return inverse / scale[None], status


def host_inverse_root(cov: Float[np.ndarray, "*batch n n"]) -> Float[np.ndarray, "*batch n n"]:
    """The same K by LAPACK, for code that ends sooner than XLA would compile `inverse_root`."""
    scale = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))[..., None, :]
    return np.linalg.inv(np.linalg.cholesky(cov / (scale * scale.mT))) / scale


def dot(left: Sequence[Array] | Array, right: Sequence[Array] | Array) -> Array:
    """Σ_i l_i r_i, written out term by term.

    Under `vmap` the terms fuse into one vectorised loop over the batch, some 40 times faster on a
    CPU than a batched matrix product.
    """
    first, *rest = (a * b for a, b in zip(left, right, strict=True))
    return sum(rest, first)


def lower_dot(lower: Float[Array, "n n"], vector: Sequence[Array] | Array) -> list[Array]:
    """The entries of K v for a lower-triangular K, written out like `dot`."""
    entries = list(vector)
    return [dot(lower[i, : i + 1], entries[: i + 1]) for i in range(len(entries))]


def pair_numbers(size: int) -> Int[np.ndarray, "size size"]:
    """The place of each pair (i, j), in either order, among those of `np.triu_indices`."""
    left, right = np.triu_indices(size)
    numbers = np.zeros((size, size), int)
    numbers[left, right] = numbers[right, left] = np.arange(left.size)
    return numbers
