"""Several devices, and the paths that an accelerator takes. CPU devices stand in for both."""

import json
import os
import re
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsep as js
from jaxsep.calibration import summary, tallies
from jaxsep.calibration.draws import BLOCK
from jaxsep.calibration.methods import BUILT_IN
from jaxsep.calibration.scores import all_scores, response
from jaxsep.cli.main import main
from jaxsep.devices import share_out
from jaxsep.separation.pixels import as_pixels
from jaxsep.sphere.healpix import latitude_bands
from jaxsep.study import skies, wishart
from jaxsep.trees import stack

SMALL = {"nside": 8, "sigma": 0.01, "seed": 3}
NO_MAPS = {"mask": np.ones(768), "sky": js.Sky().without_changing_sources()}


def studies():
    """More skies than devices, with a short last round; fewer; and skies without maps."""
    return [
        js.monte_carlo("wmap", skies=6, draws=100, methods="ilc", **SMALL),
        js.monte_carlo("wmap", skies=2, draws=2 * BLOCK + 5, methods="ilc", **SMALL),
        js.monte_carlo("wmap", skies=7, draws=100, methods="harmonic-ilc", **SMALL | NO_MAPS),
    ]


def pretend_to_be_a_gpu(set_attribute, memory):
    set_attribute(jax, "default_backend", lambda: "gpu")
    for module in tallies, skies, wishart:
        set_attribute(module, "device_memory", lambda: memory)
    jax.clear_caches()


@pytest.fixture
def gpu(monkeypatch):
    pretend_to_be_a_gpu(monkeypatch.setattr, 80 * 10**9)
    yield
    jax.clear_caches()


def test_four_devices_with_a_gpus_paths_give_what_one_does(tmp_path):
    program = (
        "import sys, jax, jaxsep, test_devices as test; assert jax.device_count() == 4\n"
        "test.pretend_to_be_a_gpu(setattr, 10**8)\n"
        "for i, study in enumerate(test.studies()): jaxsep.save_study(f'{sys.argv[1]}/{i}', study)"
    )
    subprocess.run(
        [sys.executable, "-c", program, tmp_path],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
        cwd=Path(__file__).parent,
        check=True,
        timeout=300,
    )
    for i, alone in enumerate(studies()):
        shared = js.load_study(tmp_path / str(i))
        jax.tree.map(
            partial(assert_allclose, rtol=1e-6, atol=1e-8),
            (shared.tally, shared.summaries),
            (alone.tally, alone.summaries),
        )


@pytest.mark.parametrize(
    ("devices", "count", "most", "at_once", "grid"),
    [(4, 9, 1, 4, (4, 1)), (4, 3, 1, 3, (2, 2)), (7, 6, 1, 6, (1, 7)), (2, 5, 16, 8, (2, 1))],
)
def test_every_device_has_work(devices, count, most, at_once, grid):
    share = share_out(jax.devices()[:1] * devices, count, most)
    assert (share.skies, share.mesh.devices.shape) == (at_once, grid)
    assert [sky for batch in share.rounds(range(count)) for sky in batch] == list(range(count))


def test_the_prefetch_is_bounded_and_runs_ahead():
    begun, all_begun = [], threading.Barrier(3, timeout=60)

    def task(number):
        begun.append(number)
        if number < 3:
            all_begun.wait()
        return number

    for taken, number in enumerate(skies._prefetched(task, zip(range(50)), 3)):
        assert number == taken and len(begun) <= taken + 4
    assert len(begun) == 50


def test_commands_name_their_device_and_refuse_a_missing_gpu(capsys):
    words = ["study", "wmap", "--nside=8", "--skies=1", "--draws=100", "--sigma=1%", "--json"]
    assert main([*words, "--methods=ilc"]) == 0
    printed = capsys.readouterr()
    assert jax.default_backend() in json.loads(printed.out)["device"]
    assert f"ran on {json.loads(printed.out)['device']}" in printed.err
    for platforms, message in ("cpu", "no GPU"), ("rocm", "no device"):
        refused = subprocess.run(
            [sys.executable, "-m", "jaxsep", *words, "--device=gpu"],
            env=os.environ | {"JAX_PLATFORMS": platforms},
            capture_output=True,
            text=True,
        )
        assert refused.returncode == 1 and not refused.stdout
        assert message in refused.stderr and "Traceback" not in refused.stderr


def assert_runs_on_a_gpu_alone(kernel, *arguments):
    text = kernel.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)|lapack", text)


def test_the_check_of_lowering_sees_a_callback():
    with pytest.raises((AssertionError, ValueError)):  # The latter where JAX has no GPU.
        assert_runs_on_a_gpu_alone(jax.jit(lambda x: jax.pure_callback(np.sin, x, x)), np.ones(1))


@pytest.fixture(scope="module")
def measured():
    simulator = js.Simulator("wmap", nside=8)
    maps, cmb = simulator.observe(0)
    options = {"cmb": cmb, "noise_cov": simulator.noise_cov, "contrast": "cube"}
    return simulator, js.summarise(maps, domains="harmonic", **options)


def test_the_kernels_of_a_study_lower_for_cuda(measured, gpu):
    simulator, one = measured
    mesh, roots = share_out(jax.devices()[:1], 1).mesh, 0.01 * np.eye(5)[None]
    batch = stack([one, one]), np.arange(2), np.full(2, 10**9)
    for name in "ilc", "fastica", "robust-ilc", "harmonic-ilc":
        for scorer in all_scores, response:
            chunk = tallies.Chunk(2, 64 * BLOCK)
            assert_runs_on_a_gpu_alone(
                tallies._tally, BUILT_IN[name], scorer, chunk, mesh, batch, roots, 0
            )
    fields, null = np.vstack(simulator.observe(0)), np.zeros((0, 5))
    assert_runs_on_a_gpu_alone(skies._with_foregrounds, fields, simulator.foregrounds)
    division = summary.layout(latitude_bands(8, 10))
    assert_runs_on_a_gpu_alone(summary._measure, as_pixels(fields), division, np.eye(5), null)
    model = wishart.spectral_model(simulator, 16)
    assert_runs_on_a_gpu_alone(wishart.draw, mesh, (2, 9, 17), model, null, 0, np.arange(4))


def test_chunks_are_sized_to_a_gpus_memory(measured, gpu, monkeypatch):
    batch, roots = stack([measured[1]]), 0.01 * np.eye(5)[None]

    def chunk(memory, count, draws):
        monkeypatch.setattr(tallies, "device_memory", lambda: memory)
        work = tallies.Chunk(count, draws)
        return tallies._chunk(BUILT_IN["ilc"], all_scores, batch, roots, work, draws)

    small, large = chunk(2e9, 1, 10**9), chunk(16e9, 1, 10**9)
    assert large.draws == 8 * small.draws > 8 * BLOCK
    assert chunk(16e9, 4, BLOCK) == (4, BLOCK) and chunk(1, 4, 10**9) == (1, BLOCK)
    mesh, work = share_out(jax.devices()[:1], 1).mesh, (batch, np.arange(1), np.full(1, 10**9))
    kernel = tallies._tally.lower(BUILT_IN["ilc"], all_scores, small, mesh, work, roots, 0)
    assert 2e9 / 32 < kernel.compile().memory_analysis().temp_size_in_bytes < 2e9 / 4
