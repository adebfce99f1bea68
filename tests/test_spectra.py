import healpy as hp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import master as reference

import jaxsep as js
from jaxsep.sky.fields import cmb_spectrum, gaussian_alm
from jaxsep.spectra.estimate import cross_spectra, power_spectrum
from jaxsep.spectra.master import Master
from jaxsep.sphere.apodisation import apodise
from jaxsep.sphere.beams import gaussian_beam
from jaxsep.sphere.harmonics import synthesis
from jaxsep.sphere.healpix import UNSEEN
from jaxsep.sphere.masks import latitude_mask
from jaxsep.sphere.pixel_window import pixel_window
from jaxsep.sphere.sources import brightest_sources, source_mask

NSIDE, FWHM = 32, 150.0


def window(nside=NSIDE, fwhm=FWHM):
    return (gaussian_beam(fwhm, 3 * nside - 1) * pixel_window(nside, 3 * nside - 1)) ** 2


def skies(count, nside=NSIDE, fwhm=FWHM, seed=0):
    rng, spectrum = np.random.default_rng(seed), cmb_spectrum()[: 3 * nside] * window(nside, fwhm)
    return np.array([synthesis(gaussian_alm(spectrum, rng), nside) for _ in range(count)])


def cut(nside=NSIDE):
    return latitude_mask(nside, 20) & source_mask(nside, [10, 200], [50, -35], [400, 250])


@pytest.mark.parametrize("iterations", [0, 2])
@pytest.mark.parametrize("taper", [0, 10])
def test_bandpowers_equal_the_literal_recipe(taper, iterations):
    maps, mask = skies(2), apodise(cut(), taper)
    transfer = np.linspace(0.3, 1, 96)
    edges = [9, 14, 30, 41]
    options = {"bins": edges, "fwhm": FWHM, "transfer": transfer, "iterations": iterations}
    master = Master(mask, remove_dipole=False, **options)
    assert master.all_edges.tolist() == [2, 6, 9, 14, 30, 41, 52, 63]
    clean = [reference.without_dipole(sky, mask) for sky in maps]
    removed = Master(mask, **options).pseudo_spectra(maps)
    assert_allclose(removed, master.pseudo_spectra(clean), rtol=1e-7, atol=1e-6)
    crossed = master.cross_spectra(clean)
    for i, j in (0, 0), (0, 1), (1, 0), (1, 1):
        dl, windows = reference.bandpowers(
            clean[i], clean[j], mask, master.all_edges, window() * transfer, iterations
        )
        assert_allclose(crossed[:, i, j], dl[2:5], rtol=1e-9)
    assert_allclose(master.windows, windows[2:5], atol=1e-9)
    assert_allclose(master.bandpowers(clean), np.einsum("bii->ib", crossed), rtol=1e-12)
    literal = reference.coupling_matrix(mask, master.band_limit, iterations)
    assert_allclose(master.coupling_matrix(), literal, atol=1e-12)


@pytest.mark.parametrize("iterations", [0, 3])
@pytest.mark.parametrize("taper", [0, 8])
def test_bandpowers_equal_namaster(taper, iterations):
    nmt = pytest.importorskip("pymaster")
    maps, mask = skies(2, 128, 60), apodise(cut(128), taper)
    if taper:
        assert_allclose(mask, nmt.mask_apodization(1.0 * cut(128), taper, "C2"), atol=1e-9)
    master = Master(mask, fwhm=60, lmax=383, remove_dipole=False, iterations=iterations)
    bins = nmt.NmtBin.from_edges(master.all_edges[:-1], master.all_edges[1:], is_Dell=True)
    settings = {"n_iter": iterations, "n_iter_mask": iterations, "beam": window(128, 60) ** 0.5}
    fields = [nmt.NmtField(mask, [sky], **settings) for sky in maps]
    workspace = nmt.NmtWorkspace.from_fields(*fields, bins)
    crossed, count = master.cross_spectra(maps), master.ell.size
    for other, field in enumerate(fields):
        theirs = workspace.decouple_cell(nmt.compute_coupled_cell(fields[0], field))[0]
        assert_allclose(crossed[:, 0, other], theirs[:count], rtol=1e-6)
    theory = cmb_spectrum()[:384]
    theirs = workspace.get_bandpower_windows()[0, :count, 0] @ theory
    assert_allclose(master.predict(theory), theirs, rtol=1e-6)


