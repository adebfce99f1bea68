"""Spin-2 transforms, polarised skies, their ILCs and their spectra."""

import healpy as hp
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import polarisation as reference

import jaxsep as js
from jaxsep.sky.emission import rj_to_cmb
from jaxsep.sky.fields import gaussian_alm
from jaxsep.sphere.beams import gaussian_beam
from jaxsep.sphere.harmonics import degrees
from jaxsep.sphere.pixel_window import pixel_window

NSIDE, FWHM, LMAX = 32, 480, 62
TELESCOPE = js.instrument("litebird").select([0, 4, 7, 9, 11, 14])
THEORY = np.array([js.sky.cmb_spectrum("EE"), js.sky.cmb_spectrum("BB")])
CUT = js.latitude_mask(NSIDE, 20) & js.sphere.source_mask(NSIDE, [40, 200], [50, -35], 500)


def simulator(field, **sky):
    return js.Simulator(TELESCOPE, nside=NSIDE, fwhm=FWHM, sky=js.Sky(field=field, **sky), seed=2)


def cmb_alm(seed, fwhm=FWHM, lmax=LMAX):
    rng, beam = np.random.default_rng(seed), gaussian_beam(fwhm, lmax, spin=2)
    return np.array([gaussian_alm(row[: lmax + 1] * beam**2, rng) for row in THEORY])


def stokes(alm, nside=NSIDE):
    return js.sphere.synthesis(alm, nside, spin=2)


@pytest.fixture(scope="module")
def sky():
    return simulator("QU").observe(0)


def test_spin_transforms_equal_healpy():
    alm = cmb_alm(0)
    maps = stokes(alm)
    assert_allclose(maps, reference.stokes_of(alm, NSIDE), atol=1e-12)
    assert_allclose(
        js.sphere.analysis(maps, LMAX, spin=2), reference.eb_alm(maps, LMAX), atol=1e-12
    )
    with pytest.raises(js.InputError, match="a pair"):
        js.sphere.synthesis(alm[0], NSIDE, spin=2)


def test_spin_transforms_under_jit_vmap_and_grad():
    maps, change = np.random.default_rng(0).normal(size=(2, 3, 2, 192))

    def b_power(pair):
        return (abs(js.sphere.analysis(pair, 7, spin=2, iterations=1)[1]) ** 2).sum()

    slopes = jax.jit(jax.vmap(jax.grad(b_power)))(maps)
    expected = [(b_power(x + d) - b_power(x - d)) / 2 for x, d in zip(maps, change, strict=True)]
    assert_allclose(np.sum(slopes * change, axis=(1, 2)), expected)


def test_a_mask_leaks_no_e_into_b():
    alm = cmb_alm(1)
    e, b = js.sphere.synthesis(alm, NSIDE)
    only_e = stokes(alm * [[1], [0]])
    plain = js.sphere.eb_maps(only_e * CUT)[1]
    assert plain[CUT].std() > 5 * b.std()
    for lmax in (LMAX, None):
        found = js.sphere.eb_maps(np.where(CUT, only_e, np.nan), lmax=lmax)
        assert found[1, CUT].std() < 0.1 * b.std()
        assert (found[:, ~CUT] == js.UNSEEN).all()
    inside = js.sphere.apodise(CUT, 15) == 1
    found = js.sphere.eb_maps(stokes(alm), mask=CUT)
    assert (found[1] - b)[inside].std() < 0.2 * b.std()
    assert (found[0] - e)[inside].std() < 0.3 * e.std()
    assert_allclose(js.sphere.eb_maps(stokes(alm), lmax=LMAX), [e, b], atol=0.02 * b.std())


def test_the_scalar_skies_are_the_modes_of_q_and_u(sky):
    modes = js.sphere.eb_maps(np.array([*sky.maps, sky.cmb]), lmax=simulator("E").lmax)
    for index, field in enumerate("EB"):
        maps, cmb = simulator(field).observe(0)
        assert_allclose(modes[-1, index], cmb, atol=0.02 * cmb.std())
        # Only the white part of the noise, which the grid does not resolve, is drawn anew.
        noise = np.sqrt(np.diag(simulator(field).noise_cov))
        assert np.all((modes[:-1, index] - maps).std(axis=1) < 0.3 * noise)


