import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import methods as literal
from sklearn.decomposition import FastICA

import jaxsep as js

MIXING = np.array([[1, 3, 0.1], [1, 1, 0.3], [1, 0.4, 1], [1, 0.1, 2.5]])
NOISE = np.diag([0.04, 0.02, 0.01, 0.03])
NPIX = 20_000


def toy(seed=0, gaussian=()):
    """A Gaussian CMB and two foregrounds, in four noisy channels."""
    rng = np.random.default_rng(seed)
    sources = np.array([rng.normal(size=NPIX), rng.laplace(size=NPIX), rng.exponential(size=NPIX)])
    for source in gaussian:
        sources[source] = rng.normal(size=NPIX)
    return MIXING @ sources + np.sqrt(NOISE) @ rng.normal(size=(4, NPIX)), sources[0]


@pytest.mark.parametrize(
    ("contrast", "scheme"),
    [("cube", "symmetric"), ("cube", "deflation"), ("tanh", "symmetric"), ("gauss", "deflation")],
)
def test_equals_the_literal_recipe(contrast, scheme):
    maps, cmb = toy()
    mask = np.arange(NPIX) % 7 > 0
    options = {"contrast": contrast, "scheme": scheme, "tol": 1e-13}
    fit = js.fastica(maps, mask=mask, noise_cov=NOISE, **options)
    assert (fit.status, fit.rank, fit.restarts) == (js.Status.OK, 3, 0)
    expected = literal.fastica_weights(maps[:, mask], cmb[mask], NOISE, **options)
    assert_allclose(fit.weights, expected, atol=1e-5)
    assert_allclose(fit.map, fit.weights @ maps, atol=1e-12)
    assert_allclose(fit.sources, fit.unmixing @ maps, atol=1e-12)
    assert_allclose(fit.unmixing @ fit.mixing, np.eye(3), atol=1e-10)
    assert_allclose(np.abs(fit.mixing[:, fit.cmb_index]), 1, atol=0.1)


def test_warming_up_on_fewer_pixels_ends_at_the_same_point(monkeypatch):
    maps, cmb = toy()
    monkeypatch.setattr("jaxsep.separation.contrasts.WARM_UP_FROM", 0)
    fit = js.fastica(maps, noise_cov=NOISE, contrast="tanh", tol=1e-12)
    expected = literal.fastica_weights(maps, cmb, NOISE, contrast="tanh")
    assert_allclose(fit.weights, expected, atol=1e-5)


@pytest.mark.parametrize("rank", [5, 7, 9])
def test_one_program_serves_ranks_on_both_sides_of_each_size(rank, monkeypatch):
    """Fourth moments at size 6, and passes over pixels at sizes 8 and 10 after a warm-up."""
    monkeypatch.setattr("jaxsep.separation.contrasts.LARGEST_TENSOR", 6)
    monkeypatch.setattr("jaxsep.separation.contrasts.WARM_UP_FROM", 0)
    rng = np.random.default_rng(rank)
    cmb, noise = rng.normal(size=NPIX), 1e-4 * np.eye(10)
    maps = cmb + rng.normal(size=(10, rank - 1)) @ rng.laplace(size=(rank - 1, NPIX))
    maps += 0.01 * rng.normal(size=maps.shape)
    fit = js.fastica(maps, noise_cov=noise, tol=1e-13)
    assert (fit.status, fit.rank, fit.restarts) == (js.Status.OK, rank, 0)
    assert_allclose(fit.weights, literal.fastica_weights(maps, cmb, noise), atol=1e-5)
    assert_allclose(fit.sources, fit.unmixing @ maps, atol=1e-9)


def test_equals_scikit_learn_without_noise():
    maps = toy()[0][:3]
    peer = FastICA(fun="cube", tol=1e-13, random_state=0, max_iter=1000).fit(maps.T).components_
    fit = js.fastica(maps, tol=1e-13)
    assert_allclose(np.sort(np.abs(fit.unmixing), axis=0), np.sort(np.abs(peer), axis=0), atol=1e-5)


