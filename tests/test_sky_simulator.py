import subprocess
import sys

import ducc0
import healpy as hp
import numpy as np
import pytest
from reference import sky as reference

from jaxsep.errors import InputError
from jaxsep.memory import aligned_empty
from jaxsep.sky.fields import cmb_spectrum, gaussian_alm, stream
from jaxsep.sky.instruments import PRESETS, Instrument, instrument
from jaxsep.sky.model import COMPONENTS, Sky
from jaxsep.sky.simulator import Simulator, simulate
from jaxsep.sky.stamps import Canvas, Sources

EMPTY = Sky(())
QUIET = Instrument("quiet", [30, 100, 857], [120, 120, 120], [1e-12] * 3)


@pytest.fixture(scope="module")
def planck():
    return Simulator("planck", nside=16, seed=3)


def residuals(simulator, index):
    maps, cmb = simulator.observe(index)
    return maps - cmb


def test_a_sky_depends_only_on_seed_and_index(planck):
    buffer = aligned_empty((10, 12 * 16**2))
    buffer[:] = np.nan
    other = planck.observe(1, out=buffer).maps.copy()
    maps, cmb = planck.observe(5, out=buffer)
    assert np.shares_memory(maps, buffer) and np.shares_memory(cmb, buffer)
    threads = ducc0.misc.thread_pool_size()
    ducc0.misc.resize_thread_pool(1)
    try:
        fresh = simulate("planck", nside=16, seed=3, index=5)
    finally:
        ducc0.misc.resize_thread_pool(threads)
    np.testing.assert_array_equal(maps, fresh.maps)
    np.testing.assert_array_equal(cmb, fresh.cmb)
    assert not np.any(maps == other)


def test_the_seed_changes_the_cmb_but_not_the_fixed_components(planck):
    other = Simulator("planck", nside=16, seed=4)
    np.testing.assert_array_equal(other.foregrounds, planck.foregrounds)
    assert not np.any(other.observe(3).cmb == planck.observe(4).cmb)


def test_observe_is_the_sum_of_healpy_syntheses():
    sky = Sky(["thermal-dust", "thermal-sz"])
    mine = Instrument("mine", [90, 220], [100, 0], [50, 70])
    simulator = Simulator(mine, nside=32, fwhm=400, sky=sky, seed=7)
    maps, cmb = simulator.observe(2)
    power = cmb_spectrum()[: simulator.lmax + 1] * simulator.window**2
    expected = hp.alm2map(gaussian_alm(power, stream("cmb", 2, seed=7)), 32)
    np.testing.assert_allclose(cmb, expected, atol=1e-9)
    for channel, noise in enumerate(simulator.noise):
        drawn = hp.alm2map(gaussian_alm(noise.spectrum, stream("noise", 2, channel, seed=7)), 32)
        total = expected + simulator.foregrounds[channel] + drawn
        np.testing.assert_allclose(maps[channel], total, atol=1e-8)


def test_the_cmb_has_the_users_spectrum_through_beam_and_pixel():
    spectrum = np.r_[0, 0, np.ones(39)]
    simulator = Simulator(QUIET, nside=32, fwhm=200, sky=Sky((), cmb_spectrum=spectrum))
    skies = [simulator.observe(index) for index in range(60)]
    power = np.mean([hp.anafast(cmb, lmax=50, iter=1) for _, cmb in skies], axis=0)
    beam = hp.gauss_beam(np.radians(200 / 60), 40)
    ratio = power[2:41] / beam[2:] ** 2 / np.exp(-(np.arange(2, 41) ** 2) * 9.2e-5)
    assert np.all(np.abs(ratio - 1) < 4 * np.sqrt(2 / (60 * (2 * np.arange(2, 41) + 1))))
    assert power[41:].max() < 1e-6
    assert np.std([cmb for _, cmb in skies]) == pytest.approx(simulator.cmb_rms, rel=0.01)
    np.testing.assert_allclose(skies[0].maps - skies[0].cmb, 0, atol=1e-10)


