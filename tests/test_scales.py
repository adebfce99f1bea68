"""The harmonic, needlet and constrained ILCs."""

from functools import cache

import healpy as hp
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import scales as literal

import jaxsep as js
from jaxsep import emission_law, harmonic_ilc, needlet_ilc
from jaxsep.io.curves import read_bandpass
from jaxsep.separation import harmonic_ilc_alm, needlet_ilc_alm
from jaxsep.separation.local import local_weights
from jaxsep.separation.rule import as_rule
from jaxsep.separation.tapering import tapered_moments
from jaxsep.sky.fields import gaussian_alm
from jaxsep.sphere.beams import gaussian_beam
from jaxsep.sphere.harmonics import analysis, degrees
from jaxsep.sphere.healpix import latitudes
from jaxsep.sphere.needlets import windows_at
from jaxsep.sphere.quadrature import polar_analysis
from jaxsep.sphere.transforms import synthesis

FREQS = js.instrument("wmap").freqs
DUST, SYNCHROTRON = emission_law("dust", FREQS), emission_law("synchrotron", FREQS)
both = pytest.mark.parametrize("method", [harmonic_ilc, needlet_ilc])


def field(lmax, seed, slope=1.0):
    ell = np.arange(lmax + 1)
    return gaussian_alm((ell > 1) / (1.0 + ell) ** slope, np.random.default_rng(seed))


@cache
def parts(lmax=64, seed=0):
    """The a_ℓm of the CMB, two foregrounds and noise, in each channel."""
    cmb = np.outer(np.ones(5), field(lmax, [seed, 0]))
    dust = np.outer(10 * DUST / DUST.max(), field(lmax, [seed, 1], 2))
    synchrotron = np.outer(30 * SYNCHROTRON, field(lmax, [seed, 2], 2))
    noise = np.array([0.02 * field(lmax, [seed, 3, i], 0) for i in range(5)])
    return np.array([cmb, dust, synchrotron, noise])


@cache
def sky():
    return synthesis(parts(), 32)


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("rule", [{}, {"null": [DUST]}, {"response": DUST, "null": [np.ones(5)]}])
def test_harmonic_equals_the_literal_recipe(rule):
    alm = parts().sum(axis=0)
    fit = harmonic_ilc_alm(alm, bins=[10, 30], **rule)
    assert fit.edges.tolist() == [2, 10, 30, 65]
    cleaned, weights = literal.harmonic(alm, fit.edges, **rule)
    assert error(fit.weights, weights) < 1e-6
    assert error(fit.alm, cleaned) < 1e-6


@pytest.mark.parametrize("cut", [None, 10])
def test_needlets_clean_as_a_covariance_for_every_pixel_does(cut):
    """The spectral index changes from north to south, so that local weights matter."""
    cmb, _, _, noise = parts(32)
    index = -3 + 0.5 * np.sin(np.radians(latitudes(16)))
    amplitude = 30 * synthesis(field(28, 5), 16)
    foreground = [analysis(amplitude * (freq / 23) ** index, 32) for freq in FREQS]
    alm, mask = cmb + 0.2 * noise + foreground, cut and js.latitude_mask(16, cut)
    fit = needlet_ilc_alm(alm, mask=mask, peaks=[4, 16, 32], tolerance=0.1)
    sigmas = [band.sigma_rad for band in fit.bands]
    wanted = literal.needlet(alm, fit.windows, sigmas, 16, mask)
    assert fit.weights[-1].shape[0] > 4
    assert error(fit.alm, cmb[0]) < 1.05 * error(wanted, cmb[0])
    assert error(fit.alm - cmb[0], wanted - cmb[0]) < 0.3
    # What the weights leave of the foreground is less than one set of weights for the sky leaves.
    flat = needlet_ilc_alm(alm, mask=mask, peaks=[4, 16, 32], tolerance=1e-4)
    assert error(flat.alm, literal.needlet(alm, fit.windows, [np.inf] * 3, 16, mask)) < 0.02


@pytest.mark.parametrize("kind", ["cosine", "gaussian"])
def test_the_windows_reconstruct_a_band_limited_field(kind):
    assert np.allclose(np.sum(windows_at(kind, [5, 20, 64], 64) ** 2, axis=0), 1, atol=1e-14)
    fit = needlet_ilc_alm(parts().sum(axis=0), windows=kind, peaks=[10, 30, 64], tolerance=0.02)
    assert error(fit.apply(parts()[0]), parts()[0, 0]) < 1e-10


