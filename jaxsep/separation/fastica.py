"""FastICA with noise-subtracted whitening (Dick, Remazeilles & Delabrouille, §2.2)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from jaxsep.errors import InputError, unknown
from jaxsep.separation.contrasts import CONTRASTS
from jaxsep.separation.fixed_point import SCHEMES
from jaxsep.separation.inputs import as_noise_cov, as_response
from jaxsep.separation.moments import measure
from jaxsep.separation.pixels import Pixels, as_pixels, combine
from jaxsep.separation.status import Status, is_traced, raise_if_bad_input
from jaxsep.separation.unmixing import Options, cmb_weights, unmix_and_choose
from jaxsep.separation.weights import weight_table
from jaxsep.table import Table, Tabular

DEFAULTS = Options()

_FEW_VALUES = 2**22
"""For maps up to this size, making a source per channel is quicker than compiling for the rank."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class FastICAFit(Tabular):
    """What `fastica` found.

    There are `rank` sources. Under `jit` or `vmap` shapes cannot depend on the data, so unless the
    rank was given there is one per channel, and those beyond `rank` are zero.
    """

    weights: Float[Array, "channel"]
    """Of unit response to the CMB. NaN if the fit failed."""
    map: Float[Array, "pixel"]
    """The CMB. NaN if the fit failed."""
    sources: Float[Array, "source pixel"]
    """`unmixing @ maps`, each of unit signal variance under the mask."""
    mixing: Float[Array, "channel source"]
    unmixing: Float[Array, "source channel"]
    cmb_index: Int[Array, ""]
    """The source most like the CMB."""
    purity: Float[Array, ""]
    """The share of the CMB that this source holds. The fit fails below 0.95."""
    rank: Int[Array, ""]
    iterations: Int[Array, ""]
    """Of the last start."""
    restarts: Int[Array, ""]
    status: Int[Array, ""]
    """A `Status`."""

    def tables(self) -> list[Table]:
        """The weights, and how the fit went."""
        caption = "FastICA weights"
        if not is_traced(self.weights) and self.weights.ndim == 1:
            caption += (
                f": rank {self.rank}, {self.iterations} iterations, {self.restarts} restarts, "
                f"purity {self.purity:.4f}"
            )
            if self.status != Status.OK:
                caption += f". {Status(int(self.status)).cause}"
        return [weight_table(caption, self.weights)]


def fastica(
    maps: Float[ArrayLike, "channel pixel"],
    *,
    mask: ArrayLike | None = None,
    noise_cov: Float[ArrayLike, "*channel channel"] | None = None,
    contrast: str = DEFAULTS.contrast,
    scheme: str = DEFAULTS.scheme,
    response: Float[ArrayLike, "channel"] | None = None,
    rank: int | None = None,
    tol: float = DEFAULTS.tol,
    max_iter: int = DEFAULTS.max_iter,
    starts: int = DEFAULTS.starts,
    seed: int | Array = 0,
) -> FastICAFit:
    """Split the maps into independent sources, and scale the CMB's to unit response.

    A start that does not converge or does not isolate the CMB is followed by another. If all fail,
    `status` says so and the weights and map are NaN. Differentiable, implicitly, in the maps and
    `noise_cov`.

    Args:
        maps: As for `ilc`.
        mask: As for `ilc`.
        noise_cov: The pixel noise covariance R_n, or its diagonal, in the maps' unit squared.
        contrast: g(y): "cube" (y³), "gauss" (y·exp(−y²)) or "tanh".
        scheme: "symmetric" or "deflation".
        response: The CMB's amplitude in each channel; all ones by default.
        rank: The number of sources. By default, the directions where signal is at least a third
            of the variance, less the weakest of them as restarts go on.
        tol: The iteration ends when no source turns by more than 1 − |cos θ| = `tol`.
        max_iter: Iterations allowed to each start.
        starts: The most starts to try. The first is the identity, and the others are random.
        seed: Of the random starts.

    Raises:
        InputError: For input that cannot be fitted; under `jit` or `vmap`, a `status` instead.
    """
    pixels = as_pixels(maps, mask)
    noise, wanted = as_noise_cov(noise_cov, pixels.channels), as_response(response, pixels.channels)
    options = checked(Options(contrast, scheme, rank, tol, max_iter, starts), pixels.channels)
    fit, cov = _fastica(pixels, noise, wanted, seed, options, is_traced((pixels, noise)))
    raise_if_bad_input(fit.status, cov)
    count = rank or (pixels.channels if is_traced(fit.rank) else int(fit.rank))
    unmixing = _cut(fit.unmixing, np.s_[:count])
    if pixels.channels * pixels.npix <= _FEW_VALUES:
        sources = _cut(combine(fit.unmixing, pixels), np.s_[:count])
    else:
        sources = jax.block_until_ready(combine(unmixing, pixels))
    mixing = _cut(fit.mixing, np.s_[:, :count])
    return replace(fit, sources=sources, mixing=mixing, unmixing=unmixing)


def checked(options: Options, channels: int) -> Options:
    """`options`, if they make sense for this many channels."""
    for name, known in ("contrast", CONTRASTS), ("scheme", SCHEMES):
        if (value := getattr(options, name)) not in known:
            raise unknown(name, value, known)
    if options.rank is not None and not 1 <= options.rank <= channels:
        raise InputError(f"rank must be from 1 to the {channels} channels, not {options.rank}")
    for name in "tol", "max_iter", "starts":
        if not (value := getattr(options, name)) > 0:
            raise InputError(f"{name} must be positive, not {value}")
    return options


def _cut(array: Array, part: Any) -> Array:
    """`array[part]`, on the host if that saves compiling for its shape."""
    if is_traced(array):
        return array[part]
    kept = np.asarray(array)[part]
    return array if kept.shape == array.shape else jax.device_put(kept)


@partial(jax.jit, static_argnums=(4, 5))
def _fastica(
    pixels: Pixels,
    noise_cov: Float[Array, "channel channel"],
    response: Float[Array, "channel"],
    seed: int | Array,
    options: Options,
    traced: bool,
) -> tuple[FastICAFit, Float[Array, "channel channel"]]:
    """The fit without its sources, whose number is not known yet, and the maps' covariance."""
    moments = measure(pixels)
    fit, choice = unmix_and_choose(pixels, moments, noise_cov, response, seed, options, traced)
    weights, status = cmb_weights(fit, response, jnp.ones(pixels.channels), choice)
    found = FastICAFit(
        weights,
        combine(weights, pixels),
        jnp.zeros((0, pixels.npix)),
        fit.mixing,
        fit.unmixing,
        choice.source,
        choice.purity,
        fit.rank,
        fit.iterations,
        fit.restarts,
        status,
    )
    return found, moments.cov
