import healpy as hp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import scan as reference
from scipy.stats import spearmanr

from jaxsep import InputError
from jaxsep.separation.diagnostics import source_noise, source_noise_cov, spearman
from jaxsep.separation.normalisation import Normalisation, good_scalings, normalisation_factor
from jaxsep.sky.difference import NoiseLike, half_difference
from jaxsep.sky.fields import cmb_spectrum, gaussian_alm
from jaxsep.sky.scalings import cmb_scaling, frequency_scalings
from jaxsep.sky.scan import Scan, drift_scan
from jaxsep.spectra.debiasing import Debiasing
from jaxsep.spectra.master import Master
from jaxsep.sphere.beams import gaussian_beam
from jaxsep.sphere.filtering import filtered
from jaxsep.sphere.healpix import UNSEEN, latitudes
from jaxsep.sphere.rings import Rings
from jaxsep.sphere.transforms import synthesis


def test_scalings_give_back_power_laws_and_mark_a_change_of_sign():
    freqs = np.array([30, 41.5, 90])
    mixing = np.column_stack([freqs**-2.1, -(freqs**1.5), [1, 1, -1]])
    found = frequency_scalings(mixing, freqs, unit="antenna")
    assert_allclose(found.beta, [[-2.1, 1.5, 0], [-2.1, 1.5, np.nan]])
    assert found.physical.tolist() == [True, True, False]
    x = 6.62607015e-34 * freqs * 1e9 / (1.380649e-23 * 2.7255)
    antenna = x**2 * np.exp(x) / np.expm1(x) ** 2
    assert_allclose(cmb_scaling(freqs), antenna[:-1] / antenna[1:], rtol=1e-8)
    assert_allclose(frequency_scalings(mixing / antenna[:, None], freqs).ratio, found.ratio)


def test_noise_is_carried_through_the_unmixing():
    rng = np.random.default_rng(0)
    unmixing, noise = rng.normal(size=(2, 3)), rng.normal(size=(3, 500))
    assert_allclose(source_noise(unmixing, noise), unmixing @ noise, atol=1e-12)
    assert_allclose(source_noise_cov(unmixing, np.cov(noise)), np.cov(unmixing @ noise))


def test_spearman_equals_scipy_with_ties_masks_and_holes():
    rng = np.random.default_rng(1)
    maps, mask = np.round(rng.normal(size=300) + rng.normal(size=(5, 300))), rng.random(300) > 0.3
    maps[0, :5], maps[4, 5:9] = np.nan, UNSEEN
    theirs = spearmanr(maps[:, 9:][:, mask[9:]], axis=1).statistic
    assert_allclose(spearman(maps[:2], maps[2:], mask=mask), theirs[:2, 2:])
    assert spearman(maps[1], np.exp(-maps[1])) == pytest.approx(-1)


def test_a_normalisation_interpolates_with_honest_errors_and_never_extrapolates():
    rng = np.random.default_rng(2)
    scaling = rng.uniform(0.2, 3, (2, 1000))
    factor = np.tanh(scaling) + 0.02 * scaling * rng.normal(size=scaling.shape)
    factor[0, :3] = np.nan
    relation = Normalisation(scaling[0], factor[0])
    inside = [relation.covers(s) for s in scaling[1]]
    value, error = np.transpose([relation(s) for s in scaling[1, inside]])
    assert np.mean(np.abs(value - factor[1, inside]) < error) == pytest.approx(0.67, abs=0.05)
    for outside in 0.1, 3.1, np.nan:
        with pytest.raises(InputError, match="outside the simulated"):
            relation(outside)


def test_the_factor_is_the_response_to_the_cmb():
    weights, noise = np.array([[0.2, 1.04], [0.1, 0.3]]), np.diag([9.0, 2.0])
    assert_allclose(normalisation_factor(weights, 4 + noise, noise, 2.0), [1.24, 0.4])


def test_good_scalings_span_the_peak_despite_strays():
    correlation = [0.9, 0.1, 0.1, 0.8, 0.9, 0.2, 0.9, 0.8, 0.1, 0.1, 0.9, np.nan]
    assert good_scalings(np.arange(12)[::-1], correlation[::-1], 0.5) == (3, 7)
    assert np.isnan(good_scalings([1, 2], [0.1, 0.2], 0.5)).all()


@pytest.mark.parametrize("cutoff", [0, 1, 4])
def test_a_scan_equals_the_literal_recipe(cutoff):
    rng = np.random.default_rng(3)
    pointing, sky = rng.choice(np.r_[30:90, 400:500], (20, 15)), rng.normal(size=768)
    scan = Scan(8, pointing, cutoff)
    seen, hits = reference.observe(sky, pointing, cutoff)
    assert_allclose(scan.rings.embed(scan.observe(scan.rings.take(sky))), seen, atol=1e-12)
    assert_allclose(scan.rings.embed(scan.hits), hits)


def test_scan_noise_has_its_spectrum():
    scan = Scan(64, np.arange(12 * 64**2).reshape(-1, 16), 2)
    samples = scan.noise(np.random.default_rng(4), 3.0, 12.0).reshape(-1, 16)
    power = np.mean(np.abs(np.fft.rfft(samples, norm="ortho")) ** 2, axis=0)
    assert_allclose(power, [0, 0, *(3 + 12 / np.arange(2, 9))], rtol=0.07, atol=1e-20)


