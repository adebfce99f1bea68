"""The calibration paper's §4.9, §4.10 and §5: de-biasing, fewer channels, and the variance test."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from jaxsep.calibration.draws import gain_errors
from jaxsep.calibration.methods import BUILT_IN
from jaxsep.calibration.scores import all_scores
from jaxsep.calibration.subsets import Subsets, channel_subsets
from jaxsep.calibration.summary import Summary
from jaxsep.papers.report import Figure, Section
from jaxsep.plots.study import plot_subsets
from jaxsep.study.results import Study
from jaxsep.table import Table
from jaxsep.trees import stack

_SUBSET_SKIES = 4
_FALSE_ALARMS = 0.05


def sections(study: Study) -> list[Section]:
    """Three sections, from Planck's stored moments."""
    levels = _levels(study)
    return [_channels(study), _debiasing(study, levels), _variance_test(study, levels)]


def _channels(study: Study) -> Section:
    each = [channel_subsets(study.summary(i), sigma=0.01, seed=i) for i in range(_SUBSET_SKIES)]
    subsets = Subsets(each[0].channels, *np.mean([one[1:] for one in each], axis=0))
    sizes, rows = subsets.channels.sum(axis=1), []
    for size in np.unique(sizes):
        best = np.where(sizes == size, subsets.rms_error, np.inf).argmin()
        freqs = np.compress(subsets.channels[best], study.instrument.freqs)
        scores = f"{subsets.alpha[best]:.3f}", f"{subsets.rms_error[best]:.1f}"
        rows.append([str(size), ", ".join(f"{freq:g}" for freq in freqs), *scores])
    return Section(
        "§4.10: the number of channels",
        [
            "The paper finds that the ILC suffers less from gain errors with fewer channels: once "
            "the foregrounds are removed, each further channel is free to cancel the CMB. Here are "
            f"all {sizes.size} subsets of Planck's channels at 1%, over {_SUBSET_SKIES} skies.",
            Figure(
                "Every subset of the channels; the worst are off the scale.", plot_subsets(subsets)
            ),
            Table(
                "The best subset of each size.", ["channels", "GHz", "α", "rms error (µK)"], rows
            ),
        ],
    )


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0))
def _draws(
    summary: Summary, delta: Float[ArrayLike, "draw channel"], mean_alpha: ArrayLike
) -> dict[str, Float[Array, "draw"]]:
    weights = BUILT_IN["ilc"](summary, 1 + jnp.transpose(delta), 0 * summary.noise_cov)
    plain, debiased = all_scores(summary, weights), all_scores(summary, weights / mean_alpha)
    cmb_mean = summary.products[:, 0, -2, 0, -1].sum()
    variance = plain["output_square"] - (plain["mean_error"] + cmb_mean) ** 2
    return {
        "loss": abs(1 - plain["alpha"]),
        "debiased loss": abs(1 - debiased["alpha"]),
        "error": plain["rms_error"],
        "debiased error": debiased["rms_error"],
        "variance ratio": variance / (plain["cmb_square"] - cmb_mean**2),
    }


def _levels(study: Study) -> list[dict[str, Float[np.ndarray, "sky draw"]]]:
    """The study's own draws: every level scales the same normals."""
    channels, largest, found = len(study.instrument.freqs), study.rms_sigma.max(), []
    shares, means = study.rms_sigma / largest, study.mean()[0]
    for index in range(study.skies):
        delta = gain_errors(largest, channels=channels, draws=study.draws, index=index)
        found.append(_draws(study.summary(index), np.multiply.outer(shares, delta), means))
    by_sky = stack(found)
    return [{name: by_sky[name][:, level] for name in by_sky} for level in range(len(shares))]


def _debiasing(study: Study, levels: list[dict[str, np.ndarray]]) -> Section:
    styles = {"loss": ".4f", "debiased loss": ".4f", "error": ".1f", "debiased error": ".1f"}
    rows = [
        [label, *(format(level[name].mean(), style) for name, style in styles.items())]
        for label, level in zip(study.sigma_labels[1:], levels[1:], strict=True)
    ]
    header = ["σ", "mean |1 − α|", "de-biased", "rms error (µK)", "de-biased"]
    return Section(
        "§4.9: de-biasing after the fact",
        [
            "Dividing the output by the mean α of the simulations removes the mean loss, but not "
            "the scatter of α, and it scales up the contamination. The paper expects |1 − α| to "
            "shrink by a factor of two at most.",
            Table("The Planck ILC, before and after.", header, rows),
        ],
    )


def _variance_test(study: Study, levels: list[dict[str, np.ndarray]]) -> Section:
    ratios = [level["variance ratio"] for level in levels]
    threshold = np.quantile(ratios[0][:, 0], _FALSE_ALARMS)
    rows = [
        [label, f"{ratio.mean():.3f} ± {ratio.std():.3f}", f"{np.mean(ratio < threshold):.0%}"]
        for label, ratio in zip(study.sigma_labels, ratios, strict=True)
    ]
    return Section(
        "§5: the output variance as a test of calibration",
        [
            "If another experiment has measured this sky's CMB variance, an ILC map with less "
            "betrays gain errors. The paper expects the test to reach 0.1 to 0.2%. Chance "
            f"correlations move the ratio too, so the alarm is set at {threshold:.3f}, which "
            f"{_FALSE_ALARMS:.0%} of skies fall below with perfect gains.",
            Table("The Planck ILC.", ["σ", "var(ŝ) / var(s)", "draws caught"], rows),
        ],
    )
