"""Reading HEALPix maps: any set of files becomes one array, in one unit, beam and grid."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxsep.errors import InputError
from jaxsep.io import channels, options
from jaxsep.io.atomic import Pathlike
from jaxsep.io.healpix_file import HealpixFile, describe, describe_stokes, read_pixels
from jaxsep.io.plausibility import check_cmb_amplitude, is_smoother_than, lacks_white_noise
from jaxsep.io.tables import without_fits_warnings
from jaxsep.memory import aligned_empty, require_memory
from jaxsep.sky.instruments import Instrument
from jaxsep.sky.instruments import instrument as preset
from jaxsep.sphere.beams import FAINT, Beam, fwhm_passing, narrowest_gaussian
from jaxsep.sphere.healpix import UNSEEN, nest_to_ring
from jaxsep.sphere.polarisation import as_field, eb_maps
from jaxsep.sphere.resample import WORKING_MAPS, resample

Texts = str | Sequence[str | None] | None
Columns = int | str | Sequence[int | str | None] | None
Files = Pathlike | Sequence[Pathlike | None] | None

_READERS = 4
"""Files read at once. A few threads already saturate the memory bus."""


@dataclass(frozen=True)
class MapSet:
    """Maps in µK_CMB and RING order, at one beam, with UNSEEN where a channel has no data."""

    maps: Float[np.ndarray, "channel *pair pixel"]
    nside: int
    fwhm: float | None
    """The common Gaussian beam in arcmin, if it is known."""
    coords: str | None
    """"G", "C" or "E"; None if no header names a system."""
    freqs: tuple[float, ...] | None
    paths: tuple[str, ...]
    instrument: Instrument | None = None
    """The instrument's channels that these maps are, in their order."""
    native_fwhm: tuple[float, ...] | None = None
    """The beam that each file had; for a b_ℓ table, the narrowest Gaussian it can be given."""
    field: str = "T"
    """"T", "E", "B", or "QU" for pairs of Q and U in the COSMO convention."""


@dataclass(frozen=True)
class _Channel:
    """One file, and all that is to be done to it."""

    file: HealpixFile
    nested: bool
    scale: float
    beam: Beam = 0.0
    beam_is_assumed: bool = False
    rotate: tuple[str, str] | None = None
    u: "_Channel | None" = None
    """Stokes U, if this is Q."""
    depth: float | None = None
    """In polarisation, the instrument's. Its white noise shows that a map is not smoothed."""

    def is_ready(self, nside: int, fwhm: float) -> bool:
        same_beam = not isinstance(self.beam, np.ndarray) and np.isclose(self.beam, fwhm)
        return bool(same_beam and self.file.nside == nside and self.rotate is None)


