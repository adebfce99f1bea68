"""FastICA's contrasts, and the expectation over pixels that drives its iteration."""

from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int

from jaxsep.separation.linalg import pair_numbers
from jaxsep.separation.moments import Moments, measure
from jaxsep.separation.pixels import Block, BlockWeights, Pixels, products, sum_over_blocks

Update = Callable[[Float[Array, "source rank"]], Float[Array, "source rank"]]
"""W ↦ E[g(y) zᵀ] − E[g′(y)] W E[z zᵀ], for y = W z.

The whitened data z have covariance I + Σ_n. With that in the last term, Gaussian noise cancels.
"""

LARGEST_TENSOR = 12
"""Above this rank the fourth moments cost more than the passes over pixels that they save."""

WARM_UP_FROM, _STRIDE = 2**19, 11
"""Above this many pixels, each start first converges on every eleventh of them."""


def _cube(y: Array) -> tuple[Array, Array]:
    return y**3, 3 * y**2


def _gauss(y: Array) -> tuple[Array, Array]:
    bell = jnp.exp(-(y**2))
    return y * bell, (1 - 2 * y**2) * bell


def _tanh(y: Array) -> tuple[Array, Array]:
    value = jnp.tanh(y)
    return value, 1 - value**2


CONTRASTS = {"cube": _cube, "gauss": _gauss, "tanh": _tanh}
"""Each gives g(y) and g′(y). Gauss is y·exp(−y²) as in the BEAST paper; scikit-learn has y²/2."""


def updates_by_rank(
    contrast: str,
    pixels: Pixels,
    moments: Moments,
    basis: Float[Array, "size channel"],
    rank: Int[Array, ""],
    sizes: tuple[int, ...],
) -> list[tuple[Update, ArrayLike]]:
    """The updates to converge with in turn, and whether each is needed at this rank.

    The rank depends on the data, and the cost of a pass over the pixels on the rank. So a pass is
    compiled for each of a few `sizes`, and the smallest that holds `rank` directions is run.
    """
    tensors = [size for size in sizes if contrast == "cube" and size <= LARGEST_TENSOR]
    others = sizes[len(tensors) :]

    def place(among: Sequence[int]) -> Int[Array, ""]:
        return jnp.sum(rank > np.array(among[:-1], int))

    def passes(pixels: Pixels, moments: Moments) -> dict[int, Update]:
        return {size: pixel_update(contrast, pixels, moments, basis[:size]) for size in others}

    def switched(updates: dict[int, Update]) -> Update:
        branches = [partial(_on_leading, *pair) for pair in updates.items()]
        return partial(lax.switch, place(list(updates)), branches)

    updates = {
        size: cube_update(pixels, moments, basis[:size], len(sizes) == 1 or place(sizes) == index)
        for index, size in enumerate(tensors)
    }
    stages: list[tuple[Update, ArrayLike]] = [(switched(updates | passes(pixels, moments)), True)]
    if others and pixels.npix > WARM_UP_FROM:
        few = pixels.every(_STRIDE)
        stages.insert(0, (switched(passes(few, measure(few))), rank > max(tensors, default=0)))
    return stages


def _on_leading(size: int, update: Update, rotation: Array) -> Array:
    moved = update(rotation[:size, :size])
    return jnp.zeros_like(rotation).at[: len(moved), :size].set(moved)


def pixel_update(
    contrast: str, pixels: Pixels, moments: Moments, basis: Float[Array, "rank channel"]
) -> Update:
    """The update for z = basis (x − mean), with a pass over the pixels for each call."""

    def update(rotation: Float[Array, "source rank"]) -> Float[Array, "source rank"]:
        unmixing = rotation @ basis

        def term(block: Block, weight: BlockWeights) -> tuple[Array, Array]:
            value, slope = CONTRASTS[contrast](unmixing @ block)
            return products(value * weight[None], block), slope @ weight

        pull, slope = sum_over_blocks(term, pixels, moments.mean)
        return (pull - slope[:, None] * (unmixing @ moments.cov)) @ basis.T / moments.weight

    return update


def cube_update(
    pixels: Pixels, moments: Moments, basis: Float[Array, "rank channel"], needed: ArrayLike = True
) -> Update:
    """The update for the cube contrast: one pass for the fourth moments, then no more pixels.

    The pass is skipped unless the update is `needed`.
    """
    # With indices sorted, i ≤ j ≤ k ≤ l, either j is in the lower half or k is in the upper. So
    # half of the products of pairs are enough.
    rank, half = len(basis), len(basis) // 2
    left, right = np.triu_indices(rank)
    low, high = right < half, left >= half

    def term(block: Block, weight: BlockWeights) -> Float[Array, "pair pair"]:
        white = basis @ block * jnp.sqrt(jnp.sqrt(weight))[None]
        pairs = white[left] * white[right]
        lows, highs = (white[left[some]] * white[right[some]] for some in (low, high))
        return pairs @ jnp.concatenate([lows, highs]).T

    column = np.where(low, np.cumsum(low), low.sum() + np.cumsum(high)) - 1
    pair = pair_numbers(rank)
    i, j, k, m = np.sort(np.indices((rank,) * 4), axis=0)
    first, last = pair[i, j], pair[k, m]
    place = np.where(j < half, [last, column[first]], [first, column[last]])
    sums = lax.cond(
        needed,
        lambda: sum_over_blocks(term, pixels, moments.mean),
        lambda: jnp.zeros((left.size, low.sum() + high.sum())),
    )
    fourth = sums[*place] / moments.weight
    second = basis @ moments.cov @ basis.T

    def update(w: Float[Array, "source rank"]) -> Float[Array, "source rank"]:
        spread = w @ second
        variance = jnp.sum(spread * w, axis=1, keepdims=True)
        return jnp.einsum("ijkl,si,sj,sk->sl", fourth, w, w, w) - 3 * variance * spread

    return update