@pytest.mark.parametrize("taper", [0, 10])
def test_bandpowers_are_unbiased_and_their_errors_match_the_scatter(taper):
    count = 400
    master = Master(apodise(cut(), taper), bins=10, fwhm=FWHM)
    pseudo = master.pseudo_spectra(skies(count, seed=1))
    dl = master.decouple(pseudo)
    scatter = dl.std(axis=0, ddof=1)
    pulls = (dl.mean(axis=0) - master.predict(cmb_spectrum())) / scatter * np.sqrt(count)
    assert np.abs(pulls).max() < 3
    errors = np.sqrt(np.diag(master.gaussian_covariance(pseudo.mean(axis=0))))
    assert_allclose(errors, scatter, rtol=0.15)


@pytest.mark.parametrize("patch", [False, True])
def test_the_power_that_the_dipole_fit_takes_is_restored(patch):
    mask = ~source_mask(16, 30, 20, 3000) if patch else apodise(cut(16), 10)
    master = Master(mask, bins=[2, 8, 16, 24], band_limit=23, pixel_window=False)
    # Each real mode of a sky with D_ℓ = 1 in turn, so that the sum is the exact expectation.
    ell, m = hp.Alm.getlm(23)
    rms = np.sqrt(2 * np.pi * (ell > 1) / np.maximum(ell * (ell + 1), 1) / (1 + (m > 0)))
    modes = [*np.diag(rms + 0j), *np.diag(1j * rms)[m > 0]]
    expected = master.bandpowers([synthesis(alm, 16) for alm in modes]).sum(axis=0)
    assert_allclose(expected, 1, rtol=1e-9)


def test_guard_bins_keep_power_beyond_the_last_bin_out_of_it():
    white = np.ones(3 * NSIDE)
    noise = np.random.default_rng(0).normal(size=(300, 12 * NSIDE**2))
    noise /= np.sqrt(4 * np.pi / noise.shape[1])

    def bias(**options):
        master = Master(cut(), bins=6, lmax=43, pixel_window=False, **options)
        return master.bandpowers(noise)[:, -1].mean() / master.predict(white)[-1] - 1

    assert abs(bias()) < 0.02 < 0.04 < bias(band_limit=43)


def test_an_offset_a_dipole_and_what_the_mask_hides_change_nothing():
    sky, mask = skies(1)[0], cut()
    x, _, z = hp.pix2vec(NSIDE, np.arange(sky.size))
    clean = power_spectrum(sky, mask=mask, fwhm=FWHM)
    shifted = sky + 2.7e6 + 3000 * x - 1000 * z
    for missing in np.nan, UNSEEN:
        holed = np.where(mask, shifted, missing)
        assert_allclose(power_spectrum(holed, fwhm=FWHM).dl, clean.dl, rtol=1e-8)
        assert_allclose(Master(mask, fwhm=FWHM).bandpowers(holed), clean.dl, rtol=1e-8)
        with pytest.raises(js.InputError, match=r"map 1 .* does not hide"):
            Master(latitude_mask(NSIDE, 20)).bandpowers([sky, holed])
    untidy = np.ma.masked_array(sky.astype(">f4"), ~mask)
    assert_allclose(power_spectrum(untidy, fwhm=FWHM).dl, clean.dl, rtol=1e-5)
    scaled = power_spectrum(sky, mask=7.0 * mask, fwhm=FWHM)
    assert_allclose(scaled.cov, clean.cov, rtol=1e-8)


def test_a_cross_spectrum_has_no_noise_bias_and_its_own_errors():
    rng, mask = np.random.default_rng(2), cut()
    fits = [
        power_spectrum(*(sky + 150 * rng.normal(size=(2, sky.size))), mask=mask, fwhm=FWHM)
        for sky in skies(100, seed=3)
    ]
    dl, error = np.array([fit.dl for fit in fits]), np.mean([fit.error for fit in fits], axis=0)
    expected = fits[0].windows @ cmb_spectrum()[: fits[0].windows.shape[1]]
    assert np.all(np.abs(dl.mean(axis=0) - expected) < 3 * error / 10)
    assert_allclose(error, dl.std(axis=0), rtol=0.22)


