"""Statistics of a gain Monte Carlo over its skies and draws."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsep.calibration.scale_cells import DOMAINS
from jaxsep.calibration.summary import Summary
from jaxsep.calibration.tallies import Tally
from jaxsep.errors import unknown
from jaxsep.table import Table, Tabular, percent

Statistic = Float[np.ndarray, "method level *band"]

_ROWS = 20


class ScaleResults(NamedTuple):
    """The middle ℓ of each bin or band of a domain, and its mean baseline bias."""

    ell: Float[np.ndarray, "scale"]
    baseline_bias: Float[np.ndarray, "scale"]


def scale_results(skies: Summary) -> dict[str, ScaleResults]:
    """For each domain that one summary, or a stack of them, has cells in."""
    return {
        domain: ScaleResults(
            np.atleast_2d(cells.ell)[0], np.atleast_2d(cells.baseline_bias).mean(axis=0)
        )
        for domain in DOMAINS
        if (cells := getattr(skies, domain)) is not None
    }


def describe_prior(prior: np.ndarray) -> str:
    """One σ, one per channel or a covariance, in words."""
    return percent(_rms(prior)) + ("", " rms", " rms, correlated")[prior.ndim]


def _rms(prior: np.ndarray) -> float:
    return np.sqrt(np.mean(np.diag(prior) if prior.ndim == 2 else prior**2))


@dataclass(frozen=True, repr=False, eq=False)
class Results(Tabular):
    """Scores by method and σ level. Failed fits are counted, and left out of every statistic."""

    methods: tuple[str, ...]
    sigma: tuple[np.ndarray, ...]
    """Each level's prior: one value, one per channel, or a covariance."""
    draws: int
    """Per sky."""
    tally: Tally
    """With axes (sky, method, level)."""

    @property
    def skies(self) -> int:
        return len(self.tally.good)

    @property
    def scales(self) -> dict[str, ScaleResults]:
        """What the last axis of "harmonic_alpha" and of "needlet_alpha" runs over."""
        return {}

    @property
    def failed(self) -> Int[np.ndarray, "method level"]:
        """How many of the skies × draws fits failed."""
        return self.skies * self.draws - np.sum(self.tally.good, axis=0)

    @property
    def rms_sigma(self) -> Float[np.ndarray, "level"]:
        """Each level's σ, as the rms over the channels."""
        return np.array([_rms(prior) for prior in self.sigma])

    def mean(self, score: str = "alpha") -> Statistic:
        """The mean over skies and draws."""
        share, means, _ = self._by_sky(score)
        return np.sum(share * means, axis=0)

    def std(self, score: str = "alpha") -> Statistic:
        """The standard deviation over skies and draws."""
        share, means, variances = self._by_sky(score)
        return np.sqrt(np.sum(share * (variances + (means - self.mean(score)) ** 2), axis=0))

    def error(self, score: str = "alpha") -> Statistic:
        """The Monte Carlo error of `mean`.

        Draws that share a sky are not independent, so this comes from the scatter of the skies'
        means. It is never less than the draws alone imply, which is all that one sky can tell.
        """
        share, means, variances = self._by_sky(score)
        skies, draws = np.count_nonzero(share, axis=0), self._good(means.ndim).sum(axis=0)
        between = np.sum((share * (means - self.mean(score))) ** 2, axis=0)
        within = np.sum(share * variances, axis=0) / np.maximum(draws - skies, 1)
        return np.sqrt(np.maximum(between * skies / np.maximum(skies - 1, 1), within))

    @property
    def results(self) -> list[dict[str, Any]]:
        """One record for each method and level, with every score's mean and its error."""
        columns = {"alpha_mean": self.mean(), "alpha_std": self.std(), "alpha_error": self.error()}
        for score in self.tally.mean.keys() - {"alpha"}:
            columns |= {score: self.mean(score), f"{score}_error": self.error(score)}
        columns["failed"] = self.failed
        return [
            {"method": method, "sigma": sigma.tolist()}
            | {name: columns[name][m, level].tolist() for name in sorted(columns)}
            for m, method in enumerate(self.methods)
            for level, sigma in enumerate(self.sigma)
        ]

    @property
    def sigma_labels(self) -> list[str]:
        """Each level's σ in words."""
        return [describe_prior(prior) for prior in self.sigma]

    def tables(self) -> list[Table]:
        columns = {
            "mean α": self.with_errors("alpha", "{:.5f}"),
            "std α": np.vectorize("{:.5f}".format)(self.std()),
        }
        if "rms_error" in self.tally.mean:
            style = "{:.4f}" if np.any(self.mean("rms_error") < 1) else "{:.2f}"
            columns["rms error (µK)"] = self.with_errors("rms_error", style)
        columns["failed"] = self.failed.astype(str)
        rows = [
            [method, label, *(column[m, level] for column in columns.values())]
            for m, method in enumerate(self.methods)
            for level, label in enumerate(self.sigma_labels)
        ]
        title = f"{self.skies:,} skies × " * (self.skies > 1) + f"{self.draws:,} gain draws"
        return [Table(title, ["method", "σ", *columns], rows)]

    def by_scale(self) -> dict[str, tuple[ScaleResults, Float[np.ndarray, "level scale"]]]:
        """For each harmonic or needlet method, its scales and the mean α in each."""
        found: dict = {}
        for domain, scales in self.scales.items():
            if (score := f"{domain}_alpha") in self.tally.mean:
                pairs = zip(self.methods, self.mean(score), strict=True)
                found |= {name: (scales, a) for name, a in pairs if np.isfinite(a).any()}
        return found

    def scale_tables(self) -> list[Table]:
        """`by_scale`, with the baseline bias beside it."""
        tables = []
        for method, ((ell, baseline), alpha) in self.by_scale().items():
            step = -(-len(ell) // _ROWS)
            rows = [
                [f"{ell[i]:.0f}", percent(baseline[i], 2), *(f"{a:.5f}" for a in alpha[:, i])]
                for i in range(0, len(ell), step)
            ]
            caption = f"{method}: mean α by scale and σ" + f", one bin in {step}" * (step > 1)
            tables.append(Table(caption, ["ℓ", "baseline bias", *self.sigma_labels], rows))
        return tables

    def with_errors(self, score: str, style: str) -> np.ndarray:
        """Mean ± error as text, by method and level."""
        return np.vectorize(f"{style} ± {style}".format)(self.mean(score), self.error(score))

    def _good(self, ndim: int) -> np.ndarray:
        return np.expand_dims(np.asarray(self.tally.good), tuple(range(3, ndim)))

    def _by_sky(self, score: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if score not in self.tally.mean:
            raise unknown("score", score, self.tally.mean)
        means, variances = (
            np.asarray(self.tally.mean[score]),
            np.asarray(self.tally.variance[score]),
        )
        good = self._good(means.ndim)
        return good / np.where(good.any(axis=0), good.sum(axis=0), np.nan), means, variances
