"""The cost of spectral matching (see `smica`), and its Gauss-Newton expansion.

Each cell is turned to axes in which its data are the identity and A fills the first `rank`. A free
P then fits that inner block exactly, which amounts to giving it no weight. Every other parameter
moves the model along some l rᵀ + r lᵀ, so the normal equations need only the vectors' dot products.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Square = Float[np.ndarray, "channel channel"]

NOISE_PRIOR = (0.5, 3.0)
"""The mean and the width of a prior on N_i (R̂⁻¹)_ii, which can only lie between 0 and 1. It is
wide since it is applied in every cell, and matters only where noise and foreground look alike."""

WEIGHT_PRIOR = 3.0
"""The expected size of the weights that keep the CMB and null A. Without this, a spare column of A
can turn towards the CMB's and hide any gain error."""


class Problem(NamedTuple):
    """The cells, with each channel in units of its noise."""

    cov: Float[np.ndarray, "cell channel channel"]
    root: Float[np.ndarray, "cell channel channel"]
    modes: Float[np.ndarray, "cell"]
    lever: Float[np.ndarray, "cell"]
    """x_q, by which the drift is multiplied."""
    leak: Float[np.ndarray, "cell channel"]
    """h_q: how a foreground that passes for CMB would shift ln g."""
    unit: Float[np.ndarray, "channel"]


class Point(NamedTuple):
    """The parameters that all cells share."""

    normals: Float[np.ndarray, "normal"]
    """ε and τ, one for each channel, then λ."""
    basis: Square
    """An orthogonal matrix whose first `rank` columns span A."""


class Quadratic(NamedTuple):
    """The cost near a point: cost − 2 slope·x + xᵀ curvature x, for the normals, then the turns."""

    cost: float
    chi2: float
    slope: Float[np.ndarray, "free"]
    curvature: Float[np.ndarray, "free free"]
    foreground: Float[np.ndarray, "cell channel channel"]


def expand(problem: Problem, prior: Square, drift: float, rank: int, point: Point) -> Quadratic:
    """The whole cost, with each cell's c, P and N at their best and marginalised."""
    channels = len(prior)
    design = np.empty((len(problem.cov), channels, point.normals.size))
    design[..., :channels] = prior
    design[..., channels:-1] = drift * problem.lever[:, None, None] * np.eye(channels)
    design[..., -1] = problem.leak
    cost, chi2, slope, curvature, foreground = _expand_cells(problem, design, rank, point)
    values, jacobian = _penalties(problem, prior, rank, point)
    slope, curvature = slope - values @ jacobian, curvature + jacobian.T @ jacobian
    return Quadratic(cost + values @ values, chi2, slope, curvature, foreground)


