"""The calibration paper's numbers beside ours, and whether they agree within its sampling error."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np

from jaxsep.calibration.derivatives import with_depths
from jaxsep.calibration.scores import MEANINGS
from jaxsep.papers.report import Section
from jaxsep.sky.instruments import instrument
from jaxsep.study.results import Study
from jaxsep.table import Table, percent

TABLE_1 = {
    "alpha": (0.66500, 0.85258, 0.99237),
    "contamination_mean": (62.08, 34.55, 18.45),
    "contamination_square": (12310, 3460, 560),
    "error_square": (4260, 1910, 550),
    "cmb_error_product": (-3260, -1180, -130),
    "cmb_square": (7420, 7420, 7420),
    "output_square": (5160, 6990, 7710),
}
"""Planck at 1, 0.5 and 0.1%, in µK and µK²."""
TABLE_1_LEVELS = (0.01, 0.005, 0.001)
TABLE_2 = dict(zip(TABLE_1, (0.98709, 11.29, 690, 650, -240, 5150, 5330), strict=True))
"""WMAP at 1%."""
TABLE_RUNS, FIGURE_RUNS = 10, 128
"""How many simulations the paper's tables and figures average."""

_AGREEMENT = 2
"""Standard errors."""


def verdicts(studies: Mapping[str, Study]) -> list[Table | str]:
    """The headline numbers."""
    planck = studies["planck"]

    def row(name: str, paper: float, ours: float, error: float, style: str = "{:.3f}") -> list[str]:
        offset = abs(ours - paper) / error
        verdict = f"{'yes' if offset <= _AGREEMENT else 'no'} ({offset:.1f} errors)"
        return [name, f"{style} ± {style}".format(paper, error), style.format(ours), verdict]

    rows = [
        row(
            "E(s²) at 33′, µK²",
            TABLE_1["cmb_square"][0],
            *_ours(planck, "cmb_square", 0.0),
            "{:.0f}",
        )
    ]
    for sigma, paper in zip(TABLE_1_LEVELS[::-1], TABLE_1["alpha"][::-1], strict=True):
        rows.append(row(f"Planck ILC α at {percent(sigma)}", paper, *_ours(planck, "alpha", sigma)))
    for name, study in _wmaps(studies["wmap"]).items():
        rows.append(
            row(f"WMAP ILC α at 1%, {name}", TABLE_2["alpha"], *_ours(study, "alpha", 0.01))
        )
    mean, std = (statistic()[1, -1] for statistic in (planck.mean, planck.std))
    rows.append(row("FastICA α at 1%", 1, mean, std / np.sqrt(FIGURE_RUNS), "{:.4f}"))
    rows.append(row("its rms, over σ", 1.5, std / 0.01, 1.5 / np.sqrt(2 * FIGURE_RUNS), "{:.2f}"))
    crossing = _crossing(planck)
    found = "from the start" if crossing == 0 else percent(crossing, 2)
    agrees = "yes" if 0.001 <= crossing <= 0.002 else "no"
    rows.append(["FastICA overtakes ILC beyond ±54°", "0.1% to 0.2%", found, agrees])
    return [
        Table("Headline numbers", ["", "paper", "jaxsep", "agrees?"], rows),
        f"The paper gives no errors. Its tables average {TABLE_RUNS} simulations and its figures "
        f"{FIGURE_RUNS}, so the errors shown are our scatter over the root of those numbers. "
        f"Agreement means within {_AGREEMENT} of them.",
        "WMAP's α is set by its noise, which the paper does not state. The loss goes as the "
        "inverse of the noise variance, and the nine-year maps have a tenth of the variance that "
        "the mission's specification allowed.",
        "FastICA's α is 1 + wᵀδ to first order, so its rms is |w| σ. The weights are those that "
        "null every other source found, and grow with the number of foreground dimensions that "
        "rise above the noise. That is a property of the sky model.",
        "Where FastICA overtakes depends on the two methods' errors with perfect gains. On this "
        "sky most of the ILC's comes from chance correlations between the CMB and the Galaxy: "
        + _perfect_gains(planck),
    ]


