"""Passes over the pixels of a set of maps, in blocks that stay in cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float, Int, Shaped

from jaxsep.devices import on_cpu
from jaxsep.errors import InputError
from jaxsep.memory import aligned_view
from jaxsep.separation.inputs import MAX_CHANNELS, as_array, placed
from jaxsep.sphere.healpix import UNSEEN, UNSEEN_BELOW

Block = Float[Array, "channel block"]
BlockWeights = Float[Array, "block"]


def block_size() -> int:
    """Pixels per step: a CPU wants them in cache, a GPU wants few launches."""
    return 12_000 if on_cpu() else 2**20


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pixels:
    """Maps and their mask as the kernels read them: in place, and in their stored precision.

    Flattened, `values` holds channel after channel from index `start` (see `aligned_view`).
    """

    values: Float[Array, "..."]
    start: Int[ArrayLike, ""]
    mask: Shaped[Array, "pixel"]
    channels: int = field(metadata={"static": True})

    @property
    def npix(self) -> int:
        return self.mask.shape[-1]

    def take(self, index: Int[ArrayLike, "block"]) -> Block:
        """The pixels at `index`."""
        rows = self.start + np.arange(self.channels)[:, None] * self.npix
        wanted = jnp.ravel(self.values).at[rows + jnp.asarray(index)[None]]
        return wanted.get(mode="promise_in_bounds").astype(jnp.float64)

    def every(self, stride: int) -> "Pixels":
        """Every so many pixels."""
        thinned = self.take(jnp.arange(0, self.npix, stride))
        return Pixels(thinned, 0, self.mask[::stride], self.channels)

    def row(self, channel: ArrayLike, first: ArrayLike, size: int) -> Float[Array, "block"]:
        """`size` consecutive pixels of one channel."""
        start = self.start + channel * self.npix + first
        return lax.dynamic_slice(self.values.ravel(), (start,), (size,)).astype(jnp.float64)


def as_pixels(maps: ArrayLike | Sequence, mask: ArrayLike | None = None) -> Pixels:
    """Check the shapes of `(channel, pixel)` maps and their mask, and hand them to the device."""
    array = as_array(maps, "maps")
    if array.ndim != 2 or not 0 < array.shape[0] <= MAX_CHANNELS:
        raise InputError(
            f"maps must have shape (channel, pixel), with 1 to {MAX_CHANNELS} channels, "
            f"not {array.shape}"
        )
    channels, npix = array.shape
    if npix == 0:
        raise InputError("too few pixels: the maps have none")
    if array.dtype not in (np.float32, np.float64):
        array = array.astype(np.float64)
    values, start = aligned_view(array) if isinstance(array, np.ndarray) else (array, 0)
    return Pixels(placed(values), start, as_mask(mask, npix), channels)


def as_mask(mask: ArrayLike | None, npix: int) -> Shaped[Array, "pixel"]:
    """A mask for maps of `npix` pixels, on the device; by default, all true."""
    array = np.ones(npix, bool) if mask is None else as_array(mask, "mask", hidden=0)
    if array.shape != (npix,):
        raise InputError(f"the mask has shape {array.shape}, but the maps have {npix} pixels")
    return placed(array)


def unseen(rows: Block | list[Float[Array, "block"]]) -> Bool[Array, "block"]:
    """Pixels that are UNSEEN in any channel."""
    missing = rows[0] < UNSEEN_BELOW
    for row in rows[1:]:
        missing |= row < UNSEEN_BELOW
    return missing


def pixel_weights(rows: Block | list[Array], mask: Shaped[Array, "block"]) -> BlockWeights:
    """The mask, and zero where it or any channel is UNSEEN."""
    return jnp.where(unseen(rows) | (mask < 0), 0.0, mask).astype(jnp.float64)


def used(block: Block, mask: Shaped[Array, "block"], origin: Array) -> tuple[Block, BlockWeights]:
    """A block less `origin`, and its pixel weights. Both are zero where a pixel is not used."""
    weight = lax.optimization_barrier(pixel_weights(block, mask))
    return jnp.where(weight[None] > 0, block - origin[:, None], 0.0), weight


def products(left: Float[Array, "m block"], right: Float[Array, "n block"]) -> Float[Array, "m n"]:
    """left @ rightᵀ. XLA's CPU kernel pads to eight columns, so a few spare ones go one by one."""
    whole = len(right) // 8 * 8
    if len(right) - whole > 3:
        return left @ right.T
    return jnp.column_stack([left @ right[:whole].T, *(left @ row for row in right[whole:])])


def sum_over_blocks(
    term: Callable[[Block, BlockWeights], Any], pixels: Pixels, origin: Float[Array, "channel"]
) -> Any:
    """Add up `term(*used(block))`, which must vanish with the weights, over all blocks.

    XLA's product of two whole maps is six times slower than the same product in blocks.
    """
    steps = -(-pixels.npix // block_size())
    size = -(-pixels.npix // steps)
    shapes = jax.eval_shape(term, jnp.zeros((pixels.channels, size)), jnp.zeros(size))
    whole = pixels.mask[: (steps - 1) * size].reshape(-1, size)
    needed = jnp.append(whole.any(axis=1), True)

    def step(index: Array, total: Any) -> Any:
        # The last block steps back to end on the last pixel, and drops those already counted.
        first = jnp.minimum(index * size, pixels.npix - size)
        fresh = first + jnp.arange(size) >= index * size
        mask = lax.dynamic_slice(pixels.mask, (first,), (size,))
        mask = jnp.where(fresh, mask, jnp.zeros_like(mask))

        def add(total: Any) -> Any:
            block = jax.vmap(lambda c: pixels.row(c, first, size))(np.arange(pixels.channels))
            return jax.tree.map(jnp.add, total, term(*used(block, mask, origin)))

        return lax.cond(needed[index], add, lambda total: total, total)

    return lax.fori_loop(0, steps, step, jax.tree.map(jnp.zeros_like, shapes))


@jax.jit
def combine(
    weights: Float[Array, "*output channel"], pixels: Pixels
) -> Float[Array, "*output pixel"]:
    """Σ_i w_i x_i(p) on every pixel, masked or not. UNSEEN in any channel gives UNSEEN."""
    rows = [pixels.row(channel, 0, pixels.npix) for channel in range(pixels.channels)]
    wide = (*weights.shape[:-1], pixels.npix)
    total = sum(weights[..., i, None] * jnp.broadcast_to(row, wide) for i, row in enumerate(rows))
    return jnp.where(jnp.broadcast_to(unseen(rows), wide), UNSEEN, total)
