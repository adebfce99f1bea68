"""Stored studies: their format, and what kills, full disks and second writers do to them."""

import json
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import jaxsep as js
from jaxsep.study.store import hold

SETTINGS = {"nside": 8, "draws": 100, "sigma": 0.01, "seed": 3}
COMMAND = ["study", "wmap", "--nside=8", "--draws=100", "--sigma=1%", "--seed=3", "--json"]


def run(skies=4, **options):
    return js.monte_carlo("wmap", skies=skies, **SETTINGS | options)


def assert_same(one, other):
    jax.tree.map(assert_array_equal, (one.tally, one.summaries), (other.tally, other.summaries))
    assert (one.setup, one.methods, one.draws) == (other.setup, other.methods, other.draws)
    assert_array_equal(one.sigma, other.sigma)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return run(out=folder), folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[1], tmp_path / "run")


def test_xarray_opens_it_and_it_loads_whole(original):
    study, folder = original
    assert_same(js.load_study(folder), study)
    with xarray.open_dataset(folder / "study.nc") as data:
        assert (data.format_version, data.seed) == (1, 3)
        assert json.loads(data.configuration)["instrument"]["depth"][0] == 205
        assert json.loads(data.versions)["jax"] == jax.__version__
        assert_array_equal(data.alpha_mean.sel(algorithm="ilc"), study.mean()[0])
        assert data.band_error_mean.dims == ("algorithm", "level", "latitude")


def test_a_file_of_format_version_1_opens_and_scores_as_it_did():
    stored = js.load_study(Path(__file__).parent / "data/study-version-1.nc")
    assert stored.methods == ("ilc", "fastica") and stored.instrument.name == "wmap"
    for score in "alpha", "band_error":
        assert_allclose(stored.rescore().mean(score), stored.mean(score), rtol=1e-5)


def test_extending_and_rescoring_equal_fresh_runs(folder, monkeypatch):
    assert_same(run(skies=6, out=folder), run(skies=6))
    fresh = run(skies=6, sigma=0.002)
    monkeypatch.delattr(js.Simulator, "observe")
    assert_same(js.load_study(folder).rescore(sigma=0.002), fresh)
    assert run(skies=6, out=folder).skies == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 4}, "another choice of seed"),
        ({"sigma": 0.02}, "another choice of sigma.*rescore"),
        ({"sky": js.Sky("synchrotron")}, "another choice of sky"),
        ({"mask": js.latitude_mask(8, 20)}, "another choice of mask"),
        ({"skies": 2}, "already holds 4"),
    ],
)
def test_another_configuration_is_refused(folder, change, message):
    before = (folder / "study.nc").read_bytes()
    with pytest.raises(js.InputError, match=message):
        run(out=folder, **change)
    assert (folder / "study.nc").read_bytes() == before


def test_foreign_and_newer_files_are_left_alone(original, folder):
    with pytest.raises(js.InputError, match="already exists"):
        js.save_study(folder, original[0])
    newer = xarray.load_dataset(folder / "study.nc").assign_attrs(format_version=2)
    for content, message in (newer.to_netcdf(engine="h5netcdf"), "upgrade"), (b"mine", "not a Net"):
        (folder / "study.nc").write_bytes(content)
        with pytest.raises(js.InputError, match=message):
            run(out=folder)
        assert (folder / "study.nc").read_bytes() == content


def start(*arguments, prelude=""):
    program = f"{prelude}\nimport sys; from jaxsep.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", program, *COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_second_writer_is_refused(folder):
    with hold(folder):
        second = start("--skies=6", "--out", folder)
        assert "another process" in second.communicate(timeout=120)[1]
    assert second.returncode == 1 and js.load_study(folder).skies == 4


def test_real_kills_lose_nothing(original, tmp_path):
    path, arguments = tmp_path / "study.nc", ("--skies=150", "--out", tmp_path)

    def kill_when(process, condition):
        deadline = time.monotonic() + 120
        while not condition() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL

    kill_when(start(*arguments), path.exists)
    assert 0 < js.load_study(path).skies < 150
    stall = "import os, time; os.fsync = lambda file: time.sleep(100)"
    kill_when(start(*arguments, prelude=stall), lambda: any(tmp_path.glob(".partial-*")))

    printed, _ = start(*arguments).communicate(timeout=120)
    unbroken = run(skies=150)
    assert_same(js.load_study(path), unbroken)
    assert json.loads(printed)["results"][0]["alpha_mean"] == unbroken.mean()[0, 0]
    assert not any(tmp_path.glob(".partial-*"))


def test_a_full_disk_is_one_line_and_keeps_what_was_saved(original, folder):
    size = (folder / "study.nc").stat().st_size
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"
    process = start("--skies=9", "--out", folder, prelude=limit)
    lines = process.communicate(timeout=120)[1].strip().splitlines()
    assert process.returncode == 1 and len(lines) <= 2 and "cannot write" in lines[-1]
    assert_same(js.load_study(folder), original[0])
    assert np.array_equal(run(skies=9, out=folder).mean(), run(skies=9).mean())


def loaded(cov, loading):
    return js.ilc_weights(cov + loading * np.eye(len(cov)))


def test_a_resumed_study_takes_the_same_function_and_no_other(tmp_path):
    run(1, methods=partial(loaded, loading=100), out=tmp_path)
    assert run(2, methods=partial(loaded, loading=100), out=tmp_path).methods == ("loaded",)
    with pytest.raises(js.InputError, match="'loaded' gave other scores"):
        run(3, methods=partial(loaded, loading=1), out=tmp_path)
    with pytest.raises(js.InputError, match="does not keep your function 'loaded'"):
        js.load_study(tmp_path).rescore(sigma=0.003)
    assert js.load_study(tmp_path).skies == 2
