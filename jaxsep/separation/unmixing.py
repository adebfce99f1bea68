"""FastICA's unmixing matrix: its starts and restarts, and its implicit derivative."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxsep.separation.contrasts import LARGEST_TENSOR, pixel_update, updates_by_rank
from jaxsep.separation.fixed_point import SCHEMES, orthonormal
from jaxsep.separation.identify import Choice, choose_cmb
from jaxsep.separation.moments import Moments
from jaxsep.separation.pixels import Pixels
from jaxsep.separation.status import Status, first_failure, is_traced, nan_if_failed, unless
from jaxsep.separation.whitening import Whitening, noise_shape, whiten

_SIZES = 6, 8, LARGEST_TENSOR
"""The passes over pixels are compiled for these numbers of directions, and for all of them."""


class Options(NamedTuple):
    """The settings of `fastica`."""

    contrast: str = "cube"
    scheme: str = "symmetric"
    rank: int | None = None
    tol: float = 1e-7
    max_iter: int = 200
    starts: int = 12


class Unmixing(NamedTuple):
    """A fit's matrices, which are zero for sources beyond its rank."""

    unmixing: Float[Array, "source channel"]
    mixing: Float[Array, "channel source"]
    signal_cov: Float[Array, "channel channel"]
    rank: Int[Array, ""]
    iterations: Int[Array, ""]
    restarts: Int[Array, ""]
    status: Int[Array, ""]


def unmix(
    pixels: Pixels,
    moments: Moments,
    noise_cov: Float[Array, "channel channel"],
    response: Float[Array, "channel"],
    options: Options,
    seed: int | Array = 0,
) -> Unmixing:
    """Run FastICA until a start converges and isolates the CMB, or the starts run out.

    One program serves every rank, and the host does not wait for it.
    """
    traced = is_traced((pixels, moments, noise_cov))
    return unmix_and_choose(pixels, moments, noise_cov, response, seed, options, traced)[0]


def cmb_weights(
    fit: Unmixing,
    response: Float[Array, "channel"],
    gains: Float[Array, "channel"],
    choice: Choice | None = None,
) -> tuple[Float[Array, "channel"], Int[Array, ""]]:
    """Weights of unit response for the fitted maps times `gains`, and their status.

    If the noise estimate scales with the gains, a new fit would give W G⁻¹, so none is needed.
    """
    choice = choice or choose_cmb(fit.unmixing, fit.signal_cov, response, gains)
    status = first_failure(fit.status, unless(choice.isolated, Status.NOT_ISOLATED))
    weights = fit.unmixing[choice.source] / gains
    return nan_if_failed(weights / (weights @ response), status), status


@partial(jax.jit, static_argnums=(5, 6))
def unmix_and_choose(
    pixels: Pixels,
    moments: Moments,
    noise_cov: Float[Array, "channel channel"],
    response: Float[Array, "channel"],
    seed: int | Array,
    options: Options,
    traced: bool,
) -> tuple[Unmixing, Choice]:
    """`unmix`, and the CMB's source at unit gains.

    Only a caller whose input is `traced` can differentiate. Its passes over pixels have one size,
    since `vmap` would run every one of several.
    """
    sizes: tuple[int, ...] = (options.rank or pixels.channels,)
    if options.rank is None and not traced:
        sizes = (*(size for size in _SIZES if size < pixels.channels - 1), *sizes)
    whitening, size = whiten(moments.cov, noise_cov, options.rank), sizes[-1]
    sound = first_failure(
        moments.status,
        whitening.status,
        unless(jnp.isfinite(response).all() & response.all(), Status.BAD_RESPONSE),
    )
    found = _search(
        *lax.stop_gradient((pixels, moments, response)), whitening, sound, seed, options, sizes
    )
    rotation = jnp.eye(pixels.channels).at[:size, :size].set(found.rotation)
    rows = rotation @ whitening.basis
    if traced:
        rows = _implicit(rows, found.rank, pixels, moments, noise_cov, options)
    unmixing = jnp.where((jnp.arange(pixels.channels) < found.rank)[:, None], rows, 0)
    fit = Unmixing(
        unmixing,
        (moments.cov - noise_cov) @ unmixing.T,
        whitening.signal_cov,
        found.rank,
        found.iterations,
        found.index,
        first_failure(sound, found.status),
    )
    return fit, found.choice


