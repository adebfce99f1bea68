"""Reading HEALPix maps: any set of files becomes one array, in one unit, beam and grid."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsep.errors import InputError
from jaxsep.io import channels, options
from jaxsep.io.atomic import Pathlike
from jaxsep.io.beams import all_beams, beam_widths, common_beam, stated_beams
from jaxsep.io.healpix_file import describe
from jaxsep.io.loading import Channel, load_channels
from jaxsep.io.plausibility import check_cmb_amplitude
from jaxsep.sky.instruments import Instrument
from jaxsep.sky.instruments import instrument as preset
from jaxsep.sphere.polarisation import as_field, eb_maps
from jaxsep.table import Table, Tabular

Texts = str | Sequence[str | None] | None
Columns = int | str | Sequence[int | str | None] | None
Files = Pathlike | Sequence[Pathlike | None] | None


@dataclass(frozen=True, repr=False, eq=False)
class MapSet(Tabular):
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

    @property
    def labels(self) -> tuple[str, ...]:
        """A name for each channel: the instrument's, its frequency, or else its file's."""
        if self.instrument is not None:
            return self.instrument.labels
        if self.freqs:
            return tuple(f"{freq:g} GHz" for freq in self.freqs)
        return tuple(Path(path).name for path in self.paths)

    @property
    def heading(self) -> str:
        """What was read, and any smoothing that was done to it."""
        kind = {"T": "", "QU": "Q and U "}.get(self.field, f"{self.field}-mode ")
        text, beams = f"{len(self.paths)} {kind}maps at nside {self.nside}", self.native_fwhm
        if beams is not None and not np.allclose(beams, self.fwhm or 0):
            return f"{text}, smoothed to {self.fwhm:g}′ from {', '.join(f'{b:g}′' for b in beams)}"
        return text + ("" if self.fwhm is None else f" and {self.fwhm:g}′")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """So that the set can stand for its `maps`."""
        return np.array(self.maps, dtype, copy=copy)

    def tables(self) -> list[Table]:
        """The file of each channel."""
        rows = list(zip(self.labels, self.paths, strict=True))
        return [Table(self.heading, ["channel", "file"], rows)]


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
) -> MapSet:
    """Read one map from each file, and bring them all to one beam and grid.

    An option that describes the files takes one value, or one for each; None or "" leaves a file
    out. `unit`, `ordering`, `coords` and `convention` are for a header that has none, and
    "force:mK" overrules one. The result is float32 if every file is and none is resampled, else
    float64.

    Args:
        paths: HEALPix FITS files, one per channel.
        field: "T"; "QU" for each file's Q and U, in the COSMO convention; or "E" or "B" for what
            `eb_maps` makes of those.
        convention: Of U in the files: "cosmo" or "iau".
        instrument: A preset's name or an `Instrument`, for the frequencies and the beams.
        freqs: In GHz. The default is the headers', then the instrument's.
        unit: Such as "K_CMB", "mK", "uK_RJ" or "MJy/sr".
        fwhm: The beam that a map has now, in arcmin or as a b_ℓ file. The default is the header's,
            then the instrument's. With none at all, the maps are taken to share one beam.
        smooth_to: The common beam in arcmin; by default the widest.
        nside: The common grid; by default the coarsest.
        column: A name, or a number from 0; by default the temperature. For Q and U, "1:2".
        ordering: "ring" or "nested".
        coords: "galactic", "equatorial" or "ecliptic". Maps that differ are rotated to Galactic.
        bandpass: A file, or "delta", for a map in K_RJ or MJy/sr.
        check: Refuse maps that do not look as if they hold the CMB in their unit and at their beam.

    Raises:
        InputError: For what the files leave ambiguous, or a job that does not fit in memory.
    """
    names = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not names:
        raise InputError("no maps were given")
    if (field := as_field(field)) == "T" and convention is not None:
        raise InputError("--convention is for polarisation; choose that with --field")
    files, partners = channels.describe_files(names, column, field)

    telescope = None if instrument is None else preset(instrument)
    bands = channels.frequencies(files, freqs, telescope)
    if telescope is not None and bands is not None:
        telescope = channels.channels_of(telescope, files, bands)
    orderings = options.nested(files, ordering)
    scales = channels.scales(files, unit, bandpass, bands, telescope)
    systems = options.systems(files, coords)
    named = set(systems) - {None}
    system = "G" if len(named) > 1 else next(iter(named), None)

    stated = stated_beams(files, fwhm)
    beams = all_beams(files, stated, telescope)
    nside = channels.common_nside(files, nside)
    widths = None if beams is None else beam_widths(files, beams, nside)
    common = common_beam(files, widths, smooth_to, nside)

    plan = [
        Channel(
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
    modes = field in ("E", "B")
    maps = load_channels(plan, nside, common or 0.0, spare_maps=4 * len(plan) * modes)
    if modes:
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
    """One map in RING order and µK_CMB, UNSEEN where it has no data.

    Its amplitude is not checked, since it may be a foreground or a residual.

    Args:
        path: A HEALPix FITS file.
        raw: Give the numbers as they are stored, whatever their unit, and NaN for none: for hit
            counts, region numbers or bit masks.
        column: As for `read_maps`.
        ordering: As for `read_maps`.
        **more: Unless `raw`, these of `read_maps`: `field`, `convention`, `instrument`, `freqs`,
            `unit`, `fwhm`, `smooth_to`, `nside`, `coords`, `bandpass` and `check`.
    """
    if not raw:
        return read_maps(path, column=column, ordering=ordering, **{"check": False, **more}).maps[0]
    if more:
        raise InputError(f"a raw map is read as it is stored, so {', '.join(more)} cannot apply")
    file = describe(path, column)
    channel = Channel(file, options.nested([file], ordering)[0], 1.0)
    return load_channels([channel], file.nside, 0.0, missing=np.nan)[0]