def test_weight_maps_give_the_band_back():
    alm = parts().sum(axis=0)
    fit = needlet_ilc_alm(alm, windows=np.ones((1, 65)), tolerance=0.02)
    direct = np.sum(fit.weight_maps(0, 64) * synthesis(alm, 64), axis=0)
    assert np.ptp(fit.weights[0][..., 2]) > 0.01
    assert error(analysis(direct, 64), fit.alm) < 2e-3


@both
@pytest.mark.parametrize("cut", [None, 15])
def test_the_parts_add_up_and_the_constraints_hold(method, cut):
    cmb, dust, *_ = sky()
    mask = cut and js.latitude_mask(32, cut)
    fit = method(sky().sum(axis=0) + 100, mask=mask, null=DUST, tolerance=0.01)
    assert error(sum(map(fit.apply, sky())) + 100, fit.map) < 1e-12
    assert error(fit.apply(cmb), cmb[0]) < 1e-10
    assert np.abs(fit.apply(dust)).max() < 1e-10 * dust.std()
    assert fit.weights.shape == (fit.ell.size, 5)
    assert np.allclose(fit.weights.sum(axis=1), 1)


@both
def test_it_beats_the_pixel_ilc_where_the_best_weights_depend_on_scale(method):
    cmb, dust, synchrotron, noise = sky()
    maps = cmb + dust / 10 + synchrotron / 10 + 5 * noise
    assert error(method(maps).map, cmb[0]) < error(js.ilc(maps).map, cmb[0])


@both
def test_masked_and_unseen_pixels_change_nothing_elsewhere(method):
    maps, mask = sky().sum(axis=0), js.latitude_mask(32, 15)
    spoilt, holes = maps.copy(), np.arange(100, 130)
    spoilt[0, ~mask], spoilt[1, holes] = 1e9, js.UNSEEN
    mask_with_holes = mask.copy()
    mask_with_holes[holes] = False
    fit, wanted = method(spoilt, mask=mask), method(maps, mask=mask_with_holes)
    assert np.all(fit.map[holes] == js.UNSEEN)
    assert error(fit.map[mask_with_holes], wanted.map[mask_with_holes]) < 1e-8


@both
@pytest.mark.parametrize("cut", [None, 15])
def test_own_beams_are_undone_and_dropped_where_they_run_out(method, cut):
    widths = [900, 400, 300, 250, 200]
    beams = np.array([gaussian_beam(width, 64) for width in widths])
    cmb, dust, synchrotron, noise = parts()
    seen = synthesis(np.array([cmb, dust + synchrotron]) * beams[None, :, degrees(64)], 32)
    maps = seen.sum(axis=0) + synthesis(noise, 32) / 10
    mask, given = cut and js.latitude_mask(32, cut), [*widths[:-1], beams[-1]]
    scales = {"bins": 20} if method is harmonic_ilc else {"peaks": [15, 30, 64]}
    fit = method(maps, mask=mask, fwhm=given, smooth_to=250, lmax=64, **scales)
    assert fit.fwhm == 250
    assert fit.weights[0, 0] != 0
    assert fit.weights[-1, 0] == 0
    assert np.std(fit.apply(seen[0]) - seen[0, 3]) < 1e-3 * seen[0, 3].std()
    high = js.latitude_mask(32, 30)
    assert error(fit.map[high], seen[0, 3, high]) < 0.2


def test_amplified_noise_stays_out_of_the_masked_sky():
    widths = [300, 200, 100, 100, 100]
    beams = np.array([gaussian_beam(width, 64) for width in widths])
    cmb = synthesis(parts()[0] * beams[:, degrees(64)], 32)
    maps = cmb + np.random.default_rng(0).standard_normal(cmb.shape)
    fit = harmonic_ilc(maps, mask=js.latitude_mask(32, 15), fwhm=widths, smooth_to=100)
    assert np.std(fit.map - cmb[-1]) < 1 / np.sqrt(3)
    assert error(fit.apply(maps), fit.map) < 1e-3


def test_the_first_band_widens_on_a_small_patch():
    assert needlet_ilc(sky().sum(axis=0), mask=latitudes(32) > 55).bias.min() > -0.02


