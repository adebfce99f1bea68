"""The `jaxsep` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import json
import math
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.metadata import version
from typing import Any, NoReturn

import jax
import numpy as np
from platformdirs import user_cache_dir

from jaxsep.cli import audit, budget, calibrate, reproduce, rescore, separate, spectrum, study
from jaxsep.cli.cluster import find_cluster, joined, leave_at_once
from jaxsep.devices import describe_devices, require_device
from jaxsep.errors import InputError

COMMANDS = (study, rescore, separate, audit, calibrate, budget, spectrum, reproduce)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command: its result goes to standard output, and all else to standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows has no α.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if arguments is None else list(arguments)
    args = make_parser().parse_args(words)
    args.command_line = shlex.join(["jaxsep", *words])
    try:
        _run(args)
        return 0
    except (InputError, OSError, MemoryError, jax.errors.JaxRuntimeError) as error:
        print(f"jaxsep: error: {error}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        print("jaxsep: interrupted", file=sys.stderr)
        status = 130
    leave_at_once(status)
    return status


def make_parser() -> argparse.ArgumentParser:
    """The parser of every command."""
    parser = _Parser(
        prog="jaxsep", description="CMB component separation under calibration errors."
    )
    parser.add_argument("--version", action="version", version=f"jaxsep {version('jaxsep')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMANDS:
        name, summary = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.add_argument(
            "--device", choices=("cpu", "gpu"), help="(default: a GPU if JAX finds one)"
        )
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(run=module.run)
    return parser


def _run(args: argparse.Namespace) -> None:
    _keep_compiled_code()
    if args.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    cluster = find_cluster(args, os.environ) if "coordinator" in args else None
    with joined(cluster) if cluster else nullcontext():
        require_device(args.device)
        device, output = describe_devices(), args.run(args)
    if cluster is None or cluster.process_id == 0:
        print(f"jaxsep: ran on {device}", file=sys.stderr)
        record = output.record | {"device": device}
        print(json.dumps(_plain(record)) if args.json else "\n\n".join(map(str, output.shown)))


def _keep_compiled_code() -> None:
    """Compiling is most of a small job, so JAX keeps what it compiled for the next command."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", user_cache_dir("jaxsep"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A cache that cannot be read or written costs only time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _plain(value: Any) -> Any:
    """`value` as JSON's types. JSON has no NaN, so a failed fit's numbers become null."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