def test_the_cmb_and_the_noise_have_their_spectra():
    both, scalar = simulator("QU", components=(), r=0.1), simulator("T", components=())
    lmax, count = both.lmax, 12
    power, variance = np.zeros((6, lmax + 1)), 0
    for index in range(count):
        maps, cmb = both.observe(index)
        power += hp.anafast([scalar.observe(index).cmb, *cmb], lmax=lmax) / count
        variance += np.var(maps - cmb, axis=(1, 2)) / count
    theory = THEORY + 0.1 * np.array([js.sky.cmb_spectrum(f"tensor {x}") for x in ("EE", "BB")])
    seen, ell = power[:, 2:] / both.window[2:] ** 2, np.arange(2, lmax + 1)
    assert_allclose(np.average(seen[1:3] / theory[:, ell], 1, ell), 1, atol=0.03)
    tt, te = js.sky.cmb_spectrum("TT")[ell], js.sky.cmb_spectrum("TE")[ell]
    weights = ell * te / (tt * theory[0, ell])
    assert_allclose(weights @ seen[3] / (weights @ te), 1, atol=0.1)
    assert_allclose(variance, 2 * np.diag(scalar.noise_cov), rtol=0.05)


def test_the_table_has_the_known_features():
    ell = np.arange(THEORY.shape[1])
    to_dl = ell * (ell + 1) / (2 * np.pi)
    # Lensing acts as white noise of about 5 µK·arcmin, and r = 1 peaks near ℓ = 80.
    assert 4 < np.sqrt(THEORY[1, 50]) * 10800 / np.pi < 5
    assert 75 < 20 + np.argmax((to_dl * js.sky.cmb_spectrum("tensor BB"))[20:]) < 95


@pytest.mark.parametrize(
    ("name", "component", "freq"),
    [("1therm_353", "thermal-dust", 353), ("2synch_30", "synchrotron", 30)],
)
def test_foregrounds_are_as_strong_as_pysm(data, name, component, freq):
    theirs = js.read_map(
        data / f"pysm2/check{name}p0_64.fits", field="QU", convention="cosmo", freqs=freq
    )
    one = js.Instrument("one", (freq,), (0,), (1,))
    ours = js.Simulator(one, nside=64, sky=js.Sky([component], field="QU")).foregrounds[0]
    mask = js.sphere.apodise(js.latitude_mask(64, 20), 10)
    found, expected = js.spectra.PolarisedMaster(mask, bins=[10, 30, 60]).bandpowers([ours, theirs])
    assert np.all((found / expected > 0.5) & (found / expected < 2))
    assert np.all(found[1] < 0.8 * found[0])
    assert ours[0].mean() > 0 < theirs[0].mean()


