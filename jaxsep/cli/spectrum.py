"""Estimate the angular power spectrum of a map, or EE and BB of its Q and U, by MASTER."""

from argparse import ArgumentParser, Namespace

import numpy as np
from jaxtyping import Float

from jaxsep.cli.maps import add_map_options, given, load
from jaxsep.cli.output import Output, save_figure
from jaxsep.cli.values import several
from jaxsep.errors import InputError
from jaxsep.io.atomic import refuse_existing
from jaxsep.io.curves import read_spectrum
from jaxsep.sky.fields import cmb_spectrum
from jaxsep.spectra.estimate import Spectrum, observed, power_spectrum
from jaxsep.spectra.polarised import polarised_spectra
from jaxsep.sphere.apodisation import apodise
from jaxsep.table import Table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("map", metavar="MAP", help="a HEALPix FITS file")
    parser.add_argument(
        "other", nargs="?", metavar="OTHER", help="a second map, for their cross-spectrum"
    )
    bins = parser.add_mutually_exclusive_group()
    bins.add_argument("--bin-width", dest="bins", type=int, metavar="N", help="(default: 20)")
    bins.add_argument(
        "--bin-edges", dest="bins", type=several(int), metavar="LIST", help="such as 2,30,60,100"
    )
    parser.add_argument("--lmax", type=int, help="(default: 2 nside, or where the beam ends)")
    parser.add_argument(
        "--apodise", type=float, default=0.0, metavar="DEG", help="taper the mask's edges"
    )
    parser.add_argument(
        "--no-pixel-window", action="store_true", help="for a map sampled at the pixel centres"
    )
    parser.add_argument("--theory", help="a spectrum file to compare with (default: WMAP's fit)")
    parser.add_argument("--plot", "--out", help="a picture to write, such as spectrum.png")
    parser.add_argument(
        "--purify", action="store_true", help="pure B modes, for an apodised mask and --field QU"
    )
    add_map_options(parser, "QU")


def run(args: Namespace) -> Output:
    if args.plot is not None:
        refuse_existing(args.plot)
    names = ("EE", "BB") if args.field == "QU" else ("TT",)
    if args.purify and args.field != "QU":
        raise InputError("--purify is for --field QU")
    if args.theory is None:
        theory = np.array([cmb_spectrum(name) for name in names])
    else:
        theory = np.atleast_2d(read_spectrum(args.theory, polarised=args.field == "QU"))
    paths = [args.map] if args.other is None else [args.map, args.other]
    args.no_check = True  # A residual, a foreground or a noise map has a spectrum too.
    found = load(paths, args, spare_maps=10 * len(names))
    maps, fwhm = found.files.maps, found.files.fwhm
    if fwhm is None:
        raise InputError(f"{args.map}: its beam is unknown; give --fwhm, or --fwhm 0 for none")
    mask = apodise(observed(maps, found.mask), args.apodise)
    options: dict = given(args, "bins", "lmax") | {"pixel_window": not args.no_pixel_window}
    options |= {"mask": mask, "fwhm": fwhm}
    if args.field == "QU":
        results = list(polarised_spectra(*maps, purify=args.purify, **options))
    else:
        results = [power_spectrum(*maps, **options)]

    fsky, binned = np.mean(mask > 0), [_binned(result, theory) for result in results]
    unit = f"µK², from {fsky:.1%} of the sky at a {fwhm:g}′ beam"
    shown: list[Table | str] = [
        result.table(unit, {"theory": expected})
        for result, expected in zip(results, binned, strict=True)
    ]
    if args.other is None:
        shown.append("D_ℓ includes the map's noise. For none, cross two maps of independent noise.")
    if args.plot is not None:
        from jaxsep.plots.spectra import plot_spectra

        series = [np.array([result.ell, result.dl, result.error]) for result in results]
        save_figure(plot_spectra(names, series, theory, binned), args.plot)
        shown.append(f"Wrote {args.plot}.")
    each = {key: [getattr(result, key) for result in results] for key in ("dl", "error", "cov")}
    record = {
        key: np.array(values) if args.field == "QU" else values[0]
        for key, values in (each | {"theory": binned}).items()
    }
    shared = {"spectra": names, "ell": results[0].ell, "edges": results[0].edges}
    return Output(shared | record | {"fsky": fsky, "fwhm": fwhm}, shown)


def _binned(
    result: Spectrum, theory: Float[np.ndarray, "spectrum ell"]
) -> Float[np.ndarray, "bin"]:
    reach = result.windows.shape[-1]
    padded = np.pad(theory, ((0, 0), (0, reach)))[:, :reach]
    binned = result.windows.reshape(-1, padded.size) @ padded.ravel()
    return np.where(result.edges[1:] > theory.shape[1], np.nan, binned)
