import json
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsep as js
from jaxsep.cli.main import main
from jaxsep.io.config import read_config

WMAP = "--instrument wmap --fwhm 60"
TINY = "--nside 8 --skies 2 --draws 100 --methods ilc"


@pytest.fixture
def jaxsep(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, and give its JSON, its table or its error."""
    monkeypatch.chdir(tmp_path)

    def run(words, *paths, fails=False):
        try:
            code = main([*words.split(), *map(str, paths)])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert bool(code) == fails, err
        if fails:
            assert not out and len(err.splitlines()) == 1
            return err
        return json.loads(out) if "--json" in words else out

    return run


@pytest.fixture(scope="module")
def files(planck, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planck")
    paths = [folder / f"channel{i}.fits" for i in range(9)]
    for path, sky in zip(paths, planck.maps, strict=True):
        js.write_map(path, sky, fwhm=33)
    js.write_map(folder / "mask.fits", 1.0 * planck.mask)
    return ["--mask", folder / "mask.fits", *paths]


def test_study_prints_saves_plots_and_rescores(jaxsep):
    results = jaxsep(f"study wmap {TINY} --sigma 0,0.7% --bin-width 4 --out run --json")["results"]
    study = js.monte_carlo("wmap", nside=8, skies=2, draws=100, sigma=[0, 0.007], methods="ilc")
    assert [(row["method"], row["sigma"]) for row in results] == [("ilc", 0), ("ilc", 0.007)]
    for key, values in [("alpha_std", study.std()), ("rms_error", study.mean("rms_error"))]:
        assert_allclose([row[key] for row in results], values[0], atol=1e-9)
    saved = {path.name for path in Path("run").glob("[!.]*")}
    assert saved == {"study.nc", "alpha.png", "latitude.png", "bandpowers.png"}
    table = jaxsep("rescore run --sigma 0,0.7%:0.7%:0.7%:0.7%:0.7% --out again")
    assert f"{study.mean()[0, 1]:.5f}" in table and js.load_study("again").skies == 2


def test_study_leaves_other_pictures_alone(jaxsep):
    Path("alpha.png").write_text("mine")
    assert "already exists" in jaxsep(f"study wmap {TINY} --out .", fails=True)
    assert Path("alpha.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("study planck --sigma 1", "did you mean 1%?"),
        ("study planck --sigma 0,0.5", "did you mean 0.5%?"),
        ("study planck --sigma lots", "not a number"),
        ("study plank", "did you mean 'planck'"),
        ("study planck --nside 100", "power of 2"),
        ("study planck --nside 16384 --cut 20", "GB of memory"),
        ("study missing.toml", "cannot read missing.toml"),
        ("separate a.fits b.fits", "cannot read a.fits"),
        ("separate a.fits b.fits --method robust-ilc", "needs --sigma"),
        ("rescore nowhere", "no such file"),
        ("budget planck", "--max-loss"),
    ],
)
def test_errors_are_one_line(jaxsep, words, message):
    assert message in jaxsep(words, fails=True)


def test_separate_writes_the_librarys_map_once(jaxsep, planck, files):
    words = "separate --method robust-ilc --sigma 0.5% --out cmb.fits --json"
    weights = jaxsep(words, *files)["weights"]
    fit = js.robust_ilc(planck.maps, mask=planck.mask, sigma=0.005)
    assert_allclose(weights, fit.weights)
    assert_allclose(hp.read_map("cmb.fits", dtype=float), fit.map)
    assert "already exists" in jaxsep(words, *files, fails=True)


def test_separate_applies_gains(jaxsep, planck, files):
    gains = np.linspace(0.99, 1.01, 9)
    Path("gains.json").write_text(json.dumps({"gains": gains.tolist()}))
    jaxsep("separate --gains gains.json --out cmb.fits", *files)
    expected = js.ilc(planck.maps / gains[:, None], mask=planck.mask).map
    assert_allclose(hp.read_map("cmb.fits", dtype=float), expected, atol=1e-5)


def test_separate_cuts_by_the_papers_rule(jaxsep, planck, files):
    weights = jaxsep("separate --instrument planck --cut-bright --json", *files[2:])["weights"]
    assert_allclose(weights, js.ilc(planck.maps, mask=planck.mask).weights)


def test_a_failed_fastica_writes_nothing(jaxsep, wmap):
    words = f"separate {WMAP} --method fastica --out cmb.fits"
    assert "did not isolate" in jaxsep(words, *wmap.paths, fails=True)
    assert not Path("cmb.fits").exists()


def test_budget_of_maps_and_of_an_instrument(jaxsep, planck, files):
    found = jaxsep("budget --max-loss 0.1% --json", *files)
    expected = js.budget(js.summarise(planck.maps, mask=planck.mask), max_loss=1e-3)
    assert_allclose(found["sigma"], expected.sigma, rtol=1e-3)
    assert "all alike" in jaxsep("budget wmap --nside 8 --max-loss 1% --costs 1,1,2,1,1")


def test_real_wmap(jaxsep, wmap, data):
    jaxsep(f"separate {WMAP} --cut 20 --method fastica --out cmb.fits", *wmap.paths)
    assert wmap.from_smica(hp.read_map("cmb.fits")) < 15
    regions = data / "wmap9/wmap_ilc_rgn_defn_r7_9yr_v5.fits"
    weights = jaxsep("separate --json --regions", regions, *wmap.paths)["weights"]
    assert_allclose(weights[0], [0.1467, -0.7178, -0.3137, 2.3305, -0.4457], atol=6e-5)

    found = jaxsep(f"audit {WMAP} --cut 20 --sigma 0.2%,1% --plot audit.png --json", *wmap.paths)
    low, high = ([row["alpha_mean"], row["alpha_std"]] for row in found["results"])
    assert_allclose(low, [0.9982, 0.0024], atol=1e-4)
    assert_allclose(high, [0.957, 0.038], atol=1.5e-3)
    assert -0.01 < found["baseline_bias"] < 0 and Path("audit.png").stat().st_size
    assert_allclose(found["sensitivity"]["ilc"]["alpha"]["gradient"][4], 0.522, atol=1e-3)


def test_real_maps_with_holes(jaxsep, data):
    *maps, mask = sorted((data / "wmap7_masked").iterdir())
    jaxsep("separate --unit mK --out cmb.fits", *maps)
    assert np.array_equal(hp.mask_bad(hp.read_map("cmb.fits")), hp.read_map(mask) == 0)


TOML = """# A small telescope
[instrument]
name = "mine"
freqs = [30, 70, 100, 150, 350]
fwhm = [60, 30, 20, 15, 10]
depth = [100, 60, 40, 30, 200]

[sky]
components = ["synchrotron"]
hits = "hits.fits"

[[sky.templates]]
map = "dust.fits"
freq = 353
law = "modified-blackbody"
parameters = { index = "index.fits", temperature = 19 }

[study]
nside = 8
skies = 5
draws = 100
methods = "ilc"
sigma = [0, ["1%", "0.1%", 0.001, 0.001, "2%"]]
"""


def test_a_toml_file_as_windows_saves_it(jaxsep):
    rng, folder = np.random.default_rng(0), Path("elsewhere")
    dust, index, hits = rng.uniform(1, 2, (3, 768))
    folder.mkdir()
    for name, values in ("dust", 50 * dust), ("index", index), ("hits", hits):
        js.write_map(folder / f"{name}.fits", values, unit="uK_RJ")
    (folder / "my.toml").write_text(TOML, encoding="utf-8-sig", newline="\r\n")
    results = jaxsep("study elsewhere/my.toml --skies 2 --json")["results"]

    template = js.sky.Template(
        50 * dust, 353, "modified-blackbody", {"index": index, "temperature": 19}
    )
    expected = js.monte_carlo(
        js.Instrument("a", [30, 70, 100, 150, 350], [60, 30, 20, 15, 10], [100, 60, 40, 30, 200]),
        sky=js.Sky(["synchrotron"], templates=[template], hits=hits),
        sigma=[0, [0.01, 0.001, 0.001, 0.001, 0.02]],
        nside=8, skies=2, draws=100, methods="ilc",
    )  # fmt: skip
    assert_allclose([row["rms_error"] for row in results], expected.mean("rms_error")[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("skies", "skys", r"my.toml: study: unknown key 'skys' \(did you mean 'skies'"),
        ("[study]", "[studdy]", "did you mean 'study'"),
        ("law =", "lav =", "sky.templates: unknown key 'lav'"),
        ('"2%"', "2", "study.sigma: .*did you mean 2%"),
        ('"2%"', "2%", "not valid TOML.*line 23"),
        ("depth = [100, 60, 40, 30, 200]", "", "give a preset, or also depth"),
        ("30, 200]", "30]", "4 values of depth"),
        ("nside = 8", 'nside = "big"', "study.nside"),
    ],
)
def test_mistakes_in_a_toml_file(tmp_path, old, new, message):
    (tmp_path / "my.toml").write_text(TOML.replace(old, new))
    with pytest.raises(js.InputError, match=message):
        read_config(tmp_path / "my.toml")
