"""Checks on separated maps: the noise that they carry, and their rank correlation."""

from __future__ import annotations

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.errors import InputError
from jaxsep.separation.inputs import as_array, as_channels, as_noise_cov
from jaxsep.separation.pixels import as_pixels, combine
from jaxsep.sphere.healpix import UNSEEN_BELOW


def source_noise(
    unmixing: Float[ArrayLike, "*source channel"], noise: Float[ArrayLike, "channel pixel"]
) -> Float[ArrayLike, "*source pixel"]:
    """W n: what the channels' noise maps, or their half-differences, put in each source."""
    pixels = as_pixels(noise)
    weights = as_channels(unmixing, pixels.channels, "unmixing")
    return jax.block_until_ready(combine(weights, pixels))  # The maps are read in place.


def source_noise_cov(
    unmixing: Float[ArrayLike, "source channel"], noise_cov: Float[ArrayLike, "*channel channel"]
) -> Float[ArrayLike, "source source"]:
    """W R_n Wᵀ, from the channels' noise covariance or its diagonal."""
    matrix = as_array(unmixing, "unmixing")
    return matrix @ as_noise_cov(noise_cov, matrix.shape[-1]) @ matrix.T


def spearman(
    first: Float[ArrayLike, "*a pixel"],
    second: Float[ArrayLike, "*b pixel"],
    *,
    mask: ArrayLike | None = None,
) -> Float[np.ndarray, "..."]:
    """Spearman's r_s of each map in `first` with each in `second`; NaN for a constant map.

    It uses the pixels where `mask` is not zero and every map has data. Ties share their mean rank.
    """
    left, right = (np.asarray(as_array(maps, "the maps")) for maps in (first, second))
    used = np.ones(left.shape[-1:], bool) if mask is None else as_array(mask, "mask", hidden=0) > 0
    if not left.shape[-1:] == right.shape[-1:] == used.shape != ():
        raise InputError(f"the shapes {left.shape}, {right.shape} and {used.shape} do not match")
    stacks = [maps.reshape(-1, used.size) for maps in (left, right)]
    used = np.asarray(used) & np.all([(s > UNSEEN_BELOW).all(axis=0) for s in stacks], axis=0)
    if used.sum() < 2:
        raise InputError("too few pixels: a correlation needs two with data in every map")
    a, b = (np.array([_unit_ranks(sky[used]) for sky in stack]) for stack in stacks)
    return (a @ b.T).reshape(left.shape[:-1] + right.shape[:-1])[()]


def _unit_ranks(values: Float[np.ndarray, "pixel"]) -> Float[np.ndarray, "pixel"]:
    """Ranks of zero mean and unit norm. SciPy's stable sort takes several times as long."""
    order = np.argsort(values)
    ordered = values[order]
    steps = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1], True])
    ranks = np.empty(values.size)
    ranks[order] = np.repeat(steps[:-1] + steps[1:] - values.size, np.diff(steps))
    return ranks / (np.sqrt(np.sum(ranks**2)) or np.nan)
