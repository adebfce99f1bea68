"""One study in several real processes on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from argparse import Namespace
from ipaddress import ip_address

import jax
import psutil
import pytest
from numpy.testing import assert_allclose

import jaxsep as js
from jaxsep.cli.cluster import find_cluster
from jaxsep.cli.main import main

SETTINGS = {"nside": 8, "draws": 100, "sigma": 0.01, "seed": 3, "methods": "ilc"}
COMMAND = ["study", "wmap", "--nside=8", "--draws=100", "--sigma=1%", "--seed=3", "--methods=ilc"]
LOGGING = """
import os, sys, jaxsep
from jaxsep.cli.main import main
observe = jaxsep.Simulator.observe
def logged(self, index, **options):
    os.write(2, b"sky %d\\n" % index)
    return observe(self, index, **options)
jaxsep.Simulator.observe = logged
sys.exit(main())
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def start(tmp_path):
    """Starts two processes, each with a log, and leaves neither running."""
    started = []

    def both(*arguments, slurm=False, second=()):
        address = f"127.0.0.1:{free_port()}"
        for number in range(2):
            words = [*COMMAND, "--json", *map(str, arguments), "--coordinator", address]
            words += [] if slurm else ["--processes=2", f"--process-id={number}"]
            environment = os.environ | {"JAX_PLATFORMS": "cpu"} | (srun(number) if slurm else {})
            log = tmp_path / f"{len(started)}.log"
            with log.open("w") as stream:
                process = subprocess.Popen(
                    [sys.executable, "-c", LOGGING, *words, *(second if number else ())],
                    env=environment,
                    stdout=subprocess.PIPE,
                    stderr=stream,
                )
            process.log, process.port = log, int(address.split(":")[1])
            started.append(process)
        return started[-2:]

    yield both
    for process in started:
        process.kill()
        process.communicate()


def srun(number, nodes="127.0.0.1"):
    values = {"JOB_ID": 7, "STEP_NODELIST": nodes, "NTASKS": 2, "PROCID": number, "LOCALID": number}
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def simulated(process):
    lines = process.log.read_text().splitlines()
    return sorted(int(line[4:]) for line in lines if line.startswith("sky "))


def test_a_run_that_loses_a_process_resumes_with_any_number(start, tmp_path, monkeypatch):
    out = tmp_path / "run"
    first, second = start("--skies=100000", "--out", out)
    deadline = time.monotonic() + 200
    while len(list(out.glob(".skies-*"))) < 4:
        assert first.poll() is None and time.monotonic() < deadline, first.log.read_text()
        time.sleep(0.01)
    sockets = psutil.Process(first.pid).net_connections()
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    coordinator = [place.ip for place in listening if place.port == first.port]
    assert coordinator in (["127.0.0.1"], ["::ffff:127.0.0.1"])
    assert not any(ip_address(place.ip).is_unspecified for place in listening)
    second.kill()
    assert first.wait(60) == 1
    assert "the same command resumes" in first.log.read_text()
    assert "Traceback" not in first.log.read_text()
    evens, odds = simulated(first), simulated(second)
    assert {sky % 2 for sky in evens} == {0} and {sky % 2 for sky in odds} == {1}

    # Alone, it redoes only the skies that were in hand: one being scored and two prefetched.
    skies, observe, again = max(evens + odds) + 2, js.Simulator.observe, []
    with monkeypatch.context() as patch:
        patch.setattr(
            js.Simulator, "observe", lambda s, i, **o: again.append(i) or observe(s, i, **o)
        )
        js.monte_carlo("wmap", skies=skies, out=out, **SETTINGS)
    assert sorted(again) == list(range(min(again), skies)) and min(again) >= max(evens) - 4
    assert [path.name for path in out.glob(".skies-*")] == []

    first, second = start(f"--skies={skies + 3}", "--out", out, slurm=True)
    printed = [process.communicate(timeout=200)[0] for process in (first, second)]
    assert (first.returncode, second.returncode, printed[1]) == (0, 0, b"")
    assert (simulated(first), simulated(second)) == ([skies, skies + 2], [skies + 1])
    stored, alone = js.load_study(out), js.monte_carlo("wmap", skies=skies + 3, **SETTINGS)
    jax.tree.map(
        lambda one, other: assert_allclose(one, other, 1e-9, 1e-9),
        (stored.tally, stored.summaries),
        (alone.tally, alone.summaries),
    )
    record = json.loads(printed[0])
    assert record["device"] == "2 × cpu in 2 processes"
    assert record["results"][0]["alpha_mean"] == pytest.approx(alone.mean().item(), 1e-12)


def test_processes_that_disagree_are_refused(start):
    processes = start(second=["--seed=4"])
    assert all(process.wait(200) for process in processes)
    assert "differ in their settings" in processes[0].log.read_text()


@pytest.mark.parametrize(
    ("nodes", "host"),
    [
        ("n7", "n7"),
        ("n7,m2", "n7"),
        ("n[007-012,020],m2", "n007"),
        ("r[3,5]n[01-02]-ib", "r3n01-ib"),
    ],
)
def test_slurm_names_the_first_node(nodes, host):
    unset = Namespace(coordinator=None, processes=None, process_id=None)
    assert find_cluster(unset, srun(1, nodes)) == (f"{host}:61447", 2, 1, True)
    assert find_cluster(unset, {"SLURM_NTASKS": "2", "SLURM_PROCID": "0"}) is None  # No srun.
    assert find_cluster(Namespace(**vars(unset) | {"processes": 1}), srun(1, nodes)) is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--processes 2", "needs --coordinator and --process-id"),
        ("--coordinator 127.0.0.1 --processes 2 --process-id 1", "HOST:PORT"),
        ("--coordinator 127.0.0.1:{port} --processes 2 --process-id 2", "less than --processes"),
        ("--coordinator 127.0.0.1:{port} --processes 2 --process-id 0", "cannot listen"),
    ],
)
def test_bad_options(words, message, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main([*COMMAND, *words.format(port=taken.getsockname()[1]).split()]) == 1
    assert message in capsys.readouterr().err