def test_the_users_own_polarised_sky():
    pair = stokes(cmb_alm(3, lmax=20))
    template = js.sky.Template(pair, 100, "power-law", {"index": -3.0}, fwhm=FWHM)
    freqs = np.array(TELESCOPE.freqs)
    maps = ((freqs / 100) ** -3 * rj_to_cmb(freqs))[:, None, None] * pair
    assert_allclose(simulator("QU", templates=[template]).foregrounds, maps, atol=1e-9)
    own = simulator("B", foregrounds=maps, foreground_fwhm=FWHM, cmb_spectrum=4 * THEORY)
    assert_allclose(own.foregrounds, js.sphere.eb_maps(maps, lmax=LMAX)[:, 1], atol=2e-3)
    assert_allclose(own.cmb_rms, 2 * simulator("B").cmb_rms)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: js.Sky(field="Q"), "unknown field"),
        (lambda: js.Sky(r=0.1), "for the fields E, B"),
        (lambda: js.Sky(["free-free"], field="B"), "polarised sky component"),
        (lambda: js.Sky(field="B", foregrounds=np.ones((3, 12))), "Q and U"),
        (lambda: js.Sky(foregrounds=np.ones((3, 2, 12))), "one map"),
        (lambda: js.Sky(field="E", cmb_spectrum=np.ones(9)), "EE and BB"),
        (lambda: js.monte_carlo(sky=js.Sky(field="QU")), "one scalar field"),
        (lambda: js.polarised_ilc(np.ones((3, 3, 48))), r"\(channel, 2, pixel\)"),
        (lambda: js.polarised_ilc(np.ones((3, 2, 48)), bins=5), "no option 'bins'"),
        (lambda: js.sphere.eb_maps(np.ones((2, 48)), mask=np.zeros(48)), "empty"),
        (lambda: js.spectra.PolarisedMaster(CUT, purify=True), "apodise"),
        (lambda: js.spectra.PolarisedMaster(CUT).bandpowers(np.full((2, CUT.size), np.nan)), "NaN"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(js.InputError, match=message):
        make()


def test_harmonic_weights_equal_the_literal_recipe(sky):
    fit = js.polarised_ilc(sky.maps, method="harmonic-ilc", bins=[2, 20, 40], fwhm=FWHM)
    expected = reference.harmonic_ilc(sky.maps, fit.b.edges[-1] - 1, fit.b.edges)
    assert_allclose(fit.weights, expected, atol=5e-3)
    assert np.abs(expected[0] - expected[1]).max() > 0.05


@pytest.mark.parametrize("method", ["ilc", "harmonic-ilc", "needlet-ilc"])
def test_under_a_mask_the_cmb_is_kept_and_its_e_stays_out_of_b(sky, method):
    maps = np.where(CUT, sky.maps, 1e6)
    maps[2, 1, :30] = js.UNSEEN
    fit, used = js.polarised_ilc(maps, method=method, mask=CUT, fwhm=FWHM), CUT.copy()
    used[:30] = False
    assert (fit.map[:, :30] == js.UNSEEN).all()
    assert_allclose(fit.apply(maps, to="EB"), fit.eb)
    only_e = np.broadcast_to(stokes(cmb_alm(4) * [[1], [0]]), maps.shape)
    assert_allclose(fit.apply(only_e)[:, 30:], only_e[0, :, 30:], atol=1e-10)
    assert fit.apply(only_e, to="EB")[1, used].std() < 0.1 * simulator("B").cmb_rms
    # B is as clean as if it had been taken from the whole sky, where nothing leaks.
    scalar = {"ilc": js.ilc, "harmonic-ilc": js.harmonic_ilc, "needlet-ilc": js.needlet_ilc}[method]
    *channels, truth = js.sphere.eb_maps([*sky.maps, sky.cmb])[:, 1]
    inside, ideal = js.sphere.apodise(used, 15) == 1, np.asarray(scalar(channels, mask=CUT).map)
    assert (fit.eb[1] - truth)[inside].std() < (ideal - truth)[inside].std()


@pytest.mark.parametrize("method", ["harmonic-ilc", "needlet-ilc"])
def test_channels_at_their_own_beams_with_a_nulled_law(method):
    beams, rng = [520, 480, 400, 360], np.random.default_rng(0)
    law = js.emission_law("dust", [60, 100, 150, 220])
    law, cmb, dust = law / law[2], cmb_alm(5, 0), 5 * cmb_alm(6, 0)[::-1]

    def through(alm, fwhm):
        return stokes(alm * gaussian_beam(fwhm, LMAX, spin=2)[degrees(LMAX)])

    maps = np.array([through(cmb + a * dust, beam) for a, beam in zip(law, beams, strict=True)])
    noise = 1e-3 * rng.normal(size=maps.shape)
    options = {"method": method, "fwhm": beams, "smooth_to": 480, "null": law, "mask": CUT}
    fit, expected = js.polarised_ilc(maps + noise, **options), through(cmb, 480)
    inside = js.sphere.apodise(CUT, 25) == 1
    assert (fit.apply(maps) - expected)[:, inside].std() < 5e-3 * expected.std()


def test_a_mask_does_not_let_deconvolved_noise_in():
    beams, cmb = [900, 480, 400, 360], cmb_alm(5, 0)
    skies = [stokes(cmb * gaussian_beam(beam, LMAX, spin=2)[degrees(LMAX)]) for beam in beams]
    noise = 0.1 * skies[2].std() * np.random.default_rng(0).normal(size=np.shape(skies))
    noise[0] /= 10  # The widest beam is the quietest channel, until it is deconvolved.
    options = {"method": "harmonic-ilc", "fwhm": beams, "smooth_to": 400}
    whole, masked = (js.polarised_ilc(skies + noise, mask=m, **options).map for m in (None, CUT))
    assert (masked - skies[2]).std() < 2 * (whole - skies[2]).std()


def test_bandpowers_equal_the_literal_recipe_and_trace():
    maps = stokes(cmb_alm(7, 900, 23), 8)
    mask = js.sphere.apodise(js.latitude_mask(8, 15) & js.sphere.source_mask(8, 30, 60, 900), 20)
    master = js.spectra.PolarisedMaster(mask, bins=[2, 8, 15, 24], fwhm=900)
    window = (gaussian_beam(900, 23, spin=2) * pixel_window(8, 23)) ** 2
    expected = reference.bandpowers(maps, mask, master.edges, window)
    assert_allclose(master.bandpowers(maps), expected, rtol=1e-9)
    pure = js.spectra.PolarisedMaster(
        js.sphere.apodise(mask, 50), bins=[2, 12, 24], fwhm=900, purify=True
    )
    assert_allclose(jax.jit(pure.bandpowers)(maps), pure.bandpowers(maps), rtol=1e-8)


@pytest.mark.parametrize("purify", [False, True])
def test_bandpowers_equal_namaster(purify):
    nmt = pytest.importorskip("pymaster")
    mask = js.sphere.apodise(js.latitude_mask(64, 20), 15, taper="C1")
    # NaMaster's pure B keeps the E that the pixels leak, so there is as little E as B here.
    alm = [cmb_alm(8, 100, 191)[int(purify)], cmb_alm(9, 100, 191)[1]]
    maps = stokes(np.array(alm), 64) * (mask > 0)
    options = {"pixel_window": False, "iterations": 3, "purify": purify}
    master = js.spectra.PolarisedMaster(mask, fwhm=100, band_limit=191, **options)
    bins = nmt.NmtBin.from_edges(master.all_edges[:-1], master.all_edges[1:], is_Dell=True)
    field = nmt.NmtField(mask, maps, beam=gaussian_beam(100, 191, spin=2), purify_b=purify)
    workspace, count = nmt.NmtWorkspace.from_fields(field, field, bins), master.ell.size
    theirs = workspace.decouple_cell(nmt.compute_coupled_cell(field, field))[::3, :count]
    assert_allclose(master.bandpowers(maps), theirs, rtol=1e-3 if purify else 1e-7)
    windows = workspace.get_bandpower_windows()[::3, :count, ::3]
    assert_allclose(master.predict(THEORY), np.tensordot(windows, THEORY[:, :192]), rtol=1e-5)


def test_pure_bandpowers_are_unbiased_and_their_errors_match_the_scatter():
    nside, fwhm, count = 16, 600, 60
    mask = js.sphere.apodise(js.latitude_mask(nside, 15), 30, taper="C1")
    options = {"bins": [2, 12, 22], "fwhm": fwhm, "pixel_window": False}
    maps = np.array([stokes(cmb_alm(seed, fwhm, 47), nside) for seed in range(count)])
    scatter = []
    for purify in (False, True):
        master = js.spectra.PolarisedMaster(mask, purify=purify, **options)
        dl = master.bandpowers(maps)
        scatter.append(dl.std(axis=0, ddof=1))
        assert np.all(
            abs(dl.mean(axis=0) - master.predict(THEORY)) < 3.5 * scatter[-1] / count**0.5
        )
    assert scatter[1][1, 0] < 0.1 * scatter[0][1, 0]
    for found, spread in zip(
        js.spectra.polarised_spectra(maps[0], mask=mask, purify=True, **options),
        scatter[1],
        strict=True,
    ):
        assert 0.5 < found.error[1] / spread[1] < 2


def test_the_monte_carlo_scores_b_modes_as_cleaning_them_does():
    whole, sky = np.ones(12 * NSIDE**2, bool), js.Sky(field="B")
    options = {"nside": NSIDE, "fwhm": FWHM, "sky": sky, "mask": whole, "seed": 2, "draws": 2}
    options |= {"methods": "harmonic-ilc", "scales": js.calibration.Scales(bins=20), "sigma": 0.01}
    found = js.monte_carlo(TELESCOPE, skies=1, with_maps=True, **options)
    found = found.samples(0, sigma=0.01, method="harmonic-ilc")
    maps, cmb = simulator("QU").observe(0)
    gains = 1 + found["delta"][:, 0, None, None]
    fit = js.polarised_ilc(gains * maps, method="harmonic-ilc", bins=20, fwhm=FWHM)
    error = fit.eb[1] - js.sphere.eb_maps(cmb)[1]
    assert_allclose(error.std(), found["rms_error"][0], rtol=0.05)
    drawn = js.monte_carlo(TELESCOPE, skies=8, with_maps=False, **options)
    assert_allclose(drawn.mean("rms_error"), error.std(), rtol=0.15)
    assert_allclose(drawn.mean("cmb_square"), simulator("B").cmb_rms ** 2, rtol=0.1)