def test_the_shipped_spectrum_is_the_published_wmap_fit(data):
    published = hp.read_cl(data / "spectra" / "wmap_lcdm_sz_lens_wmap5_cl_v3.fits")[0]
    # The published one includes SZ power, which matters beyond this range.
    np.testing.assert_allclose(cmb_spectrum()[2:700], published[2:700], rtol=0.025)


@pytest.mark.parametrize("fwhm", [33, 100, 250, 500])
def test_noise_has_the_stated_covariance_whether_or_not_pixels_resolve_the_beam(fwhm):
    simulator = Simulator(instrument("planck").select([0, 1, 4]), nside=32, fwhm=fwhm, sky=EMPTY)
    noise = np.hstack([residuals(simulator, index) for index in range(20)])
    scale = np.sqrt(np.diag(simulator.noise_cov))
    np.testing.assert_allclose(np.cov(noise / scale[:, None]), np.eye(3), atol=0.025)
    np.testing.assert_allclose(simulator.noise_cov, simulator.instrument.noise_cov(32, fwhm), 0.03)


def test_noise_has_the_spectrum_of_smoothed_and_degraded_noise():
    simulator = Simulator(Instrument("one", [90], [0], [100]), nside=32, fwhm=130, sky=EMPTY)
    rng = np.random.default_rng(0)
    ours = sum(hp.anafast(residuals(simulator, i)[0], iter=0) for i in range(8))
    literal = sum(
        hp.anafast(reference.noise(100, 0, 130, 32, rng, fine=128), iter=0) for _ in range(8)
    )
    ratio = ours.reshape(4, -1).sum(axis=1) / literal.reshape(4, -1).sum(axis=1)
    np.testing.assert_allclose(ratio[:3], 1, atol=0.12)


def test_noise_follows_the_hit_maps_and_unobserved_pixels_are_masked():
    z = hp.pix2vec(16, np.arange(12 * 16**2))[2]
    hits = np.array([np.where(z > 0, 400, 100), np.full(z.size, 7)], float)
    hits[0, :24], hits[1, -24:] = 0, hp.UNSEEN
    pair = instrument("wmap").select([3, 4])
    simulator = Simulator(pair, nside=32, sky=Sky((), hits=hits))
    seen = hp.ud_grade((hits > 0).astype(float), 32) > 0
    assert not simulator.mask[~seen.all(axis=0)].any()
    assert not simulator.observe(0).maps[~seen].any()

    noise = np.array([residuals(simulator, index) for index in range(10)])
    north = hp.ud_grade((z > 0).astype(float), 32) > 0
    deep, shallow = (noise[:, 0, simulator.mask & half].var() for half in (north, ~north))
    assert shallow / deep == pytest.approx(4, rel=0.04)
    measured = noise[..., simulator.mask].var(axis=(0, 2))
    np.testing.assert_allclose(measured, np.diag(simulator.noise_cov), rtol=0.025)
    assert simulator.noise_cov[1, 1] == pytest.approx(pair.noise_cov(32)[1, 1], rel=0.01)


def test_the_mask_is_the_papers_rule_on_the_first_sky(planck):
    expected = reference.paper_mask(planck.observe(0).maps, planck.instrument.freqs, planck.cmb_rms)
    np.testing.assert_array_equal(planck.mask, expected)
    assert 0.85 < expected.mean() < 0.99


@pytest.mark.parametrize(("pixels", "tolerance"), [(0.3, 2e-3), (2, 1e-3), (4, 1e-3), (8, 1e-2)])
def test_stamps_equal_gaussians_evaluated_on_every_pixel(pixels, tolerance):
    rng, nside = np.random.default_rng(1), 32
    theta = np.r_[0, 0.01, np.pi, 1.0, 1.0, np.arccos(rng.uniform(-1, 1, 295))]
    phi = np.r_[0, 2, 0, 0, 2 * np.pi - 1e-9, rng.uniform(0, 2 * np.pi, 295)]
    flux, extent = rng.uniform(1, 2, (2, 300)), rng.uniform(0, 0.01, 300)
    variance = (pixels * hp.nside2resol(nside)) ** 2
    canvas, sky = Canvas(nside, variance), np.zeros(12 * nside**2)
    canvas.paint([Sources(canvas.stamps(theta, phi, extent), flux)], 1, sky)
    expected = reference.point_sources(theta, phi, flux[1], variance + extent**2, nside)
    np.testing.assert_allclose(sky, expected, atol=tolerance * expected.max())
    assert 4 * np.pi * sky.mean() == pytest.approx(flux[1].sum(), rel=1e-4)


