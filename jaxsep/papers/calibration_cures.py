"""What the calibration paper leaves open: a robust ILC, a budget, and self-calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jaxsep.calibration.budget import budget
from jaxsep.calibration.draws import gain_errors
from jaxsep.calibration.selfcal import calibrate
from jaxsep.papers.report import Section
from jaxsep.study.results import Study
from jaxsep.table import Table, percent

Maps = Float[np.ndarray, "channel pixel"]

_SKIES, _DRAWS = 16, 256
"""How much of a study the robust ILC is tried on."""


def section(studies: Mapping[str, Study], maps: Maps) -> Section:
    """The cures, on the reproduction's own skies. `maps` are those of Planck's first."""
    planck = studies["planck"]
    return Section(
        "Beyond the paper: three cures",
        [
            "The robust ILC takes the gain prior and nothing else. Its rms error is given over "
            "that of an ILC which is told the true gains.",
            robust_table(studies),
            "The budget is the accuracy that lets the plain ILC keep the CMB.",
            *budget(planck, max_loss=1e-3).tables(),
            "Self-calibration measures the gains from the maps alone.",
            _self_calibration(maps, planck.instrument.labels),
        ],
    )


def robust_table(studies: Mapping[str, Study]) -> Table:
    """Mean α and relative error of the robust ILC. Each study has the ILC first, and σ = 0."""
    rows = []
    for name, study in studies.items():
        skies = range(min(study.skies, _SKIES))
        fewer = replace(study, draws=_DRAWS)
        oracle = study.tally.mean["rms_error"][skies, 0, 0].mean()
        for level, sigma in enumerate(study.rms_sigma[1:], start=1):
            scores = [[study.tally.mean[s][skies, 0, level].mean() for s in ("alpha", "rms_error")]]
            for told in sigma, sigma / 3, 3 * sigma:
                each = [
                    fewer.samples(i, sigma=sigma, method="robust-ilc", told=told) for i in skies
                ]
                scores.append([np.mean([one[s] for one in each]) for s in ("alpha", "rms_error")])
            cells = [f"{alpha:.4f}, {error / oracle:.2f}×" for alpha, error in scores]
            rows.append([f"{name}, {percent(sigma)}", f"{oracle:.1f}", *cells])
    header = [
        "",
        "true gains (µK)",
        "ILC",
        "robust ILC",
        "prior 3× too small",
        "prior 3× too large",
    ]
    return Table("Mean α, and the rms error over that with the true gains.", header, rows)


def _self_calibration(maps: Maps, labels: Sequence[str]) -> Table:
    gains = 1 + np.asarray(gain_errors(0.01, channels=len(labels), draws=1))[0]
    found = calibrate(maps * gains[:, None], sigma=0.01)
    columns = gains / gains[found.reference] - 1, found.gains - 1, found.errors
    rows = [
        [label, *(f"{100 * value:.3f}" for value in values), "yes" if constrained else "no"]
        for label, constrained, *values in zip(labels, found.constrained, *columns, strict=True)
    ]
    caption = f"One Planck sky with 1% errors: gains relative to {labels[found.reference]}, in %."
    return Table(caption, ["channel", "injected", "found", "error", "constrained"], rows)