def test_bandpowers_are_differentiable_in_the_gains():
    maps, weights = skies(3, 16, 300), np.array([0.5, -0.2, 0.7])
    crossed = cross_spectra(maps, mask=cut(16), bins=10, fwhm=300)

    def through_maps(gains):
        return crossed.master.bandpowers((weights * gains) @ jnp.asarray(maps))

    def through_spectra(gains):
        return jnp.einsum("i,bij,j->b", weights * gains, crossed.dl, weights * gains)

    gains = jnp.array([[1.01, 0.98, 1.0], [1.0, 1.1, 0.9]])
    for transform in jax.jit, jax.jacrev, jax.jacfwd:
        ours, exact = (jax.vmap(transform(f))(gains) for f in (through_maps, through_spectra))
        assert_allclose(ours, exact, rtol=1e-9)
    traced = jax.jit(lambda x: cross_spectra(x, mask=cut(16), bins=10, fwhm=300).dl)(maps)
    assert_allclose(traced, crossed.dl, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.zeros(768)}, "empty"),
        ({"mask": np.ones(700)}, "not a HEALPix map"),
        ({"mask": -np.ones(768)}, "negative"),
        ({"mask": np.full(768, np.nan)}, "NaN"),
        ({"bins": 0}, "bin width"),
        ({"bins": 2.5}, "whole"),
        ({"bins": [0, 5]}, "rise from"),
        ({"bins": [2, 9, 5]}, "rise from"),
        ({"bins": [2, 30]}, "beyond the limit of 23"),
        ({"lmax": 24}, "from 2 to 23"),
        ({"lmax": 20, "fwhm": 3000}, "the beam ends"),
        ({"fwhm": -1}, "fwhm must be"),
        ({"iterations": -1}, "iterations"),
        ({"mask": np.arange(768) < 4, "bins": 1}, "too narrow"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(js.InputError, match=message):
        Master(**{"mask": np.ones(768), "bins": 4} | options)


@pytest.mark.parametrize("taper", ["C1", "C2"])
def test_apodisation_equals_a_search_of_every_masked_pixel(taper):
    rng = np.random.default_rng(0)
    mask = cut(16) * rng.uniform(0.5, 1, 3072) * (rng.random(3072) > 0.01)
    assert_allclose(apodise(mask, 15, taper=taper), reference.apodise(mask, 15, taper), atol=1e-12)
    assert not apodise(np.zeros(3072), 5).any()


def test_source_holes_are_discs_round_the_brightest_peaks():
    sky = np.zeros(12 * NSIDE**2)
    places = np.array([[359.0, 40.0, 120.0], [10.0, -60.0, 0.0]])
    peaks = hp.ang2pix(NSIDE, *places, lonlat=True)
    sky[peaks], sky[peaks[0] - 1] = (3, 2, 9), 2.5
    found = brightest_sources(sky, 2, 300, mask=latitude_mask(NSIDE, 5))
    assert hp.ang2pix(NSIDE, *found, lonlat=True).tolist() == peaks[:2].tolist()
    disc = hp.query_disc(NSIDE, hp.ang2vec(-1, 10, lonlat=True), np.radians(5))
    assert np.flatnonzero(~source_mask(NSIDE, -1, 10, 300)).tolist() == disc.tolist()
    assert np.flatnonzero(~source_mask(NSIDE, 40, -60, 1)).tolist() == [peaks[1]]


def test_results_print_briefly():
    found = power_spectrum(skies(1)[0], mask=cut(), fwhm=FWHM, bins=[2, 10, 30])
    *_, first, _ = repr(found).splitlines()
    assert first.split() == ["2–9", "5.5", f"{found.dl[0]:.5g}", f"{found.error[0]:.3g}"]
    assert repr(Master(cut(), bins=[2, 10, 30])) == "Master(nside 32, 2 bins from ℓ = 2 to 29)"
