"""Spectral matching: one fit of gains to the channels' covariances in a set of cells.

    R_q = c_q g_q g_qᵀ + A P_q Aᵀ + diag(N_q),      ln g_q = S ε + drift × x_q τ + h_q λ

The cost is the SMICA likelihood to second order about the measured R̂_q of n_q modes,
χ² = Σ_q n_q/2 ‖I − K_q R_q K_qᵀ‖² with K_qᵀK_q = R̂_q⁻¹, plus unit normal priors on ε, τ and λ. It
is quadratic in each cell's c, P and N, which are solved for exactly (variable projection). That
leaves Levenberg-Marquardt the gains and the span of A.

This is NumPy: a step takes about a millisecond, so all the fits end before XLA could compile one.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.calibration.smica_cost import Point, Problem, Quadratic, Square, expand
from jaxsep.separation.linalg import host_inverse_root

STEPS, TOLERANCE = 40, 0.05
"""The fit ends after this many steps, or when a bold one gains less χ² than this.
A fit that is far from acceptable ends sooner."""


class Match(NamedTuple):
    """A minimum of the cost."""

    point: Point
    cov: Float[np.ndarray, "normal normal"]
    """The covariance of `point.normals`, marginalised over everything else."""
    cost: float
    chi2: float
    """The part of the cost that is due to the data."""
    foreground: Float[np.ndarray, "cell channel channel"]
    """A P Aᵀ over the CMB's c g gᵀ, entry by entry."""


def pose(
    cov: Float[np.ndarray, "cell channel channel"],
    modes: Float[np.ndarray, "cell"],
    lever: Float[np.ndarray, "cell"],
) -> Problem:
    """The problem of matching the covariances `cov`."""
    root = host_inverse_root(cov)
    unit = np.exp(-np.log(np.sum(root**2, axis=1)).mean(axis=0) / 2)
    no_leak = np.zeros(root.shape[:2])
    return Problem(cov / np.outer(unit, unit), root * unit, modes, lever, no_leak, unit)


def first_guess(problem: Problem, prior: Square) -> Float[np.ndarray, "normal"]:
    """The gains that minimise c gᵀR̂⁻¹g + 25 εᵀε: the nearest to 1 that the sky has power along.

    In deep maps a 1% error puts the CMB a thousand σ away from where it is looked for, and a fit
    that started there would take it for a foreground.
    """
    root = problem.root / problem.unit
    power = np.min(np.diagonal(problem.cov, axis1=1, axis2=2) * problem.unit**2, axis=1)
    metric = prior.T @ np.tensordot(power / len(power), root.mT @ root, 1)
    normals = -np.linalg.solve(metric @ prior + 25 * np.eye(len(prior)), metric.sum(axis=1))
    return np.pad(normals, (0, len(prior) + 1))


def starts(problem: Problem, prior: Square, normals: Float[np.ndarray, "normal"]) -> list[Point]:
    """The principal components with the CMB projected out, and with the ILC's CMB subtracted.

    The first suit faint foregrounds, and the second bright ones.
    """
    cmb = np.exp(prior @ normals[: len(prior)]) / problem.unit
    mean, along = problem.cov.mean(axis=0), np.outer(cmb, cmb)
    across = np.eye(len(cmb)) - along / (cmb @ cmb)
    power = np.mean(1 / np.sum((problem.root @ cmb) ** 2, axis=1))
    bases = np.linalg.eigh([across @ mean @ across, mean - power * along])[1][..., ::-1]
    return [Point(normals, basis) for basis in bases]


def from_larger(problem: Problem, prior: Square, fit: Match) -> Point:
    """The principal components of a fit's foregrounds, to start one of a lower dimension."""
    cmb = np.exp(prior @ fit.point.normals[: len(prior)]) / problem.unit
    basis = np.linalg.eigh(fit.foreground.mean(axis=0) * np.outer(cmb, cmb))[1][:, ::-1]
    return Point(fit.point.normals, basis)


@np.errstate(all="ignore")  # A step that overflows has no finite cost, and is not taken.
def match(problem: Problem, prior: Square, drift: float, rank: int, start: Point) -> Match:
    """Fit `rank` foregrounds, and gains whose prior has the square root S = `prior`."""
    best, old, damping = start, expand(problem, prior, drift, rank, start), 1e-4
    for _ in range(STEPS - 1):
        trial = move(best, rank, _solve(old, old.slope[:, None], damping)[:, 0])
        new = expand(problem, prior, drift, rank, trial)
        if new.cost < old.cost:
            hopeless = max(new.cost - problem.cov.size, 0)
            done = old.cost - new.cost < TOLERANCE + 0.01 * hopeless and damping < 1e-6
            best, old, damping = trial, new, damping / 10
        else:
            done, damping = damping > 1e3, max(damping * 10, 1e-10)
        if done:
            break
    size = start.normals.size
    cov = _solve(old, np.eye(old.slope.size, size), 0.0)[:size]
    return Match(best, (cov + cov.T) / 2, old.cost, old.chi2, old.foreground)


def move(point: Point, rank: int, change: Float[np.ndarray, "free"]) -> Point:
    """Add to the normals, and turn each of A's columns towards each of the basis's others."""
    size, basis = point.normals.size, point.basis.copy()
    basis[:, :rank] += basis[:, rank:] @ change[size:].reshape(-1, rank)
    return Point(point.normals + change[:size], np.linalg.qr(basis).Q)


def degrees_of_freedom(problem: Problem, rank: int) -> int:
    """The numbers measured less the numbers fitted, and 0 for a model that can fit anything."""
    cells, channels, _ = problem.cov.shape
    spare = (channels * (channels + 1) - rank * (rank + 1)) // 2 - channels - 1
    return max(cells * spare - rank * (channels - rank) - (channels - 1), 0)


def _solve(cost: Quadratic, columns: np.ndarray, damping: float) -> np.ndarray:
    """(H + damping × diag H)⁻¹ b, where parameters that nothing depends on stay put."""
    diagonal = np.diag(cost.curvature)
    scale = np.where(diagonal > 0, diagonal, 1)[:, None] ** -0.5
    damped = scale * cost.curvature * scale.T + (damping + 1e-13) * np.eye(len(scale))
    return scale * np.linalg.solve(damped, scale * columns)
