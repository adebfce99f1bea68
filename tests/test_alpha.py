"""α, and the closed forms of the calibration paper's appendix."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import methods as literal

import jaxsep as js
from jaxsep.calibration import theory
from jaxsep.trees import stack


@pytest.fixture(scope="module")
def cov(planck):
    return np.cov(planck.maps[:, planck.mask])


def test_alpha_equals_scaling_the_maps_and_refitting(planck, cov):
    deltas = np.asarray(js.gain_errors(0.01, channels=9, draws=5))
    maps = planck.maps[:, planck.mask]
    expected = [literal.ilc_weights(np.cov(maps * g[:, None])) @ g for g in 1 + deltas]
    assert_allclose(js.alpha(deltas, cov), expected, atol=1e-8)
    assert_allclose(jax.jit(jax.vmap(js.alpha, (0, None)))(deltas, cov), expected, atol=1e-8)


def test_derivatives_at_zero(cov):
    """Expanding α in δ gives the gradient w and the Hessian 4wwᵀ − 2R⁻¹/aᵀR⁻¹a − 2 diag w."""
    zero, weights, inverse = jnp.zeros(9), literal.ilc_weights(cov), np.linalg.inv(cov)
    hessian = 4 * np.outer(weights, weights) - 2 * inverse / inverse.sum() - 2 * np.diag(weights)
    assert js.alpha(zero, cov) == pytest.approx(1, abs=1e-14)
    for first in jax.grad, jax.jacfwd:
        assert_allclose(first(js.alpha)(zero, cov), weights, atol=1e-8)
        assert_allclose(jax.jit(jax.jacrev(first(js.alpha)))(zero, cov), hessian, rtol=1e-6)


def test_a_common_gain_only_scales_the_cmb(cov):
    assert js.alpha(np.full(9, 0.03), cov) == pytest.approx(1.03)


def test_a_singular_covariance_is_an_error_or_nan():
    for call in js.ilc_weights, lambda cov: js.alpha(np.zeros(2), cov):
        with pytest.raises(js.InputError, match="singular"):
            call(np.ones((2, 2)))
        assert np.isnan(jax.jit(call)(np.ones((2, 2)))).all()
    with pytest.raises(js.InputError, match="not symmetric"):
        js.ilc_weights([[1, 0.9], [0.1, 1]])
    with pytest.raises(js.InputError, match="delta has shape"):
        js.alpha(np.zeros(3), np.eye(2))


def model(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(4, 4)) * np.logspace(0, -2, 4)
    return 0.02 * rng.normal(size=4), root @ root.T, 3.0


@pytest.mark.parametrize("seed", range(4))
def test_closed_forms_equal_the_ilc_of_their_model(seed):
    delta, contamination, variance = model(seed)
    a = np.random.default_rng(seed).uniform(0.5, 2, 4)
    w = literal.ilc_weights(contamination + variance * np.outer(a + delta, a + delta), a)
    assert_allclose(theory.weights(delta, contamination, variance, response=a), w, rtol=1e-7)
    assert_allclose(theory.alpha(delta, contamination, variance, response=a), 1 + w @ delta)


def test_closed_forms_equal_the_monte_carlo(planck):
    """They assume that the CMB is uncorrelated with the rest, so it is made so here."""
    cmb = planck.cmb - planck.cmb.mean()
    rest = planck.maps - planck.cmb
    rest -= rest.mean(axis=1, keepdims=True) + np.outer(rest @ cmb / (cmb @ cmb), cmb)
    study = js.monte_carlo("planck", nside=32, skies=1, draws=8, sigma=0.005, methods="ilc")
    study = replace(study, summaries=stack([js.summarise(rest + cmb, cmb=cmb)]))
    found = study.samples(0, sigma=0.005)
    for draw, delta in enumerate(found["delta"].T[:3]):
        contamination = literal.covariance(rest) * np.outer(1 + delta, 1 + delta)
        assert_allclose(theory.alpha(delta, contamination, cmb.var()), found["alpha"][draw], 1e-7)
        moments = theory.moments(delta, contamination, cmb.var())
        for name in "cmb_error_product", "contamination_square", "error_square", "output_square":
            assert_allclose(getattr(moments, name), found[name][draw], rtol=1e-6)


def test_the_truncation_of_eq_58_shrinks_with_delta():
    delta, contamination, variance = model(0)
    misses = []
    for scale in 1, 0.1, 0.01:
        moments = theory.moments(scale * delta, contamination, variance, cmb_mean=2.0)
        misses.append(abs(moments.truncated_error_square / moments.error_square - 1))
        assert_allclose(moments.mean_output - moments.mean_error, 2)
    assert misses[0] > 5 * misses[1] > 25 * misses[2] > 0


def test_two_channels_cancel_the_cmb_with_weights_100_and_minus_99():
    delta = np.array([-0.01, 0])
    assert_allclose(theory.weights(delta, 1e-12 * np.eye(2), 1.0), [100, -99], rtol=1e-6)
    assert abs(theory.alpha(delta, 1e-12 * np.eye(2), 1.0)) < 1e-6
    assert_allclose(theory.weights(delta, np.diag([1e9, 3e9]), 1.0), [0.75, 0.25], rtol=1e-6)


def test_the_regime_number_and_its_modes():
    delta, contamination, variance = model(1)
    expected = variance * delta @ np.linalg.solve(contamination, delta)
    strengths, vectors = theory.regime_modes(contamination, variance)
    assert_allclose(theory.regime_number(delta, contamination, variance), expected)
    assert_allclose(strengths @ (vectors @ delta) ** 2, expected)
    assert np.all(np.diff(strengths) < 0)


def test_closed_forms_are_differentiable_at_zero():
    _, contamination, variance = model(2)
    gradient = jax.jit(jax.grad(theory.alpha))(jnp.zeros(4), contamination, variance)
    assert_allclose(gradient, literal.ilc_weights(contamination))


def test_the_bound_for_wmaps_three_year_weights(data):
    table = np.loadtxt(data / "wmap9/wmap_ilc_weights.csv", delimiter=",", skiprows=1)
    bound = theory.loss_bound(table[table[:, 0] == 3, 2:], 0.002)
    assert 0.993 <= 1 - bound[0] < 0.994
