from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import methods as literal

import jaxsep as js
from jaxsep.calibration.draws import BLOCK
from jaxsep.spectra.master import Master
from jaxsep.sphere.healpix import latitude_bands

SMALL = {"nside": 32, "draws": 3, "sigma": [0, 0.002, 0.01], "seed": 1}


@pytest.fixture(scope="module")
def study():
    return js.monte_carlo("planck", skies=2, methods=["ilc", "fastica", "robust-ilc"], **SMALL)


@pytest.mark.parametrize(("m", "tolerance"), [(0, 1e-8), (1, 3e-3), (2, 1e-6)])
def test_equals_scaling_the_maps_and_refitting(planck, study, m, tolerance):
    mask, bands = planck.mask, latitude_bands(32, 10)
    for level, sigma in enumerate(SMALL["sigma"]):
        found = []
        for sky in range(2):
            maps, cmb = planck.simulator.observe(sky)
            for gains in 1 + np.asarray(
                js.gain_errors(sigma, channels=9, draws=3, seed=1, index=sky)
            ):
                scaled = maps * gains[:, None]
                if study.methods[m] == "fastica":
                    noise = planck.noise_cov * np.outer(gains, gains)
                    weights = literal.fastica_weights(scaled[:, mask], cmb[mask], noise, tol=1e-7)
                elif study.methods[m] == "ilc":
                    weights = literal.ilc_weights(np.cov(scaled[:, mask]))
                else:
                    weights = literal.robust_weights(np.cov(scaled[:, mask]), sigma)
                found.append(literal.scores(weights @ scaled, weights @ gains, cmb, mask, bands))
        for name in found[0]:
            values = np.array([scores[name] for scores in found])
            scale = 1 if name in ("alpha", "band_error") else 70 if "mean" in name else 1000
            for ours, theirs in (study.mean, values.mean(axis=0)), (study.std, values.std(axis=0)):
                assert_allclose(ours(name)[m, level], theirs, 0, tolerance * scale, err_msg=name)


def test_a_sky_depends_only_on_its_seed_and_index(study):
    more = js.monte_carlo("planck", skies=3, methods="ilc", **SMALL)
    assert_array_equal(more.tally.mean["rms_error"][:2, 0], study.tally.mean["rms_error"][:, 0])
    other = js.monte_carlo("planck", skies=1, methods="ilc", **SMALL | {"seed": 2})
    assert not np.allclose(other.summaries.cov[0], more.summaries.cov[0], rtol=1e-4)


def test_chunks_add_up_to_the_draws(study):
    many = study.rescore(draws=2 * BLOCK + 5, methods="ilc")
    samples = many.samples(1, sigma=0.01)
    assert_array_equal(samples["delta"][:, :3], study.samples(1, sigma=0.01)["delta"])
    for name in "alpha", "band_error":
        assert_allclose(many.tally.mean[name][1, 0, 2], samples[name].mean(axis=-1), rtol=1e-10)
        assert_allclose(many.tally.variance[name][1, 0, 2], samples[name].var(axis=-1), rtol=1e-7)
    assert np.unique(samples["delta"], axis=1).shape[1] == many.draws


