"""Gain errors through the harmonic, needlet and constrained ILCs, and skies without maps."""

import json
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import scales as literal

import jaxsep as js
from jaxsep.calibration.draws import score_gains
from jaxsep.calibration.methods import as_methods
from jaxsep.calibration.scores import all_scores
from jaxsep.cli.main import main
from jaxsep.separation.prior import prior_root
from jaxsep.sphere.beams import gaussian_beam
from jaxsep.sphere.harmonics import analysis, degrees, synthesis
from jaxsep.study.wishart import Model, products_by_ell

WMAP = js.instrument("wmap")
SZ = js.emission_law("thermal-sz", WMAP.freqs)
SCALES = {"lmax": 64, "tolerance": 0.01}
DELTA = 0.02 * np.array([1, -1, 0.5, 1, -0.5])
FULL = np.ones(12 * 32**2, bool)
SEPARATE = {"harmonic": js.harmonic_ilc, "needlet": js.needlet_ilc}
score = jax.jit(score_gains, static_argnums=(0, 1))


@cache
def observed():
    return js.simulate("wmap", nside=32, fwhm=180)


def scored(method, sky, sigma=0.0):
    (chosen,) = as_methods(method).values()
    found = score(chosen, all_scores, sky, DELTA[:, None], prior_root(sigma, 5))
    return {name: np.asarray(values)[..., 0] for name, values in found.items()}


@pytest.mark.parametrize(
    ("method", "cut", "null", "close"),
    [
        ("harmonic-ilc", None, None, 2e-3),
        ("harmonic-ilc", 15, SZ, 0.03),
        ("robust-harmonic-ilc", None, None, 2e-3),
        ("needlet-ilc", 15, None, 0.05),
    ],
)
def test_a_draw_equals_separating_the_miscalibrated_maps(method, cut, null, close):
    (maps, cmb), domain = observed(), method.split("-")[-2]
    mask, sigma = js.latitude_mask(32, cut) if cut else FULL, 0.01 * method.startswith("robust")
    sky = js.summarise(
        maps, mask=mask, cmb=cmb, null=null, domains=domain, scales=js.calibration.Scales(**SCALES)
    )
    found, gains = scored(method, sky, sigma), 1 + DELTA[:, None]
    fit = SEPARATE[domain](gains * maps, mask=mask, null=null, sigma=sigma or None, **SCALES)
    kept = np.cov(fit.apply(gains * cmb[None])[mask], cmb[mask])
    assert 1 - found["alpha"] == pytest.approx(1 - kept[0, 1] / kept[1, 1], rel=close)
    assert found["rms_error"] == pytest.approx(np.std((fit.map - cmb)[mask]), rel=close)
    exact = 1e-7 if domain == "harmonic" else 0.02
    assert found[f"{domain}_alpha"] == pytest.approx(fit.weights @ gains[:, 0], abs=exact)


def test_the_baseline_bias_is_what_perfect_gains_lose():
    maps, cmb = observed()
    sky = js.summarise(
        maps, cmb=cmb, domains="harmonic", scales=js.calibration.Scales(lmax=64, bins=[30])
    )
    truth, found = (analysis(m, 64) for m in (cmb, js.harmonic_ilc(maps, lmax=64, bins=[30]).map))
    weight = (degrees(64) >= 30) * np.where(np.arange(truth.size) > 64, 2, 1)
    loss = np.vdot(weight * truth, found - truth).real / np.vdot(weight * truth, truth).real
    assert sky.harmonic.baseline_bias[1] == pytest.approx(loss, rel=0.02)


def test_the_baseline_bias_expected_from_the_maps_alone():
    simulator, options = js.Simulator("wmap", nside=32, fwhm=180), {"domains": "harmonic"}
    options["scales"], biases = js.calibration.Scales(lmax=64, bins=[30]), []
    for maps, cmb in map(simulator.observe, range(40)):
        biases.append(
            [js.summarise(maps, cmb=s, **options).harmonic.baseline_bias for s in (cmb, None)]
        )
    measured, expected = np.mean(biases, axis=0)
    assert expected == pytest.approx(measured, rel=0.3)
    assert expected[0] < 2 * -4 / 30**2  # far more than a count of the modes