def test_the_beast_scan_fills_its_ring_and_is_deepest_at_the_edges():
    scan = drift_scan(128)
    hits, declination = scan.rings.embed(scan.hits), latitudes(128)
    assert hits[np.abs(declination - 37.5) < 4.4].all()
    assert not hits[np.abs(declination - 37.5) > 4.8].any()
    edge, middle = (hits[np.abs(declination - d) < 0.4].mean() for d in (41.6, 37.5))
    assert edge > 2 * middle
    assert scan.cutoff == 5


def test_filters_on_rings_equal_healpy():
    rings = Rings.covering(np.abs(latitudes(32) - 20) < 25)
    sky = np.random.default_rng(5).normal(size=rings.size)
    beams = [gaussian_beam(fwhm, 95) for fwhm in (0, 500, 900)]
    same, *smoothed = filtered(sky, beams, rings)
    assert_allclose(same, sky)
    for ours, beam in zip(smoothed, beams[1:], strict=True):
        theirs = hp.smoothing(rings.embed(sky), beam_window=beam, iter=0)
        assert_allclose(ours, rings.take(theirs), atol=2e-3 * theirs.max())


def test_noise_like_a_difference_map():
    rng, rms = np.random.default_rng(6), 1.0 + (latitudes(32) > 0)
    sky, noise = rng.normal(size=rms.size), rng.normal(size=(2, rms.size))
    red = [1 + 3 * gaussian_beam(400, 95)]
    halves = [100 * sky + rms * filtered(half, red, Rings.whole(32))[0] for half in noise]
    difference = half_difference(*halves)
    like = NoiseLike(difference, rms=rms)

    exact = like.draw(np.random.default_rng(0), exact=True)
    literal = reference.noise_like(difference, rms * np.random.default_rng(0).normal(size=rms.size))
    assert (
        hp.alm2cl(hp.map2alm(exact, iter=0) - literal)[:60].max() < 1e-3 * hp.alm2cl(literal).min()
    )

    draws = np.array([like.draw(rng) for _ in range(60)])
    assert draws.std() == pytest.approx(difference.std(), rel=0.03)
    assert draws[:, rms > 1].std() / draws[:, rms == 1].std() == pytest.approx(2, rel=0.03)
    master = Master(np.ones(rms.size), bins=15, pixel_window=False)
    dl, pseudo = master.bandpowers(draws), master.pseudo_spectra(difference)
    assert_allclose(dl.mean(axis=0), master.decouple(pseudo), rtol=0.04)
    assert_allclose(dl.std(axis=0), np.diag(master.gaussian_covariance(pseudo)) ** 0.5, rtol=0.35)


def test_debiased_bandpowers_of_fresh_filtered_skies_are_right_and_so_are_their_errors():
    scan, count = drift_scan(32, declination_deg=10, radius_deg=25, largest_scale_deg=30), 300
    rng, beam = np.random.default_rng(7), gaussian_beam(150, 95)
    master = Master(
        scan.rings.embed(scan.hits > 0), bins=[12, 24, 36, 48, 60], fwhm=150, pixel_window=False
    )

    def pair():
        sky = synthesis(gaussian_alm(cmb_spectrum()[:96] * beam**2, rng), scan.rings)
        return scan.rings.embed(np.array([scan.observe(sky), scan.noise(rng, 3e3, 3e4)]))

    debiasing = Debiasing.simulate(master, cmb_spectrum(), (pair() for _ in range(count)))
    assert debiasing.transfer[0] < 0.8
    assert np.all(debiasing.noise_bias > 0.1 * debiasing.signal.mean(axis=0))
    raw = master.bandpowers([pair().sum(axis=0) for _ in range(count)])
    halves = master.bandpowers([pair()[1] for _ in range(count)])
    for measured in False, True:
        dl = debiasing.apply(raw, difference=halves if measured else None)
        variance = np.diag(debiasing.covariance(difference=measured))
        error = np.sqrt(variance / count + np.diag(debiasing.shared(difference=measured)))
        assert np.abs((dl.mean(axis=0) - debiasing.expected) / error).max() < 3
        assert_allclose(dl.std(axis=0), np.sqrt(variance), rtol=0.17)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: frequency_scalings(np.eye(2), [30, 30]), "differ"),
        (lambda: frequency_scalings(np.eye(3), [30, 40]), "does not fit"),
        (lambda: spearman(np.ones(4), np.ones(5)), "do not match"),
        (lambda: Normalisation([1, 2, 3], [1, 2, 3]), "needs 4 fits"),
        (lambda: Scan(1, [[0, 12]], 0), "pixel numbers"),
        (lambda: Scan(1, [[0, 1]], 1), "cannot be cut"),
        (lambda: half_difference(np.ones(12), np.ones(48)), "shapes"),
        (lambda: NoiseLike(np.full(12, UNSEEN)), "must be observed"),
        (lambda: Debiasing(np.ones(1), *np.zeros((3, 5, 1))), "pass no signal"),
        (lambda: Debiasing(np.ones(1), *np.ones((3, 1, 1))), "takes 3 simulations"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
