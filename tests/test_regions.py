import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import methods as literal

import jaxsep as js
from jaxsep.sphere.healpix import latitude_bands, latitudes

LABELS = np.digitize(np.abs(latitudes(32)), [15, 40])


def shares(regions):
    return np.array(
        [np.bincount(*regions.apply.patch(r), minlength=regions.npix) for r in range(len(regions))]
    )


def test_edges_blend_only_near_the_border():
    share = shares(js.regions(LABELS, edge=400))
    assert_allclose(share.sum(axis=0), 1)
    assert share.min() >= 0
    assert_allclose(share[2, np.abs(latitudes(32)) > 52], 1)
    assert_allclose(share[2, np.abs(np.abs(latitudes(32)) - 40) < 0.8], 0.5, atol=0.15)


def test_equals_the_literal_recipe(planck):
    fit_in = np.array([np.less_equal(LABELS, r) for r in range(3)])
    regions = js.regions(LABELS, fit=fit_in, edge=400)
    maps = planck.maps.copy()
    maps[4, :10] = js.UNSEEN
    fit = jax.jit(lambda maps: js.ilc(maps, mask=planck.mask, regions=regions))(maps)
    used = planck.mask & (maps[4] != js.UNSEEN)
    weights = np.array([literal.ilc_weights(np.cov(maps[:, used & where])) for where in fit_in])
    assert_allclose(fit.weights, weights, atol=1e-7)
    assert_allclose(
        fit.map[10:], np.sum(shares(regions) * (weights @ maps), axis=0)[10:], atol=1e-4
    )
    assert np.all(fit.map[:10] == js.UNSEEN)


def test_the_monte_carlo_equals_the_literal_loop(planck):
    regions = js.regions(LABELS, edge=400)
    options = {"nside": 32, "skies": 1, "draws": 2, "seed": 1, "methods": "ilc"}
    found = js.monte_carlo(sigma=0.003, regions=regions, **options).samples(0, sigma=0.003)
    share, alphas = shares(regions), []
    for draw, gains in enumerate(1 + found["delta"].T):
        maps = planck.maps * gains[:, None]
        covs = [np.cov(maps[:, planck.mask & np.equal(LABELS, r)]) for r in range(3)]
        weights = np.array([literal.ilc_weights(cov) for cov in covs])
        cleaned, response = np.sum(share * (weights @ maps), axis=0), weights @ gains @ share
        expected = literal.scores(
            cleaned, response, planck.cmb, planck.mask, latitude_bands(32, 10)
        )
        alphas.append(expected["alpha"])
        for name, value in expected.items():
            assert_allclose(found[name][..., draw], value, rtol=1e-6, err_msg=name)
    audit = js.audit(planck.maps, mask=planck.mask, regions=regions, sigma=0.003, draws=2, seed=1)
    assert_allclose(audit.mean(), np.mean(alphas), atol=1e-8)


def test_bad_regions(planck):
    with pytest.raises(js.InputError, match="region 0: the mask is empty"):
        js.ilc(planck.maps, mask=LABELS > 0, regions=js.regions(LABELS, edge=0))
    with pytest.raises(js.InputError, match="regions have 12288 pixels"):
        js.ilc(planck.maps[:, :3072], regions=js.regions(LABELS, edge=0))
    with pytest.raises(js.InputError, match="region 0 has no pixels"):
        js.regions(LABELS + 1)
    with pytest.raises(js.InputError, match="whole numbers"):
        js.regions(LABELS / 2)


def test_real_wmap_agrees_with_the_published_weights(data, wmap):
    """In rms over the pixels where each region is fitted."""
    path = data / "wmap9/wmap_ilc_rgn_defn_r7_9yr_v5.fits"
    fit = js.ilc(wmap.maps, regions=js.io.read_regions(path, 128))
    assert_allclose(fit.weights[0], [0.1467, -0.7178, -0.3137, 2.3305, -0.4457], atol=6e-5)
    table = np.loadtxt(data / "wmap9/wmap_ilc_weights.csv", delimiter=",", skiprows=1)
    bits = js.read_map(path, raw=True, column=0).astype(int)
    for region, published in enumerate(table[table[:, 0] == 9, 2:]):
        maps = wmap.maps[:, bits >> region & 1 > 0]
        assert np.std(fit.weights[region] @ maps) == pytest.approx(
            np.std(published @ maps), rel=5e-3
        )
