import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsep as js
from jaxsep.cli.main import main
from jaxsep.spectra.estimate import power_spectrum
from jaxsep.sphere.apodisation import apodise


def run(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_command_equals_the_library(tmp_path, capsys):
    first, second = np.random.default_rng(0).normal(size=(2, 3072))
    first[:40] = np.nan
    paths = [tmp_path / name for name in ("a.fits", "b.fits", "plot.png")]
    js.write_map(paths[0], first, fwhm=300)
    js.write_map(paths[1], second * 1e-6, fwhm=300, unit="K_CMB")
    options = ["--cut", 10, "--apodise", 12, "--bin-edges", "4,10,25", "--plot", paths[2]]
    found = run(capsys, "spectrum", *paths[:2], *options)
    mask = apodise(js.latitude_mask(16, 10) & np.isfinite(first), 12)
    expected = power_spectrum(first, second, mask=mask, bins=[4, 10, 25], fwhm=300)
    assert found["ell"] == [6.5, 17]
    assert_allclose([found["dl"], found["error"]], [expected.dl, expected.error])
    assert paths[2].read_bytes().startswith(b"\x89PNG")
    assert main(["spectrum", str(paths[0])]) == 0
    assert "2–21" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "give --fwhm"), (["--fwhm", "0", "--lmax", "99"], "to 47")],
)
def test_an_unknown_beam_or_too_high_a_multipole_is_refused(tmp_path, capsys, options, message):
    js.write_map(tmp_path / "a.fits", np.arange(3072.0))
    assert main(["spectrum", str(tmp_path / "a.fits"), *options]) == 1
    assert message in capsys.readouterr().err


def test_the_cleaned_wmap_map_has_the_best_fits_spectrum(data, tmp_path, capsys):
    names = "K", "Ka", "Q", "V", "W"
    bands = [data / f"wmap9/wmap_band_smth_imap_r7_9yr_{name}_v5.fits" for name in names]
    cmb, mask = tmp_path / "cmb.fits", tmp_path / "mask.fits"
    js.write_map(mask, 1.0 * js.latitude_mask(128, 20))
    shared = ["--mask", mask, "--fwhm", 60]
    run(capsys, "separate", *bands, "--instrument", "wmap", *shared, "--out", cmb)
    found = run(capsys, "spectrum", cmb, *shared, "--bin-width", 20)
    ell, dl, error, theory = (np.array(found[key]) for key in ("ell", "dl", "error", "theory"))
    assert ell[9] == 191.5
    assert np.abs((dl - theory) / error)[:10].max() < 3