def test_a_hole_in_maps_of_different_beams_grows():
    maps = sky().sum(axis=0)
    maps[2, 6000] = js.UNSEEN
    fit = harmonic_ilc(maps, fwhm=[200, 200, 200, 200, 150])
    assert 1 < np.sum(fit.map == js.UNSEEN) < 30
    assert np.abs(fit.map[fit.map != js.UNSEEN]).max() < 10 * sky()[0].std()


@both
def test_the_robust_variant_keeps_the_cmb_under_gain_errors(method):
    cmb, dust, synchrotron, noise = sky()
    gains = 1 + 0.01 * np.array([1, -1, 1, -1, 1])[:, None]
    maps = gains * (cmb + dust + synchrotron + noise / 100)
    plain, robust = (method(maps, sigma=sigma).weights @ gains for sigma in (None, 0.01))
    assert plain.max() < 0.5
    assert np.abs(robust - 1).max() < 0.05


@pytest.mark.parametrize("method", [harmonic_ilc_alm, needlet_ilc_alm])
def test_the_tolerance_is_the_bias(method):
    """With white fields, the loss is the count of free weights over that of the modes."""
    losses, options = [], {"bins": 30} if method is harmonic_ilc_alm else {"peaks": [64]}
    for seed in range(8):
        cmb, *noise = (field(64, [seed, i], 0) for i in range(6))
        fit = method(cmb + 0.01 * np.array(noise), tolerance=0.04, **options)
        losses.append(np.vdot(cmb, fit.alm).real / np.vdot(cmb, cmb).real - 1)
    modes = np.diff(fit.edges**2) if method is harmonic_ilc_alm else None
    assert np.mean(losses) == pytest.approx(np.average(fit.bias, weights=modes), rel=0.3)
    assert fit.bias.min() > -0.045


def test_maps_that_end_below_the_band_limit_are_no_trouble():
    maps = synthesis(parts(16), 32)
    for method in harmonic_ilc, needlet_ilc:
        assert error(method(maps.sum(axis=0)).map, maps[0, 0]) < 0.3


def test_the_polar_iterations_match_full_ones():
    alm = field(64, 0, 2)
    sky = synthesis(alm, 32)
    assert error(polar_analysis(sky, 64), alm) < error(hp.map2alm(sky, 64, iter=1), alm)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (harmonic_ilc, {"bins": 1}, "ℓ = 2 to 2 has 5 modes"),
        (harmonic_ilc, {"bins": [30, 10]}, "edges that rise"),
        (harmonic_ilc, {"lmax": 500}, "from 2 to 95"),
        (harmonic_ilc, {"fwhm": [60, 30]}, "2 values for 5 channels"),
        (harmonic_ilc, {"fwhm": 60, "smooth_to": 30}, "sharpen"),
        (harmonic_ilc, {"smooth_to": 30}, "needs fwhm"),
        (harmonic_ilc, {"fwhm": [2000] * 4 + [60], "smooth_to": 60, "null": DUST}, "only 1 chan"),
        (needlet_ilc, {"tolerance": 2}, "tolerance"),
        (needlet_ilc, {"windows": "mexican"}, "unknown needlet window"),
        (needlet_ilc, {"windows": np.ones((2, 96))}, "add up to 1"),
        (needlet_ilc, {"peaks": [0, 1, 50]}, "too few"),
        (needlet_ilc, {"peaks": [10, 500]}, "beyond"),
        (needlet_ilc, {"mask": np.zeros(12 * 32**2)}, "empty"),
        (needlet_ilc, {"null": np.eye(5)}, "can null 4"),
        (needlet_ilc, {"null": 2 * np.ones(5)}, "independent"),
    ],
)
def test_bad_input_is_named(method, options, message):
    with pytest.raises(js.InputError, match=message):
        method(sky().sum(axis=0), **options)


def test_duplicate_channels_and_tracing_are_refused():
    maps = sky().sum(axis=0)
    with pytest.raises(js.InputError, match="singular"):
        needlet_ilc(maps[[0, 1, 2, 3, 3]])
    with pytest.raises(js.InputError, match="host"):
        jax.jit(lambda maps: harmonic_ilc(maps).map)(maps)


