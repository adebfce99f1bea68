"""Weights for many covariances at once: one for each ℓ bin, or each tile of a needlet band."""

from contextlib import suppress
from numbers import Real

import jax
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Complex, Float, Int

from jaxsep.errors import InputError
from jaxsep.separation.inputs import MAX_CHANNELS
from jaxsep.separation.linalg import SMALLEST_EIGENVALUE, host_inverse_root
from jaxsep.separation.rule import Rule, solve
from jaxsep.separation.status import Status, raise_if_bad_input
from jaxsep.sphere.harmonics import lmax_of
from jaxsep.sphere.transforms import modes

Alm = Complex[np.ndarray, "channel mode"]

TOLERANCE = 0.002
"""The share of the signal that a bin or a neighbourhood may lose to chance correlations."""

LARGEST_TOLERANCE = 0.1

RIDGE = 2e-12
"""Added to the correlations' diagonal: past a map's band limit, a covariance is only rounding."""

_CHUNK = 256
"""Covariances per call. With one shape for every band, the solver is compiled once."""


def as_alm(alm: ArrayLike, channels: int | None = None, lmax: int | None = None) -> Alm:
    """The channels' coefficients in healpy's order; of this shape, if one is given."""
    array = np.asarray(alm, np.complex128)
    sound = array.ndim == 2 and 0 < len(array) <= MAX_CHANNELS and array.shape[1] >= modes(2)
    if not (sound and modes(lmax_of(array.shape[1])) == array.shape[1]):
        raise InputError(
            "alm must have shape (channel, (ℓmax + 1)(ℓmax + 2)/2), with ℓmax ≥ 2 and 1 to "
            f"{MAX_CHANNELS} channels, not {array.shape}"
        )
    if lmax is not None and array.shape != (channels, modes(lmax)):
        raise InputError(
            f"the weights are for {channels} channels up to ℓ = {lmax}, "
            f"not {len(array)} up to {lmax_of(array.shape[1])}"
        )
    return array


def modes_needed(rule: Rule, tolerance: float) -> float:
    """How many modes keep the bias to `tolerance`: each free weight cancels one of them."""
    if not (isinstance(tolerance, Real) and 0 < tolerance <= LARGEST_TOLERANCE):
        raise InputError(
            f"the bias tolerance is a fraction from 0 to {LARGEST_TOLERANCE:g}, not {tolerance!r}"
        )
    return max(rule.response.size - 1 - len(rule.null), 1) / tolerance


def alive_at(
    reach: Int[ArrayLike, "channel"] | None, ell: int, rule: Rule
) -> Bool[np.ndarray, "channel"]:
    """The channels whose beam reaches `ell`, if they are enough for the rule."""
    channels = rule.response.size
    if reach is not None and np.shape(reach) != (channels,):
        raise InputError(f"reach has shape {np.shape(reach)}, but there are {channels} channels")
    alive = np.ones(channels, bool) if reach is None else np.asarray(reach) >= ell
    if alive.sum() <= len(rule.null):
        raise InputError(
            f"the beams of only {alive.sum()} channels reach ℓ = {ell}, and the constraints need "
            f"{len(rule.null) + 1}; widen the output's beam, or lower ℓmax"
        )
    return alive


def ridged(cov: Float[np.ndarray, "*cell n n"]) -> Float[np.ndarray, "*cell n n"]:
    """The covariances with `RIDGE`."""
    return cov * np.broadcast_to(1 + RIDGE * np.eye(cov.shape[-1]), cov.shape)


def local_weights(
    cov: Float[np.ndarray, "*cell channel channel"],
    alive: Bool[np.ndarray, "*#cell channel"],
    rule: Rule,
) -> Float[np.ndarray, "*cell channel"]:
    """Each cell's weights, which are zero for the channels that are not `alive` there."""
    channels = cov.shape[-1]
    alive = np.broadcast_to(alive, cov.shape[:-1]).reshape(-1, channels)
    flat = cov.reshape(-1, channels, channels)
    flat = np.where(alive[:, None] & alive[:, :, None], flat, np.eye(channels))
    if rule.root is None and not len(rule.null):
        with suppress(np.linalg.LinAlgError):
            return _unconstrained(flat, np.asarray(rule.response) * alive).reshape(cov.shape[:-1])
    chunks = np.minimum(np.arange(-(-len(flat) // _CHUNK) * _CHUNK), len(flat) - 1)
    solved = [_solve(flat[some], alive[some], rule) for some in chunks.reshape(-1, _CHUNK)]
    weights, status = (np.concatenate(part)[: len(flat)] for part in zip(*solved, strict=True))
    first = np.argmax(status != Status.OK)
    raise_if_bad_input(status[first], flat[first])
    return weights.reshape(cov.shape[:-1])


def _unconstrained(
    cov: Float[np.ndarray, "cell channel channel"], response: Float[np.ndarray, "cell channel"]
) -> Float[np.ndarray, "cell channel"]:
    """R⁻¹a / aᵀR⁻¹a by LAPACK, since compiling `_solve` takes longer than most whole separations.

    Anything doubtful raises `LinAlgError`, and is left to `_solve`, which names the cause.
    """
    with np.errstate(all="ignore"):
        root = host_inverse_root(cov)
        white = root @ response[..., None]
        weights = (white.mT @ root)[:, 0] / np.sum(white**2, axis=1)
        regular = np.einsum("cij,cjj->c", root**2, cov) < 1 / SMALLEST_EIGENVALUE
    if not (regular.all() and np.isfinite(weights).all()):
        raise np.linalg.LinAlgError
    return weights


@jax.jit
def _solve(cov: Array, alive: Array, rule: Rule) -> tuple[Array, Array]:
    def one(cov: Array, alive: Array) -> tuple[Array, Array]:
        return solve(
            cov, rule._replace(response=rule.response * alive, null=rule.null * alive[None])
        )

    return jax.vmap(one)(cov, alive)
