"""Files of Q and U, and the commands that take them."""

import json

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

import jaxsep as js
from jaxsep.cli.main import main

NSIDE, FWHM = 16, 900
TELESCOPE = js.instrument("litebird").select([0, 4, 7, 9, 11, 14])
FREQS = ",".join(map(str, TELESCOPE.freqs))


def run(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def sky():
    return js.simulate(TELESCOPE, nside=NSIDE, fwhm=FWHM, sky=js.Sky(field="QU"))


@pytest.fixture
def paths(sky, tmp_path):
    names = [tmp_path / f"{i}.fits" for i in range(len(sky.maps))]
    for i, (name, pair) in enumerate(zip(names, sky.maps, strict=True)):
        js.write_map(name, pair, field="QU", fwhm=FWHM, convention=("cosmo", "iau")[i % 2])
    return names


@pytest.mark.parametrize("nside", [4, 128])
@pytest.mark.parametrize(("convention", "sign"), [("COSMO", 1), ("IAU", -1)])
def test_q_and_u_come_back_from_either_convention(tmp_path, nside, convention, sign):
    pair = np.random.default_rng(0).normal(size=(2, 12 * nside**2))
    pair[:, 0], pair[:, 1] = js.UNSEEN, np.nan
    js.write_map(path := tmp_path / "a.fits", pair, field="QU", convention=convention)
    pair[:, 1] = js.UNSEEN
    assert fits.getval(path, "POLCCONV", 1) == convention
    assert_array_equal(hp.read_map(path, 1), np.r_[pair[1, :2], sign * pair[1, 2:]])
    assert_array_equal(js.read_map(path, field="QU"), pair)


def test_a_convention_is_never_guessed(sky, tmp_path):
    bare, stated = tmp_path / "bare.fits", tmp_path / "stated.fits"
    iqu = hp.reorder([sky.cmb[0] * 0, *sky.cmb * 1e-6], r2n=True)
    hp.write_map(bare, iqu, nest=True, column_units="K_CMB", dtype=float)
    js.write_map(stated, sky.cmb, field="QU")
    with pytest.raises(js.InputError, match=r"POLCCONV.*--convention"):
        js.read_map(bare, field="B")
    assert_allclose(js.read_map(bare, field="QU", convention="cosmo"), sky.cmb)
    assert_allclose(js.read_map(bare, field="QU", convention="cosmo", column="2:1"), sky.cmb[::-1])
    assert_allclose(js.read_map(stated, field="B"), js.sphere.eb_maps(sky.cmb)[1])
    with pytest.raises(js.InputError, match="force:iau"):
        js.read_map(stated, field="QU", convention="iau")
    assert_allclose(js.read_map(stated, field="QU", convention="force:iau")[1], -sky.cmb[1])
    with pytest.raises(js.InputError, match="--field"):
        js.read_map(stated)


def test_smoothing_and_rotation_equal_healpy(sky, tmp_path):
    js.write_map(one := tmp_path / "c.fits", sky.cmb, field="QU", coords="C", fwhm=FWHM)
    js.write_map(other := tmp_path / "g.fits", sky.cmb, field="QU", coords="G", fwhm=FWHM)
    found = js.read_maps([one, other], field="QU", smooth_to=1.25 * FWHM).maps
    smooth = hp.smoothing([0 * sky.cmb[0], *sky.cmb], fwhm=np.radians(0.75 * FWHM / 60))
    assert_allclose(found[1], smooth[1:], atol=1e-3 * sky.cmb.std())
    alm = hp.Rotator(coord="CG").rotate_alm(hp.map2alm([0 * sky.cmb[0], *sky.cmb]))
    turned = hp.alm2map(alm, NSIDE, fwhm=np.radians(0.75 * FWHM / 60))
    assert_allclose(found[0], turned[1:], atol=1e-3 * sky.cmb.std())


def test_smoothed_maps_do_not_get_the_instruments_beams(tmp_path):
    one, path = TELESCOPE.select([0]), tmp_path / "a.fits"
    for fwhm, name in (70.5, path), (300, tmp_path / "b.fits"):
        maps = js.simulate(
            one, nside=32, fwhm=fwhm, sky=js.Sky((), field="QU", cmb_spectrum=np.full((2, 3), 1e-9))
        ).maps
        js.write_map(name, maps[0], field="QU")
    assert js.read_maps(path, field="QU", instrument=one).fwhm == 70.5
    with pytest.raises(js.InputError, match="--fwhm"):
        js.read_maps(name, field="QU", instrument=one)


@pytest.mark.parametrize(("field", "method"), [("QU", "ilc"), ("eb", "needlet-ilc")])
def test_separate_equals_the_library(sky, paths, tmp_path, capsys, field, method):
    words = "--field", field, "--method", method, "--cut", 20, "--out", tmp_path / "out.fits"
    found = run(capsys, "separate", *paths, *words)
    fit = js.polarised_ilc(sky.maps, method=method, mask=js.latitude_mask(NSIDE, 20), fwhm=FWHM)
    assert_allclose(np.ravel(found["weights"]), fit.weights.ravel())
    assert_allclose(hp.read_map(words[-1], None), fit.map if field == "QU" else fit.eb)


def test_separate_at_the_channels_own_beams(sky, paths, capsys):
    words = "--field", "QU", "--method", "harmonic-ilc", "--smooth-to", 1000
    fit = js.polarised_ilc(sky.maps, method="harmonic-ilc", fwhm=FWHM, smooth_to=1000)
    assert_allclose(run(capsys, "separate", *paths, *words)["weights"], fit.weights)


def test_spectrum_equals_the_library(sky, paths, tmp_path, capsys):
    ell = np.arange(100)
    columns = [
        ell * (ell + 1) / (2 * np.pi) * js.sky.cmb_spectrum(x)[ell] for x in ("TT", "BB", "EE")
    ]
    np.savetxt(theory := tmp_path / "cl.txt", np.c_[ell, *columns], header="L TT BB EE")
    words = "--field", "QU", "--cut", 15, "--apodise", 30, "--purify", "--bin-width", 8
    plot = tmp_path / "a.png"
    found = run(capsys, "spectrum", *paths[2:4], *words, "--theory", theory, "--plot", plot)
    options = {"mask": js.sphere.apodise(js.latitude_mask(NSIDE, 15), 30), "fwhm": FWHM, "bins": 8}
    expected = js.spectra.polarised_spectra(*sky.maps[2:4], purify=True, **options)
    assert found["spectra"] == ["EE", "BB"]
    assert_allclose(found["dl"], [one.dl for one in expected])
    master = js.spectra.PolarisedMaster(purify=True, **options)
    assert_allclose(
        found["theory"], master.predict([js.sky.cmb_spectrum("EE"), js.sky.cmb_spectrum("BB")])
    )
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_audit_and_study_take_b_modes(sky, paths, tmp_path, capsys):
    draws = "--sigma", "1%", "--draws", 50, "--methods", "ilc", "--field", "B"
    (found,) = run(capsys, "audit", *paths, *draws)["results"]
    expected = js.audit(js.sphere.eb_maps(sky.maps)[:, 1], sigma=0.01, draws=50)
    assert_allclose(found["alpha_mean"], expected.mean())

    (config := tmp_path / "own.toml").write_text(
        f"[instrument]\nfreqs = [{FREQS}]\nfwhm = {list(TELESCOPE.fwhm)}\n"
        f"depth = {list(TELESCOPE.depth)}\n[sky]\nforegrounds = {[path.name for path in paths]}\n"
    )
    size = "--nside", NSIDE, "--fwhm", FWHM, "--skies", 1
    found = run(capsys, "study", config, *size, *draws, "--r", 0.1, "--out", tmp_path / "run")
    own = js.Sky(field="B", r=0.1, foregrounds=sky.maps, foreground_fwhm=FWHM)
    options = {"nside": NSIDE, "fwhm": FWHM, "skies": 1, "draws": 50, "sigma": 0.01}
    expected = js.monte_carlo(TELESCOPE, sky=own, methods="ilc", **options)
    assert found["field"] == "B"
    assert_allclose(found["results"][0]["alpha_mean"], expected.mean())
