from mmap import PAGESIZE

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import methods as literal

import jaxsep as js
from jaxsep.memory import aligned_view

NPIX = 30_001  # Two blocks and a part of one.


def toy(seed=0):
    rng = np.random.default_rng(seed)
    maps = rng.normal(size=NPIX) + rng.normal(size=(4, 4)) @ rng.laplace(size=(4, NPIX))
    return maps + 100 * rng.normal(size=(4, 1)), rng.random(NPIX) < 0.7


def test_planck_equals_the_literal_recipe(planck):
    fit = js.ilc(planck.maps, mask=planck.mask)
    expected = literal.ilc_weights(np.cov(planck.maps[:, planck.mask]))
    assert_allclose(fit.weights, expected, rtol=1e-7, atol=1e-9)
    assert_allclose(fit.map, expected @ planck.maps, atol=1e-5)
    assert_allclose(js.ilc_weights(fit.cov), fit.weights, rtol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_least_variance_at_unit_response(seed):
    maps, mask = toy(seed)
    rng = np.random.default_rng(seed)
    response, weighted = rng.normal(size=4), mask * rng.random(NPIX)
    fit = js.ilc(maps, mask=weighted, response=response)
    cov = literal.covariance(maps, weighted)
    assert_allclose(js.covariance(maps, mask=weighted), cov, rtol=1e-10)
    assert_allclose(fit.weights @ response, 1)
    assert_allclose(cov @ fit.weights, response * (fit.weights @ cov @ fit.weights), atol=1e-9)


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_units_and_monopoles_do_not_matter(unit):
    maps, mask = toy()
    expected = js.ilc(maps, mask=mask).weights
    assert_allclose(js.ilc(unit * (maps + 2.7e6), mask=mask).weights, expected, atol=1e-8)


def test_any_place_in_memory_gives_the_same_fit_from_the_same_program(compilations):
    maps, mask = toy()
    expected, page = js.ilc(maps, mask=mask).map, PAGESIZE // 8
    compilations.clear()
    padded = np.empty(maps.size + 4 * page)
    boundary = page + -padded.ctypes.data % PAGESIZE // 8
    for offset in 0, 2, 7, 8, -maps.size % page:  # The first starts a page, and the last ends one.
        padded[:] = np.nan
        view = padded[boundary + offset :][: maps.size].reshape(maps.shape)
        view[:] = maps
        assert_array_equal(js.ilc(view, mask=mask).map, expected)
        flat, _ = aligned_view(view)
        assert flat.ctypes.data % 64 == 0
        assert np.shares_memory(flat, view) == (offset in (2, 7, 8))
    assert compilations == []


@pytest.mark.parametrize(
    "store", [list, jnp.asarray, np.asfortranarray, lambda m: m.astype(">f8"), np.float32, np.int32]
)
def test_any_kind_of_array(store):
    maps, mask = toy()
    maps = np.rint(100 * maps)
    fit = js.ilc(store(maps), mask=mask.astype(">i4"))
    assert_allclose(fit.map, js.ilc(maps, mask=mask).map, rtol=1e-10)


@pytest.mark.parametrize("form", ["unseen", "upcast", "rescaled", "masked array", "list of masked"])
def test_holes_are_left_out_and_stay_holes(form):
    maps, mask = toy()
    hidden = np.zeros(maps.shape, bool)
    hidden[2] = ~mask
    holed = {
        "unseen": np.where(hidden, js.UNSEEN, maps),
        "upcast": np.where(hidden, float(np.float32(js.UNSEEN)), maps),
        "rescaled": np.where(hidden, js.UNSEEN * 1e3, maps),
        "masked array": np.ma.array(maps, mask=hidden),
        "list of masked": list(np.ma.array(maps, mask=hidden)),
    }[form]
    expected = np.where(mask, js.ilc(maps, mask=mask).map, js.UNSEEN)
    assert_allclose(js.ilc(holed).map, expected, rtol=1e-10)


def test_nan_under_the_mask_is_harmless():
    maps, mask = toy()
    expected = js.ilc(maps, mask=mask).weights
    assert_allclose(js.ilc(np.where(mask, maps, np.nan), mask=mask).weights, expected)


def spoil(case):
    maps, mask = toy()
    mask = mask.astype(float)
    match case:
        case "duplicate":
            maps[3] = maps[1]
        case "dependent":
            maps[3] = 0.3 * maps[0] - 2 * maps[1]
        case "constant":
            maps[2] = 0.1
        case "nan" | "infinite":
            maps[1, np.flatnonzero(mask)[77]] = np.nan if case == "nan" else np.inf
        case "empty":
            mask[:] = 0
        case "few":
            mask[:] = np.arange(NPIX) < 4
        case "nan mask":
            mask[5] = np.nan
        case "negative mask":
            mask[5] = -1
    return maps, mask


BAD = [
    ("duplicate", js.Status.SINGULAR, "duplicate.*channel 1, 3,"),
    ("dependent", js.Status.SINGULAR, "dependent.*channel 0, 1, 3,"),
    ("constant", js.Status.SINGULAR, "constant.*channel 2,"),
    ("nan", js.Status.NOT_FINITE, "NaN.*channel 1,"),
    ("infinite", js.Status.NOT_FINITE, "infinite.*channel 1,"),
    ("empty", js.Status.EMPTY_MASK, "mask is empty"),
    ("few", js.Status.TOO_FEW_PIXELS, "too few pixels"),
    ("nan mask", js.Status.BAD_MASK, "mask holds NaN"),
    ("negative mask", js.Status.BAD_MASK, "negative"),
]
METHODS = {
    "ilc": lambda maps, mask: js.ilc(maps, mask=mask),
    "robust": lambda maps, mask: js.robust_ilc(maps, mask=mask, sigma=0.01),
    "fastica": lambda maps, mask: js.fastica(maps, mask=mask),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("case", "status", "message"), BAD)
def test_bad_input_is_an_error_or_a_status(method, case, status, message):
    with pytest.raises(js.InputError, match=message):
        METHODS[method](*spoil(case))
    fit = jax.jit(METHODS[method])(*spoil(case))
    assert fit.status == status
    assert np.isnan(fit.weights).all() and np.isnan(fit.map).all()


def test_mismatched_shapes():
    maps, mask = toy()
    for arguments, options, message in [
        (maps[0], {}, "shape"),
        (maps.T, {}, r"\(channel, pixel\)"),
        ([maps[0], maps[1, :-1]], {}, "mismatched shapes"),
        (maps, {"mask": mask[1:]}, "mask has shape"),
        (maps, {"response": np.ones(3)}, "4 channels"),
        (maps, {"response": np.zeros(4)}, "not zero"),
        (maps + 0j, {}, "real numbers"),
    ]:
        with pytest.raises(js.InputError, match=message):
            js.ilc(arguments, **options)


def test_float32_mode_is_refused():
    with jax.enable_x64(False), pytest.raises(js.InputError, match="64-bit"):
        js.ilc(toy()[0])


def test_vmap_and_grad():
    skies, masks = map(np.array, zip(*map(toy, range(3)), strict=True))
    fits = jax.jit(jax.vmap(METHODS["ilc"]))(skies, masks)
    assert_allclose(fits.map[2], js.ilc(skies[2], mask=masks[2]).map, rtol=1e-10)

    def alpha(delta):
        return js.ilc(skies[0] * (1 + delta)[:, None], mask=masks[0]).weights @ (1 + delta)

    delta, cov = jnp.array([0.01, -0.02, 0.0, 0.005]), fits.cov[0]
    assert_allclose(jax.jit(jax.grad(alpha))(delta), jax.grad(js.alpha)(delta, cov), rtol=1e-8)


def test_healpix_maps_are_summed_without_copies_and_differentiate(planck):
    compiled = jax.jit(METHODS["ilc"]).lower(np.tile(planck.maps, 16), np.tile(planck.mask, 16))
    assert compiled.compile().memory_analysis().temp_size_in_bytes < 8 * planck.maps.nbytes
    maps = planck.maps[2:5]
    slope = jax.jit(jax.grad(lambda gains: js.covariance(maps * gains[:, None])[0, 1]))(np.ones(3))
    assert_allclose(slope, literal.covariance(maps)[0, 1] * np.array([1, 1, 0]))


def test_fits_print_as_tables():
    maps, mask = toy()
    for method in METHODS.values():
        fit = method(maps, mask)
        assert f"{fit.weights[3]:.6g}" in repr(fit).splitlines()[-1]
        assert len(repr(fit).splitlines()) == 7


@pytest.mark.parametrize("method", METHODS)
def test_lowers_for_cuda_without_callbacks(method):
    text = jax.jit(METHODS[method]).trace(*toy()).lower(lowering_platforms=("cuda",)).as_text()
    assert "callback" not in text


def test_real_wmap(wmap):
    assert_allclose(
        js.ilc(wmap.maps).weights, [0.0173, -0.126, -0.6587, 1.8538, -0.0865], atol=6e-5
    )
    fit = js.ilc(wmap.maps, mask=wmap.cut)
    assert_allclose(fit.weights, [-0.0699, -0.2632, 0.3298, 0.4813, 0.522], atol=6e-5)
    assert wmap.from_smica(fit.map) == pytest.approx(8.1, abs=0.05)
