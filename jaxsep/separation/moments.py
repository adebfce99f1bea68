"""First and second moments of the channels: all that a linear method needs from the pixels."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int, Shaped

from jaxsep.devices import on_cpu
from jaxsep.separation.linalg import pair_numbers
from jaxsep.separation.pixels import (
    Block,
    BlockWeights,
    Pixels,
    as_pixels,
    pixel_weights,
    products,
    sum_over_blocks,
    used,
)
from jaxsep.separation.status import Status, first_failure, raise_if_bad_input, unless
from jaxsep.sphere.healpix import UNSEEN_BELOW

_FEW_CHANNELS = 10
"""With more, a matrix product beats summing each pair of channels by itself."""

_RUNS = 768
"""It divides the pixels of every map from nside 8 up."""


class Moments(NamedTuple):
    """The channels' mean and covariance over the pixels used, and those pixels' total weight."""

    mean: Float[Array, "*cell channel"]
    cov: Float[Array, "*cell channel channel"]
    weight: Float[Array, "*cell"]
    status: Int[Array, "*cell"]


class Sums(NamedTuple):
    """Weighted sums over pixels of 1, x and x xᵀ, and the number of pixels in them."""

    count: Float[Array, "*cell"]  # type: ignore[assignment]
    weight: Float[Array, "*cell"]
    first: Float[Array, "*cell channel"]
    second: Float[Array, "*cell channel channel"]


def covariance(
    maps: Float[ArrayLike, "channel pixel"], *, mask: ArrayLike | None = None
) -> Float[Array, "channel channel"]:
    """The covariance R of the channels over the pixels used, normalised by their total weight.

    The mask is true or non-zero where pixels are used; fractional values weight the pixels.
    Pixels that are UNSEEN in any channel are left out.
    """
    moments = measure(as_pixels(maps, mask))
    raise_if_bad_input(moments.status, moments.cov)
    return moments.cov


@jax.jit
def measure(pixels: Pixels) -> Moments:
    """The moments under the mask, in one pass."""
    origin = rough_mean(pixels)
    return central(total_sums(pixels, origin), origin, pixels.mask)


def total_sums(pixels: Pixels, origin: Float[Array, "channel"]) -> Sums:
    """The sums about `origin` over all the pixels used."""
    n = pixels.channels
    if not on_cpu() or n > _FEW_CHANNELS or pixels.npix % _RUNS:
        return sum_over_blocks(
            partial(block_sums, binary=pixels.mask.dtype == bool), pixels, origin
        )
    rows = [pixels.row(channel, 0, pixels.npix) for channel in range(n)]
    weight = pixel_weights(rows, pixels.mask)
    rows = [jnp.where(weight > 0, row - origin[i], 0) for i, row in enumerate(rows)]
    weighted, (left, right) = [row * weight for row in rows], np.triu_indices(n)
    pairs = [weighted[i] * rows[j] for i, j in zip(left, right, strict=True)]
    sums = _sum_each([jnp.sign(weight), weight, *weighted, *pairs])
    return Sums(sums[0], sums[1], sums[2 : n + 2], sums[n + 2 + pair_numbers(n)])


@jax.custom_jvp
def _sum_each(terms: list[Float[Array, "pixel"]]) -> Float[Array, "term"]:
    """As one reduction, which XLA fuses with the terms and spreads over the cores.

    Blocks hand work between cores many times, which doubles their time where that is slow.
    """
    runs = [term.reshape(_RUNS, -1) for term in terms]
    sums = lax.reduce(runs, [0.0] * len(runs), lambda a, b: list(map(jnp.add, a, b)), (1,))
    return jnp.stack(sums).sum(axis=1)


@_sum_each.defjvp
def _sum_each_jvp(terms: tuple[list[Array]], tangents: tuple[list[Array]]) -> tuple[Array, Array]:
    return _sum_each(*terms), jnp.stack([tangent.sum() for tangent in tangents[0]])


def rough_mean(pixels: Pixels) -> Float[Array, "channel"]:
    """The mean of a thousand pixels: sums about it lose no digits to a large monopole."""
    index = np.linspace(0, pixels.npix - 1, min(pixels.npix, 1000)).astype(np.int64)
    block, weight = used(pixels.take(index), pixels.mask[index], jnp.zeros(pixels.channels))
    return lax.stop_gradient(block.sum(axis=1) / jnp.maximum(jnp.sum(weight > 0), 1))


def block_sums(block: Block, weight: BlockWeights, *, binary: bool = False) -> Sums:
    """The sums over one block. Weights that are `binary` have done their work in zeroing it."""
    second = products(block, block if binary else block * weight[None])
    return Sums(jnp.sign(weight).sum(), weight.sum(), block @ weight, second)


def central(sums: Sums, origin: Float[Array, "channel"], mask: Shaped[Array, "pixel"]) -> Moments:
    """Moments from one cell's sums about `origin`, which were taken under `mask`."""
    sound = mask.dtype == bool or jnp.all(
        jnp.isfinite(mask) & ((mask >= 0) | (mask < UNSEEN_BELOW))
    )
    shift = sums.first / sums.weight
    cov = sums.second / sums.weight - jnp.outer(shift, shift)
    status = first_failure(
        unless(sound, Status.BAD_MASK),
        unless(sums.count > 0, Status.EMPTY_MASK),
        unless(sums.count > origin.size, Status.TOO_FEW_PIXELS),
        unless(jnp.isfinite(cov).all(), Status.NOT_FINITE),
    )
    # Rounding leaves a constant channel a variance of either sign; call it none.
    varies = jnp.diag(cov) > 1e-12 * shift**2
    cov = cov * jnp.outer(varies, varies)
    return Moments(origin + shift, (cov + cov.T) / 2, sums.weight, status)
