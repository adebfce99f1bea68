"""Scores of a method in the harmonic or needlet domain: its pixel scores, added over the cells."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsep.calibration.scale_cells import ScaleCells, thinned
from jaxsep.calibration.scores import Scores
from jaxsep.calibration.summary import Summary
from jaxsep.errors import InputError

_ADDITIVE = (
    "contamination_mean",
    "contamination_square",
    "mean_error",
    "error_square",
    "cmb_error_product",
    "cmb_square",
    "output_square",
)


def cells_of(sky: Summary, domain: str) -> ScaleCells:
    """The summary's cells in that domain."""
    if (cells := getattr(sky, domain)) is None:
        raise InputError(f"these skies have no {domain} cells: that needs their maps again")
    return cells


def over_cells(
    score: Callable[[Summary], Scores], sky: Summary, domain: str, at_once: int
) -> Scores:
    """Score each cell as a sky of its own, a few at a time so that the draws stay in the cache."""
    cells = cells_of(sky, domain)
    count, steps = len(cells.ell), -(-len(cells.cov) // at_once)

    # The last step is filled with copies of the last cell, which have no share and no products.
    order = np.arange(steps * -(-len(cells.cov) // steps)).reshape(steps, -1)
    cov, scale = (jnp.take(part, order, 0, mode="clip") for part in (cells.cov, cells.scale))
    products, share = (jnp.take(part, order, 0, fill_value=0) for part in cells[1:3])

    def parts(cov: Array, products: Array, share: Array) -> tuple[Scores, Scores]:
        products = products.at[-1, -1].set(1)[None, None, :, None]
        found = score(Summary(cov[None], products, sky.noise_cov, null=sky.null))
        whole = {name: found[name] for name in _ADDITIVE if name in found}
        whole["alpha"] = share * found["alpha"]
        return whole, {name: whole[name] for name in ("alpha", "output_square") if name in whole}

    def add(
        totals: tuple[Scores, Scores], some: tuple[Array, ...]
    ) -> tuple[tuple[Scores, Scores], None]:
        whole, in_scale = of_some(*some[:-1])
        whole = jax.tree.map(lambda sums, part: sums + jnp.ones(len(part)) @ part, totals[0], whole)
        by_scale = jax.tree.map(lambda sums, part: sums.at[some[-1]].add(part), totals[1], in_scale)
        return (whole, by_scale), None

    # Traced once: `parts` is most of the compilation.
    of_some = jax.jit(jax.vmap(parts), inline=True)
    whole, in_scale = jax.eval_shape(of_some, cov[0], products[0], share[0])
    zeros = (
        jax.tree.map(lambda part: jnp.zeros(part.shape[1:]), whole),
        jax.tree.map(lambda part: jnp.zeros((count + 1, *part.shape[1:])), in_scale),
    )
    (scores, by_scale), _ = lax.scan(add, zeros, (cov, products, share, scale))

    def per_scale(name: str, total: Array) -> Array:
        return by_scale[name][:count] / jax.ops.segment_sum(total, cells.scale, count)[:, None]

    scores[f"{domain}_alpha"] = per_scale("alpha", cells.share)
    if "error_square" in scores:
        variance = scores["error_square"] - scores["mean_error"] ** 2
        scores["rms_error"] = jnp.sqrt(jnp.maximum(variance, 0))
        scores[f"{domain}_power_bias"] = per_scale("output_square", cells.products[:, -2, -2]) - 1
    return scores


def for_a_search(sky: Summary) -> Summary:
    """A summary that gives nearly the same α, from few cells."""
    harmonic, needlet = (cells and thinned(cells) for cells in (sky.harmonic, sky.needlet))
    return sky._replace(harmonic=harmonic, needlet=needlet)
