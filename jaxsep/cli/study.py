"""Run the calibration Monte Carlo on simulated skies."""

from argparse import ArgumentParser, Namespace
from itertools import compress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsep.calibration.methods import BUILT_IN
from jaxsep.cli.cluster import add_cluster_options
from jaxsep.cli.maps import add_field_option, add_method_options, cut_mask, given, load_regions
from jaxsep.cli.output import Output, progress_bar
from jaxsep.cli.scales import add_scale_options, monte_carlo_options
from jaxsep.cli.values import is_toml, prior, several
from jaxsep.devices import describe_devices
from jaxsep.io.atomic import refuse_existing, replacing
from jaxsep.sky.instruments import PRESETS, instrument
from jaxsep.sky.model import Sky
from jaxsep.sphere.healpix import check_nside
from jaxsep.study.engine import monte_carlo
from jaxsep.study.results import Study
from jaxsep.study.skies import require_study_memory
from jaxsep.table import Table

_FIGURES = "alpha.png", "latitude.png", "bandpowers.png", "scales.png"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="INSTRUMENT", help=f"{', '.join(PRESETS)}, or a TOML file"
    )
    parser.add_argument("--nside", type=int, help="(default: enough for the beam, up to 512)")
    parser.add_argument("--skies", type=int, help="(default: 16)")
    parser.add_argument("--fwhm", type=float, help="the common beam in arcmin")
    parser.add_argument("--mask", help="a FITS mask, in place of the cut at 4 × CMB rms")
    parser.add_argument("--mask-ordering", help="ring or nested, if the mask's header has none")
    parser.add_argument("--cut", type=float, metavar="DEG", help="a latitude cut, likewise")
    parser.add_argument("--bin-width", type=int, help="report bandpower biases, in bins this wide")
    parser.add_argument("--seed", type=int, help="(default: 0)")
    parser.add_argument("--out", help="a folder for study.nc and the plots; resumed if it has one")
    add_draw_options(parser)
    add_method_options(parser)
    add_scale_options(parser)
    add_no_maps_option(parser)
    add_field_option(parser, "E", "B")
    add_tensor_option(parser)
    add_cluster_options(parser)


def add_tensor_option(parser: ArgumentParser) -> None:
    """Primordial B modes."""
    parser.add_argument("--r", type=float, help="the simulated tensor-to-scalar ratio (default: 0)")


def add_no_maps_option(parser: ArgumentParser) -> None:
    """The skies that need no transform."""
    parser.add_argument(
        "--no-maps",
        action="store_const",
        const=True,
        help="for harmonic-ilc: draw the spectra of the full sky, less the sources that change",
    )


def add_draw_options(parser: ArgumentParser) -> None:
    """The gain draws, and the methods that they go through."""
    parser.add_argument(
        "--sigma",
        type=several(prior),
        help="levels of rms gain error, such as 0,0.1%%,1%%; colons give one value per channel",
    )
    parser.add_argument("--draws", type=int, help="gain draws per sky")
    parser.add_argument(
        "--methods", "--method", type=several(str), help=f"any of {', '.join(BUILT_IN)}"
    )


def run(args: Namespace) -> Output:
    if args.out is not None and not (Path(args.out).expanduser() / "study.nc").exists():
        refuse_figures(args.out)
    study = simulate(args.source, args, out=args.out)
    return present(study, args.out if jax.process_index() == 0 else None)


def simulate(source: str, args: Namespace, **defaults: Any) -> Study:
    """Run the study of a preset or a TOML file. Options win over the file."""
    if is_toml(source):
        from jaxsep.io.config import read_config

        config = read_config(source)
        telescope = config.instrument.build()
        defaults["sky"] = config.sky.model_copy(update=given(args, "field", "r")).build(telescope)
        args = Namespace(**vars(args) | dict(config.study) | given(args, *vars(args)))
    else:
        telescope, defaults["sky"] = instrument(source), Sky(**given(args, "field", "r"))
    names = "skies", "draws", "sigma", "methods", "contrast", "seed", "fwhm", "bin_width"
    if args.no_maps:
        defaults.setdefault("methods", ["harmonic-ilc"])
    settings = defaults | given(args, *names)
    nside = telescope.default_nside(settings.get("fwhm")) if args.nside is None else args.nside
    check_nside(nside)
    require_study_memory(len(telescope.freqs), nside)
    settings |= {"mask": cut_mask(args, nside), "regions": load_regions(args, nside)}
    settings |= monte_carlo_options(args, settings.get("methods", ()), telescope.freqs)
    if args.no_maps:
        settings |= {"with_maps": False, "sky": settings["sky"].without_changing_sources()}
        if settings["mask"] is None:
            settings["mask"] = np.ones(12 * nside**2, bool)
    with progress_bar(f"skies on {describe_devices()}") as progress:
        if jax.process_index() == 0:
            settings["progress"] = progress
        return monte_carlo(telescope, nside=nside, **settings)


def refuse_figures(out: str) -> None:
    """Refuse a folder whose pictures belong to something other than a study."""
    for name in _FIGURES:
        if (path := Path(out).expanduser() / name).exists():
            refuse_existing(path)


def present(study: Study, out: str | None) -> Output:
    """The study's tables and record, after drawing its plots in `out`."""
    setup = study.setup
    record: dict[str, Any] = {
        "instrument": study.instrument.name,
        "skies": study.skies,
        "draws": study.draws,
    }
    record |= {key: setup[key] for key in ("nside", "fwhm", "seed")}
    record |= {"field": setup["sky"]["field"]}
    record |= {"latitudes": study.latitudes, "ell": study.ell, "results": study.results}
    record["scales"] = {domain: found._asdict() for domain, found in study.scales.items()}
    shown: list[Table | str] = [
        "{instrument} at {fwhm:g}′, nside {nside}, seed {seed}".format(**record)
        + f", {record['field']} modes" * (record["field"] != "T")
        + ", drawn without maps" * (setup.get("maps") is False),
        *study.moment_tables(),
        *study.scale_tables(),
        *study.tables(),
    ]
    if out is not None:
        from jaxsep.plots import study as draw

        scores = study.tally.mean
        plots = (
            draw.plot_alpha,
            draw.plot_band_error,
            draw.plot_bandpower_bias,
            draw.plot_scale_alpha,
        )
        wanted = True, "band_error" in scores, "bandpower_bias" in scores, study.by_scale()
        figures = dict(compress(zip(_FIGURES, plots, strict=True), wanted))
        for name, plot in figures.items():
            with replacing(Path(out) / name) as temporary:
                plot(study).savefig(temporary, dpi=150)
        shown.append(f"Saved study.nc and {', '.join(figures)} in {out}.")
    return Output(record, shown)
