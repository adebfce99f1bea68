"""What the ILCs by scale and the spectra compile, and what they leave to an accelerator."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsep as js
from jaxsep.separation.local import _solve
from jaxsep.separation.rule import as_rule
from jaxsep.sphere.power import cross_power

NSIDE = 16


def inputs(seed):
    rng = np.random.default_rng(seed)
    mask = js.latitude_mask(NSIDE, 5 + 10 * seed)
    return rng.normal(size=(3, 2, mask.size)), mask * rng.random(mask.size) if seed else mask


def ilcs(stokes, mask, **rule):
    return [
        js.harmonic_ilc(stokes[:, 0], mask=mask, **rule).map,
        js.needlet_ilc(stokes[:, 0], mask=mask, tolerance=0.05, **rule).map,
        js.polarised_ilc(stokes, mask=mask, lmax=20, **rule).map,
    ]


def spectra(stokes, mask, seed=0):
    return [
        js.power_spectrum(stokes[0, 0], mask=mask).dl,
        js.Master(mask).bandpowers(stokes[:, 0]),
        js.spectra.polarised_spectra(stokes[0], mask=mask, simulations=2, seed=seed)[1].error,
    ]


def test_a_new_mask_sigma_or_seed_compiles_nothing(compilations):
    for seed in 0, 1:
        ilcs(*inputs(seed))
        spectra(*inputs(seed), seed)
    assert not compilations
    js.harmonic_ilc(inputs(0)[0][:, 0], sigma=0.01)
    compilations.clear()
    ilcs(*inputs(1), sigma=[0.002, 0.003, 0.001])
    assert not compilations


def test_arrays_on_a_device_give_the_same_results():
    stokes, mask = inputs(1)
    for job in ilcs, spectra:
        for found, wanted in zip(
            job(*jax.device_put((stokes, mask))), job(stokes, mask), strict=True
        ):
            assert_allclose(found, wanted, rtol=1e-9, atol=1e-12)


def for_cuda(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("rule", [{"null": [1, 2, 3]}, {"sigma": 0.01}])
def test_the_local_solver_lowers_for_cuda_with_no_callback(rule):
    cov, alive = np.ones((4, 3, 3)), np.ones((4, 3), bool)
    assert "custom_call" not in for_cuda(_solve, cov, alive, as_rule(3, **rule))


def test_of_a_spectrum_only_the_transform_calls_the_host():
    stokes, mask = inputs(1)
    master = js.Master(mask)
    assert "callback" not in for_cuda(cross_power, np.ones((2, 55), complex))
    assert "callback" not in for_cuda(master.decouple, np.ones(master.band_limit + 1))
    # A callback lowers only for a backend that is present.
    assert jax.jit(master.bandpowers).lower(stokes[:, 0]).as_text().count("custom_call") == 1
