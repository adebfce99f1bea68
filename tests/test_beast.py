import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsep as js
from jaxsep.cli.main import main
from jaxsep.papers import beast as reproduction
from jaxsep.papers import beast_paper as paper
from jaxsep.papers.beast_analysis import analyse, fresh_skies, recovery
from jaxsep.papers.beast_files import read_survey
from jaxsep.papers.beast_maps_report import normalised
from jaxsep.papers.beast_spectrum_report import check_section
from jaxsep.papers.beast_survey import SimulatedBeast
from jaxsep.sky.fields import cmb_spectrum

SKIES = 20


@pytest.fixture(scope="module")
def beast():
    return SimulatedBeast(128)


@pytest.fixture(scope="module")
def analysis(beast):
    return analyse(beast.survey(0, foregrounds=True), skies=SKIES)


@pytest.fixture(scope="module")
def halves(beast, tmp_path_factory):
    survey, folder = beast.survey(0), tmp_path_factory.mktemp("halves")
    rings, paths = survey.telescope.rings, []
    for channel, fwhm in enumerate(survey.telescope.fwhm):
        for sign in 1, -1:
            half = (survey.maps + sign * survey.difference)[channel] * survey.telescope.observed
            paths.append(str(folder / f"{channel}{sign}.fits"))
            js.write_map(paths[-1], rings.embed(half) / 1e3, fwhm=fwhm, coords="C", unit="mK_CMB")
    return paths


def test_the_simulated_maps_have_about_the_papers_noise(analysis):
    signal, noise = analysis.simulations.rms.mean(axis=0)
    # Pixels of 27′ cannot give the first channel's 0.09 at 30′.
    assert_allclose((signal / noise)[1:], paper.SIGNAL_TO_NOISE[1:], rtol=0.15)


def test_the_cmbs_scaling_marks_the_best_fits_and_a_factor_of_one(analysis):
    scaling, correlation = analysis.simulations.fits.scaling, analysis.simulations.correlation
    near, far = np.abs(scaling[:, 2] - 1.02) < 0.4, np.abs(scaling[:, 2] - 1.02) > 1
    assert correlation[:, 2, :, 1][near].mean() > correlation[:, 2, :, 1][far].mean() + 0.03
    assert analysis.normalisation(1)(1.0213)[0] == pytest.approx(1, abs=0.06)
    value, error = normalised(analysis)
    pulls = (value - analysis.fits.weights[0].sum(axis=-1)) / error
    assert np.nanmax(np.abs(pulls)) < 3


def test_the_combined_maps_transfer_function_has_the_cross_term(analysis):
    weights = np.array(paper.CHOSEN_WEIGHTS)
    singles = np.array([analysis.debiasing(one).transfer for one in np.eye(2)])
    assert_allclose(analysis.debiasing(weights).transfer / (weights**2 @ singles), 1.37, rtol=0.02)
    assert_allclose(analysis.bandpowers(-3 * weights), analysis.bandpowers(weights))


def test_fresh_skies_give_back_their_spectrum(beast, analysis):
    fresh = fresh_skies(beast, analysis, SKIES)
    mean, error, scatter = recovery(analysis, fresh)
    assert np.abs((mean - analysis.master.predict(cmb_spectrum())) / error).max() < 3
    assert np.all((scatter > 0.55) & (scatter < 1.6))
    assert check_section(analysis, fresh).blocks[1].rows[0][2].startswith(f"{mean[0]:.0f} ±")


def test_a_survey_survives_its_files(beast, halves):
    ours, read = beast.survey(0), read_survey(halves, scan="beast", freqs=[30, 41.5])
    assert_allclose(read.maps, ours.maps, atol=1e-9)
    assert_allclose(read.difference, ours.difference, atol=1e-9)
    assert_allclose(read.telescope.hits, ours.telescope.hits)
    assert read.telescope.fwhm == (30, 23)


def test_the_command_reports_on_ones_own_maps(halves, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(reproduction, "QUICK", (128, 4))
    words = ["reproduce", "beast", "--quick", "--out", str(tmp_path), "--json", "--halves", *halves]
    assert main([*words, "--scan", "beast", "--freqs", "30,41.5"]) == 0
    assert json.loads(capsys.readouterr().out)["report"] == str(tmp_path / "index.html")
    page = (tmp_path / "index.html").read_text("utf-8")
    assert sorted(re.findall(r"<figcaption>(\w+ \d)\.", page)) == [
        *(f"Figure {n}" for n in range(1, 6)),
        *(f"Table {n}" for n in range(1, 5)),
    ]
    assert "(3865 ± 425)" in page
    assert "the ones that were given" in page
    assert main([*words, "--scan", "none", "--freqs", "30,41.5"]) == 1
    assert "already exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scan": None}, "what filtered"),
        ({"freqs": None}, "--freqs"),
        ({"freqs": [41.5, 30]}, "lower frequency first"),
        ({"coords": "force:galactic"}, "equatorial"),
    ],
)
def test_maps_that_the_chain_cannot_use_are_refused(halves, options, message):
    with pytest.raises(js.InputError, match=message):
        read_survey(halves, **{"scan": "beast", "freqs": [30, 41.5]} | options)
