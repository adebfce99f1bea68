"""The MASTER estimator (Hivon et al. 2002): ⟨C̃_ℓ⟩ = Σ_ℓ′ M_ℓℓ′ F_ℓ′ B²_ℓ′ C_ℓ′ + ⟨Ñ_ℓ⟩."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.errors import InputError
from jaxsep.memory import require_memory
from jaxsep.separation.inputs import as_array
from jaxsep.separation.status import is_traced
from jaxsep.spectra.bins import binning, with_guards
from jaxsep.spectra.coupling import couple
from jaxsep.spectra.masking import MaskedTransform
from jaxsep.spectra.window import multipoles, squared_window
from jaxsep.sphere.beams import Beam
from jaxsep.sphere.healpix import nside_of
from jaxsep.sphere.masks import usable
from jaxsep.sphere.multipoles import LOWEST, Bins, Edges, bin_centres
from jaxsep.sphere.power import cross_power, power
from jaxsep.sphere.threads import in_parallel
from jaxsep.sphere.transforms import Values, modes

_UNSEEN_POWER = 1e30
"""One UNSEEN pixel gives more power than this, and no real map does."""


class Master:
    """Bandpowers of D_ℓ = ℓ(ℓ + 1)C_ℓ/2π, in the maps' unit squared, for any maps under one mask.

    Maps are full-sky RING arrays, and results are NumPy arrays. The methods that take maps also
    work under `jit`, `vmap`, `jvp` and `grad`, where the mask and the settings are constants.

    Args:
        mask: True or non-zero where pixels are used; fractional values weight the pixels.
        fwhm: The maps' beam: a Gaussian's FWHM in arcmin, or a table of b_ℓ from ℓ = 0.
        bins: A width, for whole bins from ℓ = 2, or edges: bin b is edges[b] ≤ ℓ < edges[b + 1].
        lmax: The highest ℓ that a bin may hold. With a width, it is 2 nside by default, or where
            the squared beam and pixel window fall to 1%.
        pixel_window: Whether the maps are averages over pixels, as observed maps are.
        transfer: F_ℓ from ℓ = 0, if it is known. To measure it, see `Debiasing`.
        remove_dipole: Fit and subtract each map's monopole and dipole, which the mask would
            otherwise spread over all ℓ. The sky's power that the fit takes is restored.
        iterations: Jacobi iterations of each transform, the mask's included.
        band_limit: Where the transforms end. Hidden bins run from the last bin up to it: by
            default two bins or an eighth of ℓmax, whichever is more.
    """

    edges: Edges
    windows: Float[np.ndarray, "bin ell"]
    """The bandpower windows: the expected bandpowers are `windows @ C_ℓ`, for ℓ ≤ `band_limit`."""

    def __init__(
        self,
        mask: ArrayLike,
        *,
        fwhm: Beam = 0.0,
        bins: Bins = 20,
        lmax: int | None = None,
        pixel_window: bool = True,
        transfer: Float[np.ndarray, "ell"] | None = None,
        remove_dipole: bool = True,
        iterations: int = 0,
        band_limit: int | None = None,
    ) -> None:
        weights = usable(mask)
        self.nside = nside_of(weights.size)
        window = squared_window(self.nside, fwhm, pixel_window, transfer)
        self.edges, self.band_limit = multipoles(window, bins, lmax, band_limit)
        self.all_edges = with_guards(self.edges, self.band_limit)
        require_spectrum_memory(self.nside, self.all_edges)

        window = window[: self.band_limit + 1]
        self._masked = MaskedTransform(weights, self.band_limit, iterations, remove_dipole)
        self._mask_power = self._masked.power_of(self._masked.cut.weights)
        to_bins, from_bins = binning(self.all_edges)
        coupled = couple(to_bins, self._mask_power)
        if remove_dipole:
            change, share = self._masked.removal(from_bins.sum(axis=1) * window)
            coupled += np.outer(to_bins @ change, share)
            coupled[:, :LOWEST] = 0
        coupled *= window
        first = np.searchsorted(self.all_edges, self.edges[0])
        inverse = uncoupling(coupled @ from_bins)[first : first + self.edges.size - 1]
        self.windows, self._decoupling = inverse @ coupled, inverse @ to_bins

    def __repr__(self) -> str:
        return f"Master({describe(self.nside, self.edges)})"

    @property
    def ell(self) -> Float[np.ndarray, "bin"]:
        """The centre of each bin."""
        return bin_centres(self.edges)

    def bandpowers(self, maps: Float[ArrayLike, "*map pixel"]) -> Float[Values, "*map bin"]:
        """The bandpowers of one map, or of each in a batch. They include the maps' noise."""
        return self.decouple(self.pseudo_spectra(maps))

    def cross_spectra(
        self, maps: Float[ArrayLike, "field pixel"]
    ) -> Float[Values, "bin field field"]:
        """The bandpowers of every pair of maps, at one transform per map.

        They are a quadratic form: the map wᵀx has the bandpowers wᵀ D w.
        """
        pseudo = self.pseudo_cross_spectra(maps)
        return (self._decoupling @ pseudo.reshape(len(pseudo), -1)).reshape(-1, *pseudo.shape[1:])

    def pseudo_cross_spectra(
        self, maps: Float[ArrayLike, "field pixel"]
    ) -> Float[Values, "ell field field"]:
        """C̃_ℓ of every pair of masked maps."""
        stack = self._checked(maps)
        if stack.ndim != 2:
            raise InputError(f"maps must have shape (field, pixel), not {stack.shape}")
        require_memory(48 * len(stack) * modes(self.band_limit), f"crossing {len(stack)} maps")
        pseudo = cross_power(each(self._masked, stack))
        refuse_holes(pseudo.diagonal(axis1=1, axis2=2).T)
        return pseudo

    def pseudo_spectra(self, maps: Float[ArrayLike, "*map pixel"]) -> Float[Values, "*map ell"]:
        """C̃_ℓ, the spectrum of each masked map."""
        stack = self._checked(maps)
        rows = stack.reshape(-1, stack.shape[-1])
        pseudo = each(lambda values: power(self._masked(values)), rows)
        refuse_holes(pseudo)
        return pseudo.reshape(*stack.shape[:-1], -1)

    def decouple(self, pseudo: Float[Values, "*map ell"]) -> Float[Values, "*map bin"]:
        """The bandpowers that C̃_ℓ gives."""
        return pseudo @ self._decoupling.T

    def predict(self, spectrum: Float[ArrayLike, "ell"]) -> Float[Values, "bin"]:
        """The expected bandpowers of a sky with this C_ℓ, which starts at ℓ = 0."""
        spectrum = as_array(spectrum, "the spectrum")
        if spectrum.ndim != 1 or spectrum.size <= self.band_limit:
            raise InputError(f"the spectrum must be one C_ℓ for each ℓ up to {self.band_limit}")
        return self.windows @ spectrum[: self.band_limit + 1]

    def coupling_matrix(self) -> Float[np.ndarray, "ell ell"]:
        """M_ℓℓ′, which depends on the mask alone."""
        return couple(np.eye(self.band_limit + 1), self._mask_power)

    def gaussian_covariance(self, pseudo: Float[np.ndarray, "ell"]) -> Float[np.ndarray, "bin bin"]:
        """The covariance of the bandpowers of an isotropic Gaussian map whose C̃_ℓ is `pseudo`.

        Cov(C̃_ℓ, C̃_ℓ′) = 2 C̃_ℓ C̃_ℓ′ M_ℓℓ′[w²]/((2ℓ′ + 1) ⟨w²⟩²), for a spectrum that changes little
        over the width of the coupling (Efstathiou 2004).
        """
        mean_square = np.sum(self._masked.cut.weights**2) / (12 * self.nside**2)
        rows = self._decoupling * np.asarray(pseudo) / mean_square
        return couple(rows, self._squared_mask_power) / (np.arange(rows.shape[1]) + 0.5) @ rows.T

    @cached_property
    def _squared_mask_power(self) -> Float[np.ndarray, "L"]:
        cut = self._masked.cut
        return self._mask_power if cut.binary else self._masked.power_of(cut.weights**2)

    def _checked(self, maps: ArrayLike) -> Values:
        stack = as_array(maps, "maps")
        if stack.shape[-1:] != (12 * self.nside**2,) or stack.size == 0:
            raise InputError(
                f"the maps have shape {stack.shape}, but the mask has {12 * self.nside**2} pixels"
            )
        return stack if is_traced(stack) else np.asarray(stack)


