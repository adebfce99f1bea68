"""Power spectra of maps in one call. For many maps under one mask, keep a `Master`."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import ArrayLike, Float, Shaped

from jaxsep.errors import InputError
from jaxsep.separation.inputs import as_array
from jaxsep.separation.status import is_traced
from jaxsep.spectra.master import Master
from jaxsep.sphere.beams import Beam
from jaxsep.sphere.healpix import UNSEEN_BELOW, nside_of
from jaxsep.sphere.masks import usable
from jaxsep.sphere.multipoles import Bins, Edges
from jaxsep.sphere.transforms import Values
from jaxsep.table import Table, Tabular


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum(Tabular):
    """Bandpowers of D_ℓ = ℓ(ℓ + 1)C_ℓ/2π and their covariance, in the map's unit squared."""

    ell: Float[np.ndarray, "bin"]
    """The centre of each bin."""
    dl: Float[np.ndarray, "bin"]
    cov: Float[np.ndarray, "bin bin"]
    edges: Edges
    """Bin b holds edges[b] ≤ ℓ < edges[b + 1]."""
    windows: Float[np.ndarray, "bin *pair ell"]
    """The expected bandpowers of a sky are `windows @ C_ℓ`; for EE or BB, summed over both."""
    name: str = "TT"

    @property
    def error(self) -> Float[np.ndarray, "bin"]:
        """One standard deviation."""
        return np.sqrt(np.diag(self.cov))

    def table(self, unit: str, columns: dict[str, Float[np.ndarray, "bin"]] | None = None) -> Table:
        """The bandpowers and their errors, beside any other `columns`."""
        columns = columns or {}
        lines = zip(pairwise(self.edges), self.ell, self.dl, self.error, strict=True)
        rows = [
            [f"{low}–{high - 1}", f"{ell:g}", f"{dl:.5g}", f"{error:.3g}"]
            + [f"{column[b]:.5g}" for column in columns.values()]
            for b, ((low, high), ell, dl, error) in enumerate(lines)
        ]
        caption = f"{self.name}: D_ℓ = ℓ(ℓ+1)C_ℓ/2π in {unit}"
        return Table(caption, ["bin", "ℓ", "D_ℓ", "error", *columns], rows)

    def tables(self) -> list[Table]:
        """What printing shows."""
        return [self.table("the map's unit squared")]


@dataclass(frozen=True, eq=False, repr=False)
class CrossSpectra:
    """The bandpowers of every pair of maps, and the estimator that gave them."""

    ell: Float[np.ndarray, "bin"]
    dl: Float[Values, "bin field field"]
    master: Master

    def __repr__(self) -> str:
        return f"CrossSpectra(of {self.dl.shape[-1]} maps, by {self.master})"


def power_spectrum(
    values: Float[ArrayLike, "pixel"],
    other: Float[ArrayLike, "pixel"] | None = None,
    *,
    mask: ArrayLike | None = None,
    fwhm: Beam = 0.0,
    bins: Bins = 20,
    lmax: int | None = None,
    pixel_window: bool = True,
    transfer: Float[np.ndarray, "ell"] | None = None,
    remove_dipole: bool = True,
    iterations: int = 0,
    band_limit: int | None = None,
) -> Spectrum:
    """The bandpowers of a map by MASTER, noise included, with their covariance.

    They are means of D_ℓ = ℓ(ℓ + 1)C_ℓ/2π, in the map's unit squared. The covariance is that of an
    isotropic Gaussian sky with the measured spectrum. For many maps, keep a `Master`.

    Args:
        values: A RING map. Pixels that are NaN or UNSEEN are masked.
        other: A second map, for the cross-spectrum of the two.
        mask: True or non-zero where pixels are used; fractional values weight the pixels.
        fwhm: The map's beam: a Gaussian's FWHM in arcmin, or a table of b_ℓ from ℓ = 0.
        bins: A width, for whole bins from ℓ = 2, or edges.
        lmax: As for `Master`, and so are the rest.
    """
    given: Values = [values] if other is None else [values, other]
    maps = np.asarray(as_array(given, "the maps"))
    if maps.ndim != 2:
        raise InputError(f"power_spectrum takes one map, not an array of shape {maps.shape[1:]}")
    master = Master(
        observed(maps, mask),
        fwhm=fwhm,
        bins=bins,
        lmax=lmax,
        pixel_window=pixel_window,
        transfer=transfer,
        remove_dipole=remove_dipole,
        iterations=iterations,
        band_limit=band_limit,
    )
    pseudo = master.pseudo_cross_spectra(maps)
    first, second, cross = pseudo[:, 0, 0], pseudo[:, -1, -1], pseudo[:, 0, -1]
    cov = master.gaussian_covariance(np.sqrt((first * second + cross**2) / 2))
    return Spectrum(master.ell, master.decouple(cross), cov, master.edges, master.windows)


def cross_spectra(
    maps: Float[ArrayLike, "field pixel"],
    *,
    mask: ArrayLike | None = None,
    fwhm: Beam = 0.0,
    bins: Bins = 20,
    lmax: int | None = None,
    pixel_window: bool = True,
) -> CrossSpectra:
    """The bandpowers of every pair of maps at one beam, with one transform per map.

    Args:
        maps: RING maps. Pixels that are NaN or UNSEEN in any are masked in all, except under a JAX
            transformation, where `mask` must hide them.
        mask: As for `Master`, and so are the rest. `Master.cross_spectra` has more settings.
    """
    stack = as_array(maps, "maps")
    if stack.ndim != 2:
        raise InputError(f"maps must have shape (field, pixel), not {stack.shape}")
    weights = observed(stack, mask)
    master = Master(weights, fwhm=fwhm, bins=bins, lmax=lmax, pixel_window=pixel_window)
    return CrossSpectra(master.ell, master.cross_spectra(stack), master)


def observed(
    maps: Float[Values, "*map pixel"], mask: ArrayLike | None
) -> Shaped[np.ndarray, "pixel"]:
    """`mask`, less the pixels where a map has no data. An infinity is left in, to be refused."""
    nside_of(npix := maps.shape[-1])
    if is_traced(maps):
        return usable(mask, np.zeros(npix, bool))
    return usable(mask, ~(np.asarray(maps).reshape(-1, npix).min(axis=0) > UNSEEN_BELOW))