@pytest.mark.parametrize("cut", [None, 15])
def test_constraints_in_the_pixel_domain(cut):
    (maps, cmb), regions = observed(), cut and js.regions(js.latitude_mask(32, cut) * 1, edge=0)
    fit = js.ilc(maps, null=SZ, regions=regions)
    assert np.allclose(
        fit.weights, literal.weights(np.asarray(fit.cov), null=[SZ / 1e6]), rtol=1e-7
    )
    assert np.abs(fit.apply(np.outer(SZ / 1e6, cmb), regions=regions)).max() < 1e-9
    assert np.allclose(fit.apply(maps, regions=regions), fit.map)
    with pytest.raises(js.InputError, match="weights have shape"):
        fit.apply(maps[:4], regions=regions)


def test_constraints_under_gain_errors_and_in_the_robust_ilc():
    (maps, cmb), gains = observed(), 1 + DELTA
    found = scored("ilc", js.summarise(maps, cmb=cmb, null=SZ))
    assert found["alpha"] == pytest.approx(js.ilc(gains[:, None] * maps, null=SZ).weights @ gains)
    robust = js.robust_ilc(maps, sigma=0.01, null=SZ).weights
    assert np.array([np.ones(5), SZ / 1e6]) @ robust == pytest.approx([1, 0], abs=1e-10)
    assert js.calibration.baseline_bias(maps) < js.calibration.baseline_bias(maps, null=SZ) < 0


def test_gradients_and_budget_by_scale():
    sky = js.summarise(
        observed().maps, domains="needlet", scales=js.calibration.Scales(lmax=95, tolerance=0.05)
    )
    assert len(sky.needlet.cov) > 128  # so that the searches take a sample
    slopes = js.sensitivity(sky, sigma=0.01, method="needlet-ilc")
    fit = js.needlet_ilc(observed().maps, tolerance=0.05)
    assert slopes.scale_alpha.gradient == pytest.approx(fit.weights, abs=0.15)
    found = js.audit(sky, sigma=2e-4, methods="needlet-ilc")
    curvature = np.trace(slopes.scale_alpha.hessian, axis1=1, axis2=2)
    assert found.mean("needlet_alpha")[0, 0] - 1 == pytest.approx(
        curvature * 2e-8, rel=0.2, abs=1e-5
    )
    budget = js.budget(sky, max_loss=0.01, method="needlet-ilc")
    assert budget.loss == pytest.approx(0.01, rel=0.05)


def test_a_users_function_works_in_any_domain():
    def mine(cov):
        solved = jnp.linalg.solve(cov, jnp.ones(len(cov)))
        return solved / solved.sum()

    methods = ["harmonic-ilc", js.calibration.in_domain("harmonic", mine)]
    found = js.audit(observed().maps, sigma=0.01, methods=methods, draws=8)
    assert found.methods == ("harmonic-ilc", "harmonic-mine")
    assert found.mean()[0] == pytest.approx(found.mean()[1])
    with pytest.raises(js.InputError, match="no needlet cells"):
        js.audit(found.summary, sigma=0.01, methods="needlet-ilc")


def test_wishart_draws_have_the_law_of_drawn_modes():
    """From ℓ = 1, where there are fewer modes than fields."""
    rng, noise, draws = np.random.default_rng(0), np.array([0.5, 1, 2, 1]), 4000
    fixed, direct = np.zeros((5, 4, 7)), []
    for ell in range(1, 7):
        modes = np.vstack([rng.standard_normal((4, 2 * ell + 1)), np.zeros(2 * ell + 1)])
        triangle = np.linalg.qr(modes[:4].T, "r").T
        fixed[:4, : triangle.shape[1], ell] = triangle
        z = modes + rng.standard_normal((draws, 1, 2 * ell + 1))
        z[:, :4] += noise[:, None] * rng.standard_normal((draws, 4, 2 * ell + 1))
        direct.append(z @ z.mT)
    model = Model(fixed, np.ones(7), np.outer(noise, np.ones(7)), None, None, None)
    keys = jax.random.split(jax.random.key(0), draws)
    drawn = np.asarray(jax.jit(jax.vmap(products_by_ell, (None, 0)))(model, keys))[:, 1:]
    direct = np.stack(direct, axis=1)
    assert np.abs((drawn - direct).mean(axis=0) / direct.std(axis=0)).max() < 0.1
    assert np.abs(drawn.std(axis=0) / direct.std(axis=0) - 1).max() < 0.12
    assert np.linalg.matrix_rank(drawn[0]).tolist() == [3, 5, 5, 5, 5, 5]
    volumes = [np.linalg.slogdet(each[:, 1:])[1] for each in (drawn, direct)]
    assert np.abs((volumes[0] - volumes[1]).mean(axis=0) / volumes[1].std(axis=0)).max() < 0.1


