"""Derivatives of α and of the rms error with respect to the gains and the depths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.calibration.derivatives import by_depth, climb, expand
from jaxsep.calibration.methods import InDomain, WeightFunction, as_methods, as_they_are
from jaxsep.calibration.results import describe_prior
from jaxsep.calibration.scale_cells import Scales
from jaxsep.calibration.sources import Source, as_summaries
from jaxsep.calibration.theory import Modes, strongest_first
from jaxsep.separation.prior import Sigma, prior_root
from jaxsep.separation.regions import Regions
from jaxsep.table import Table, Tabular
from jaxsep.trees import pick

_PAIRS = 2048
"""Of opposite draws, over which the derivatives by depth are averaged."""


class Expansion(NamedTuple):
    """A score to second order about δ = 0."""

    value: Float[np.ndarray, "*scale"]
    gradient: Float[np.ndarray, "*scale channel"]
    hessian: Float[np.ndarray, "*scale channel channel"]

    def predict(
        self, sigma: Sigma
    ) -> tuple[Float[np.ndarray, "*scale"], Float[np.ndarray, "*scale"]]:
        """Its mean and standard deviation under a prior. Good while the loss is a few percent."""
        root = prior_root(sigma, self.gradient.shape[-1])
        linear, quadratic = self.gradient @ root, root @ self.hessian @ root
        variance = (linear**2).sum(axis=-1) + (quadratic**2).sum(axis=(-2, -1)) / 2
        return self.value + quadratic.trace(axis1=-2, axis2=-1) / 2, variance**0.5


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Tabular):
    """How one method on one sky answers to gain errors. It is all NaN if the fit failed."""

    alpha: Expansion
    rms_error: Expansion
    """It has no derivatives where it is zero, as in a summary with neither the CMB nor noise."""
    error_variance: Expansion
    """Of the squared rms error."""
    modes: Modes
    """The combinations of gain errors that do the harm: 1 − α has Σ strength × (vector·δ)²."""
    worst_delta: Float[np.ndarray, "channel"]
    """The error that takes α furthest from 1, among those with δᵀΣ⁻¹δ up to the prior's mean."""
    worst_alpha: float
    depth_alpha: Float[np.ndarray, "channel"]
    """∂⟨α⟩/∂ ln depth under the prior; zero without a noise covariance."""
    depth_error: Float[np.ndarray, "channel"]
    """The same for the mean rms error. Both are zero for the harmonic and needlet ILCs too."""
    scale_alpha: Expansion | None
    """For those, α in each bin or band, along a leading axis."""
    method: str
    sigma: np.ndarray
    labels: tuple[str, ...]

    def tables(self) -> list[Table]:
        """The derivatives and the worst case, channel by channel."""
        columns = {
            "∂α/∂δ": self.alpha.gradient,
            "∂²α/∂δ²": np.diag(self.alpha.hessian),
            "∂²(rms²)/∂δ²": np.diag(self.error_variance.hessian),
            "worst mode": self.modes.vectors[0],
            "worst δ (%)": 100 * self.worst_delta,
        }
        if np.any(self.depth_error):
            columns |= {"∂α/∂ln depth": self.depth_alpha, "∂rms/∂ln depth": self.depth_error}
        values = np.array(list(columns.values())).T
        rows = [
            [label, *(f"{value:.3g}" for value in row)]
            for label, row in zip(self.labels, values, strict=True)
        ]
        caption = (
            f"Sensitivity of {self.method} at {describe_prior(self.sigma)}: "
            f"the worst δ gives α = {self.worst_alpha:.4f}, and a small δ along the worst mode "
            f"loses {self.modes.strengths[0]:.3g} δ²"
        )
        return [Table(caption, ["channel", *columns], rows)]


def sensitivity(
    source: Source,
    *,
    sigma: Sigma,
    mask: ArrayLike | None = None,
    method: str | WeightFunction = "ilc",
    noise_cov: Float[ArrayLike, "*channel channel"] | None = None,
    regions: Regions | None = None,
    contrast: str = "cube",
    null: Float[ArrayLike, "*law channel"] | None = None,
    scales: Scales | None = None,
    nside: int | None = None,
    labels: Sequence[str] | None = None,
) -> Sensitivity:
    """The derivatives of α and of the rms error by the gains and the depths, and the worst case.

    Args:
        source: As for `audit`, and so are `mask`, `noise_cov`, `regions`, `contrast`, `null`,
            `scales` and `nside`.
        sigma: The gain prior: one fraction, one per channel, or their covariance. It sizes the
            worst case, and the derivatives by depth average over it.
        method: One of those of `monte_carlo`.
        labels: The channels' names, for printing; by default the instrument's.
    """
    methods = as_methods([method])
    options: dict = {"mask": mask, "noise_cov": noise_cov, "regions": regions, "null": null}
    options |= {"contrast": contrast, "scales": scales, "nside": nside, "labels": labels}
    summaries, labels = as_summaries(source, methods, **options)
    ((name, chosen),) = as_they_are(methods, len(labels)).items()
    root = np.asarray(prior_root(sigma, len(labels)))
    summary = pick(summaries, 0).in_one_band()

    scores = Expansion(*jax.device_get(expand(chosen, summary, root)))
    alpha, variance = pick(scores, 0), pick(scores, 1)
    starts = np.vstack([root @ alpha.gradient, _modes(-root @ alpha.hessian @ root).vectors])
    worst = climb(chosen, summary, root, np.vstack([starts, -starts]).T)
    depths = np.zeros((2, len(root)))
    if not isinstance(chosen, InDomain) and summary.noise_cov.any():
        normals = np.random.default_rng(0).standard_normal((len(root), _PAIRS))
        depths = np.asarray(by_depth(chosen, summary, root, root @ np.hstack([normals, -normals])))
    return Sensitivity(
        alpha=alpha,
        rms_error=_square_root(variance, 1e-11 * float(summary.products[0, :, -2, :, -2].sum())),
        error_variance=variance,
        modes=_modes(-alpha.hessian / 2),
        worst_delta=np.asarray(worst[0]),
        worst_alpha=float(worst[1]),
        depth_alpha=depths[0],
        depth_error=depths[1],
        scale_alpha=pick(scores, slice(2, None)) if isinstance(chosen, InDomain) else None,
        method=name,
        sigma=np.asarray(sigma, float),
        labels=labels,
    )


def _modes(form: Float[np.ndarray, "channel channel"]) -> Modes:
    return strongest_first(form) if np.isfinite(form).all() else Modes(form[0], form)


def _square_root(square: Expansion, rounding: float) -> Expansion:
    """Below `rounding` the root is zero, and has no derivatives."""
    if square.value < rounding:
        return Expansion(0 * abs(square.value), np.nan * square.gradient, np.nan * square.hessian)
    value = np.sqrt(square.value)
    gradient = square.gradient / (2 * value)
    return Expansion(value, gradient, (square.hessian / 2 - np.outer(gradient, gradient)) / value)
