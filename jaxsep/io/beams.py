"""The beam that each file has, and the one that they are all brought to."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsep.errors import InputError
from jaxsep.io.curves import read_beam
from jaxsep.io.healpix_file import HealpixFile
from jaxsep.io.options import per_file, positive
from jaxsep.sky.instruments import Instrument
from jaxsep.sphere.beams import FAINT, Beam, fwhm_passing, narrowest_gaussian


def stated_beams(files: Sequence[HealpixFile], fwhm: Any) -> list[Beam | None]:
    """Each file's beam, from `fwhm` or else from its header."""
    values = per_file("--fwhm", fwhm, len(files))
    return [
        _header_beam(file) if value is None else _given_beam(value)
        for file, value in zip(files, values, strict=True)
    ]


def _given_beam(value: Any) -> Beam:
    try:
        float(value)
    except (TypeError, ValueError):
        try:
            return read_beam(value)
        except (InputError, TypeError) as error:
            raise InputError(f"--fwhm takes arcmin or a b_ℓ file: {error}") from None
    return positive("--fwhm", value, or_zero=True)


def _header_beam(file: HealpixFile) -> float | None:
    """FWHM in the unit that its comment names, or BMAJ, which is in degrees."""
    name = f"{file.path}: the header's beam, which --fwhm overrules,"
    if fwhm := file.text("FWHM"):
        unit = re.search(r"\b(arcmin|deg|rad)", file.keywords.comments["FWHM"].lower())
        if unit:
            arcmin = {"arcmin": 1, "deg": 60, "rad": 60 * 180 / np.pi}[unit[1]]
            return positive(name, fwhm, or_zero=True) * arcmin
    if major := file.text("BMAJ"):
        axes = [positive(name, axis, or_zero=True) for axis in (major, file.text("BMIN") or major)]
        return 60 * float(np.sqrt(np.prod(axes)))
    if fwhm:
        raise InputError(f"{file.path}: FWHM = {fwhm} has no unit; give --fwhm in arcmin")
    return None


def all_beams(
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


def beam_widths(files: Sequence[HealpixFile], beams: list[Beam], nside: int) -> tuple[float, ...]:
    """The narrowest Gaussian that each beam can be smoothed to, in arcmin."""
    limits = [3 * min(file.nside, nside) - 1 for file in files]
    return tuple(narrowest_gaussian(beam, lmax) for beam, lmax in zip(beams, limits, strict=True))


def common_beam(
    files: Sequence[HealpixFile], widths: Sequence[float] | None, smooth_to: Any, nside: int
) -> float | None:
    """The FWHM to work at. Neither a beam nor a grid can be made finer than the data are."""
    if widths is None and smooth_to is not None:
        raise InputError("--smooth-to needs the beam that the maps have now; give --fwhm")
    common = None if widths is None else max(widths)
    if widths is not None and smooth_to is not None:
        common, widest = positive("--smooth-to", smooth_to, or_zero=True), max(widths)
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