class _Attempt(NamedTuple):
    index: Int[Array, ""]  # type: ignore[assignment]
    rank: Int[Array, ""]
    rotation: Float[Array, "size size"]
    iterations: Int[Array, ""]
    status: Int[Array, ""]
    choice: Choice


def _search(
    pixels: Pixels,
    moments: Moments,
    response: Float[Array, "channel"],
    whitening: Whitening,
    sound: Int[Array, ""],
    seed: int | Array,
    options: Options,
    sizes: tuple[int, ...],
) -> _Attempt:
    size, channels = sizes[-1], pixels.channels
    basis = whitening.basis[:size]
    stages = updates_by_rank(options.contrast, pixels, moments, basis, whitening.rank, sizes)

    def attempt(last: _Attempt) -> _Attempt:
        index = last.index + 1
        rank = whitening.rank
        if options.rank is None:
            # What spoils a fit is weak, nearly Gaussian directions, so restarts shed them in turn.
            rank -= (rank - 1) * index // options.starts
        random = jax.random.normal(jax.random.fold_in(jax.random.key(seed), index), (channels,) * 2)
        start = orthonormal(jnp.where(index > 0, random[:size, :size], jnp.eye(size)), rank)
        for update, needed in stages:
            allowed = needed * options.max_iter
            run = SCHEMES[options.scheme](update, start, rank, options.tol, allowed)
            start = jnp.where(jnp.isfinite(run.rotation).all(), run.rotation, start)
        unmixing = run.rotation @ basis * (jnp.arange(size) < rank)[:, None]
        choice = choose_cmb(unmixing, whitening.signal_cov, response, jnp.ones(channels))
        status = first_failure(
            unless(run.converged, Status.NOT_CONVERGED),
            unless(choice.isolated, Status.NOT_ISOLATED),
        )
        return _Attempt(index, rank, run.rotation, run.count, status, choice)

    def again(last: _Attempt) -> Array:
        return (sound == Status.OK) & (last.status != Status.OK) & (last.index + 1 < options.starts)

    none = (
        jnp.int32(-1),
        whitening.rank,
        jnp.eye(size),
        jnp.int32(0),
        jnp.int32(Status.NOT_CONVERGED),
        Choice(jnp.int64(0), jnp.float64(np.nan), jnp.array(False)),
    )
    return lax.while_loop(again, attempt, _Attempt(*none))


def _implicit(
    rows: Float[Array, "channel channel"],
    rank: Int[Array, ""],
    pixels: Pixels,
    moments: Moments,
    noise_cov: Float[Array, "channel channel"],
    options: Options,
) -> Float[Array, "channel channel"]:
    """`rows` unchanged, but with the derivatives that the equations of the fixed point give them.

    The first `rank` rows unmix, and the rest span the dropped directions. Writing the rows as
    (I + E) `rows` leaves n² equations for E, none of which needs an eigenvector.
    """
    identity, kept = jnp.eye(len(rows)), jnp.arange(len(rows)) < rank
    upper = np.triu(np.ones(identity.shape, bool), 1)

    def equations(change: Array) -> Array:
        moved = rows + change @ rows
        total, noise, shape = (
            moved @ matrix @ moved.T
            for matrix in (moments.cov, noise_cov, noise_shape(moments.cov, noise_cov))
        )
        pull = pixel_update(options.contrast, pixels, moments, moved)(identity)
        if options.scheme == "symmetric":
            pull *= jnp.sign(jnp.diag(pull))[:, None]
            pull -= pull.T
        among_kept = jnp.where(upper, pull, total - noise - identity)
        across = jnp.where(upper, total, shape)
        among_dropped = jnp.outer(~kept, ~kept)
        return jnp.where(
            jnp.outer(kept, kept), among_kept, jnp.where(among_dropped, change, across)
        )

    def solve_linear(linear: Callable[[Array], Array], value: Array) -> Array:
        matrix = jax.jacfwd(linear)(value).reshape(value.size, value.size)
        return jnp.linalg.solve(matrix, value.ravel()).reshape(value.shape)

    change = lax.custom_root(equations, 0 * identity, lambda _, zero: zero, solve_linear)
    return rows + change @ rows
