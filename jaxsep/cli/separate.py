"""Clean the CMB out of a set of maps, and write it as FITS."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.calibration.methods import BUILT_IN
from jaxsep.cli.maps import Input, add_map_options, add_method_options, given, load, load_regions
from jaxsep.cli.output import Output
from jaxsep.cli.scales import add_scale_options, load_at_own_beams, nulled, read_law, scale_options
from jaxsep.cli.values import one, prior
from jaxsep.errors import InputError
from jaxsep.io.atomic import refuse_existing
from jaxsep.io.output import write_map
from jaxsep.separation.fastica import fastica
from jaxsep.separation.ilc import ilc
from jaxsep.separation.polarised import polarised_ilc
from jaxsep.separation.robust import robust_ilc
from jaxsep.separation.scales import harmonic_ilc, needlet_ilc
from jaxsep.separation.status import Status
from jaxsep.separation.weights import scale_table, weight_table
from jaxsep.sky.responses import NAMED
from jaxsep.sphere.beams import Beam
from jaxsep.table import Table

_BY_SCALE = {"harmonic-ilc": harmonic_ilc, "needlet-ilc": needlet_ilc}
_UNITS = {"cmb": ("uK_CMB", "µK_CMB"), "thermal-sz": ("y", "Compton y")}


class _Result(NamedTuple):
    weights: Float[np.ndarray, "*cell channel"]
    map: Float[np.ndarray, "*pair pixel"]
    details: dict[str, float]
    scales: dict[str, Float[np.ndarray, "cell"]]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("maps", nargs="+", metavar="MAP", help="one HEALPix FITS file per channel")
    parser.add_argument("--method", choices=BUILT_IN, default="ilc", help="(default: ilc)")
    parser.add_argument(
        "--out", help="the FITS file to write; without it, only the weights are shown"
    )
    parser.add_argument("--sigma", type=one(prior), help="a robust ILC's gain prior, such as 0.5%%")
    parser.add_argument(
        "--gains",
        type=one(_gains),
        help="divide the maps by these: numbers, or the file that `jaxsep calibrate` wrote",
    )
    parser.add_argument(
        "--keep",
        metavar="LAW",
        default="cmb",
        help="as for --null; thermal-sz gives a Compton-y map",
    )
    add_method_options(parser)
    add_scale_options(parser)
    add_map_options(parser, "QU", "EB", "E", "B")


def run(args: Namespace) -> Output:
    by_scale = args.method.removeprefix("robust-") in _BY_SCALE
    _refuse_conflicts(args, by_scale)
    options, beams = scale_options(args, [args.method]), None
    if args.out is not None:
        refuse_existing(args.out)
    if by_scale and args.smooth_to is not None:
        found, beams = load_at_own_beams(args)
    else:
        found = load(args.maps, args, spare_maps=1 + len(args.maps) * (args.method == "fastica"))
    files, gains = found.files, np.ones(len(args.maps))
    if args.gains is not None:
        if args.gains.shape != gains.shape:
            raise InputError(f"--gains has {args.gains.size} values for {gains.size} maps")
        gains = args.gains

    weights, cleaned, details, scales = _fit(found, gains, beams, options, args)
    record = {
        "method": args.method,
        "weights": weights,
        "labels": found.labels,
        **details,
        **scales,
    }
    caption = ", ".join([args.method, *(f"{key} {value:.4g}" for key, value in details.items())])
    fwhm, heading = files.fwhm, found.heading
    if beams is not None:
        fwhm = args.smooth_to
        heading = f"{len(beams)} maps at nside {files.nside}, each taken from its beam to {fwhm:g}′"
    parts = {caption: weights}
    if files.field == "QU":
        parts = {f"{caption}, {mode} modes": rows for mode, rows in zip("EB", weights, strict=True)}
    shown: list[Table | str] = [heading]
    shown += [_table(name, found.labels, rows, scales) for name, rows in parts.items()]
    if args.out is not None:
        unit, in_words = _unit(args.keep)
        provenance = {"METHOD": args.method, "COMMAND": args.command_line, "INPUT": files.paths}
        write_map(
            args.out,
            cleaned,
            field=args.field or "T",
            unit=unit,
            fwhm=fwhm,
            coords=files.coords or "G",
            weights=weights,
            keywords=provenance | {"FREQ": files.freqs},
        )
        record["out"] = args.out
        shown.append(f"Wrote {args.out}, in {in_words}.")
    return Output(record, shown)


def _refuse_conflicts(args: Namespace, by_scale: bool) -> None:
    if (args.sigma is None) == args.method.startswith("robust"):
        raise InputError("a robust method needs --sigma, such as 0.5%, and no other takes it")
    if args.method == "fastica" and (args.regions is not None or args.null):
        raise InputError("--regions and --null are for the ILCs, not for FastICA")
    if by_scale and args.regions is not None:
        raise InputError(f"--regions is for the pixel ILCs, not for {args.method}")
    if args.field in ("QU", "EB") and (args.method == "fastica" or args.regions is not None):
        raise InputError("FastICA and --regions clean one map at a time: --field E or --field B")


def _table(caption: str, labels: tuple[str, ...], weights: np.ndarray, scales: dict) -> Table:
    if not scales:
        return weight_table(caption, weights, labels=labels, each="region")
    ell, bias = scales["ell"], scales["nominal_bias"]
    return scale_table(caption, ell, np.atleast_2d(weights), bias, labels=labels, digits=6)


def _unit(law: str) -> tuple[str, str]:
    """The unit of a map of this law, for a header and for people."""
    name = law.split(":")[0].strip().lower()
    if name in NAMED:
        return _UNITS.get(name, ("uK_RJ", "µK_RJ at the law's pivot frequency"))
    return "amplitude", "units of the law"


def _fit(
    found: Input,
    gains: Float[np.ndarray, "channel"],
    beams: list[Beam] | None,
    options: dict[str, Any],
    args: Namespace,
) -> _Result:
    files, details, scales = found.files, {}, {}
    keep = np.ones(gains.size) if args.keep == "cmb" else read_law(args.keep, args, files.freqs)
    null = nulled(args, files.freqs)
    if {keep.size, keep.size if null is None else null.shape[1]} != {gains.size}:
        raise InputError(f"a law's file must hold one value for each of the {gains.size} maps")
    # Laws that are multiplied by the gains give the map of the calibrated channels.
    shared: dict[str, Any] = {"mask": found.mask, "response": keep * gains}
    constraints: dict[str, Any] = given(args, "sigma") | {
        "null": None if null is None else null * gains
    }
    name = args.method.removeprefix("robust-")
    options |= {"fwhm": files.fwhm if beams is None else beams, "smooth_to": args.smooth_to}
    if files.field == "QU":
        both = polarised_ilc(files.maps, method=name, **shared, **constraints, **options)
        sky = both.map if args.field == "QU" else both.eb
        if name == "ilc":
            return _Result(both.weights[:, 0], sky, {}, {})
        return _Result(both.weights, sky, {}, {"ell": both.ell, "nominal_bias": both.bias})
    if args.method == "fastica":
        fit: Any = fastica(
            files.maps, noise_cov=found.noise_cov, **shared, **given(args, "contrast")
        )
        if fit.status != Status.OK:
            cause = Status(int(fit.status)).cause
            raise InputError(f"{cause}; try another --contrast or mask, or --method robust-ilc")
        names = "rank", "iterations", "restarts", "purity"
        details = {name: getattr(fit, name).item() for name in names}
    elif method := _BY_SCALE.get(name):
        fit = method(files.maps, **shared, **constraints, **options)  # type: ignore[operator]
        scales = {"ell": fit.ell, "nominal_bias": fit.bias}
    else:
        shared["regions"] = load_regions(args, files.nside, files.coords)
        fit = (ilc if args.sigma is None else robust_ilc)(files.maps, **shared, **constraints)
    return _Result(np.asarray(fit.weights), np.asarray(fit.map), details, scales)


def _gains(text: str) -> Float[np.ndarray, "channel"]:
    try:
        if Path(text).expanduser().is_file():
            gains = np.array(json.loads(Path(text).expanduser().read_bytes())["gains"], float)
        else:
            gains = np.array(text.split(","), float)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{text!r} is neither numbers nor a JSON file with 'gains'") from None
    if not np.all(np.abs(gains - 1) < 0.5):
        raise InputError(f"gains are factors near 1, such as 1.002, not {gains.tolist()}")
    return gains