def test_catalogued_sources_redraw_their_spectra_and_the_others_move():
    simulator = Simulator(QUIET, nside=32, sky=Sky("radio-sources"))
    first, second = (residuals(simulator, i) - simulator.foregrounds for i in (0, 1))
    brightest = first[0].argmax()
    assert second[0, brightest] == pytest.approx(first[0, brightest], rel=0.05)
    assert second[2, brightest] != pytest.approx(first[2, brightest], rel=0.05)
    # Catalogued fluxes are pinned at 30 GHz, so only new sources can differ there.
    assert 0.02 < np.std(first[0] - second[0]) / np.std(first[0]) < 0.5


@pytest.mark.parametrize("component", COMPONENTS)
def test_each_component_emits_and_only_galaxies_change(component):
    simulator = Simulator(QUIET, nside=8, fwhm=600, sky=Sky(component))
    first, second = residuals(simulator, 0), residuals(simulator, 1)
    assert np.abs(first).max() > 0.1
    assert np.allclose(first, second, atol=1e-6) == (not component.endswith("-sources"))


def test_the_components_add_up_to_the_whole_sky():
    def foregrounds(*names):
        return residuals(Simulator(QUIET, nside=8, fwhm=600, sky=Sky(names)), 0)

    parts = sum(map(foregrounds, COMPONENTS))
    np.testing.assert_allclose(foregrounds(*COMPONENTS), parts, rtol=1e-9)


def test_the_fixed_sky_is_the_same_at_every_nside():
    ends = instrument("planck").select([0, 8])
    coarse, fine = (Simulator(ends, nside=nside).foregrounds for nside in (16, 128))
    assert coarse[1].min() > 0 and fine[1].min() > 0
    ratio = np.log(hp.ud_grade(fine, 4) / hp.ud_grade(coarse, 4))
    assert np.std(ratio) < 0.05 and abs(np.mean(ratio)) < 0.02


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_gives_a_usable_sky(name):
    simulator = Simulator(name, nside=8)
    maps, _ = simulator.observe(0)
    assert maps.shape == (len(PRESETS[name].freqs), 768) and simulator.mask.mean() > 0.7
    assert np.linalg.eigvalsh(np.corrcoef(maps[:, simulator.mask])).min() > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"nside": 48}, "power of 2"),
        ({"nside": 8.5}, "nside must be a whole number"),
        ({"nside": 2**16}, "GB of memory"),
        ({"seed": -1}, "seed must be a whole"),
        ({"fwhm": 20}, "at least as wide as planck's 33′"),
        ({"sky": Sky(foregrounds=np.ones((2, 12)))}, "2 foreground maps do not match planck's 9"),
        ({"sky": Sky(hits=np.zeros(12))}, "no pixel that every channel observes"),
    ],
)
def test_bad_options_name_the_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        Simulator("planck", **{"nside": 8, **options})


def test_a_wrong_buffer_and_an_empty_mask_are_refused(planck):
    with pytest.raises(InputError, match=r"shape \(10, 3072\)"):
        planck.observe(0, out=np.empty((9, 3072)))
    with pytest.raises(InputError, match=r"mask is empty.*545 GHz"):
        _ = Simulator(instrument("planck").select([7, 8]), nside=8).mask


def test_simulating_imports_no_slow_library():
    script = (
        "import sys; from jaxsep.sky.simulator import simulate; simulate('beast', nside=8);"
        "assert not {'healpy', 'astropy', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
