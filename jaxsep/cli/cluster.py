"""Joining the processes of one study, from the options or from Slurm's variables."""

import os
import re
import socket
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import jax

from jaxsep.errors import InputError


class Cluster(NamedTuple):
    """Where process 0 listens, and which of how many processes this is."""

    coordinator: str
    processes: int
    process_id: int
    slurm: bool


def add_cluster_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("several processes (under srun, Slurm gives the defaults)")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    group.add_argument("--processes", type=int, metavar="N", help="how many there are")
    group.add_argument("--process-id", type=int, metavar="I", help="this one, from 0 to N − 1")


def find_cluster(args: Namespace, environment: Mapping[str, str]) -> Cluster | None:
    """The processes that this one is among, or None if it is alone."""
    found = _from_slurm(environment)
    slurm = bool(found)
    names = Cluster._fields[:3]
    found |= {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    if not found or (found.get("processes") == 1 and not args.process_id):
        return None
    if missing := [f"--{name.replace('_', '-')}" for name in names if name not in found]:
        raise InputError(f"a study in several processes also needs {' and '.join(missing)}")
    cluster = Cluster(**found, slurm=slurm)
    if not 0 <= cluster.process_id < cluster.processes:
        raise InputError("--process-id must be at least 0, and less than --processes")
    address = re.fullmatch(r"(\[.+\]|[^:/\s]+):(\d{1,5})", cluster.coordinator)
    if not address or not 0 < int(address[2]) < 2**16:
        raise InputError(f"--coordinator must be HOST:PORT, not {cluster.coordinator!r}")
    return cluster


def _from_slurm(environment: Mapping[str, str]) -> dict:
    """JAX can read these too, but its coordinator then listens on every interface."""
    if not {"SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID"} <= environment.keys():
        return {}
    host = re.sub(r"\[(\d+)[^]]*]", r"\1", environment["SLURM_STEP_NODELIST"]).split(",")[0]
    job, step = (int(environment.get(f"SLURM_{part}_ID", 0)) for part in ("JOB", "STEP"))
    return {
        "coordinator": f"{host}:{61440 + (job + 64 * step) % 4096}",  # Above Linux's own range.
        "processes": int(environment["SLURM_NTASKS"]),
        "process_id": int(environment["SLURM_PROCID"]),
    }


@contextmanager
def joined(cluster: Cluster) -> Iterator[None]:
    """Work as one of the cluster. After an error, call `leave_at_once`."""
    if cluster.process_id == 0:
        _require_free(cluster.coordinator)
        print(f"jaxsep: waiting for {cluster.processes} processes", file=sys.stderr, flush=True)
    # That service would swallow the SIGTERM of `scancel`.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        *cluster[:3],
        coordinator_bind_address=cluster.coordinator,
        cluster_detection_method="slurm" if cluster.slurm else "deactivate",
    )
    try:
        with _output_to_stderr():  # Gloo greets on standard output, from C++.
            yield
    except (ValueError, jax.errors.JaxRuntimeError) as error:
        if not (cause := re.search("(Gloo|NCCL).*", str(error))):
            raise
        raise ConnectionError(
            f"lost touch with another process; with --out, the same command resumes\n{cause[0]}"
        ) from error
    jax.distributed.shutdown()


def leave_at_once(status: int) -> None:
    """End this process if it is joined. JAX's own exit would wait minutes for the others."""
    if jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)


def _require_free(address: str) -> None:
    """JAX would crash on an address that is not this host's, and share a port that is in use."""
    host, _, port = address.rpartition(":")
    try:
        family, *_, place = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        socket.create_server(place, family=family).close()
    except OSError as error:
        raise InputError(f"process 0 cannot listen on {address}: {error.strerror}") from error


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)
