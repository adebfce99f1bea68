"""The report's sections on the power spectrum: the paper's §5, and its test on fresh skies."""

from itertools import pairwise

import numpy as np

from jaxsep.papers import beast_paper as paper
from jaxsep.papers.beast_analysis import Analysis, FreshSkies, recovery
from jaxsep.papers.beast_paper import CHOSEN, CUTS, LETTERS, RESOLUTIONS
from jaxsep.papers.report import Figure, Section
from jaxsep.plots.spectra import plot_bandpowers
from jaxsep.sky.fields import cmb_spectrum
from jaxsep.table import Table

SECOND_CHANNEL = np.array([0.0, 1.0])


def spectrum_section(analysis: Analysis) -> Section:
    """Table 4 and Figure 5."""
    master, weights = analysis.master, analysis.fits.weights[0][CHOSEN]
    weights = weights / weights.sum()
    expected, count = master.predict(cmb_spectrum()), master.ell.size
    fastica, second = (analysis.bandpowers(w)[:2] for w in (weights, SECOND_CHANNEL))
    simulated = analysis.bandpowers(weights, difference=False)[:2]
    theirs = np.transpose(paper.FASTICA_BANDPOWERS)[:, :count]
    their_second = np.transpose(paper.Q_BANDPOWERS)[:, :count]
    bandpowers = {
        "best fit, binned": [f"{x:.0f}" for x in expected],
        "FastICA": _with_errors(fastica, theirs),
        "second channel (Q)": _with_errors(second, their_second),
        "FastICA, noise bias from eq. 3": _with_errors(simulated),
    }
    singles = np.array([analysis.debiasing(one).transfer for one in np.eye(2)])
    transfers = {"combined map": analysis.debiasing(weights).transfer}
    for name, w in ("ours", weights), ("the paper's weights", np.array(paper.CHOSEN_WEIGHTS)):
        transfers[f"combined / Σ w²F, {name}"] = analysis.debiasing(w).transfer / (w**2 @ singles)
    series = {
        "FastICA": np.vstack([master.ell, fastica]),
        "second channel (Q)": np.vstack([master.ell, second]),
        "the paper's FastICA, of the real sky": np.vstack([master.ell, theirs]),
    }
    converged = np.isfinite(analysis.fits.scaling[0][CHOSEN])
    return Section(
        "The power spectrum (§5)",
        [
            f"This is MASTER on the {RESOLUTIONS[CHOSEN[0]]}′ map of contrast "
            f"{LETTERS[CHOSEN[1]]}, beyond ±{CUTS[0]:g}°. At unit response its weights are "
            f"{weights[0]:.2f} and "
            f"{weights[1]:.2f}{'' if converged else ', from a fit that did not converge'}.",
            "It departs from the paper in two ways. First, the transfer function F is measured on "
            "the combined map. The paper's Σ w²F leaves out the cross term of a CMB that is common "
            "to both channels. This F holds the normalisation factor too, which is not applied "
            "again. Second, the noise bias is the spectrum of the data's half-difference, and the "
            "error bars include its scatter. Noise from eq. 3 carries the chance fluctuations of "
            "that one map as well, but error bars from simulations leave them out.",
            _by_bin(analysis, "Table 4. ℓ(ℓ + 1)C_ℓ/2π in µK².", bandpowers),
            Figure(
                "Figure 5. The bandpowers, and the WMAP best fit.",
                plot_bandpowers(series, theory=cmb_spectrum(), binned=expected),
            ),
            _by_bin(
                analysis,
                "The transfer function, and its ratio to the paper's formula.",
                {name: [f"{x:.2f}" for x in values] for name, values in transfers.items()},
            ),
        ],
    )


def check_section(analysis: Analysis, fresh: FreshSkies) -> Section:
    """Whether the chain recovers the spectrum of skies that did not calibrate it."""
    expected, count = analysis.master.predict(cmb_spectrum()), len(fresh.spectra)
    tables = []
    for difference, caption in (
        (True, "With the noise bias from each survey's half-difference."),
        (False, "With the noise bias from eq. 3, and so from the first survey's half-difference."),
    ):
        mean, error, scatter = recovery(analysis, fresh, difference=difference)
        columns = {
            "true (µK²)": [f"{x:.0f}" for x in expected],
            "mean (µK²)": _with_errors(np.array([mean, error])),
            "bias / error of the mean": [f"{x:+.1f}" for x in (mean - expected) / error],
            "scatter / error bar": [f"{x:.2f}" for x in scatter],
        }
        tables.append(_by_bin(analysis, caption, columns))

    relation = analysis.normalisation(CHOSEN[0])
    inside = [relation.covers(scaling) for scaling in fresh.fits.scaling]
    factors = np.reshape([relation(scaling) for scaling in fresh.fits.scaling[inside]], (-1, 2))
    misses = np.abs(factors[:, 0] - fresh.fits.weights[inside].sum(axis=1))
    return Section(
        "A test on fresh skies",
        [
            f"{count} more surveys, which had no part in the calibration, go through FastICA and "
            "MASTER. They have the scan's own noise, and no foregrounds. The error of their mean "
            "includes that of the transfer function. By chance alone, the ratio of scatter to "
            f"error bar varies by about {1 / np.sqrt(count):.2f}.",
            *tables,
            f"{len(misses)} of them have a scaling within the simulated range. For "
            f"{np.sum(misses < factors[:, 1])} of those, the interpolated normalisation factor is "
            "within its error of the sum of the weights.",
        ],
    )


def _by_bin(analysis: Analysis, caption: str, columns: dict[str, list[str]]) -> Table:
    bins = [f"{low}–{high - 1}" for low, high in pairwise(analysis.master.edges)]
    return Table(caption, ["ℓ", *columns], list(zip(bins, *columns.values(), strict=True)))


def _with_errors(ours: np.ndarray, theirs: np.ndarray | None = None) -> list[str]:
    cells = [f"{value:.0f} ± {error:.0f}" for value, error in ours.T]
    if theirs is None:
        return cells
    return [f"{a} ({b})" for a, b in zip(cells, _with_errors(theirs), strict=True)]
