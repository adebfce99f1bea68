"""The report's sections on the FastICA maps: the paper's §3 and §4."""

from collections.abc import Iterable
from itertools import combinations, product

import numpy as np
from jaxtyping import Float

from jaxsep.papers import beast_paper as paper
from jaxsep.papers.beast_analysis import HOLE, Analysis
from jaxsep.papers.beast_paper import CHOSEN, CUTS, LETTERS, RESOLUTIONS
from jaxsep.papers.report import Figure, Section
from jaxsep.plots import beast as plots
from jaxsep.separation.diagnostics import spearman
from jaxsep.separation.normalisation import good_scalings
from jaxsep.sky.scalings import cmb_scaling, frequency_scalings
from jaxsep.table import Table

NEAR_PEAK = 0.9
"""A good reconstruction has this share of the best correlation at its resolution."""

_ROWS = [f"{fwhm}′" for fwhm in RESOLUTIONS]


def component_section(analysis: Analysis) -> Section:
    """Table 1, Figure 1 and the checks of §3.1."""
    fits, telescope = analysis.fits, analysis.survey.telescope
    rows = [
        [f"{name}, ±{cut:g}°", *_beside(fits.scaling[i, row], paper.SCALINGS[row][i], ".3f")]
        for (row, name), (i, cut) in product(enumerate(_ROWS), enumerate(CUTS))
    ]
    uncut = [float(analysis.uncut.scaling), float(analysis.uncut.other_scaling)]
    betas = frequency_scalings(np.array([uncut, [1, 1]]), telescope.freqs, unit="antenna").beta[0]
    sources = [
        f"{_number(ratio, '.2f')} ({f'β = {beta:.2f}' if ratio > 0 else 'unphysical'})"
        for ratio, beta in zip(uncut, betas, strict=True)
    ]

    mask, smoothed = telescope.rings.embed(analysis.masks[0]), analysis.smoothed[CHOSEN[0]]
    factor, error = normalised(analysis)[:, CHOSEN[0], CHOSEN[1]]
    known = np.isfinite(factor)
    maps = {
        f"{telescope.freqs[1]:g} GHz": smoothed[1],
        "FastICA": fits.weights[0][CHOSEN] @ smoothed / (factor if known else 1),
    }
    pictures = {name: np.where(mask, telescope.rings.embed(x), np.nan) for name, x in maps.items()}
    scale = f"divided by {factor:.3f} ± {error:.3f}" if known else "which cannot be normalised"
    return Section(
        "The CMB component (§3.1)",
        [
            "The contrasts p, g and t are u³, u·exp(−u²) and tanh u. The masks leave out the "
            f"Galaxy and {HOLE:g}′ round the {paper.SOURCES} brightest peaks. In antenna "
            f"temperature the CMB's scaling is {cmb_scaling(telescope.freqs)[0]:.4f} (the paper "
            "has 1.022). The second source has a negative scaling, and so is unphysical, in "
            f"{np.sum(fits.other_scaling < 0)} of the {fits.scaling.size} fits (the paper: in "
            f"all). With no mask the two sources scale as {' and '.join(sources)}; the paper "
            "finds free-free emission there, for which β is about −2.1.",
            Table(
                "Table 1. The scaling of the more CMB-like source, for each Galactic cut and "
                "contrast. Negative is unphysical, and a dash is a fit that did not converge.",
                ["", *LETTERS],
                rows,
            ),
            Figure(
                f"Figure 1. The second channel at {_ROWS[CHOSEN[0]]}, and the source of contrast "
                f"{LETTERS[CHOSEN[1]]}, {scale}, as seen from the pole.",
                plots.plot_polar(pictures),
            ),
            _consistency(analysis),
        ],
    )


def monte_carlo_section(analysis: Analysis) -> Section:
    """Tables 2 and 3, and Figure 2."""
    simulated = analysis.simulations
    scaling, correlation = simulated.fits.scaling, simulated.correlation[..., -1]
    signal, noise = np.sqrt(np.mean(simulated.rms**2, axis=0))
    ratios = [
        [
            name,
            *_beside(signal[i] / noise[i], paper.SIGNAL_TO_NOISE[i], ".2f"),
            f"{signal[i, 1]:.0f}",
        ]
        for i, name in enumerate(_ROWS)
    ]
    least = NEAR_PEAK * correlation.max(axis=(0, 2))
    ranges = [good_scalings(scaling[:, i], correlation[:, i], x) for i, x in enumerate(least)]
    counts = []
    for i, name in enumerate(_ROWS):
        s, r = scaling[:, i], np.where(np.isnan(scaling[:, i]), np.nan, correlation[:, i])
        low, high = ranges[i]
        floor, ceiling = paper.LEAST_CORRELATION[i], paper.LARGEST_SCALING[i]
        for rule, good, theirs in (
            (f"r > {floor:.2f}", r > floor, paper.GOOD_BY_CORRELATION[i]),
            (f"0 < s < {ceiling}", (s > 0) & (s < ceiling), paper.GOOD_BY_SCALING[i]),
        ):
            counts.append([f"{name}, {rule}", *_beside(100 * good.mean(axis=0), theirs, ".0f"), ""])
        own = analysis.fits.scaling[0, i]
        passing = ", ".join(np.compress((own >= low) & (own <= high), LETTERS)) or "none"
        for rule, good, note in (
            (f"r > {least[i]:.2f}", r > least[i], ""),
            (f"{low:.2f} ≤ s ≤ {high:.2f}", (s >= low) & (s <= high), passing),
        ):
            counts.append([f"{name}, {rule}", *(f"{100 * x:.0f}" for x in good.mean(axis=0)), note])
    figure = plots.plot_correlation(
        scaling,
        simulated.correlation,
        resolutions=RESOLUTIONS,
        contrasts=LETTERS,
        expected=cmb_scaling(analysis.survey.telescope.freqs)[0],
        least=least,
        ranges=ranges,
    )
    return Section(
        "The Monte Carlo (§3.2)",
        [
            f"Each of {len(scaling)} CMB skies is observed as the data were, and given noise with "
            "the hit maps' pattern and the spectrum of the half-difference maps (eq. 3). Unlike "
            "the paper's, that noise has the spectrum on average and not in every realisation, "
            f"so that it scatters as real noise does. {np.isnan(scaling).sum()} of the "
            f"{scaling.size} fits did not converge.",
            Table(
                "Table 2. Signal-to-noise ratios of the simulated maps.",
                ["", "first channel (Ka)", "second channel (Q)", "CMB rms in the second (µK)"],
                ratios,
            ),
            Figure(
                "Figure 2. Correlation with the true CMB of the second channel (in grey, and "
                "mostly hidden, the first) against scaling. Dash-dotted: the CMB's scaling. "
                "Dotted and shaded: our limits for a good reconstruction.",
                figure,
            ),
            Table(
                "Table 3. Good reconstructions per 100 skies, by correlation r or scaling s. At "
                f"each resolution the paper's limits come first. Ours follow: {NEAR_PEAK:.0%} of "
                "the best correlation, and the scalings that mark it best.",
                ["", *LETTERS, "the data's fits that pass"],
                counts,
            ),
        ],
    )


