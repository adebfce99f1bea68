import healpy as hp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

from jaxsep import InputError
from jaxsep.sky.fields import gaussian_alm
from jaxsep.sphere.masks import latitude_mask
from jaxsep.sphere.power import cross_power, power
from jaxsep.sphere.rings import Rings
from jaxsep.sphere.transforms import adjoint_synthesis, analysis, synthesis

NSIDE, LMAX = 4, 9
RNG = np.random.default_rng(0)
ALM = np.array([gaussian_alm(np.ones(LMAX + 1), RNG) for _ in range(3)])
MAPS = RNG.normal(size=(3, 12 * NSIDE**2))
USED = latitude_mask(NSIDE, 25)
RINGS = Rings.covering(USED)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.vmap, lambda f: jax.jit(jax.vmap(f))])
def test_transforms_equal_healpy(wrap):
    maps = [hp.alm2map(alm, NSIDE) for alm in ALM]
    assert_allclose(wrap(lambda alm: synthesis(alm, NSIDE))(ALM), maps, atol=1e-12)
    alm = [hp.map2alm(sky, LMAX, iter=3) for sky in MAPS]
    assert_allclose(wrap(lambda sky: analysis(sky, LMAX))(MAPS), alm, atol=1e-12)


def test_a_batch_may_lie_along_any_axis():
    mapped = jax.vmap(lambda sky: adjoint_synthesis(sky, LMAX), in_axes=1)(MAPS.T)
    assert_allclose(mapped, adjoint_synthesis(MAPS, LMAX), atol=1e-12)


def test_transforms_on_some_rings_equal_those_of_the_whole_sky():
    assert len(RINGS.runs) == 2
    assert_allclose(synthesis(ALM, RINGS), synthesis(ALM, NSIDE)[:, USED], atol=1e-12)
    kept = RINGS.take(MAPS)
    assert_allclose(RINGS.embed(kept), MAPS * USED)
    whole = adjoint_synthesis(MAPS * USED, LMAX)
    assert_allclose(adjoint_synthesis(kept, LMAX, rings=RINGS), whole, atol=1e-12)


def test_derivatives_equal_finite_differences_to_second_order():
    check_grads(lambda alm: jnp.sin(synthesis(jnp.asarray(alm), RINGS)), (ALM[0],), 2, eps=1e-5)
    check_grads(lambda sky: analysis(jnp.asarray(sky), LMAX, iterations=1) ** 2, (MAPS[0],), 2)


def test_the_hessian_of_a_quadratic_form_is_its_matrix():
    def total(sky):
        return power(adjoint_synthesis(sky, LMAX)) @ (2.0 * np.arange(LMAX + 1) + 1)

    matrix = synthesis(adjoint_synthesis(np.eye(MAPS.shape[1]), LMAX), NSIDE)
    assert_allclose(jax.jit(jax.hessian(total))(MAPS[0]), 2 * matrix, atol=1e-11)


@pytest.mark.parametrize("alm", [ALM, np.vstack([ALM, 2 * ALM])])
def test_spectra_equal_healpy(alm):
    for i, j in (0, 0), (0, -1), (2, 1):
        assert_allclose(cross_power(alm)[:, i, j], hp.alm2cl(alm[i], alm[j]), atol=1e-13)


def test_stored_precision_and_byte_order_do_not_matter():
    stored = MAPS.astype(">f4")
    assert_allclose(analysis(stored, LMAX), analysis(stored.astype(float), LMAX), atol=1e-13)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: synthesis(ALM[0, :-1], NSIDE), "54 coefficients"),
        (lambda: synthesis(ALM, 0), "nside"),
        (lambda: analysis(MAPS[:, 1:], LMAX), "not a HEALPix map"),
        (lambda: analysis(MAPS, -1), "lmax"),
        (lambda: analysis(MAPS + 0j, 4), "real"),
        (lambda: analysis(MAPS, 4, rings=RINGS), "its rings have"),
    ],
)
def test_bad_shapes_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
