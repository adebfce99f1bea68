"""Measure the channels' relative gains, with error bars, from the maps alone."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from jaxsep.calibration.selfcal import DEFAULT_SIGMA, calibrate
from jaxsep.cli.maps import Input, add_map_options, given, load
from jaxsep.cli.output import Output
from jaxsep.cli.values import one, prior
from jaxsep.errors import InputError
from jaxsep.io.atomic import creating, refuse_existing
from jaxsep.table import Table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("maps", nargs="+", metavar="MAP", help="one HEALPix FITS file per channel")
    parser.add_argument(
        "--sigma",
        type=one(prior),
        help=f"the prior on the gain errors, or one per channel (default: {DEFAULT_SIGMA:.0%}%)",
    )
    parser.add_argument(
        "--reference",
        metavar="CHANNEL",
        help="the channel whose gain is 1: its name, GHz, file or number from 0 "
        "(default: where the CMB stands out most)",
    )
    parser.add_argument(
        "--exact-beams", action="store_true", help="the beams are equal, as in a simulation"
    )
    parser.add_argument("--out", help="a JSON file to write, for `jaxsep separate --gains`")
    add_map_options(parser)


def run(args: Namespace) -> Output:
    if args.out is not None:
        refuse_existing(args.out)
    found = load(args.maps, args, spare_maps=2)
    reference = None if args.reference is None else _channel(args.reference, found)
    options = given(args, "sigma", "exact_beams")
    result = calibrate(
        found.files.maps, mask=found.mask, reference=reference, labels=found.labels, **options
    )
    record = {key: np.asarray(value).tolist() for key, value in vars(result).items()}
    record |= {"inputs": found.files.paths, "command": args.command_line}
    shown: list[Table | str] = [*result.tables()]
    if args.out is not None:
        with creating(args.out) as temporary:
            temporary.write_text(json.dumps(record, indent=2) + "\n")
        shown.append(f"Wrote {args.out}.")
    return Output(record, shown)


def _channel(text: str, found: Input) -> int:
    """The channel that `text` names. A frequency goes before a channel's number."""
    name, files = text.strip(), found.files
    matches = {
        index
        for index, (label, path) in enumerate(zip(found.labels, files.paths, strict=True))
        if name.casefold() == label.casefold() or Path(name) in (Path(path), Path(Path(path).name))
    }
    number = name.casefold().removesuffix("ghz").strip()
    if not matches and number.replace(".", "", 1).isdecimal():
        near = np.abs(np.array(files.freqs or ()) - float(number)) / max(float(number), 1)
        matches = set(np.flatnonzero((near < 0.02) & (near == near.min(initial=1))).tolist())
    if not matches and name.isdecimal() and int(name) < len(files.paths):
        matches = {int(name)}
    if len(matches) != 1:
        raise InputError(
            f"--reference {text!r} names {len(matches) or 'none'} of the channels "
            f"{', '.join(found.labels)}; give one, or its number from 0 to {len(files.paths) - 1}"
        )
    return matches.pop()