def test_skies_without_maps_agree_with_the_map_based_engine():
    options = {"nside": 32, "fwhm": 180, "skies": 150, "draws": 8, "sigma": [0, 0.01], "mask": FULL}
    options |= {"methods": "harmonic-ilc", "sky": js.Sky().without_changing_sources()}
    options["scales"] = js.calibration.Scales(lmax=64, bins=10)
    drawn, mapped = (js.monte_carlo("wmap", with_maps=maps, **options) for maps in (None, True))
    assert (drawn.setup["maps"], mapped.setup["maps"]) == (False, True)
    for name in "alpha", "rms_error", "cmb_error_product", "harmonic_alpha", "harmonic_power_bias":
        spread = np.hypot(drawn.error(name), mapped.error(name)) + 1e-9
        assert np.abs((drawn.mean(name) - mapped.mean(name)) / spread).max() < 4, name
    assert drawn.std("rms_error") == pytest.approx(mapped.std("rms_error"), rel=0.25)
    with pytest.raises(js.InputError, match="whole sky"):
        js.monte_carlo("wmap", with_maps=False, **options | {"mask": None})


def run(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def test_a_study_is_stored_resumed_and_scored_again(tmp_path, capsys):
    words = ["study", "wmap", "--nside", 32, "--fwhm", 180, "--draws", 8, "--sigma", "0,1%"]
    words += ["--methods", "ilc,needlet-ilc", "--null", "thermal-sz", "--out", tmp_path]
    run(capsys, *words, "--skies", 1)
    record = run(capsys, *words, "--skies", 2)
    pixel, needlet = record["results"][1], record["results"][3]
    assert len(needlet["needlet_alpha"]) == len(record["scales"]["needlet"]["ell"])
    assert set(pixel["needlet_alpha"]) == set(needlet["band_error"]) == {None}
    assert (tmp_path / "scales.png").exists()
    assert run(capsys, "rescore", tmp_path, "--methods", "needlet-ilc")["results"][1][
        "alpha_mean"
    ] == pytest.approx(needlet["alpha_mean"])
    assert main([*map(str, words), "--skies", "2", "--tolerance", "1%"]) == 1
    assert "another choice of scales" in capsys.readouterr().err


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Maps at beams of their own, and the Compton y that is in them at 200′."""
    rng, folder = np.random.default_rng(1), tmp_path_factory.mktemp("maps")
    cmb = analysis(js.simulate("wmap", nside=32).cmb, 64)
    y = 1e-5 * analysis(rng.standard_normal(FULL.size), 64)
    paths, freqs = [folder / f"{i}.fits" for i in range(4)], [100, 143, 217, 353]
    for path, fwhm, sz in zip(
        paths, [300, 250, 200, 200], js.emission_law("thermal-sz", freqs), strict=True
    ):
        sky = synthesis((cmb + sz * y) * gaussian_beam(fwhm, 64)[degrees(64)], 32)
        js.write_map(path, sky + 0.01 * rng.standard_normal(sky.size), fwhm=fwhm)
    return [*paths, "--freqs", "100,143,217,353"], synthesis(
        y * gaussian_beam(200, 64)[degrees(64)], 32
    )


@pytest.mark.parametrize("method", ["harmonic-ilc", "needlet-ilc"])
def test_the_command_makes_a_compton_y_map_at_the_narrowest_beam(method, files, tmp_path, capsys):
    from astropy.io import fits

    (words, y), out = files, tmp_path / "y.fits"
    words = ["separate", *words, "--method", method, "--keep", "thermal-sz", "--null", "cmb"]
    record = run(capsys, *words, "--smooth-to", 200, "--lmax", 64, "--out", out)
    assert np.allclose(np.sum(record["weights"], axis=1), 0, atol=1e-15)
    assert (
        np.std(js.read_map(out, raw=True) - y) < 0.08 * y.std()
    )  # √bias, from chance correlations
    assert (fits.getval(out, "FWHM", 1), fits.getval(out, "TUNIT1", 1)) == (200, "y")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--bins", "10"], "--bins is for harmonic-ilc"),
        (["--method", "robust-needlet-ilc"], "needs --sigma"),
        (["--method", "needlet-ilc", "--regions", "10"], "--regions is for the pixel"),
        (["--null", "dsut"], "did you mean 'dust'"),
        (["--null", "dust:index"], "like dust:index=1.6"),
        (["--null", "cmb"], "linearly independent"),
        (["--method", "harmonic-ilc", "--smooth-to", "100"], "sharpen"),
    ],
)
def test_the_command_names_bad_options(words, message, files, capsys):
    assert main(["separate", *map(str, files[0]), *words]) == 1
    assert message in capsys.readouterr().err
