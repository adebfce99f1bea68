"""Dick, Remazeilles & Delabrouille, "Impact of calibration errors on CMB component separation
using FastICA and ILC", reproduced on jaxsep's own sky."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxsep.calibration.draws import gain_errors
from jaxsep.calibration.response import alpha
from jaxsep.io.atomic import Pathlike
from jaxsep.papers import calibration_cures, calibration_discussion, calibration_tables
from jaxsep.papers.report import Figure, Section, prepare_report, write_report
from jaxsep.plots.maps import plot_map, plot_mask
from jaxsep.plots.study import plot_alpha, plot_band_error
from jaxsep.separation.ilc import ilc_weights
from jaxsep.sky.simulator import Observation, Simulator
from jaxsep.study.engine import monte_carlo
from jaxsep.study.results import Study

TITLE = "The impact of calibration errors on ILC and FastICA"

FULL, QUICK = (512, 128), (128, 16)
"""nside, and the number of skies."""

_LITEBIRD = 128, 8


def reproduce(
    out: Pathlike,
    *,
    quick: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Path:
    """Run the paper's Monte Carlo for Planck and WMAP, and write the report to `out`/index.html."""
    prepare_report(out)
    nside, skies = QUICK if quick else FULL
    runs = {"planck": (nside, skies), "wmap": (nside, skies)}
    runs |= {} if quick else {"litebird": _LITEBIRD}
    total, studies = sum(count for _, count in runs.values()), dict[str, Study]()
    for name, (size, count) in runs.items():
        before = sum(study.skies for study in studies.values())
        studies[name] = monte_carlo(
            name,
            nside=size,
            skies=count,
            methods=("ilc", "fastica") if name == "planck" else "ilc",
            progress=lambda done, _, before=before: progress(before + done, total),  # type: ignore[misc]
        )
    planck, simulator = studies["planck"], Simulator("planck", nside=nside)
    first = simulator.observe(0)
    introduction = (
        "A reproduction of Dick, Remazeilles & Delabrouille, “Impact of calibration errors on CMB "
        f"component separation using FastICA and ILC”, with {skies} skies at nside {nside} and "
        f"{planck.draws:,} gain draws on each. The paper used the Planck Sky Model. This sky is "
        "jaxsep's own: it was set from physics and from the WMAP maps, never from the paper's "
        "results."
        + " This is the quick run: its coarse pixels smooth away some CMB and noise."
        * quick
    )
    sections = [
        Section(
            "The paper's numbers beside ours", [introduction, *calibration_tables.verdicts(studies)]
        ),
        _figures(planck, first, simulator.mask),
        calibration_tables.section(studies),
        *calibration_discussion.sections(planck),
        calibration_cures.section(studies, first.maps),
    ]
    return write_report(out, TITLE, sections)


def _figures(study: Study, first: Observation, mask: np.ndarray) -> Section:
    deltas = np.asarray(gain_errors(0.01, channels=len(first.maps), draws=study.draws))[:128]
    alphas = np.asarray(alpha(deltas, study.summary(0).cov[0]))
    gains = 1 + deltas[alphas.argmin()]
    weights = np.asarray(ilc_weights(study.summary(0).cov[0] * np.outer(gains, gains)))
    cleaned = weights * gains @ first.maps
    cleaned -= cleaned[mask].mean()
    shown = {"input CMB": first.cmb, f"ILC, with α = {alphas.min():.2f}": cleaned}
    failed = study.failed[study.methods.index("fastica")].sum()
    return Section(
        "Figures 1 to 5: Planck",
        [
            Figure(
                f"Figure 1. The mask, which keeps the grey {mask.mean():.1%} of the sky.",
                plot_mask(mask),
            ),
            Figure(
                "Figures 3 (left) and 2 (right). The relative error against latitude, without the "
                f"output's monopole. FastICA's failed fits ({failed:,}) are left out.",
                plot_band_error(study),
            ),
            Figure(
                "Figure 4. The worst of the first sky's first 128 draws at 1%. Grey is masked.",
                plot_map(shown, mask=mask),
            ),
            Figure("Figure 5. α against the gain error.", plot_alpha(study)),
        ],
    )
