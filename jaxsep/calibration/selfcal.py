"""Self-calibration: the channels' relative gains, from the maps alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float
from threadpoolctl import threadpool_limits

from jaxsep.calibration.selfcal_cells import Cells, measure_cells
from jaxsep.calibration.selfcal_result import Calibration
from jaxsep.calibration.smica import (
    Match,
    degrees_of_freedom,
    first_guess,
    from_larger,
    match,
    pose,
    starts,
)
from jaxsep.calibration.smica_cost import Point, Problem, Square
from jaxsep.calibration.sources import as_labels
from jaxsep.errors import InputError
from jaxsep.separation.inputs import as_array
from jaxsep.separation.linalg import SMALLEST_EIGENVALUE
from jaxsep.separation.prior import Sigma, prior_root
from jaxsep.separation.status import Status, raise_if_bad_input
from jaxsep.spectra.estimate import observed

CHANNELS = (3, 24)
"""Two channels cannot tell a gain from a foreground, and the fit's cost grows steeply with more."""

DEFAULT_SIGMA = 0.03
"""Wider than most instruments' errors, so that it hardly shrinks a gain that the data measure."""

SEARCH_SIGMA = 0.05
"""The tightest prior under which the foregrounds' dimension is chosen."""

RANKS = 3
"""How many foreground dimensions enter the errors: the preferred one, and the next ones up."""

UNCHECKED = 1.5
"""What widens the errors when the channels are too few for any larger model. Where there is one,
the preferred model's own errors are up to about this much too small."""

DRIFTS = (0.001, 0.005, 0.025, 0.125)
"""Priors on how far a channel's response drifts over the range of ℓ, as a wrong beam makes it."""

LEAK = 0.3
"""The prior on the share of the quietest channel's isotropic foreground that passes for CMB.

Radio sources can mimic a sum of the Galaxy and the CMB so well that no test finds them.
"""

BURIED = 3.0
"""A CMB that lies under this many times its power of foreground, everywhere, is not believed."""

DECISIVE = 3.0
"""The difference in log evidence that rules a hypothesis out."""

CONSTRAINED = 1 / 3
"""A gain counts as measured if its error is below this share of its prior."""


class _Posterior(NamedTuple):
    """Of the normals ε behind the gains, ln g = S ε, under one model or a mixture of them."""

    mean: Float[np.ndarray, "channel"]
    cov: Square
    drift: float


def calibrate(
    maps: Float[ArrayLike, "channel pixel"],
    *,
    mask: ArrayLike | None = None,
    sigma: Sigma = DEFAULT_SIGMA,
    reference: int | None = None,
    exact_beams: bool = False,
    labels: Sequence[str] | None = None,
) -> Calibration:
    """Measure each channel's gain, as its response to the CMB relative to one channel's.

    Cross-spectra in cells of sky region and ℓ are matched to c g gᵀ + A P Aᵀ + diag(N), and the
    errors allow for a larger dimension of A and for drifts of g with ℓ (docs/calibrate.md).
    It runs on the host, and compiles nothing.

    Args:
        maps: Full-sky RING maps at one beam, in one thermodynamic unit.
        mask: It need only drop pixels without sound data: the Galaxy and point sources are found
            and weighted down.
        sigma: The prior on the gain errors: one fraction, one per channel, or their covariance.
        reference: The number of the channel whose gain is 1; by default the one in which the CMB
            stands out most.
        exact_beams: The beams are known to be equal, as in a simulation. By default the errors
            allow for beams that differ by more than the maps can show.
        labels: The channels' names, for printing.
    """
    array = np.asarray(as_array(maps, "maps"))
    if array.ndim != 2 or not CHANNELS[0] <= len(array) <= CHANNELS[1]:
        raise InputError(
            f"self-calibration needs maps of shape (channel, pixel), with {CHANNELS[0]} to "
            f"{CHANNELS[1]} channels, not {array.shape}"
        )
    count = len(array)
    if reference is not None and not (isinstance(reference, Integral) and 0 <= reference < count):
        raise InputError(f"reference must be a channel from 0 to {count - 1}, not {reference!r}")
    prior_root(sigma, count)
    labels, weight = as_labels(labels, count), observed(array, mask)
    # On matrices this small, BLAS's threads only take the cores from ducc0 and from other jobs.
    with threadpool_limits(1, "blas"):
        _require_independent(array, weight > 0)
        cells = measure_cells(array, weight)
        return fit_gains(
            cells, sigma=sigma, reference=reference, exact_beams=exact_beams, labels=labels
        )