def read_maps(
    paths: Pathlike | Sequence[Pathlike],
    *,
    field: str = "T",
    convention: Texts = None,
    instrument: str | Instrument | None = None,
    freqs: float | Sequence[float] | None = None,
    unit: Texts = None,
    fwhm: float | Pathlike | Sequence[float | Pathlike | None] | None = None,
    smooth_to: float | None = None,
    nside: int | None = None,
    column: Columns = None,
    ordering: Texts = None,
    coords: Texts = None,
    bandpass: Files = None,
    check: bool = True,
    spare_maps: float = 1,
) -> MapSet:
    """Read one map from each file, and bring them all to one beam and grid.

    `field` is "T"; "QU" for each file's Q and U, in the COSMO convention; or "E" or "B" for what
    `eb_maps` makes of those.

    These take one value, or one for each file (None or "" leaves a file out):

    - `unit`, `ordering`, `coords`, `convention` ("cosmo" or "iau"): for a header that has none.
      "force:mK" overrules a header.
    - `fwhm`: the beam that a map has now, in arcmin or as a b_ℓ file. The default is the header's,
      then the instrument's. With none at all, the maps are taken to share one beam.
    - `column`: a name, or a number from 0. The default is the temperature. For Q and U, "1:2".
    - `bandpass`: a file, or "delta", for a map in K_RJ or MJy/sr.

    `smooth_to` defaults to the widest beam and `nside` to the lowest. Maps in different coordinates
    are rotated to Galactic. `check=False` accepts maps that do not look as if they hold the CMB.
    The job is refused unless it fits in memory with `spare_maps` float64 maps for the caller.
    The result is float32 if every file is and none is resampled, else float64.
    """
    names = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not names:
        raise InputError("no maps were given")
    columns = options.per_file("--column", column, len(names))
    if (field := as_field(field)) == "T":
        if convention is not None:
            raise InputError("--convention is for polarisation; choose that with --field")
        files, partners = list(map(describe, names, columns)), []
    else:
        files, partners = map(list, zip(*map(describe_stokes, names, columns), strict=True))
    _refuse_repeats(files)

    telescope = None if instrument is None else preset(instrument)
    bands = channels.frequencies(files, freqs, telescope)
    if telescope is not None and bands is not None:
        telescope = channels.channels_of(telescope, files, bands)
    orderings = options.nested(files, ordering)
    scales = channels.scales(files, unit, bandpass, bands, telescope)
    systems = options.systems(files, coords)
    named = set(systems) - {None}
    system = "G" if len(named) > 1 else next(iter(named), None)

    stated = channels.stated_beams(files, fwhm)
    beams = _all_beams(files, stated, telescope)
    nside = min(file.nside for file in files) if nside is None else _valid_nside(nside)
    widths = None if beams is None else _widths(files, beams, nside)
    common = _common_beam(files, widths, smooth_to, nside)

    plan = [
        _Channel(
            file,
            orderings[i],
            scales[i],
            beam=0.0 if beams is None else beams[i],
            beam_is_assumed=check and beams is not None and stated[i] is None,
            depth=telescope.polarisation_depth[i] if partners and telescope else None,
            rotate=None if systems[i] in (None, system) else (str(systems[i]), "G"),
        )
        for i, file in enumerate(files)
    ]
    if partners:
        signs = options.u_signs(partners, convention)
        factors = np.multiply(signs, channels.scales(partners, unit, bandpass, bands, telescope))
        plan = [
            replace(q, u=replace(q, file=file, scale=float(factor)))
            for q, file, factor in zip(plan, partners, factors, strict=True)
        ]
    spare_maps += 4 * len(plan) * (field in ("E", "B"))
    maps = _load(plan, nside, common or 0.0, spare_maps)
    if field in ("E", "B"):
        maps = eb_maps(maps)[:, "EB".index(field)].copy()
    if check and not partners:  # Foregrounds outshine the polarised CMB, so it cannot be checked.
        check_cmb_amplitude(maps, freqs=bands, names=names)
    return MapSet(
        maps, nside, common, system, bands, tuple(map(str, names)), telescope, widths, field
    )


def read_map(
    path: Pathlike,
    *,
    raw: bool = False,
    column: int | str | None = None,
    ordering: str | None = None,
    **more: Any,
) -> Float[np.ndarray, "*pair pixel"]:
    """One map in RING order and µK_CMB, UNSEEN where it has no data. Options are as in `read_maps`.

    Its amplitude is not checked, since it may be a foreground or a residual. `raw=True` gives the
    numbers as they are stored, whatever their unit, and NaN for none: for hit counts, region
    numbers or bit masks.
    """
    if not raw:
        return read_maps(path, column=column, ordering=ordering, **{"check": False, **more}).maps[0]
    if more:
        raise InputError(f"a raw map is read as it is stored, so {', '.join(more)} cannot apply")
    file = describe(path, column)
    channel = _Channel(file, options.nested([file], ordering)[0], 1.0)
    return _load([channel], file.nside, 0.0, 0, np.nan)[0]


def _refuse_repeats(files: Sequence[HealpixFile]) -> None:
    keys = [(os.path.realpath(file.path), file.column) for file in files]
    for i, file in enumerate(files):
        if keys[i] in keys[:i]:
            raise InputError(f"{file.path} is listed twice; for two of its columns, give --column")


def _valid_nside(nside: Any) -> int:
    number = options.positive("--nside", nside)
    if number < 1 or np.log2(number) % 1:
        raise InputError(f"--nside must be a power of 2, not {nside}")
    return int(number)


def _all_beams(
    files: Sequence[HealpixFile], stated: list[Beam | None], instrument: Instrument | None
) -> list[Beam] | None:
    """A beam for every file, or None if there is none for any."""
    if instrument is not None:
        return [instrument.fwhm[i] if beam is None else beam for i, beam in enumerate(stated)]
    known = [beam for beam in stated if beam is not None]
    if 0 < len(known) < len(files):
        silent = next(file for file, beam in zip(files, stated, strict=True) if beam is None)
        raise InputError(f"{silent.path}: its beam is unknown, unlike the others'; give --fwhm")
    return known or None


def _widths(files: Sequence[HealpixFile], beams: list[Beam], nside: int) -> tuple[float, ...]:
    limits = [3 * min(file.nside, nside) - 1 for file in files]
    return tuple(narrowest_gaussian(beam, lmax) for beam, lmax in zip(beams, limits, strict=True))


