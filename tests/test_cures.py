"""Sensitivity, budgets and the robust ILC."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import methods as literal

import jaxsep as js
from jaxsep.calibration import budget_search, derivatives
from jaxsep.calibration.methods import BUILT_IN
from jaxsep.trees import stack


@pytest.fixture(scope="module")
def sky(planck):
    return js.summarise(planck.maps, mask=planck.mask, cmb=planck.cmb, noise_cov=planck.noise_cov)


@pytest.fixture(scope="module")
def slopes(sky):
    return js.sensitivity(sky, sigma=1e-4)


def refit(planck, delta):
    maps = planck.maps[:, planck.mask] * (1 + delta)[:, None]
    weights = literal.ilc_weights(np.cov(maps))
    return np.array([weights @ (1 + delta), np.std(weights @ maps - planck.cmb[planck.mask])])


def test_derivatives_equal_finite_differences(planck, slopes):
    step = 1e-5 * np.random.default_rng(0).normal(size=9)
    low, middle, high = (refit(planck, sign * step) for sign in (-1, 0, 1))
    for i, (value, gradient, hessian) in enumerate([slopes.alpha, slopes.rms_error]):
        assert value == pytest.approx(middle[i])
        assert gradient @ step == pytest.approx((high - low)[i] / 2, rel=2e-3)
        assert step @ hessian @ step == pytest.approx((high + low - 2 * middle)[i], rel=2e-3)
    vector = slopes.modes.vectors[0]
    loss = 1 - (refit(planck, 1e-4 * vector) + refit(planck, -1e-4 * vector))[0] / 2
    assert loss == pytest.approx(1e-8 * slopes.modes.strengths[0], rel=1e-2)


def test_second_order_holds_for_small_errors_only(sky, slopes):
    audit = js.audit(sky, sigma=[2e-4, 0.01], draws=100_000)
    mean, std = slopes.alpha.predict(2e-4)
    assert 1 - mean == pytest.approx(1 - audit.mean()[0, 0], rel=0.03)
    assert std == pytest.approx(audit.std()[0, 0], rel=0.03)
    assert slopes.alpha.predict(0.01)[0] < audit.mean()[0, 1] - 0.3


@pytest.mark.parametrize("sigma", [1e-4, 3e-3])
def test_no_error_of_that_size_is_worse_than_the_worst(sky, sigma):
    found = js.sensitivity(sky, sigma=sigma)
    rivals = np.random.default_rng(0).normal(size=(20_000, 9))
    rivals[:10_000] = found.worst_delta / sigma + 0.05 * rivals[:10_000]
    rivals *= sigma / np.sqrt(np.mean(rivals**2, axis=1, keepdims=True))
    assert np.sqrt(np.mean(found.worst_delta**2)) <= sigma * (1 + 1e-9)
    assert js.alpha(found.worst_delta, sky.cov[0]) == pytest.approx(found.worst_alpha)
    assert np.abs(1 - js.alpha(rivals, sky.cov[0])).max() <= abs(1 - found.worst_alpha)


def test_depth_derivatives_predict_a_noisier_instrument(planck, sky):
    found, telescope = js.sensitivity(sky, sigma=0.002), js.instrument("planck")
    options = {"nside": 32, "skies": 1, "seed": 1, "sigma": 0.002, "draws": 4000, "methods": "ilc"}
    quiet, noisy = (
        js.monte_carlo(
            replace(telescope, depth=np.exp(step) * np.array(telescope.depth)),
            mask=planck.mask,
            **options,
        )
        for step in (-0.05, 0.05)
    )
    for name, slope in ("alpha", found.depth_alpha), ("rms_error", found.depth_error):
        change = (noisy.mean(name) - quiet.mean(name)).item()
        assert change == pytest.approx(0.1 * slope.sum(), rel=0.1)


def test_the_baseline_bias_is_the_loss_that_simulations_show():
    simulator, cut = js.Simulator("wmap", nside=16), js.latitude_mask(16, 10)
    options = {"nside": 16, "skies": 300, "draws": 1, "sigma": 0, "methods": "ilc", "mask": cut}
    study = js.monte_carlo("wmap", **options)
    expected = (study.mean("cmb_error_product") / study.mean("cmb_square")).item()
    found = [
        js.calibration.baseline_bias(simulator.observe(sky).maps, mask=cut) for sky in range(8)
    ]
    assert np.mean(found) == pytest.approx(expected, rel=0.25)
    one_region = js.regions(np.zeros(cut.size), edge=0)
    maps = simulator.observe(0).maps
    assert js.calibration.baseline_bias(maps, mask=cut, regions=one_region) == pytest.approx(
        found[0]
    )


def fresh_losses(sky, sigma, correlation=0.0):
    cov = np.where(np.eye(9), 1, correlation) * np.outer(sigma, sigma)
    delta = np.random.default_rng(5).multivariate_normal(np.zeros(9), cov, 200_000)
    return np.abs(1 - np.asarray(js.alpha(delta, sky.cov[0])))


def test_the_budget_meets_its_target_and_cannot_be_loosened(sky):
    found = js.budget(sky, max_loss=1e-3)
    assert fresh_losses(sky, found.sigma).mean() == pytest.approx(1e-3, rel=0.03)
    assert fresh_losses(sky, np.full(9, found.common_sigma)).mean() == pytest.approx(1e-3, rel=0.03)
    # At the optimum, each channel that is below the cap has the same effect on the loss.
    base = fresh_losses(sky, found.sigma).mean()
    steps = np.exp(0.05 * np.eye(9))[found.sigma < 0.099]
    effects = [fresh_losses(sky, found.sigma * step).mean() - base for step in steps]
    assert_allclose(effects, np.mean(effects), rtol=0.25)

    dear = js.budget(sky, max_loss=1e-3, costs=1 + 9 * np.eye(9)[4])
    assert dear.sigma[4] > 1.5 * found.sigma[4] and dear.sigma[3] < found.sigma[3]


def test_a_budget_at_a_quantile_with_correlated_errors(sky):
    found = js.budget(sky, max_loss=5e-3, quantile=0.95, correlation=0.6)
    assert np.quantile(fresh_losses(sky, found.sigma, 0.6), 0.95) == pytest.approx(5e-3, rel=0.05)
    assert np.log(found.sigma).mean() > np.log(found.common_sigma) + 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_loss": 2}, "max_loss is a fraction"),
        ({"quantile": 95}, "quantile must lie"),
        ({"costs": np.zeros(9)}, "costs must be positive"),
        ({"correlation": -0.9}, "between -0.125 and 1"),
        ({"correlation": np.eye(3)}, "needs 9 rows"),
        ({"mask": np.ones(12)}, "mask does not apply to a study or a summary"),
    ],
)
def test_bad_budgets(sky, options, cause):
    with pytest.raises(js.InputError, match=cause):
        js.budget(sky, **{"max_loss": 1e-3} | options)


def test_failed_fits_count_as_lost_and_spoil_no_gradient():
    def fragile(cov):
        """NaN, with a NaN gradient, once the first gain is 1% high."""
        return jnp.array([0.8, 0.2]) + 0 * jnp.sqrt(1.01**2 - cov[0, 0])

    values = np.random.default_rng(0).normal(size=(2, 100))
    found = js.budget(values / values.std(axis=1, keepdims=True), max_loss=0.004, method=fragile)
    delta = found.sigma * np.random.default_rng(1).normal(size=(400_000, 2))
    losses = np.where(delta[:, 0] > 0.01, 1, np.abs(delta @ [0.8, 0.2]))
    assert losses.mean() == pytest.approx(0.004, rel=0.1)
    assert np.any(losses == 1) and found.sigma[1] > 2 * found.sigma[0]


def test_every_kind_of_source_gives_the_same_answer(planck, sky):
    expected = js.budget(sky, max_loss=1e-3, seed=1)
    for source, options in [
        (planck.maps, {"mask": planck.mask}),
        (planck.simulator, {"skies": 1}),
        (js.instrument("planck"), {"nside": 32, "skies": 1}),
    ]:
        found = js.budget(source, max_loss=1e-3, seed=1, **options)
        assert_allclose(found.sigma, expected.sigma, rtol=1e-4)
    assert "857 GHz" in repr(found) and "857 GHz</td>" in found._repr_html_()

    slopes = js.sensitivity(sky, sigma=1e-3)
    found = js.sensitivity(planck.maps, mask=planck.mask, sigma=1e-3)
    assert_allclose(found.alpha.hessian, slopes.alpha.hessian, rtol=1e-6)
    found = js.sensitivity(planck.simulator, sigma=1e-3)
    assert_allclose(found.depth_error, slopes.depth_error, rtol=1e-6)
    assert "Sensitivity of ilc at 0.1%" in repr(found) and "857 GHz" in repr(found)


def test_a_new_mask_sigma_target_or_seed_compiles_nothing(planck, compilations):
    def jobs(mask, sigma, max_loss, quantile, seed):
        js.sensitivity(planck.maps, mask=mask, sigma=sigma, noise_cov=planck.noise_cov)
        js.budget(planck.maps, mask=mask, max_loss=max_loss, seed=seed)
        js.budget(planck.maps, mask=mask, max_loss=max_loss, quantile=quantile, max_sigma=0.05)

    jobs(planck.mask, 0.01, 0.001, 0.9, 0)
    compilations.clear()
    jobs(js.latitude_mask(32, 25), np.linspace(0.001, 0.002, 9), np.float64(0.004), 0.5, 3)
    assert compilations == []


def test_the_kernels_lower_for_cuda_and_keep_their_loops_there(sky):
    ilc, root, delta = BUILT_IN["ilc"], 0.01 * np.eye(9), np.zeros((9, 8))
    skies, goal = stack([sky]), budget_search.Goal(root, 1e-3, 0.9, 0.0, np.ones(9))
    for kernel, *arguments in [
        (jax.jit(jax.value_and_grad(js.alpha)), delta[:, 0], sky.cov[0]),
        (derivatives.expand, ilc, sky, root),
        (derivatives.by_depth, ilc, sky, root, delta),
        (derivatives.climb, ilc, sky, root, delta),
        (budget_search.bisect, ilc, skies, goal, delta[None], root[:2], 3),
        (budget_search.descend, ilc, skies, goal, delta[None, None], root[0]),
    ]:
        text = kernel.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
        assert "stablehlo.while" in text and "callback" not in text


def test_the_robust_ilc_is_the_ilc_at_zero_and_its_recipe_elsewhere(planck):
    plain = js.ilc(planck.maps, mask=planck.mask)
    for sigma, expected in (0, plain.weights), (0.01, literal.robust_weights(plain.cov, 0.01)):
        fit = js.robust_ilc(planck.maps, mask=planck.mask, sigma=sigma)
        assert_allclose(fit.weights, expected, atol=1e-6)


@pytest.mark.parametrize("sigma", [0.001, 0.01])
def test_the_robust_ilc_survives(planck, sigma):
    def error(fit):
        return np.std((fit.map - planck.cmb)[planck.mask])

    alphas, errors = [], []
    for gains in 1 + np.asarray(js.gain_errors(sigma, channels=9, draws=40)):
        fit = js.robust_ilc(planck.maps * gains[:, None], mask=planck.mask, sigma=sigma)
        alphas.append(fit.weights @ gains)
        errors.append(error(fit))
    assert np.mean(alphas) == pytest.approx(1, abs=0.01)
    assert np.mean(errors) < 1.5 * error(js.ilc(planck.maps, mask=planck.mask))
