"""What beams and pixels pass of a sky's power, and the multipoles that this leaves to estimate."""

from numbers import Integral

import numpy as np
from jaxtyping import Float

from jaxsep.errors import InputError
from jaxsep.spectra.bins import bin_edges
from jaxsep.sphere import beams
from jaxsep.sphere.multipoles import LOWEST, Bins, Edges
from jaxsep.sphere.pixel_window import pixel_window as healpix_window

DEFAULT_WINDOW = 1e-2
"""By default the bins end where B² has fallen to this share of its peak, or at ℓ = 2 nside."""

LEAST_WINDOW = 1e-12
"""Where B² is below this share of its peak, a float32 map holds only rounding errors."""


def squared_window(
    nside: int, fwhm: beams.Beam, pixel_window: bool, transfer: np.ndarray | None, *, spin: int = 0
) -> Float[np.ndarray, "ell"]:
    """F_ℓ B²_ℓ up to ℓ = 3 nside − 1. A table is zero past its end."""
    lmax = 3 * nside - 1
    for name, values in ("fwhm", fwhm), ("transfer", 1.0 if transfer is None else transfer):
        if np.ndim(values) > 1 or not np.isfinite(values).all() or np.max(values, initial=-1) < 0:
            raise InputError(f"{name} must be one finite, positive number, or one for each ℓ")
    beam = np.asarray(fwhm, float) if np.ndim(fwhm) else float(fwhm)
    window = beams.transfer(beam, lmax, spin=spin) ** 2
    if pixel_window:
        window *= healpix_window(nside, lmax) ** 2
    if transfer is not None:
        window *= beams.transfer(np.atleast_1d(np.asarray(transfer)), lmax)
    return window


def multipoles(
    window: Float[np.ndarray, "ell"],
    bins: Bins,
    lmax: int | None,
    band_limit: int | None,
) -> tuple[Edges, int]:
    """The edges of the bins and the band limit, within the ℓ that the maps can hold."""

    def last_above(share: float) -> int:
        return int(np.flatnonzero(window > share * window.max()).max(initial=0))

    highest = last_above(LEAST_WINDOW)
    for name, value in ("lmax", lmax), ("band_limit", band_limit):
        if value is not None and not (isinstance(value, Integral) and LOWEST <= value <= highest):
            raise InputError(
                f"{name} must be a whole number from {LOWEST} to {highest}, where the grid or the "
                f"beam ends, not {value}"
            )
    if lmax is None and np.ndim(bins) == 0:
        lmax = min(last_above(DEFAULT_WINDOW), 2 * window.size // 3)
    edges = bin_edges(bins, min(lmax or highest, band_limit or highest))
    guard = max(2 * (edges[-1] - edges[-2]), edges[-1] // 8)
    return edges, int(band_limit or min(edges[-1] - 1 + guard, highest))