def test_priors_of_every_form(study):
    sigma = np.linspace(0.001, 0.01, 9)
    cov = (0.5 + 0.5 * np.eye(9)) * np.outer(sigma, sigma)
    drawn = np.cov(js.gain_errors(cov, channels=9, draws=BLOCK).T)
    assert_allclose(drawn, cov, rtol=0.1)
    levels = [np.full(9, 0.01), 1e-4 * np.eye(9), np.full((9, 9), 1e-4)]
    mixed = study.rescore(sigma=levels, methods="ilc")
    assert_allclose(mixed.mean()[0, :2], study.mean()[0, 2])
    assert abs(mixed.mean()[0, 2] - 1) < 0.03  # A common gain cancels nothing.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": 1}, "1% is 0.01"),
        ({"sigma": -0.01}, "negative"),
        ({"sigma": [[0.01, 0.02]]}, "each of the 9 channels"),
        ({"sigma": 1e-4 * np.eye(9)}, r"\[matrix\]"),
        ({"sigma": [np.full((9, 9), 1e-4) - 2e-4 * np.eye(9)]}, "positive semi-definite"),
        ({"methods": "fastika"}, "did you mean 'fastica'"),
        ({"skies": 0}, "skies"),
        ({"nside": 2**14}, "GB of memory"),
        ({"nside": 8, "mask": np.zeros(768)}, "mask is empty"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(js.InputError, match=message):
        js.monte_carlo(**options)


def test_a_users_method_runs_beside_the_others_and_its_failures_are_counted(study):
    def mine(cov):
        scale = jnp.sqrt(jnp.diag(cov))
        weights = jnp.linalg.solve(cov / jnp.outer(scale, scale), 1 / scale) / scale
        return jnp.where(weights[4] > 0, weights / weights.sum(), jnp.nan)

    both = study.rescore(methods=["ilc", mine], draws=100)
    ours, theirs = (both.samples(0, sigma=0.01, method=m)["alpha"] for m in ("ilc", mine))
    good = np.isfinite(theirs)
    assert 10 < good.sum() < 90
    assert both.tally.good[0, :, 2].tolist() == [100, good.sum()]
    assert_allclose(both.tally.mean["alpha"][0, 1, 2], ours[good].mean(), atol=1e-8)
    assert str(both).splitlines()[-1].endswith(str(both.failed[1, 2]))


def test_errors_allow_for_draws_that_share_a_sky():
    """The error that eight skies claim is the scatter among such groups of eight."""
    study = js.monte_carlo("wmap", nside=8, skies=160, draws=100, sigma=0.01, methods="ilc")
    groups = [
        replace(study, tally=jax.tree.map(lambda part, i=i: part[i : i + 8], study.tally))
        for i in range(0, 160, 8)
    ]
    scatter = np.std([group.mean("rms_error") for group in groups], ddof=1)
    assert np.mean([group.error("rms_error") for group in groups]) == pytest.approx(scatter, 0.4)
    assert np.mean([group.std("rms_error") for group in groups]) / np.sqrt(800) < scatter / 2


def test_bandpower_bias_equals_the_spectrum_of_the_cleaned_map(planck):
    study = js.monte_carlo(skies=1, methods="ilc", bin_width=16, **SMALL)
    found = study.samples(0, sigma=0.01)
    master = Master(planck.mask, bins=16, fwhm=33)
    cleaned = js.ilc(planck.maps * (1 + found["delta"][:, :1]), mask=planck.mask).map
    expected = master.bandpowers(np.asarray(cleaned)) / master.bandpowers(planck.cmb) - 1
    assert_allclose(found["bandpower_bias"][:, 0], expected, atol=1e-7)
    assert_array_equal(study.ell, master.ell)


def test_unobserved_pixels_stay_out_under_any_mask():
    sky = js.Sky(hits=js.latitude_mask(8, 30) * 1.0)
    options = {"nside": 8, "skies": 1, "draws": 100, "sigma": 0.01, "methods": "ilc", "sky": sky}
    study = js.monte_carlo("wmap", mask=np.ones(768), **options)
    assert np.isnan(study.mean("band_error")[0, 0, 4:6]).all()
    assert np.isfinite(study.mean("rms_error")).all()


def test_a_new_seed_sigma_or_mask_compiles_nothing(study, compilations):
    options = SMALL | {"seed": 5, "sigma": [0.001, 0.003, 0.02], "mask": js.latitude_mask(32, 20)}
    js.monte_carlo(skies=1, methods=study.methods, **options)
    assert compilations == []


def test_names_stay_text(study):
    page = study.rescore(methods={"<b>ilc</b>": "ilc"})._repr_html_()
    assert "&lt;b&gt;ilc" in page and "<b>" not in page


def test_a_function_is_compiled_again_when_what_it_reads_changes(planck, compilations):
    state = {"weights": jnp.full(9, 1 / 9)}

    def fixed(cov):
        return state["weights"] * cov[0, 0] / cov[0, 0]

    def alpha(sigma):
        return js.audit(planck.maps, sigma=sigma, draws=10, methods=fixed).mean()[0, 0]

    assert alpha(0) == pytest.approx(1)
    compilations.clear()
    assert alpha(0.01) != alpha(0) and compilations == []
    state["weights"] /= 2
    assert alpha(0) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": lambda cov: np.linalg.solve(cov, np.ones(9))}, "jax.numpy in place of NumPy"),
        ({"methods": {"ilc": js.ilc_weights}}, "built-in method's name"),
        ({"methods": js.ilc}, "built-in method's name"),
        ({"methods": ["ilc", {"mine": js.ilc_weights}]}, "unknown method"),
        ({"sigma": np.array([3, 2, 1, 1, 1, 1, 2, 5, 9]) / 1000}, r"give \[sigma\]"),
        ({"sigma": "1%"}, "not text"),
    ],
)
def test_easy_mistakes_are_named(options, message):
    with pytest.raises(js.InputError, match=message):
        js.monte_carlo("planck", **SMALL | options)
