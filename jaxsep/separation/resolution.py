"""The beams of a harmonic or needlet ILC: the output's, and what takes each channel there."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from jaxtyping import Float, Int

from jaxsep.errors import InputError
from jaxsep.sphere.beams import FAINT, Beam, gaussian_beam, narrowest_gaussian, transfer

Beams = Beam | Sequence[Beam] | None

_NOTHING = 1e-30
"""Where the output's beam is below this, the channels' squares would soon underflow."""


@dataclass(frozen=True, eq=False)
class Resolution:
    """The output's beam and band limit, and what takes each channel there."""

    lmax: int
    fwhm: float | None
    filters: Float[np.ndarray, "channel ell"] | None = None
    """b_out/b_i, and zero past the channel's reach. None if every channel has the output's beam."""
    reach: Int[np.ndarray, "channel"] | None = None
    widest: float = 0.0


def resolution(
    channels: int,
    nside: int,
    fwhm: Beams,
    smooth_to: float | None,
    lmax: int | None,
    *,
    spin: int = 0,
) -> Resolution:
    """Check the beams. A channel's reach ends where its beam falls to `FAINT` of the output's."""
    limit = 3 * nside - 1
    if lmax is not None and not (isinstance(lmax, Integral) and 2 <= lmax <= limit):
        raise InputError(
            f"ℓmax must be a whole number from 2 to {limit} at nside {nside}, not {lmax}"
        )
    if fwhm is None:
        if smooth_to is not None:
            raise InputError("smooth_to needs fwhm, the beams that the maps have now")
        return Resolution(lmax or limit, None)
    beams = _as_beams(fwhm, channels)
    widths = [float(narrowest_gaussian(beam, limit)) for beam in beams]
    common = max(widths) if smooth_to is None else float(smooth_to)
    if not min(widths) * (1 - 1e-6) <= common < np.inf:
        raise InputError(
            f"a beam of {common:g}′ would sharpen every channel; the narrowest has {min(widths):g}′"
        )
    lmax = lmax or max(int(np.flatnonzero(gaussian_beam(common, limit) >= FAINT)[-1]), 2)
    if all(np.ndim(beam) == 0 and np.isclose(beam, common) for beam in beams):
        return Resolution(lmax, common)
    lmax = min(lmax, max(int(np.sum(gaussian_beam(common, lmax) > _NOTHING)) - 1, 2))
    own = np.array([transfer(beam, lmax, spin=spin) for beam in beams])
    wanted = gaussian_beam(common, lmax, spin=spin)
    alive = np.logical_and.accumulate(own > FAINT * wanted, axis=1)
    filters = np.divide(wanted[None], own, out=np.zeros_like(own), where=alive)
    return Resolution(lmax, common, filters, alive.sum(axis=1) - 1, max(widths))


def _as_beams(fwhm: Beam | Sequence[Beam], channels: int) -> list[Beam]:
    listed = list(fwhm) if isinstance(fwhm, list | tuple) or np.ndim(fwhm) else [fwhm] * channels  # type: ignore[arg-type]
    beams = [np.asarray(beam, float) for beam in listed]
    if len(beams) != channels:
        raise InputError(
            f"fwhm has {len(beams)} values for {channels} channels; give one FWHM in arcmin, or "
            "for each channel a FWHM or a table of b_ℓ"
        )
    for beam in beams:
        table = beam.ndim == 1 and beam.size > 2 and abs(beam[0] - 1) < 0.1
        if not (np.isfinite(beam).all() and (table or (beam.ndim == 0 and beam >= 0))):
            raise InputError("a beam is a FWHM ≥ 0 in arcmin, or a table of b_ℓ that starts near 1")
    return [beam if beam.ndim else float(beam) for beam in beams]