def section(studies: Mapping[str, Study]) -> Section:
    """Tables 1 and 2."""

    def cells(study: Study, score: str, sigma: float, paper: float) -> list[str]:
        style, (ours, error) = (
            "{:.4f}" if score == "alpha" else "{:.0f}",
            _ours(study, score, sigma),
        )
        return [style.format(paper), f"{style} ± {style}".format(ours, error)]

    first, second, wmaps = [], [], _wmaps(studies["wmap"])
    for score, published in TABLE_1.items():
        name, columns = MEANINGS[score][0], zip(TABLE_1_LEVELS, published, strict=True)
        first.append(
            [name, *(c for column in columns for c in cells(studies["planck"], score, *column))]
        )
        (paper, deep), (_, shallow) = (
            cells(s, score, 0.01, TABLE_2[score]) for s in wmaps.values()
        )
        second.append([name, paper, deep, shallow])
    header = [f"{percent(s)}, {who}" for s in TABLE_1_LEVELS for who in ("paper", "jaxsep")]
    return Section(
        "Tables 1 and 2",
        [
            f"In µK and µK². Our errors are those that a mean of {TABLE_RUNS} simulations has.",
            Table("Table 1. The ILC for Planck.", ["", *header], first),
            Table("Table 2. The ILC for WMAP at 1%.", ["", "paper", *wmaps], second),
            "E(c) is the foregrounds' monopole times the weights. The ILC does not see monopoles, "
            "so this row tells of the sky model's zero levels, and its square enters E(c²), "
            "E((ŝ − s)²) and E(ŝ²). The paper's E(c²) exceeds its E((ŝ − s)²), which its own "
            "eq. 19 does not allow, so that row cannot be matched.",
        ],
    )


def _ours(study: Study, score: str, sigma: float) -> tuple[float, float]:
    """The ILC's mean, and the error of a mean over as many simulations as the paper's tables."""
    level = list(study.sigma).index(np.array(sigma))
    return study.mean(score)[0, level], study.std(score)[0, level] / np.sqrt(TABLE_RUNS)


def _wmaps(study: Study) -> dict[str, Study]:
    """The same skies at both noise levels."""
    ratio = np.divide(instrument("wmap-spec").depth, study.instrument.depth)
    noisier = jax.jit(jax.vmap(with_depths, (0, None)))(study.summaries, ratio)
    specified = replace(study, summaries=jax.device_get(noisier)).rescore()
    return {"nine-year noise": study, "specified noise": specified}


def _high_latitudes(study: Study) -> np.ndarray:
    return study.mean("band_error")[..., np.abs(study.latitudes) > 54].mean(axis=-1)


def _crossing(study: Study) -> float:
    """The least σ at which the ILC's error at high latitudes passes FastICA's."""
    finer = study.rescore(sigma=[0.00025, 0.0005, 0.00075, 0.00125, 0.0015])
    sigma = np.concatenate([study.rms_sigma, finer.rms_sigma])
    ilc, fastica = np.concatenate([_high_latitudes(study), _high_latitudes(finer)], axis=1)
    order = np.argsort(sigma)
    return float(np.interp(0, np.maximum.accumulate((ilc - fastica)[order]), sigma[order]))


def _perfect_gains(study: Study) -> str:
    ilc, fastica = _high_latitudes(study)[:, 0]
    chance = -study.mean("cmb_error_product")[0, 0]
    variance = study.mean("rms_error")[0, 0] ** 2 + study.std("rms_error")[0, 0] ** 2
    return (
        f"{chance:.0f} of {variance:.0f} µK². At high latitudes its relative error starts at "
        f"{ilc:.3f}, against FastICA's {fastica:.3f}."
    )
