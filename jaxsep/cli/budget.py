"""Find the calibration accuracy that each channel needs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from jaxsep.calibration.budget import DEFAULT_SKIES, budget
from jaxsep.calibration.methods import BUILT_IN
from jaxsep.calibration.sources import Source
from jaxsep.cli.maps import add_map_options, add_method_options, cut_mask, given, load, load_regions
from jaxsep.cli.output import Output
from jaxsep.cli.scales import OPTIONS, add_scale_options, map_options, monte_carlo_options
from jaxsep.cli.study import add_no_maps_option, add_tensor_option, simulate
from jaxsep.cli.values import is_toml, one, several
from jaxsep.errors import InputError
from jaxsep.io.fractions import fraction, small_fraction
from jaxsep.io.options import positive
from jaxsep.io.tables import read_table
from jaxsep.sky.instruments import instrument
from jaxsep.sky.model import Sky
from jaxsep.sky.simulator import Simulator
from jaxsep.study.store import load_study

_FOR_MAPS = "instrument freqs depth unit bandpass column ordering coords convention smooth_to"
_FOR_NEW_SKIES = "nside skies fwhm mask cut regions contrast no_maps field r"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a preset, a TOML file, a stored study's folder, or your own maps",
    )
    parser.add_argument(
        "--max-loss", type=one(small_fraction), required=True, help="the limit on |1 − α|"
    )
    parser.add_argument(
        "--quantile", type=one(fraction), help="hold this quantile to the limit, not the mean"
    )
    parser.add_argument("--costs", type=several(float), help="of halving each channel's σ")
    parser.add_argument(
        "--correlation",
        type=one(_correlation),
        help="of the errors: one value for all pairs of channels, or a file with the matrix",
    )
    parser.add_argument("--max-sigma", type=one(small_fraction), help="(default: 10%%)")
    parser.add_argument("--method", choices=BUILT_IN, default="ilc", help="(default: ilc)")
    parser.add_argument("--skies", type=int, help=f"to simulate (default: {DEFAULT_SKIES})")
    parser.add_argument("--seed", type=int, help="(default: 0)")
    add_method_options(parser)
    add_scale_options(parser)
    add_no_maps_option(parser)
    add_map_options(parser, "E", "B")
    add_tensor_option(parser)


def run(args: Namespace) -> Output:
    source, options = _maps(args) if len(args.sources) > 1 else _skies(args.sources[0], args)
    names = "max_loss", "quantile", "costs", "correlation", "max_sigma", "method", "seed"
    found = budget(source, **options, **given(args, *names))
    return Output(vars(found), found.tables())


def _maps(args: Namespace) -> tuple[Source, dict[str, Any]]:
    _refuse(args, "your own maps", "no_maps", "r", "skies")
    found = load(args.sources, args)
    options: dict = {"mask": found.mask, "noise_cov": found.noise_cov, "labels": found.labels}
    options["regions"] = load_regions(args, found.files.nside, found.files.coords)
    options |= given(args, "contrast") | map_options(args, [args.method], found.files)
    return found.files.maps, options


def _skies(source: str, args: Namespace) -> tuple[Source, dict[str, Any]]:
    _refuse(args, source, *_FOR_MAPS.split(), "cut_bright")
    path = Path(source).expanduser()
    if path.suffix == ".nc" or (path / "study.nc").exists():
        _refuse(args, source, *_FOR_NEW_SKIES.split(), *OPTIONS)
        return load_study(path), {}

    fwhm = None if args.fwhm is None else positive("--fwhm", ",".join(args.fwhm))
    if is_toml(source) or args.no_maps:  # Only a study knows how to make these skies.
        only_skies = {"fwhm": fwhm, "draws": 1, "sigma": 0.0, "methods": [args.method]}
        return simulate(source, Namespace(**vars(args) | only_skies), skies=DEFAULT_SKIES), {}
    preset, sky = instrument(source), Sky(**given(args, "field", "r"))
    nside = preset.default_nside(fwhm) if args.nside is None else args.nside
    simulator = Simulator(preset, nside=nside, fwhm=fwhm, sky=sky, **given(args, "seed"))
    options: dict = {"mask": cut_mask(args, nside), "regions": load_regions(args, nside)}
    options |= monte_carlo_options(args, [args.method], preset.freqs)
    return simulator, options | given(args, "skies", "contrast")


def _refuse(args: Namespace, source: str, *names: str) -> None:
    for name, value in given(args, *names).items():
        if value is not False:
            raise InputError(f"--{name.replace('_', '-')} does not apply to {source}")


def _correlation(text: str) -> object:
    return read_table(text).columns if Path(text).expanduser().is_file() else fraction(text)