def test_emission_laws():
    freqs = np.array([100.0, 143, 217.4, 353])
    x = 0.04799243 * freqs / 2.7255
    assert np.allclose(emission_law("cmb", freqs), 1)
    assert np.allclose(
        emission_law("thermal-sz", freqs), 2.7255e6 * (x / np.tanh(x / 2) - 4), atol=1
    )
    dust = emission_law("dust", freqs, index=1.6)
    for order in 1, 2:
        moment = emission_law("dust", freqs, index=1.6, moment=["index"] * order)
        assert np.allclose(moment, dust * np.log(freqs / 353) ** order, rtol=1e-5)
    own = emission_law(lambda nu, beta=-3.0: nu**beta, freqs, pivot=23)
    assert np.allclose(own, emission_law("synchrotron", freqs))
    with pytest.raises(js.InputError, match="did you mean 'index'"):
        emission_law("dust", freqs, moment="indx")


def test_a_law_through_plancks_bandpass(data):
    """A source of constant νI_ν gives 58.03 MJy/sr per K_CMB at 545 GHz."""
    bandpass = read_bandpass(data / "bandpasses" / "HFI_BANDPASS_F545_reformat.txt")
    (seen,) = emission_law(lambda nu: nu**-3.0, [545], bandpasses=[bandpass], pivot=545)
    assert 0.03072358 * 545**2 / seen == pytest.approx(58.03, rel=1e-3)


@pytest.mark.parametrize(("cut", "limit"), [(None, 10.5), (10, 7.4), (20, 8.0)])
def test_real_wmap_maps_come_closer_to_smica(wmap, cut, limit):
    mask = cut and js.latitude_mask(128, cut)
    pixel, needlet = (wmap.from_smica(f(wmap.maps, mask=mask).map) for f in (js.ilc, needlet_ilc))
    assert needlet < min(pixel, limit)


@pytest.mark.parametrize("weighted", [False, True])
def test_tapered_moments_equal_numpys(weighted):
    rng = np.random.default_rng(0)
    stokes = (3e6 + rng.normal(size=(3, 2, 12 * 64**2))).astype(np.float32)
    taper = latitudes(64) < 10
    taper = taper * rng.random(taper.size) if weighted else taper
    stokes[..., taper == 0] = np.nan
    for maps, weights in (stokes[:, 0], taper), (stokes, np.tile(taper, 2)):
        mean, cov = tapered_moments(maps, taper)
        pooled = maps.reshape(3, -1)[:, weights > 0].astype(float)
        weights = 1.0 * weights[weights > 0]
        assert_allclose(mean, 3e6 + np.average(pooled - 3e6, axis=1, weights=weights), rtol=1e-14)
        assert_allclose(cov, np.cov(pooled, aweights=weights, bias=True), atol=1e-10)


def test_the_plain_weights_equal_the_general_solver():
    scales = np.array([1, 1e-3, 1, 1e5, 1])[:, None]
    samples = scales * np.random.default_rng(0).normal(size=(4, 5, 8))
    cov, alive = samples @ samples.mT, np.tri(4, 5, 1, dtype=bool)
    plain, general = (local_weights(cov, alive, as_rule(5, DUST, sigma=s)) for s in (None, 0.0))
    assert_allclose(plain, general, rtol=1e-9)
    assert not plain[~alive].any()


@both
def test_faults_in_the_maps_are_named(method):
    maps = sky().sum(axis=0)
    for value, message in (np.nan, "NaN.*channel 2"), (np.inf, "infinite.*channel 2"):
        with pytest.raises(js.InputError, match=message):
            method(np.where(maps == maps[2, 7], value, maps))
    with pytest.raises(js.InputError, match=r"singular.*channel 1,"):
        method([maps[0], np.full(maps.shape[1], 0.1), maps[2]], mask=latitudes(32) > 0)
    with pytest.raises(js.InputError, match="too few pixels"):
        method(maps, mask=np.arange(maps.shape[1]) < 5)
    with pytest.raises(js.InputError, match=r"\(channel, pixel\)"):
        method(maps[0])


@both
def test_a_fit_prints_as_a_table(method):
    fit = method(sky().sum(axis=0))
    lines = repr(fit).splitlines()
    assert len(lines) == 3 + fit.ell.size
    assert_allclose(np.array(lines[-1].split()[1:-1], float), fit.weights[-1], rtol=1e-3)