def test_vmaps_over_gains_and_is_equivariant():
    maps, _ = toy()
    gains = 1 + 0.02 * np.random.default_rng(1).normal(size=(3, 4))

    def fit(gain, seed):
        noise = NOISE * jnp.outer(gain, gain)
        return js.fastica(maps * gain[:, None], noise_cov=noise, tol=1e-13, seed=seed)

    fits = jax.jit(jax.vmap(fit))(gains, jnp.arange(3))
    expected = np.asarray(fit(np.ones(4), 0).weights) / gains
    assert_allclose(fits.weights, expected / expected.sum(axis=1, keepdims=True), atol=1e-8)
    assert not fits.sources[:, 3].any()


@pytest.mark.parametrize(("contrast", "scheme"), [("cube", "symmetric"), ("tanh", "deflation")])
def test_implicit_derivatives_with_a_fixed_noise_estimate(contrast, scheme):
    maps, direction = toy()[0][:, :5000], np.array([1, -2, 0.5, 1])

    @jax.jit
    def alpha(step):
        gains = 1 + step * direction
        options = {"contrast": contrast, "scheme": scheme, "tol": 1e-15, "max_iter": 500}
        return js.fastica(maps * gains[:, None], noise_cov=NOISE, **options).weights @ gains

    h = 3e-3
    slope = jax.jit(jax.grad(alpha))(0.01)
    assert_allclose(slope, (alpha(0.01 + h) - alpha(0.01 - h)) / (2 * h), rtol=2e-3)


def test_implicit_hessian_equals_the_equivariant_one():
    maps = toy()[0][:, :5000]

    def alpha(delta):
        noise = NOISE * jnp.outer(1 + delta, 1 + delta)
        fit = js.fastica(maps * (1 + delta)[:, None], noise_cov=noise, tol=1e-15)
        return fit.weights @ (1 + delta)

    sky = js.summarise(maps, noise_cov=NOISE, contrast="cube")
    expected = js.sensitivity(sky, sigma=0.01, method="fastica").alpha.hessian
    assert_allclose(jax.jit(jax.hessian(alpha))(jnp.zeros(4)), expected, atol=1e-3)


def test_a_cmb_split_among_gaussian_sources_is_never_returned():
    failed = 0
    for seed in range(8):
        maps, cmb = toy(seed, gaussian=(1, 2))
        fit = js.fastica(maps, noise_cov=NOISE)
        if fit.status == js.Status.OK:
            assert np.std(fit.map - cmb) < 0.4
        else:
            assert np.isnan(fit.map).all() and fit.restarts == 11
            failed += 1
    assert failed >= 4


def test_maps_without_a_cmb_fail():
    maps, cmb = toy()
    assert js.fastica(maps - cmb, noise_cov=NOISE).status == js.Status.NOT_ISOLATED


def test_too_few_iterations_fail():
    fit = js.fastica(toy()[0], noise_cov=NOISE, rank=3, max_iter=1, starts=3)
    assert (fit.status, fit.restarts) == (js.Status.NOT_CONVERGED, 2)
    assert np.isnan(fit.weights).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contrast": "cubic"}, "did you mean 'cube'"),
        ({"rank": 5}, "rank"),
        ({"noise_cov": np.ones(3)}, "4 channels"),
        ({"noise_cov": -NOISE}, "noise_cov must"),
        ({"noise_cov": 1e6 * NOISE}, "too little signal"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(js.InputError, match=message):
        js.fastica(toy()[0], **options)


@pytest.mark.parametrize(
    ("contrast", "expected"), [("cube", 11.6), ("tanh", 12.9), ("gauss", 15.8)]
)
def test_real_wmap(wmap, contrast, expected):
    fit = js.fastica(wmap.maps, mask=wmap.cut, noise_cov=wmap.noise_cov, contrast=contrast)
    assert wmap.from_smica(fit.map) == pytest.approx(expected, abs=0.1)


def test_real_wmap_with_the_galaxy_and_sources_masked(wmap):
    from jaxsep.sphere.resample import resample

    synchrotron = wmap.maps[0] - wmap.maps[3]
    compact = np.abs(synchrotron - resample(synchrotron, 128, fwhm=180))
    for limit in 15, 25, 40:
        mask = js.latitude_mask(128, 30) & (compact < limit)
        fit = js.fastica(wmap.maps, mask=mask, noise_cov=wmap.noise_cov)
        assert np.isnan(fit.map).all() if fit.status else wmap.from_smica(fit.map) < 25
