"""A finished study: its statistics, and each sky's summary, from which it can be scored again."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from jaxsep.calibration.draws import as_levels, gain_errors, score_gains
from jaxsep.calibration.methods import BUILT_IN, Methods, WeightFunction, as_methods, as_they_are
from jaxsep.calibration.results import Results, ScaleResults, scale_results
from jaxsep.calibration.scores import MEANINGS, all_scores
from jaxsep.calibration.summary import Summary
from jaxsep.calibration.tallies import tally
from jaxsep.devices import cheap_skies_each, share_out
from jaxsep.errors import InputError, require_count
from jaxsep.separation.prior import Sigma, prior_root, prior_roots
from jaxsep.sky.instruments import Instrument
from jaxsep.sphere.multipoles import LOWEST
from jaxsep.table import Table
from jaxsep.trees import join, pick

BANDS = 10
"""Bands of equal width in Galactic latitude, from south to north. A sky without maps has one."""

_TABLE_1 = (
    "contamination_mean",
    "contamination_square",
    "error_square",
    "cmb_error_product",
    "cmb_square",
    "output_square",
)


@dataclass(frozen=True, repr=False, eq=False)
class Study(Results):
    """What `monte_carlo` found. `mean`, `std` and `error` take any score's name."""

    summaries: Summary
    """With a leading axis over the skies."""
    setup: dict[str, Any]
    """All that fixes the skies and their summaries, with the seed. Arrays appear as digests."""
    versions: dict[str, str]
    """Of the packages that made the skies."""

    @property
    def instrument(self) -> Instrument:
        return Instrument(**self.setup["instrument"])

    @property
    def latitudes(self) -> Float[np.ndarray, "band"]:
        """The centre of each band of `band_error`, in degrees."""
        bands = self.summaries.products.shape[1]
        return (np.arange(bands) + 0.5) * 180 / bands - 90

    @property
    def scales(self) -> dict[str, ScaleResults]:
        return scale_results(self.summaries)

    @property
    def ell(self) -> Float[np.ndarray, "bin"] | None:
        """The centre of each bin of `bandpower_bias`, if the study has that score."""
        if (spectra := self.summaries.spectra) is None:
            return None
        return LOWEST - 0.5 + (np.arange(spectra.shape[1]) + 0.5) * self.setup["bin_width"]

    def summary(self, index: int) -> Summary:
        """The summary of sky number `index`, for `audit`, `sensitivity` or `budget`."""
        if not 0 <= index < self.skies:
            raise InputError(f"the study has skies 0 to {self.skies - 1}, not {index}")
        return pick(self.summaries, index)

    def samples(
        self,
        index: int,
        *,
        sigma: Sigma,
        method: str | WeightFunction = "ilc",
        told: Sigma | None = None,
    ) -> dict[str, Float[np.ndarray, "*band draw"]]:
        """Every score for each of one sky's draws, with their errors `delta`. NaN marks failure.

        `told` is the prior that the robust ILC is given, if that is not the true `sigma`.
        """
        channels = len(self.instrument.freqs)
        (chosen,) = as_they_are(as_methods(method), channels).values()
        seed, root = self.setup["seed"], prior_root(sigma if told is None else told, channels)
        delta = gain_errors(sigma, channels=channels, draws=self.draws, seed=seed, index=index).T
        summary = jax.device_put(self.summary(index))
        return jax.device_get({"delta": delta} | _score(chosen, all_scores, summary, delta, root))

    def rescore(
        self,
        *,
        sigma: Sigma | None = None,
        draws: int | None = None,
        methods: Methods | None = None,
    ) -> Self:
        """The study that these settings would have given, without simulating anything."""
        if methods is None and (own := [name for name in self.methods if name not in BUILT_IN]):
            raise InputError(
                f"a study does not keep your function {own[0]!r}: list the methods to score again"
            )
        channels, seed = len(self.instrument.freqs), self.setup["seed"]
        chosen = as_they_are(as_methods(self.methods if methods is None else methods), channels)
        levels = self.sigma if sigma is None else tuple(as_levels(sigma, channels))
        draws = self.draws if draws is None else require_count("draws", draws)
        roots, scored = prior_roots(levels, channels), tuple(chosen.values())
        share = share_out(jax.local_devices(), self.skies, cheap_skies_each())
        tallies = [
            tally(scored, all_scores, pick(self.summaries, batch), roots, draws, seed, batch, share)
            for batch in share.rounds(range(self.skies))
        ]
        return replace(self, methods=tuple(chosen), sigma=levels, draws=draws, tally=join(tallies))

    def moment_tables(self) -> list[Table]:
        """For each method, the rows of the calibration paper's Table 1, in µK and µK²."""
        rows = {"α": self.with_errors("alpha", "{:.4f}")}
        style = "{:.1f}" if self.setup["sky"]["field"] == "T" else "{:.3g}"
        rows |= {MEANINGS[score][0]: self.with_errors(score, style) for score in _TABLE_1}
        return [
            Table(
                f"{method}: moments in µK and µK², monopoles included",
                ["σ", *self.sigma_labels],
                [[name, *cells[m]] for name, cells in rows.items()],
            )
            for m, method in enumerate(self.methods)
        ]


_score = jax.jit(score_gains, static_argnums=(0, 1))
