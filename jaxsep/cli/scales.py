"""The options of the harmonic, needlet and constrained ILCs."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsep.calibration.scale_cells import DOMAINS, Scales
from jaxsep.cli.maps import Input, given, load
from jaxsep.cli.values import one, several
from jaxsep.errors import InputError
from jaxsep.io.beams import stated_beams
from jaxsep.io.channels import describe_files
from jaxsep.io.curves import read_bandpass
from jaxsep.io.fractions import small_fraction
from jaxsep.io.maps import MapSet
from jaxsep.io.options import per_file
from jaxsep.io.plausibility import is_smoother_than, lacks_white_noise
from jaxsep.io.tables import read_table
from jaxsep.separation.resolution import resolution
from jaxsep.sky.responses import NAMED, emission_law
from jaxsep.sphere.beams import Beam

_DOMAINS_OF = {
    "lmax": DOMAINS,
    "tolerance": DOMAINS,
    "bins": ("harmonic",),
    "windows": ("needlet",),
    "peaks": ("needlet",),
}
OPTIONS = (*_DOMAINS_OF, "null")


def add_scale_options(parser: ArgumentParser) -> None:
    """The bins and bands, and the laws to null."""
    group = parser.add_argument_group("harmonic, needlet and constrained ILCs")
    group.add_argument("--lmax", type=int, help="(default: where the beam or the grid ends)")
    group.add_argument(
        "--tolerance",
        type=one(small_fraction),
        help="the baseline bias that sizes bins and neighbourhoods (default: 0.2%%)",
    )
    group.add_argument("--bins", type=_bins, help="harmonic: a width, or the ℓ where bins start")
    group.add_argument("--windows", choices=("cosine", "gaussian"), help="(default: cosine)")
    group.add_argument("--peaks", type=several(int), help="the ℓ where needlet bands peak")
    group.add_argument(
        "--null",
        type=several(str),
        action="extend",
        metavar="LAWS",
        help=f"{', '.join(NAMED)}, or a file of one value per channel; "
        "dust:index=1.6 sets a parameter, and dust:moment=index takes a moment",
    )


def _bins(text: str) -> int | list[int]:
    values = several(int)(text)
    return values[0] if len(values) == 1 else values


def scale_options(args: Namespace, methods: Iterable[str]) -> dict[str, Any]:
    """The bins and bands that were asked for. An option that no method takes is refused."""
    options = given(args, *_DOMAINS_OF)
    for name in options:
        if not any(domain in method for domain in _DOMAINS_OF[name] for method in methods):
            takers = " and ".join(f"{domain}-ilc" for domain in _DOMAINS_OF[name])
            raise InputError(f"--{name} is for {takers}")
    return options


def monte_carlo_options(
    args: Namespace, methods: Sequence[str], freqs: Sequence[float] | None
) -> dict[str, Any]:
    """`scales=` and `null=`."""
    return {"scales": Scales(**scale_options(args, methods)), "null": nulled(args, freqs)}


def map_options(args: Namespace, methods: Sequence[str], files: MapSet) -> dict[str, Any]:
    """The same for a user's maps, with the band limit that `separate` would take."""
    options = monte_carlo_options(args, methods, files.freqs)
    lmax = resolution(1, files.nside, files.fwhm, None, args.lmax).lmax
    return options | {"scales": replace(options["scales"], lmax=lmax)}


def nulled(
    args: Namespace, freqs: Sequence[float] | None
) -> Float[np.ndarray, "law channel"] | None:
    """The laws of `--null`."""
    if args.null is None:
        return None
    laws = [read_law(text, args, freqs) for text in args.null]
    if len({law.size for law in laws}) > 1:
        raise InputError("--null: a law's file must hold one value for each channel")
    return np.array(laws)


def read_law(
    text: str, args: Namespace, freqs: Sequence[float] | None
) -> Float[np.ndarray, "channel"]:
    """A law as NAME:KEY=VALUE:..., through the bandpasses of `--bandpass`; or a file of values."""
    name, *settings = (part.strip() for part in text.lower().split(":"))
    if name not in NAMED and Path(text).expanduser().is_file():
        columns = read_table(text).columns
        return np.ravel(columns if 1 in np.shape(columns) else columns[-1])
    if freqs is None:
        raise InputError(f"the law {text!r} needs the frequencies: give --freqs or --instrument")
    pairs = [[side.strip() for side in setting.partition("=")[::2]] for setting in settings]
    try:
        parameters: dict = {key: float(value) for key, value in pairs if key != "moment"}
    except ValueError:
        raise InputError(f"write {text!r} like dust:index=1.6 or dust:moment=index") from None
    files = per_file("--bandpass", getattr(args, "bandpass", None), len(freqs))
    bands = [
        None if (file or "delta").lower() == "delta" else read_bandpass(file) for file in files
    ]
    moments = [value for key, value in pairs if key == "moment"]
    return emission_law(name, freqs, bandpasses=bands, moment=moments, **parameters)


def load_at_own_beams(args: Namespace) -> tuple[Input, list[Beam]]:
    """The maps with no smoothing, and the beam of each."""
    found = load(args.maps, Namespace(**vars(args) | {"fwhm": ["0"], "smooth_to": None}))
    field = found.files.field
    if field in ("E", "B"):
        raise InputError("channels at their own beams need --field QU or --field EB")
    stated = stated_beams(describe_files(args.maps, args.column, field)[0], args.fwhm)
    instrument, beams = found.files.instrument, []
    for i, (path, beam) in enumerate(zip(args.maps, stated, strict=True)):
        if beam is None and instrument is not None:
            beam = instrument.fwhm[i]
            sky, depth = found.files.maps[i], instrument.polarisation_depth[i]
            smooth = (
                is_smoother_than(sky, beam) if field == "T" else lacks_white_noise(sky[0], depth)
            )
            if smooth and not args.no_check:
                beam = None
        if beam is None:
            raise InputError(f"{path}: --smooth-to needs the beam that it has now; give --fwhm")
        beams.append(beam)
    return found, beams
