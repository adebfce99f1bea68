"""Skies without maps: each ℓ's covariance, drawn from its non-central Wishart law.

On the full sky, with uniform noise and fixed foregrounds, the 2ℓ + 1 real modes of the fields
z = (x, s) are the columns of F + L G, for fixed F and unit normals G. Turning the modes so that F
fills only the first k ≤ n columns, as T, leaves G as it was. So

    Σ_m z zᵀ = (T + L G₁)(T + L G₁)ᵀ + L B Bᵀ Lᵀ,

where B is Bartlett's triangle for the other 2ℓ + 1 − k modes. That is about 2n² random numbers for
each ℓ, and no transform. What lies beyond ℓmax enters with its expected moments.
"""

from collections.abc import Generator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxsep.calibration.scale_cells import edges_of, in_bins, with_the_rest
from jaxsep.calibration.summary import Summary
from jaxsep.devices import Share, device_memory, on_cpu, over_skies
from jaxsep.separation.tapering import tapered_alm
from jaxsep.sky.simulator import Simulator
from jaxsep.study.plan import Plan
from jaxsep.trees import pick

_STREAM = 2**32 - 1
"""Folded into the seed, to keep the skies apart from the gain draws."""


class Model(NamedTuple):
    """What every sky shares. Amplitudes are those of a_ℓm/√4π, from ℓ = 0."""

    foregrounds: Float[Array, "field column ell"]
    """T."""
    cmb: Float[Array, "ell"]
    noise: Float[Array, "channel ell"]
    beyond: Float[Array, "field field"]
    """The expected covariance of what is past ℓmax."""
    mean: Float[Array, "field"]
    noise_cov: Float[Array, "channel channel"]


def drawn_summaries(plan: Plan, share: Share, rounds: Sequence[range]) -> Generator[Summary]:
    """For each round, a padded batch of summaries that is left on the devices.

    They have the law of the simulator's skies, but are not those very skies.
    """
    assert plan.scales.lmax is not None
    edges = tuple(edges_of(plan.scales, plan.scales.lmax, plan.rule, 1.0).tolist())
    model = jax.device_put(spectral_model(plan.simulator(), plan.scales.lmax))
    for batch in rounds:
        yield draw(share.mesh, edges, model, plan.rule.null, plan.seed, share.pad(np.array(batch)))