@np.errstate(invalid="ignore")
def _require_independent(maps: np.ndarray, seen: np.ndarray) -> None:
    """Refuse channels that are infinite anywhere, or linearly dependent on a sample of pixels."""
    index = np.flatnonzero(seen)
    if index.size <= len(maps):
        raise InputError((Status.TOO_FEW_PIXELS if index.size else Status.EMPTY_MASK).cause)
    peaks = np.array([row.max(where=seen, initial=0) for row in maps])
    raise_if_bad_input(Status.NOT_FINITE * np.isinf(peaks).any(), np.diag(peaks))
    sample = maps[:, index[:: index.size // 100_000 + 1]].astype(float)
    cov = np.cov(sample - sample[:, :1])
    correlation = np.nan_to_num(cov / np.sqrt(np.outer(np.diag(cov), np.diag(cov))))
    if np.linalg.eigvalsh(correlation)[0] < SMALLEST_EIGENVALUE:
        raise_if_bad_input(Status.SINGULAR, cov)


def fit_gains(
    cells: Cells,
    *,
    sigma: Sigma = DEFAULT_SIGMA,
    reference: int | None = None,
    exact_beams: bool = False,
    labels: Sequence[str] | None = None,
) -> Calibration:
    """`calibrate`, from cross-spectra that are already measured."""
    regions, bins, count, _ = cells.cov.shape
    squares = cells.edges**2 / cells.edges[-1] ** 2
    lever = np.tile((squares[1:] + squares[:-1]) / 2, regions)
    problem = pose(cells.cov.reshape(-1, count, count), cells.modes.ravel(), lever)
    stated = np.asarray(prior_root(sigma, count))

    # Under a prior that is too tight, the search could take the true CMB for a foreground.
    loosened = max(SEARCH_SIGMA / (np.abs(stated).max() or 1), 1)
    fits = _ladder(problem, loosened * stated, cells.independence)
    rank = min(fits)
    widened = _widening(fits[rank], loosened)
    prior = widened * stated
    power = np.log(np.diagonal(cells.cov[0], axis1=1, axis2=2)).mean(axis=0)
    quietest = int(np.argmin(power - 2 * loosened * stated @ fits[rank].point.normals[:count]))
    isotropic = fits[rank].foreground[:bins, quietest]
    problem = problem._replace(leak=LEAK * np.tile(isotropic, (regions, 1)))
    drifts = () if exact_beams else DRIFTS
    parts = [
        _over_drifts(problem, prior, drifts, r, fit, loosened / widened) for r, fit in fits.items()
    ]
    mean, spread, drift = _mixture(parts, np.ones(len(parts)))
    # A larger model's spare dimension now and then settles on the CMB, so they only test the first.
    mean, spread = parts[0].mean, spread + np.outer(*[mean - parts[0].mean] * 2)

    chi2, dof = float(fits[rank].chi2) / cells.independence, degrees_of_freedom(problem, rank)
    if dof:
        spread *= max(chi2 / dof, 1) * (UNCHECKED**2 if len(fits) == 1 else 1)
    if not np.isfinite(spread).all() or np.diag(spread).min() < 0:
        raise InputError("self-calibration failed: the channels are all but linearly dependent")
    pairs = prior[:, None] - prior[None]
    errors, priors = np.sqrt(np.sum(pairs @ spread * pairs, -1)), np.linalg.norm(pairs, axis=-1)
    # A fit that ties no two channels together, or whose CMB dominates nowhere, has not found it.
    tied = (errors < CONSTRAINED * np.maximum(priors, 2**0.5 * DEFAULT_SIGMA))[priors > 0]
    if not tied.any() or isotropic[:, quietest].min() > BURIED:
        mean, spread, errors = np.zeros(count), np.eye(count), priors

    reference = quietest if reference is None else int(reference)
    constrained = errors[:, reference] < CONSTRAINED * priors[:, reference]
    constrained[reference] = constrained.any()
    gains = np.exp(pairs[:, reference] @ mean)
    slopes = gains[:, None] * pairs[:, reference]
    cov = slopes @ spread @ slopes.T
    ell = int(cells.edges[0]), int(cells.edges[-1]) - 1
    details = chi2, dof, rank, drift, widened, ell, as_labels(labels, count)
    return Calibration(gains, np.sqrt(np.diag(cov)), cov, constrained, reference, *details)


def _ladder(problem: Problem, prior: Square, independence: float) -> dict[int, Match]:
    """Fits at the foreground dimension that Akaike's criterion prefers, and just above it.

    A foreground too faint to earn a dimension can still bias the gains by about their error, so the
    larger models count in the errors. With one dimension fewer than channels a model fits
    anything: that one is used only if no other will do.
    """
    count, drift = len(prior), DRIFTS[1]
    fits: dict[int, Match] = {}
    normals = first_guess(problem, prior)
    lowest, fresh = max(_evident_rank(problem) - 1, 1), starts(problem, prior, normals)

    def improve(rank: int, points: list[Point]) -> None:
        tries = [match(problem, prior, drift, rank, point) for point in points]
        fits[rank] = min([fits.get(rank, tries[0]), *tries], key=lambda fit: fit.cost)

    def akaike(rank: int) -> float:
        return fits[rank].cost / independence - 2 * degrees_of_freedom(problem, rank)

    improve(best := lowest, fresh)
    for rank in range(lowest + 1, count):
        improve(rank, [fresh[0], *starts(problem, prior, fits[best].point.normals)])
        # The cost has several minima, and a larger model passes more easily between them.
        improve(rank - 1, [from_larger(problem, prior, fits[rank])])
        best = min(fits, key=akaike)
        if rank >= best + RANKS - 1:
            break
    last = min(max(count - 2, best), best + RANKS - 1)
    return {rank: fit for rank, fit in fits.items() if best <= rank <= last}


def _evident_rank(problem: Problem) -> int:
    """The most foregrounds that stand far above 1/(R⁻¹)_ii, the noise's bound, in any cell."""
    scale = np.linalg.norm(problem.root, axis=1)
    powers = np.linalg.eigvalsh(problem.cov * scale[:, None] * scale[..., None])
    return int(np.sum(powers > 4, axis=1).max()) - 1


def _widening(fit: Match, loosened: float) -> float:
    """By how much the data ask for a wider prior than 1/`loosened` of that of `fit`.

    Gains far outside their prior would be pulled towards it by more than their errors.
    """
    count = len(fit.point.basis)
    variances, modes = np.linalg.eigh(fit.cov[:count, :count])
    information = np.maximum(1 / variances - 1, 0)
    pull = fit.point.normals[:count] @ modes / variances
    factors = 2 ** np.arange(0, np.log2(4 * loosened), 0.5)
    squares = (factors[:, None] / loosened) ** 2
    gained = pull**2 / (information + 1 / squares) - np.log1p(squares * information)
    evidence = gained.sum(axis=1) / 2
    return float(factors[evidence.argmax()]) if evidence.max() > evidence[0] + DECISIVE else 1.0


def _over_drifts(
    problem: Problem,
    prior: Square,
    drifts: Sequence[float],
    rank: int,
    first: Match,
    loosened: float,
) -> _Posterior:
    """The average, by their evidence, of fits with no drift and with drifts as ℓ² and as ℓ.

    They start from `first`, whose prior was `loosened` times as wide.
    """
    count = len(prior)

    def refit(problem: Problem, drift: float) -> tuple[float, _Posterior]:
        shrink = np.repeat([loosened, DRIFTS[1] / max(drift, DRIFTS[1]), 0], [count, count, 1])
        start = first.point._replace(normals=first.point.normals * shrink)
        fit = match(problem, prior, drift, rank, start)
        evidence = (np.linalg.slogdet(fit.cov)[1] - fit.cost) / 2
        return evidence, _Posterior(fit.point.normals[:count], fit.cov[:count, :count], drift)

    def growing(problem: Problem, highest: float) -> Iterator[tuple[float, _Posterior]]:
        for drift in drifts:
            evidence, posterior = refit(problem, drift)
            yield evidence, posterior
            if evidence < (highest := max(highest, evidence)) - DECISIVE:
                return

    steady = refit(problem, 0.0)
    linear = problem._replace(lever=np.sqrt(problem.lever))
    found = [steady, *growing(problem, steady[0]), *growing(linear, steady[0])]
    evidence = np.array([value for value, _ in found])
    return _mixture([posterior for _, posterior in found], np.exp(evidence - evidence.max()))


def _mixture(parts: list[_Posterior], weights: np.ndarray) -> _Posterior:
    """The mean and covariance of a mixture: disagreement among its parts widens the errors."""
    means, covs, drifts = map(np.array, zip(*parts, strict=True))
    mean = np.average(means, 0, weights)
    spread = np.einsum("ki,kj->kij", means - mean, means - mean)
    drift = float(np.average(drifts, 0, weights))
    return _Posterior(mean, np.average(covs + spread, 0, weights), drift)
