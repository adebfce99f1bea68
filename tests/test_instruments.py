import healpy as hp
import numpy as np
import pytest
from reference import sky as reference

from jaxsep.errors import InputError
from jaxsep.sky.emission import rj_to_cmb
from jaxsep.sky.instruments import PRESETS, Instrument, instrument


def test_presets_have_their_channels_and_beams():
    counts = {name: len(preset.freqs) for name, preset in PRESETS.items()}
    assert counts == {
        "planck": 9, "planck-2018": 9, "wmap": 5, "wmap-spec": 5, "litebird": 15,
        "so-lat": 6, "so-sat": 6, "pico": 21, "beast": 2,
    }  # fmt: skip
    assert instrument("wmap").labels == ("K", "Ka", "Q", "V", "W")
    assert instrument(" Planck").labels[4] == "143 GHz"
    assert [instrument(name).default_fwhm for name in ("planck", "wmap-spec")] == [33, 54]
    assert instrument("litebird").polarisation_depth[0] == pytest.approx(37.42)


def test_planck_depths_are_the_bluebook_sensitivities():
    planck = instrument("planck")
    per_beam = np.array([2.0, 2.7, 4.7, 2.5, 2.2, 4.8, 14.7, 147, 6700]) * 2.726
    np.testing.assert_allclose(planck.depth, per_beam * planck.fwhm, rtol=1e-3)


def test_beast_depths_give_the_published_noise():
    beast = instrument("beast")
    antenna = np.sqrt(np.diag(beast.noise_cov(512, 30))) / rj_to_cmb(np.array(beast.freqs))
    np.testing.assert_allclose(antenna, [28 / 0.09, np.sqrt(54**2 - 28**2)], rtol=0.01)


def test_select_keeps_labels_and_the_common_beam():
    chosen = instrument("wmap").select([4, 2])
    assert (chosen.labels, chosen.freqs, chosen.default_fwhm) == (("W", "Q"), (93.5, 40.7), 54)
    with pytest.raises(InputError, match="channels 0 to 4"):
        instrument("wmap").select([5])


def test_lists_and_arrays_make_the_same_hashable_instrument():
    listed = Instrument("mine", [30, 90], np.array([20, 10]), (5, 5))
    assert {listed} == {Instrument("mine", (30.0, 90.0), (20.0, 10.0), (5.0, 5.0))}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fwhm": [10]}, "2 frequencies but 1 values of fwhm"),
        ({"depth": [1, 0]}, "depth of mine must be finite and positive"),
        ({"freqs": [30, np.nan]}, "freqs of mine must be finite"),
        ({"freqs": ["30", "ninety"]}, "must be numbers"),
        ({"freqs": []}, "one number per channel"),
        ({"common_fwhm": 15}, "at least as wide as mine's 20′ at 30 GHz"),
    ],
)
def test_bad_instruments_name_the_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        Instrument("mine", **{"freqs": [30, 90], "fwhm": [20, 10], "depth": [1, 1], **change})


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(InputError, match="did you mean 'litebird'"):
        instrument("lightbird")


def test_noise_cov_has_the_white_and_the_smooth_limit():
    variances = np.diag(Instrument("mine", [30, 90], [600, 0], [7, 7]).noise_cov(256))
    sigma = 600 / np.sqrt(8 * np.log(2))
    assert variances[0] == pytest.approx((7 / hp.nside2resol(256, arcmin=True)) ** 2, rel=1e-12)
    assert variances[1] == pytest.approx(7**2 / (4 * np.pi * sigma**2), rel=1e-3)


@pytest.mark.parametrize("native", [240, 211, 158, 53])
def test_noise_cov_is_that_of_smoothed_and_degraded_noise(native):
    # WMAP's K, Ka and W bands at 60′ and nside 128, scaled by four, and a channel left unsmoothed.
    rng = np.random.default_rng(native)
    maps = [reference.noise(100, native, 240, 32, rng, fine=128) for _ in range(4)]
    expected = Instrument("mine", [30], [native], [100]).noise_cov(32, 240)[0, 0]
    assert np.mean(np.square(maps)) == pytest.approx(expected, rel=0.04)


def test_an_instrument_prints_as_a_table():
    lines = repr(instrument("wmap")).splitlines()
    assert lines[0] == "wmap, at a common beam of 54′"
    assert lines[3].split() == ["K", "22.8", "52.8", "205"] and len(lines) == 8
    html = Instrument("<b>", [30], [10], [5], labels=["<i>"])._repr_html_()
    assert "&lt;b&gt;" in html and "&lt;i&gt;" in html