def spectral_model(simulator: Simulator, lmax: int) -> Model:
    """Transform the foregrounds, once."""
    maps, ell = simulator.foregrounds, np.arange(lmax + 1)
    n, mean = len(maps), maps.mean(axis=1)
    alm, fixed = tapered_alm(maps, mean, None, lmax), np.zeros((n + 1, n, lmax + 1))
    for degree in ell[1:]:
        m = ell[1 : degree + 1]
        others = np.sqrt(2) * alm.take(m * (2 * lmax + 1 - m) // 2 + degree, axis=1).view(float)
        triangle = np.transpose(np.linalg.qr(np.column_stack([alm[:, degree].real, others]).T, "r"))
        fixed[:n, : triangle.shape[1], degree] = triangle / np.sqrt(4 * np.pi)

    def up_to_lmax(spectrum: np.ndarray, floor: float = 0) -> np.ndarray:
        return (np.pad(spectrum, (0, lmax + 1))[: lmax + 1] + floor) * (ell > 0) / (4 * np.pi)

    cmb, noises = up_to_lmax(simulator.cmb_power), simulator.noise
    area = 4 * np.pi / maps.shape[1]
    noise = np.array([up_to_lmax(each.spectrum, each.white**2 * area) for each in noises])

    beyond = simulator.cmb_rms**2 - cmb @ (2 * ell + 1) - np.einsum("ikl,jkl->ij", fixed, fixed)
    beyond[:n, :n] += maps @ maps.T / maps.shape[1] - np.outer(mean, mean)
    beyond[:n, :n] += simulator.noise_cov - np.diag(noise @ (2 * ell + 1))
    parts = fixed, np.sqrt(cmb), np.sqrt(noise), beyond, np.append(mean, 0), simulator.noise_cov
    return Model(*parts)  # type: ignore[arg-type]


@partial(jax.jit, static_argnums=(0, 1))
def draw(
    mesh: Mesh,
    edges: tuple[int, ...],
    model: Model,
    null: Float[Array, "law channel"],
    seed: int,
    indices: Int[Array, "sky"],
) -> Summary:
    """The summaries of these skies."""
    one = partial(_draw_one, edges, model, null, seed)
    # Each sky's random numbers and their products take about ten times the model's size.
    at_once = 1 if on_cpu() else device_memory() // (80 * model.foregrounds.nbytes)
    return pick(over_skies(one, indices, mesh, at_once), 0)


def _draw_one(
    edges: tuple[int, ...], model: Model, null: Float[Array, "law channel"], seed: int, index: Array
) -> Summary:
    key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), _STREAM)
    n, by_ell = len(model.noise), products_by_ell(model, jax.random.fold_in(key, index))
    cell = np.digitize(np.arange(len(by_ell)), edges)
    sums = jax.ops.segment_sum(by_ell, cell, len(edges), indices_are_sorted=True)
    cov, mean = sums.sum(axis=0) + model.beyond, jnp.append(model.mean, 1)
    whole = jnp.pad(cov, (0, 1)) + jnp.outer(mean, mean)
    cells = with_the_rest(
        in_bins(sums[1:], sums[0], np.array(edges), n, 1.0), whole, cov[:n, :n], null
    )
    products, nulled = whole[None, None, :, None], null if len(null) else None
    return Summary(cov[None, :n, :n], products, model.noise_cov, null=nulled, harmonic=cells)


def products_by_ell(model: Model, key: Array) -> Float[Array, "ell field field"]:
    """Σ_m z zᵀ/4π at each ℓ."""
    fields, n, count = model.foregrounds.shape
    modes, place = 2 * np.arange(count)[None] + 1, np.arange(fields)
    first = np.minimum(modes, n)
    freedom = modes - first - place[:, None]
    normals, squares = jax.random.split(key)
    unit = jax.random.normal(normals, (fields, n + fields, count), jnp.float32).astype(float)
    diagonal = jnp.sqrt(_chi_square(squares, np.maximum(freedom, 1)))
    row, column = place[:, None, None], place[None, :, None]
    bartlett = jnp.where(row == column, diagonal[None], unit[:, n:] * (row > column))
    unit = jnp.hstack([unit[:, :n] * (column[:, :n] < first[None]), bartlett * (freedom > 0)[None]])
    z = jnp.pad(model.noise, ((0, 1), (0, 0)))[:, None] * unit + (model.cmb[None] * unit[n])[None]
    z = z.at[:, :n].add(model.foregrounds)
    return jnp.einsum("ikl,jkl->lij", z, z)


def _chi_square(key: Array, freedom: Int[np.ndarray, "*shape"]) -> Float[Array, "*shape"]:
    """Marsaglia and Tsang's rejection, on the whole array at once. `jax.random` goes one by one.

    It needs a shape of at least 1, so this draws two more degrees of freedom and takes them off.
    """
    d = freedom / 2 + 2 / 3

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, first, second = jax.random.split(state[0], 3)
        x, u = jax.random.normal(first, d.shape), jax.random.uniform(second, d.shape)
        v = (1 + x / np.sqrt(9 * d)) ** 3
        good = jnp.log(u) < x**2 / 2 + d * (1 - v + jnp.log(v))
        return key, jnp.where(good & jnp.isnan(state[1]), 2 * d * v, state[1])

    key, last = jax.random.split(key)
    start = key, jnp.full(d.shape, jnp.nan)
    _, wider = lax.while_loop(lambda state: jnp.isnan(state[1]).any(), attempt, start)
    return wider * jax.random.uniform(last, d.shape) ** (2 / freedom)