def describe(nside: int, edges: Edges) -> str:
    """An estimator in a few words."""
    return f"nside {nside}, {edges.size - 1} bins from ℓ = {edges[0]} to {edges[-1] - 1}"


def require_spectrum_memory(nside: int, edges: Edges, *, fields: int = 1) -> None:
    """Refuse an estimator with these bins that needs `fields` times the memory of temperature's."""
    size = 8 * (8 * edges.size + 2048) * int(edges[-1]) + 100 * 12 * nside**2
    require_memory(fields * size, f"a power spectrum at nside {nside}")


def uncoupling(matrix: Float[np.ndarray, "bin bin"]) -> Float[np.ndarray, "bin bin"]:
    """The inverse of a binned coupling matrix."""
    if not np.linalg.cond(matrix / np.diag(matrix)) < 1e10:
        raise InputError("the bins are too narrow for this mask to tell apart; widen them")
    return np.linalg.inv(matrix)


def each(task: Callable[[Values], Values], maps: Float[Values, "map pixel"]) -> Values:
    """`task` of each map, stacked."""
    return jax.lax.map(task, maps) if is_traced(maps) else np.stack(in_parallel(task, maps))


def refuse_holes(pseudo: Float[Values, "map ell"]) -> None:
    """Refuse the spectra of maps that had no data in some pixel."""
    if not is_traced(pseudo) and (spoilt := ~(np.max(pseudo, axis=1) < _UNSEEN_POWER)).any():
        raise InputError(
            f"map {np.argmax(spoilt)} (counted from 0) has NaN, infinite or UNSEEN pixels that the "
            "mask does not hide"
        )
