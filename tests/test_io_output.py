import errno
import os
import signal
import subprocess
import sys

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from jaxsep.errors import InputError
from jaxsep.io.atomic import creating, refuse_existing, replacing
from jaxsep.io.maps import read_maps
from jaxsep.io.output import write_map


@pytest.mark.parametrize("name", ["cmb.fits", "cmb.fits.gz"])
@pytest.mark.parametrize(("nside", "dtype"), [(4, "f8"), (16, "f4"), (16, ">f8")])
def test_output_opens_in_healpy_astropy_and_jaxsep(tmp_path, name, nside, dtype):
    sky = np.random.default_rng(0).normal(0, 70, 12 * nside**2).astype(dtype)
    sky[5] = np.nan
    path = tmp_path / name
    write_map(
        path, sky, fwhm=60, coords="galactic", weights=[0.25, 0.75], keywords={"FREQ": [30, 44]}
    )

    np.testing.assert_array_equal(hp.ma(hp.read_map(path)).filled(np.nan), sky)
    with fits.open(path) as hdus:
        hdus.verify("exception")
        keys = ["TUNIT1", "ORDERING", "COORDSYS", "FWHM", "BMAJ", "WEIGHT2", "FREQ1"]
        assert [hdus[1].header[key] for key in keys] == ["uK_CMB", "RING", "G", 60, 1, 0.75, 30]
        assert hdus[1].header["CREATOR"].startswith("jaxsep ")
    back = read_maps(path)
    np.testing.assert_array_equal(back.maps[0], np.nan_to_num(sky, nan=hp.UNSEEN))
    assert (back.fwhm, back.coords) == (60, "G")
    assert list(tmp_path.iterdir()) == [path]


def test_weights_of_every_region_and_masked_pixels(tmp_path):
    weights = np.arange(60.0).reshape(12, 5)
    write_map(tmp_path / "a.fits", np.ma.masked_less(np.arange(12), 2), weights=weights)
    np.testing.assert_array_equal(fits.getdata(tmp_path / "a.fits", "WEIGHTS")["WEIGHTS"], weights)
    assert hp.read_map(tmp_path / "a.fits")[:3].tolist() == [hp.UNSEEN, hp.UNSEEN, 2]


def test_users_text_stays_text(tmp_path):
    rng = np.random.default_rng(1)
    pieces = [
        "'",
        "''",
        '"',
        " ",
        "&",
        "/",
        "' / ",
        "é",
        "銀",
        "\n",
        "\\",
        "a",
        "END",
        "=",
        "\udce9",
    ]
    texts = ["".join(rng.choice(pieces, n)) for n in range(150)]
    texts += ["x" * n + "'" + "y" * 80 for n in range(60, 72)] + ["A.B: 1", "NAXIS: 3", "a&"]
    write_map(tmp_path / "a.fits", np.zeros(12), keywords={"INPUT": texts})
    with fits.open(tmp_path / "a.fits") as hdus:
        hdus.verify("exception")
        stored = [hdus[1].header[f"INPUT{i + 1}"] for i in range(len(texts))]
    assert [text.encode().decode("unicode_escape") for text in stored] == texts


def test_an_existing_file_or_a_missing_folder_is_refused(tmp_path):
    (tmp_path / "a.fits").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_map(tmp_path / "a.fits", np.zeros(12))
    assert (tmp_path / "a.fits").read_text() == "mine"
    with pytest.raises(InputError, match="no folder"):
        refuse_existing(tmp_path / "absent" / "a.fits")


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_that_appears_meanwhile_is_kept(tmp_path, monkeypatch, hard_links):
    def unsupported(*paths):
        raise OSError(errno.EPERM, "no hard links")

    if not hard_links:
        monkeypatch.setattr(os, "link", unsupported)
    path = tmp_path / "a"
    with pytest.raises(InputError, match="already exists"), creating(path) as slow:
        slow.write_text("second")
        with creating(path) as fast:
            fast.write_text("first")
    assert path.read_text() == "first"
    assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_leaves_the_old_file(tmp_path):
    path = tmp_path / "a"
    path.write_text("old")
    with pytest.raises(InputError, match="No space left"), replacing(path) as temporary:
        temporary.write_text("ne")
        raise OSError(errno.ENOSPC, "")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with replacing(path) as temporary:
        temporary.write_text("new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_a_kill_leaves_no_half_file(tmp_path):
    script = (
        "import os, signal, sys\n"
        "from jaxsep.io.atomic import creating\n"
        "with creating(sys.argv[1]) as temporary:\n"
        "    temporary.write_text('ha')\n"
        "    os.kill(os.getpid(), signal.SIGKILL)\n"
    )
    path = tmp_path / "a"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert not path.exists()
    with creating(path) as temporary:
        temporary.write_text("whole")
    assert path.read_text() == "whole"
