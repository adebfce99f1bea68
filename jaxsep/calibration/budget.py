"""The calibration accuracy that each channel needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.calibration.budget_search import SMALLEST_SIGMA, Goal, search
from jaxsep.calibration.methods import Root, WeightFunction, as_methods, as_they_are
from jaxsep.calibration.scale_cells import Scales
from jaxsep.calibration.sources import Source, as_summaries
from jaxsep.errors import InputError, require_count
from jaxsep.separation.inputs import as_covariance, as_response
from jaxsep.separation.prior import LARGEST_SIGMA, prior_root
from jaxsep.separation.regions import Regions
from jaxsep.table import Table, Tabular, percent

DEFAULT_SKIES = 4

QUANTILES = (0.001, 0.999)
"""The draws grow as the inverse of the share in the tail."""


@dataclass(frozen=True, repr=False, eq=False)
class Budget(Tabular):
    """Rms gain errors, as fractions, that keep |1 − α| to the target."""

    sigma: Float[np.ndarray, "channel"]
    """Each channel's."""
    common_sigma: float
    """The largest σ that does it when every channel has the same."""
    loss: float
    """The mean or quantile of |1 − α| at `sigma`, on draws that the search did not use."""
    max_loss: float
    quantile: float | None
    max_sigma: float
    labels: tuple[str, ...]

    def tables(self) -> list[Table]:
        """Each channel's σ, and the common one."""
        pairs = zip([*self.labels, "all alike"], [*self.sigma, self.common_sigma], strict=True)
        rows = [
            [name, percent(sigma), "at the cap" * bool(sigma > 0.9999 * self.max_sigma)]
            for name, sigma in pairs
        ]
        statistic = "mean" if self.quantile is None else f"{percent(self.quantile)} quantile of"
        caption = (
            f"Calibration budget for a {statistic} |1 − α| of {percent(self.max_loss)} "
            f"({percent(self.loss)} on fresh draws)"
        )
        return [Table(caption, ["channel", "σ", ""], rows)]


def budget(
    source: Source,
    *,
    max_loss: float,
    mask: ArrayLike | None = None,
    quantile: float | None = None,
    costs: Float[ArrayLike, "channel"] | None = None,
    correlation: Float[ArrayLike, "channel channel"] | float = 0.0,
    max_sigma: float = 0.1,
    method: str | WeightFunction = "ilc",
    noise_cov: Float[ArrayLike, "*channel channel"] | None = None,
    regions: Regions | None = None,
    contrast: str = "cube",
    null: Float[ArrayLike, "*law channel"] | None = None,
    scales: Scales | None = None,
    nside: int | None = None,
    skies: int | None = None,
    labels: Sequence[str] | None = None,
    seed: int = 0,
) -> Budget:
    """The loosest accuracies: those that maximise Σ cost_i ln σ_i with |1 − α| at `max_loss`.

    Adam finds their ratios through the reparametrised draws δ = diag(σ) C^½ ε, and more draws set
    their scale. A draw whose fit fails counts as a total loss.

    Args:
        source: As for `audit`, and so are `mask`, `noise_cov`, `regions`, `contrast`, `null`,
            `scales` and `nside`. Every sky of a study is used.
        max_loss: The target, as a fraction.
        quantile: Hold this quantile of |1 − α| to the target, up to 0.999; by default, the mean.
        costs: What it costs to halve each channel's σ, in any unit; equal by default.
        correlation: C, the errors' correlation: a matrix, or one value for every pair of channels.
        max_sigma: No channel is allowed more, however little it matters.
        method: One of those of `monte_carlo`.
        skies: How many to simulate for an instrument; by default 4.
        labels: The channels' names, for printing; by default the instrument's.
        seed: Of the draws, and of an instrument's skies.
    """
    methods, seed = as_methods([method]), require_count("seed", seed, 0)
    if not 0 < max_loss < 1:
        raise InputError(f"max_loss is a fraction between 0 and 1, such as 0.001, not {max_loss:g}")
    if not 0 < max_sigma <= LARGEST_SIGMA:
        raise InputError(f"max_sigma must lie between 0 and {LARGEST_SIGMA:g}, not {max_sigma:g}")
    if quantile is not None and not QUANTILES[0] <= quantile <= QUANTILES[1]:
        raise InputError(
            f"the quantile must lie between {QUANTILES[0]} and {QUANTILES[1]}, not {quantile:g}"
        )
    options: dict = {"mask": mask, "noise_cov": noise_cov, "regions": regions, "null": null}
    options |= {"contrast": contrast, "scales": scales, "nside": nside, "skies": skies}
    summaries, labels = as_summaries(
        source, methods, labels=labels, default_skies=DEFAULT_SKIES, seed=seed, **options
    )
    prices = np.asarray(as_response(costs, len(labels), "costs"))
    if not np.all((prices > 0) & np.isfinite(prices)):
        raise InputError(f"costs must be positive, not {prices.tolist()}")

    root, level = _correlation_root(correlation, len(labels)), quantile and float(quantile)
    goal = Goal(root, float(max_loss), level, float(np.log(max_sigma)), prices / prices.sum())
    (chosen,) = as_they_are(methods, len(labels)).values()
    sigma, common, loss = search(chosen, summaries, goal, seed)
    if min(sigma.max(), common) < 2 * SMALLEST_SIGMA:
        raise InputError(
            f"no accuracy meets the target: with perfect gains the loss is {percent(loss)}, "
            "so the fits fail or their weights do not sum to 1"
        )
    return Budget(sigma, common, loss, max_loss, quantile, max_sigma, labels)


def _correlation_root(correlation: ArrayLike, channels: int) -> Root:
    if np.ndim(correlation) == 0:
        correlation = np.where(np.eye(channels), 1.0, correlation)
    matrix = np.asarray(as_covariance(correlation, "correlation"))
    if len(matrix) != channels or not np.allclose(np.diag(matrix), 1):
        raise InputError(f"a correlation matrix needs {channels} rows, and ones on its diagonal")
    if not np.isfinite(matrix).all() or np.linalg.eigvalsh(matrix)[0] < -1e-9:
        raise InputError(
            "no errors have that correlation: a matrix must be positive semi-definite, "
            f"and one value must lie between {-1 / max(channels - 1, 1):.3g} and 1"
        )
    return prior_root(0.01 * matrix, channels) / 0.1