def _common_beam(
    files: Sequence[HealpixFile], widths: Sequence[float] | None, smooth_to: Any, nside: int
) -> float | None:
    """The FWHM to work at. Neither a beam nor a grid can be made finer than the data are."""
    if widths is None and smooth_to is not None:
        raise InputError("--smooth-to needs the beam that the maps have now; give --fwhm")
    common = None if widths is None else max(widths)
    if widths is not None and smooth_to is not None:
        common, widest = options.positive("--smooth-to", smooth_to, or_zero=True), max(widths)
        if common < widest * (1 - 1e-6):
            raise InputError(
                f"{files[widths.index(widest)].path}: --smooth-to {common:g} would sharpen it; "
                f"give at least {np.ceil(widest * 100) / 100:g} arcmin"
            )
    coarsest = min(files, key=lambda file: file.nside)
    needed = np.ceil(fwhm_passing(FAINT, 3 * coarsest.nside - 1))
    if nside > coarsest.nside and (common or 0) < needed:
        raise InputError(
            f"{coarsest.path} has nside {coarsest.nside}, too coarse for --nside {nside} at this "
            f"beam; give --nside {coarsest.nside}, or --smooth-to {needed:g} or more"
        )
    return common


def _load(
    plan: Sequence[_Channel], nside: int, fwhm: float, spare_maps: float, missing: float = UNSEEN
) -> Float[np.ndarray, "channel *pair pixel"]:
    """Carry out the plan, once it is known to fit in memory."""
    npix, pair = 12 * nside**2, (2,) if plan[0].u else ()
    ready = all(channel.is_ready(nside, fwhm) for channel in plan)
    dtype = (
        np.result_type(*(c.file.dtype for q in plan for c in (q, q.u or q)))
        if ready
        else np.dtype(np.float64)
    )
    nested_nsides = {channel.file.nside for channel in plan if channel.nested}
    working = sum(4 * 12 * n**2 for n in nested_nsides)
    if not ready:
        working += (
            8 * WORKING_MAPS * 2 ** len(pair) * 12 * max(nside, *(c.file.nside for c in plan)) ** 2
        )
    require_memory(
        len(plan) * 2 ** len(pair) * npix * dtype.itemsize + max(working, 8 * npix * spare_maps),
        f"reading {len(plan)} map{'s' * (len(plan) > 1)} at nside {nside}",
    )

    maps = aligned_empty((len(plan), *pair, npix), dtype)
    to_ring = {n: nest_to_ring(n) for n in nested_nsides}

    def load(channel: _Channel, out: np.ndarray) -> None:
        own = (*pair, 12 * channel.file.nside**2)
        sky = out if channel.is_ready(nside, fwhm) else np.empty(own)
        columns = zip(filter(None, (channel, channel.u)), np.atleast_2d(sky), strict=True)
        whole = sum(not _read(column, row, to_ring) for column, row in columns) == 0
        if sky is not out:
            out[:] = resample(sky, nside, beam=channel.beam, fwhm=fwhm, rotate=channel.rotate)
        if not whole:
            np.copyto(out, missing, where=np.isnan(out))

    with without_fits_warnings():
        if ready:
            with ThreadPoolExecutor(min(_READERS, os.cpu_count() or 1)) as pool:
                list(pool.map(load, plan, maps))
        else:  # one at a time: a transform takes every core, and much memory
            list(map(load, plan, maps))
    return maps


def _read(channel: _Channel, out: np.ndarray, to_ring: dict[int, Int[np.ndarray, "pixel"]]) -> bool:
    """Fill `out`, with NaN for no data, and say whether every pixel has some."""
    file = channel.file
    order = to_ring[file.nside] if channel.nested else None
    seen = read_pixels(file, out, scale=channel.scale, to_ring=order)
    if not seen:
        raise InputError(f"{file.path} has no data: every pixel is UNSEEN or NaN")
    if channel.beam_is_assumed and channel.depth and lacks_white_noise(out, channel.depth):
        raise InputError(
            f"{file.path} has less pixel noise than the instrument, as if it had been smoothed; "
            "give the beam that the maps have now with --fwhm"
        )
    if channel.beam_is_assumed and not channel.depth and is_smoother_than(out, float(channel.beam)):
        check_cmb_amplitude(out[None], names=[file.path])  # a wrong unit looks the same
        raise InputError(
            f"{file.path} is smoother than the CMB at the instrument's {channel.beam:g}′ beam; "
            "give the beam that the maps have now with --fwhm"
        )
    return seen == out.size
