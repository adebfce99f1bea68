"""The options that every command on maps shares, and the input that they describe."""

from argparse import ArgumentParser, Namespace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from jaxsep.cli.values import one, regions, several, telescope
from jaxsep.errors import InputError
from jaxsep.io.channels import common_nside, describe_files
from jaxsep.io.maps import MapSet, read_maps
from jaxsep.io.masks import read_mask
from jaxsep.io.options import per_file
from jaxsep.io.regions import as_regions
from jaxsep.memory import require_memory
from jaxsep.separation.contrasts import CONTRASTS
from jaxsep.separation.regions import WMAP_EDGE, Regions
from jaxsep.sky.instruments import Instrument
from jaxsep.sky.simulator import bright_pixel_mask
from jaxsep.sphere.masks import latitude_mask

_LISTS = {
    "freqs": "each map's frequency in GHz",
    "fwhm": "the beam that the maps have now: FWHM in arcmin, or a b_ℓ file",
    "unit": "where a header has none: K_CMB, mK, uK_RJ, MJy/sr, ...; force:UNIT overrules one",
    "bandpass": "a bandpass file or 'delta', for maps in K_RJ or MJy/sr",
    "column": "the column's name, or its number from 0",
    "ordering": "ring or nested, where a header has none",
    "coords": "galactic, equatorial or ecliptic, where a header has none",
}


class Input(NamedTuple):
    """Maps, and what the options say about them."""

    files: MapSet
    mask: Shaped[np.ndarray, "pixel"] | None
    noise_cov: Float[np.ndarray, "channel channel"] | None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.files.labels

    @property
    def heading(self) -> str:
        return self.files.heading


def add_map_options(parser: ArgumentParser, *polarised: str) -> None:
    """How to read the maps, and which pixels to use. `polarised` are the fields on offer."""
    group = parser.add_argument_group("maps", "Most take one value, or a comma-separated list.")
    group.add_argument(
        "--instrument",
        type=one(telescope),
        help="a preset or TOML file, for frequencies, native beams and depths",
    )
    for name, text in _LISTS.items():
        group.add_argument(f"--{name}", type=several(str), help=text)
    if polarised:
        add_field_option(group, *polarised)
        group.add_argument("--convention", type=several(str), help="cosmo or iau, without POLCCONV")
    group.add_argument("--depth", type=several(float), help="the maps' noise in µK_CMB·arcmin")
    group.add_argument("--smooth-to", type=float, help="the beam to work at (default: the widest)")
    group.add_argument("--nside", type=int, help="the resolution to work at")
    group.add_argument("--no-check", action="store_true", help="skip the CMB amplitude check")
    group = parser.add_argument_group("mask", "A pixel is used if all that are given keep it.")
    group.add_argument("--mask", help="a FITS mask at any nside: non-zero where pixels are used")
    group.add_argument("--mask-ordering", help="ring or nested, if the mask's header has none")
    group.add_argument("--cut", type=float, metavar="DEG", help="keep |b| beyond this latitude")
    group.add_argument(
        "--cut-bright", action="store_true", help="drop pixels past 4 × CMB rms at 70 or 100 GHz"
    )


def add_field_option(parser: Any, *polarised: str) -> None:
    """Temperature, or one of the `polarised` fields."""
    text = "temperature (the default), or polarisation"
    parser.add_argument("--field", type=str.upper, choices=("T", *polarised), help=text)


def add_method_options(parser: ArgumentParser) -> None:
    """The methods' own options."""
    parser.add_argument("--contrast", choices=CONTRASTS, help="FastICA's (default: cube)")
    parser.add_argument(
        "--regions", type=regions, help="fit per region: a FITS file, or latitudes such as 10,30"
    )
    parser.add_argument(
        "--edge", type=float, help=f"arcmin over which regions blend (default: {WMAP_EDGE:g})"
    )


def load(paths: list[str], args: Namespace, *, spare_maps: float = 1) -> Input:
    """Read the maps and make their mask. The job needs `spare_maps` float64 maps besides."""
    how = {name: getattr(args, name) for name in (*_LISTS, "instrument", "smooth_to", "nside")}
    how |= {name: how[name][0] for name in _LISTS if how[name] and len(how[name]) == 1}
    how |= given(args, "field", "convention")
    how |= {"field": "QU"} if how.get("field") == "EB" else {}
    first, partners = describe_files(paths, how["column"], how.get("field", "T"))
    nside = common_nside(first, args.nside)
    per_pixel = sum(file.dtype.itemsize for file in (*first, *partners)) + 8 * spare_maps
    require_memory(12 * nside**2 * per_pixel, f"this job on {len(paths)} maps at nside {nside}")
    files = read_maps(paths, check=not args.no_check, **how)
    return Input(files, _mask(files, args), _noise_cov(files, args.depth))


def load_regions(args: Namespace, nside: int, coords: str | None = None) -> Regions | None:
    """The regions that the options ask for, if any."""
    if args.regions is None:
        return None
    return as_regions(args.regions, nside, coords=coords, **given(args, "edge"))


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that were given, so that the library's defaults hold for the rest."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def cut_mask(
    args: Namespace, nside: int, coords: str | None = None
) -> Shaped[np.ndarray, "pixel"] | None:
    """The product of `--mask` and `--cut`, if either is given."""
    mask = None
    if args.mask is not None:
        mask = read_mask(args.mask, nside, coords=coords, ordering=args.mask_ordering)
    if args.cut is not None:
        beyond = latitude_mask(nside, args.cut, coords=coords)
        mask = beyond if mask is None else mask * beyond
    return mask


def _mask(files: MapSet, args: Namespace) -> Shaped[np.ndarray, "pixel"] | None:
    mask = cut_mask(args, files.nside, files.coords)
    if not args.cut_bright:
        return mask
    if files.field != "T":
        raise InputError("--cut-bright is for temperature; give --mask or --cut")
    if files.freqs is None or files.fwhm is None:
        raise InputError("--cut-bright needs the frequencies and the beam: give --freqs and --fwhm")
    faint = bright_pixel_mask(files.maps, files.freqs, files.fwhm)
    return faint if mask is None else mask * faint


def _noise_cov(files: MapSet, depth: list[float] | None) -> np.ndarray | None:
    """The noise is white at the instrument's own beams, or without one at the files' beams."""
    count, fwhm = len(files.paths), files.fwhm or 0.0
    if files.instrument is not None:
        own = files.instrument.depth if files.field == "T" else files.instrument.polarisation_depth
        native, depths = files.instrument.fwhm, depth or own
    elif depth is not None:
        native, depths = files.native_fwhm or (0.0,) * count, depth
    else:
        return None
    freqs = files.freqs or (1.0,) * count
    beams, depths = tuple(min(beam, fwhm) for beam in native), per_file("--depth", depths, count)
    return Instrument("the maps", freqs, beams, tuple(depths)).noise_cov(files.nside, fwhm)
