"""The BEAST paper's tables and figures, from simulated maps or from one's own."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

from jaxsep.io.atomic import Pathlike
from jaxsep.papers.beast_analysis import analyse, fresh_skies
from jaxsep.papers.beast_maps_report import (
    component_section,
    monte_carlo_section,
    normalisation_section,
)
from jaxsep.papers.beast_paper import TITLE
from jaxsep.papers.beast_spectrum_report import check_section, spectrum_section
from jaxsep.papers.beast_survey import SimulatedBeast, Survey
from jaxsep.papers.report import Section, prepare_report, write_report

FULL, QUICK = (512, 100), (128, 16)
"""The nside and the number of skies."""


def reproduce(
    out: Pathlike,
    *,
    quick: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
    survey: Survey | None = None,
) -> Path:
    """Write the report as `out`/index.html, and return its path.

    Args:
        out: A folder, which must hold no report yet.
        quick: Use fewer and coarser skies.
        progress: Called with (done, total) after each sky.
        survey: Maps from `survey_from_halves`, in place of simulated ones. They keep their nside.
    """
    prepare_report(out)
    nside, skies = QUICK if quick else FULL
    finished, total = count(1), skies * (2 if survey is None else 1)

    def done() -> None:
        progress(next(finished), total)

    beast = None
    if survey is None:
        beast = SimulatedBeast(nside)
        survey = beast.survey(0, foregrounds=True)
    analysis = analyse(survey, skies=skies, done=done)
    builders = component_section, monte_carlo_section, normalisation_section, spectrum_section
    sections = [_data_section(survey, beast, quick), *(build(analysis) for build in builders)]
    if beast is not None:
        sections.append(check_section(analysis, fresh_skies(beast, analysis, skies, done)))
    return write_report(out, f"“{TITLE}”, reproduced", sections)


def _data_section(survey: Survey, beast: SimulatedBeast | None, quick: bool) -> Section:
    telescope = survey.telescope
    nside = telescope.rings.nside
    area = telescope.observed.sum() * 41253 / (12 * nside**2)
    channels = zip(telescope.freqs, telescope.fwhm, strict=True)
    setting = (
        f"The channels are {' and '.join(f'{f:g} GHz at {b:g}′' for f, b in channels)}, over "
        f"{area:.0f} deg² at nside {nside} (the paper: 2470 deg² at nside 512). "
    )
    if telescope.scan is None:
        setting += "They are taken to be unfiltered."
    else:
        setting += f"The filter removes all below {telescope.scan.cutoff} cycles per turn."
    origin = "The maps are the ones that were given, not BEAST's."
    if beast is not None:
        origin = (
            "The BEAST maps are not available, so the “data” here are simulated: a CMB, the Galaxy "
            "and point sources, seen through a model of the scan, with white and 1/f noise whose "
            "levels are fitted to the paper's Table 2. Numbers from one sky can agree with the "
            "paper's in kind only."
        )
    blocks = [origin, setting, "In every table the paper's number follows ours, in round brackets."]
    if quick:
        blocks.append("This is a quick run, too small to compare with the paper.")
    return Section("The data", blocks)