def _expand_cells(
    problem: Problem, design: Float[np.ndarray, "cell channel normal"], rank: int, point: Point
) -> Quadratic:
    channels = design.shape[1]
    modes, cmb = problem.modes[:, None, None], np.exp(design @ point.normals) / problem.unit
    axes, laws = np.linalg.qr(problem.root @ point.basis)
    root = axes.mT @ problem.root

    # The CMB and each channel's noise add a power times v vᵀ, for unit vectors v.
    vectors = np.concatenate([root @ cmb[..., None], root], axis=2)
    lengths = np.linalg.norm(vectors, axis=1)
    vectors /= lengths[:, None]
    inner, outer = (part.mT @ part for part in (vectors[:, :rank], vectors[:, rank:]))
    whole = inner + outer
    mean, precision = NOISE_PRIOR[0], np.append(1e-8, np.full(channels, NOISE_PRIOR[1] ** -2))
    inverse = np.linalg.inv(modes / 2 * outer * (whole + inner) + np.diag(precision))
    data = modes[:, 0] / 2 * np.diagonal(outer, axis1=1, axis2=2)
    powers = (inverse @ (data + precision * mean)[..., None])[..., 0]
    residual = np.eye(channels) - vectors * powers[:, None] @ vectors.mT
    unmixing = np.linalg.inv(laws[:, :rank, :rank])
    laws_times_p = residual[:, :rank, :rank] @ unmixing.mT
    residual[:, :rank, :rank] = 0
    chi2 = np.sum(modes / 2 * residual**2)

    # A normal moves the model along s v₀ᵀ + v₀ sᵀ, where s is the vectors times `shift`.
    shift = (powers[:, :1] / lengths[:, :1] * lengths[:, 1:] * cmb)[..., None] * design
    with_power = outer * whole[..., :1] + inner * outer[..., :1]
    with_gain = outer * whole[:, :1, :1] + inner * outer[:, :1, :1]
    with_gain += outer[..., :1] * whole[:, :1] + inner[..., :1] * outer[:, :1]
    weighted = modes * shift
    gain_gain = _summed(weighted, with_gain[:, 1:, 1:] @ shift)
    gain_slope = _summed(weighted, root.mT @ residual @ vectors[..., :1] / lengths[:, 1:, None])

    # A turn moves it along a bᵀ + b aᵀ, for an outer part a of the basis and a column b of A P.
    a, b = laws[:, rank:, rank:], laws_times_p
    on_a, on_b = vectors[:, rank:].mT @ a, vectors[:, :rank].mT @ b
    power_turn = modes * _pairs(on_a, on_b)
    gain_turn = _summed(
        weighted, _pairs(on_a[:, 1:], on_b[:, :1]) + _pairs(on_a[:, :1], on_b[:, 1:])
    )
    turn_turn = np.tensordot(modes * a.mT @ a, b.mT @ b, (0, 0)).swapaxes(1, 2)
    turn_slope = _summed(modes * a, residual[:, rank:, :rank] @ b)

    absorbed = np.concatenate([with_power[..., 1:] @ weighted, power_turn], axis=2)
    curvature = np.block(
        [[gain_gain, gain_turn], [gain_turn.T, turn_turn.reshape(turn_slope.size, -1)]]
    )
    relative = point.basis[:, :rank] * (lengths[:, :1] / cmb)[..., None]
    return Quadratic(
        chi2 + np.sum(precision * (powers - mean) ** 2),
        chi2,
        np.append(gain_slope, turn_slope),
        curvature - _summed(absorbed, inverse @ absorbed),
        relative @ unmixing @ laws_times_p @ relative.mT,
    )


def _penalties(
    problem: Problem, prior: Square, rank: int, point: Point
) -> tuple[Float[np.ndarray, "penalty"], Float[np.ndarray, "penalty free"]]:
    """The normals, then the weights that null A over `WEIGHT_PRIOR`; and their derivatives."""
    channels, size = len(prior), point.normals.size
    basis = point.basis * (problem.unit / np.exp(prior @ point.normals[:channels]))[:, None]
    axes, triangle = np.linalg.qr(basis[:, :rank])
    dual, along = np.linalg.solve(triangle, axes.T), axes @ axes.T
    across = np.eye(channels) - along
    rest, others = across.sum(axis=1), basis[:, rank:]
    jacobian = np.eye(size + channels, size + (channels - rank) * rank)
    jacobian[size:] = 0
    slopes, weights = jacobian[size:], rest / rest.sum()
    slopes[:, :channels] = (across * (1 - rest) + along * rest) @ prior
    slopes[:, size:] = -_pairs(across @ others, dual.sum(axis=1)) - _pairs(rest @ others, dual.T)
    slopes[:] = (slopes - np.outer(weights, slopes.sum(axis=0))) / (rest.sum() * WEIGHT_PRIOR)
    return np.append(point.normals, weights / WEIGHT_PRIOR), jacobian


def _pairs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Every product of an entry of each, along one last axis."""
    products = left[..., :, None] * right[..., None, :]
    return products.reshape(*products.shape[:-2], -1)


def _summed(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Σ leftᵀ right over the cells."""
    return left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1])