def normalisation_section(analysis: Analysis) -> Section:
    """Figures 3 and 4."""
    scaling, factor = analysis.simulations.fits.scaling, analysis.simulations.factor
    own, (value, error) = analysis.fits.scaling[0], normalised(analysis)
    expected = cmb_scaling(analysis.survey.telescope.freqs)[0]
    response = analysis.fits.weights[0].sum(axis=-1)
    cells = [
        f"{x:.3f} ± {dx:.3f} [{exact:.3f}]" if np.isfinite(x) else "outside the simulated range"
        for x, dx, exact in zip(value.flat, error.flat, response.flat, strict=True)
    ]
    panels = plots.plot_normalisation(
        scaling,
        factor,
        np.array([own, value]),
        resolutions=RESOLUTIONS,
        contrasts=LETTERS,
        expected=expected,
    )
    together = plots.plot_normalisations(
        scaling, factor, resolutions=RESOLUTIONS, expected=expected
    )
    return Section(
        "Normalisation (§4)",
        [
            "The factor is the rms of a fit's map, less its noise, over that of the true CMB in "
            "the first channel. The data's factor is interpolated at the data's scaling, and is "
            "never extrapolated.",
            Figure("Figure 3. The factor against scaling. Large symbols are the data's.", panels),
            Table(
                "The data's factors. In square brackets, the sum of the map's weights, which is "
                "the factor if the channels are calibrated and see the same CMB.",
                ["", *LETTERS],
                [[name, *cells[3 * i : 3 * i + 3]] for i, name in enumerate(_ROWS)],
            ),
            Figure("Figure 4. The three resolutions together.", together),
        ],
    )


def normalised(analysis: Analysis) -> Float[np.ndarray, "2 resolution contrast"]:
    """The factors of the data's fits and their errors; NaN outside the simulated scalings."""
    found = np.full((2, *analysis.fits.scaling[0].shape), np.nan)
    for (row, column), scaling in np.ndenumerate(analysis.fits.scaling[0]):
        if (relation := analysis.normalisation(row)).covers(scaling):
            found[:, row, column] = relation(scaling)
    return found


def _consistency(analysis: Analysis) -> Table:
    """The lowest rank correlation of each kind that §3.1 quotes."""
    telescope, smoothed, masks = analysis.survey.telescope, analysis.smoothed, analysis.masks
    # An unphysical source comes with either sign.
    weights = analysis.fits.weights * np.sign(analysis.fits.weights.sum(axis=-1, keepdims=True))
    lowest = np.zeros((3, len(LETTERS)))
    for column, fits in enumerate(np.moveaxis(weights, 2, 0)):
        maps = np.einsum("kri,rip->rkp", fits, smoothed)
        widest = fits[0] @ smoothed[-1]
        with_q = [
            spearman(x[0], q, mask=masks[0]) for x, q in zip(maps, smoothed[:, 1], strict=True)
        ]
        across = [spearman(*pair, mask=masks[0]) for pair in combinations(widest, 2)]
        cuts = [spearman(x[0], x[1:], mask=masks[-1]) for x in maps]
        lowest[:, column] = np.min(with_q), np.min(across), np.min(cuts)
    names = [
        f"with the {telescope.freqs[1]:g} GHz map",
        f"between resolutions, all at {_ROWS[-1]}",
        "between Galactic cuts",
    ]
    theirs = (">0.9", ">0.9", "~0.6"), (">0.8", ">0.8", "~0.7"), ("~0.9",) * 3
    rows = [
        [name, *(f"{x:.2f} ({text})" for x, text in zip(ours, texts, strict=True))]
        for name, ours, texts in zip(names, lowest, theirs, strict=True)
    ]
    return Table("The lowest Spearman correlation of the FastICA maps.", ["", *LETTERS], rows)


def _number(value: float, style: str) -> str:
    return format(value, style) if np.isfinite(value) else "—"


def _beside(ours: Iterable[float], theirs: Iterable[float], style: str) -> list[str]:
    return [f"{_number(a, style)} ({_number(b, style)})" for a, b in zip(ours, theirs, strict=True)]
