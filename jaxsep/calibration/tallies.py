"""The scores of many gain draws, made and reduced on the devices in chunks.

Memory does not grow with the number of draws, and the host only receives the totals.
"""

from functools import cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxsep.calibration.draws import BLOCK, score_gains, unit_normals
from jaxsep.calibration.methods import InDomain, Method, Root
from jaxsep.calibration.scores import Scorer, Scores, response
from jaxsep.calibration.summary import Summary
from jaxsep.devices import Share, device_memory, fetch, on_cpu, over_skies, power_of_two, share_out
from jaxsep.trees import pick

Roots = Float[Array, "level channel channel"]

_MEMORY_SHARE = 1 / 8
"""Of an accelerator's memory, for a chunk. The rest is for skies, and for XLA's changes of plan."""

_MOST_BLOCKS = 1024
"""Larger chunks save no launches worth having, and waste more on the last one."""


class Tally(NamedTuple):
    """The scores' mean and variance over the draws whose fit succeeded; zero if none did."""

    good: Int[Array, "*batch"]
    mean: Scores
    variance: Scores


class Chunk(NamedTuple):
    """What one device scores in one step."""

    skies: int
    draws: int


def tally(
    methods: tuple[Method, ...],
    scorer: Scorer,
    summaries: Summary,
    roots: Roots,
    draws: int,
    seed: int,
    indices: range,
    share: Share | None = None,
) -> Tally:
    """Score the same draws for every method and level. The result's axes are (sky, method, level).

    `summaries` has a leading axis over the skies numbered `indices`. By default they go to this
    process's devices. A score that only other methods have is NaN.
    """
    share = share or share_out(jax.local_devices(), len(indices), len(indices))
    summaries, index = share.pad((summaries, np.array(indices)))
    wanted = np.where(np.arange(len(index)) < len(indices), draws, 0)
    work = Chunk(len(index) // share.mesh.shape["sky"], -(-draws // share.mesh.shape["draw"]))
    batch, running = (summaries, index, wanted), []
    for method in methods:
        chunk = _chunk(method, scorer, summaries, roots, work, draws)
        running.append(_tally(method, scorer, chunk, share.mesh, batch, roots, seed))
    each = [
        reduce(_merge, [pick(parts, (i, slice(len(indices)))) for i in range(len(parts.good))])
        for parts in fetch(running, share.mesh)
    ]
    blank = {name: np.full(v.shape, np.nan) for one in each for name, v in one.mean.items()}
    filled = [Tally(good, blank | mean, blank | variance) for good, mean, variance in each]
    return jax.tree.map(lambda *parts: np.stack(parts, axis=1), *filled)


def _chunk(
    method: Method, scorer: Scorer, summaries: Summary, roots: Roots, work: Chunk, draws: int
) -> Chunk:
    """As much of one device's `work` as fits a CPU's cache, or an accelerator's memory."""
    if on_cpu():
        # α alone is so cheap that longer steps pay, if the last one's waste is small beside them.
        cheap = scorer is response and not isinstance(method, InDomain)
        skies, blocks = 1, min(power_of_two(work.draws / (8 * BLOCK)), 4) if cheap else 1
    else:
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), summaries)
        leaves, structure = jax.tree.flatten(shapes)
        size = _step_bytes(method, scorer, structure, tuple(leaves), roots.shape, _first(draws))
        fit = power_of_two(max(_MEMORY_SHARE * device_memory() / size / 2, 1))
        blocks = min(fit, _MOST_BLOCKS)
        skies = min(work.skies, max(fit // power_of_two(work.draws / BLOCK), 1))
    blocks = min(blocks, power_of_two(work.draws / BLOCK))
    return Chunk(skies, _first(draws) * blocks)


def _first(draws: int) -> int:
    """The size of a block, which for few draws need not be scored whole."""
    return min(BLOCK, power_of_two(draws))


@cache
def _step_bytes(
    method: Method, scorer: Scorer, structure: Any, leaves: tuple, roots: tuple, draws: int
) -> int:
    """The memory that one sky's first block takes, by the compiler's own account."""
    step = jax.jit(partial(_step, method, scorer, draws))
    summary = jax.tree.unflatten(structure, leaves)
    compiled = step.lower(summary, jax.ShapeDtypeStruct(roots, float), 0, 0, 0, 0).compile()
    usage: Any = compiled.memory_analysis()
    return usage.temp_size_in_bytes + usage.output_size_in_bytes


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _tally(
    method: Method,
    scorer: Scorer,
    chunk: Chunk,
    mesh: Mesh,
    batch: tuple[Summary, Int[Array, "sky"], Int[Array, "sky"]],
    roots: Roots,
    seed: Array,
) -> Tally:
    # Traced once: the step is most of the compilation.
    step = jax.jit(partial(_step, method, scorer, chunk.draws), inline=True)

    def one_sky(sky: tuple[Summary, Array, Array]) -> Tally:
        summary, index, draws = sky
        start, stride = lax.axis_index("draw") * jnp.int64(chunk.draws), mesh.shape["draw"]
        score = partial(step, summary, roots, seed, index, draws)

        def add(turn: Array, total: Tally) -> Tally:
            return _merge(total, score(start + turn * stride * chunk.draws))

        empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(score, start))
        return lax.fori_loop(0, -((start - draws) // (stride * chunk.draws)), add, empty)

    return over_skies(one_sky, batch, mesh, chunk.skies)


def _step(
    method: Method,
    scorer: Scorer,
    size: int,
    summary: Summary,
    roots: Roots,
    seed: Array,
    index: Array,
    draws: Array,
    first: Array,
) -> Tally:
    """Of the `size` draws from number `first` on, those that are among the sky's `draws`."""
    normals = unit_normals(seed, index, first // BLOCK, size, roots.shape[-1])
    wanted = first + jnp.arange(size) < draws

    def one_level(root: Root) -> Tally:
        return _reduce(score_gains(method, scorer, summary, root @ normals, root), wanted)

    return lax.map(one_level, roots)


def _reduce(scores: Scores, wanted: Array) -> Tally:
    good = wanted & jnp.isfinite(scores["alpha"])
    count = good @ jnp.ones(good.size)
    share = good / jnp.maximum(count, 1)

    def average(values: Array) -> Array:
        return jnp.where(jnp.broadcast_to(good, values.shape), values, 0) @ share

    # About the first draw, so that draws which are all alike have exactly no variance.
    pivot = {name: jnp.nan_to_num(values[..., :1]) for name, values in scores.items()}
    shift = {name: average(values - pivot[name]) for name, values in scores.items()}
    square = {name: average((values - pivot[name]) ** 2) for name, values in scores.items()}
    return Tally(
        count.astype(int),
        {name: pivot[name][..., 0] + shift[name] for name in scores},
        {name: jnp.maximum(square[name] - shift[name] ** 2, 0) for name in scores},
    )


def _merge(old: Tally, new: Tally) -> Tally:
    """Of JAX's arrays or NumPy's."""
    good = old.good + new.good
    mean, variance = {}, {}
    for name, before in old.mean.items():
        share = (new.good / good.clip(1)).reshape(good.shape + (1,) * (before.ndim - good.ndim))
        step = new.mean[name] - before
        mean[name] = before + share * step
        variance[name] = (1 - share) * (old.variance[name] + share * step**2)
        variance[name] += share * new.variance[name]
    return Tally(good, mean, variance)
