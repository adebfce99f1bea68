"""The gain Monte Carlo on a user's own maps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from jaxtyping import ArrayLike, Float

from jaxsep.calibration.draws import as_levels
from jaxsep.calibration.methods import Methods, as_methods, as_they_are
from jaxsep.calibration.results import Results, ScaleResults, scale_results
from jaxsep.calibration.scale_cells import Scales
from jaxsep.calibration.scores import response
from jaxsep.calibration.sources import Source, as_summaries
from jaxsep.calibration.summary import Summary
from jaxsep.calibration.tallies import tally
from jaxsep.errors import require_count
from jaxsep.separation.prior import Sigma, prior_roots
from jaxsep.separation.regions import Regions
from jaxsep.table import Table
from jaxsep.trees import pick


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Results):
    """α under gain errors, for one set of maps."""

    summary: Summary
    """For `sensitivity` and `budget`."""
    labels: tuple[str, ...]
    """The channels' names."""

    @property
    def scales(self) -> dict[str, ScaleResults]:
        return scale_results(self.summary)

    def tables(self) -> list[Table]:
        """α by method and σ, then by scale for the harmonic and needlet ILCs."""
        return [*super().tables(), *self.scale_tables()]


def audit(
    source: Source,
    *,
    sigma: Sigma,
    mask: ArrayLike | None = None,
    methods: Methods = "ilc",
    draws: int = 10_000,
    noise_cov: Float[ArrayLike, "*channel channel"] | None = None,
    regions: Regions | None = None,
    contrast: str = "cube",
    null: Float[ArrayLike, "*law channel"] | None = None,
    scales: Scales | None = None,
    nside: int | None = None,
    labels: Sequence[str] | None = None,
    seed: int = 0,
) -> Audit:
    """What gain errors would do to the CMB in one sky, whose own gains are taken to be right.

    Args:
        source: Maps of shape (channel, pixel). Or a preset's name, an `Instrument`, a `Simulator`
            or a `Study`, whose first sky is taken. Or the result of `summarise`.
        sigma: The levels, as for `monte_carlo`.
        mask: Where the weights are fitted. A simulated sky has the calibration paper's by default.
        methods: As for `monte_carlo`.
        draws: How many gain errors to draw.
        noise_cov: The maps' pixel noise covariance, or its diagonal.
        regions: Fit the pixel ILCs in each of these.
        contrast: FastICA's.
        null: Emission laws that the built-in ILCs null.
        scales: The bins and bands of the harmonic and needlet ILCs.
        nside: For an instrument; by default the coarsest that resolves its beam, up to 512.
        labels: The channels' names, for plots; by default the instrument's.
        seed: Of the draws, and of an instrument's sky.
    """
    chosen = as_methods(methods)
    draws, seed = require_count("draws", draws), require_count("seed", seed, 0)
    options: dict = {"mask": mask, "noise_cov": noise_cov, "regions": regions, "null": null}
    options |= {"contrast": contrast, "scales": scales, "nside": nside, "seed": seed}
    summaries, labels = as_summaries(source, chosen, labels=labels, **options)
    levels, first = as_levels(sigma, len(labels)), pick(summaries, slice(1))
    roots = prior_roots(levels, len(labels))
    scored = tuple(as_they_are(chosen, len(labels)).values())
    scores = tally(scored, response, first, roots, draws, seed, range(1))
    return Audit(tuple(chosen), tuple(levels), draws, scores, pick(summaries, 0), labels)
