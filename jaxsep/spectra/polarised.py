"""MASTER for EE and BB, which a mask mixes: ⟨C̃^EE⟩ = M₊ C^EE + M₋ C^BB, and likewise for BB."""

from __future__ import annotations

import numpy as np
from jaxtyping import ArrayLike, Complex, Float

from jaxsep.errors import InputError
from jaxsep.separation.inputs import as_array
from jaxsep.separation.status import is_traced
from jaxsep.spectra.bins import binning, with_guards
from jaxsep.spectra.coupling import couple
from jaxsep.spectra.estimate import Spectrum, observed
from jaxsep.spectra.masking import MaskedTransform
from jaxsep.spectra.master import (
    describe,
    each,
    refuse_holes,
    require_spectrum_memory,
    uncoupling,
)
from jaxsep.spectra.purification import curvature_scale, mask_derivatives, pure_b
from jaxsep.spectra.window import multipoles, squared_window
from jaxsep.sphere.beams import Beam
from jaxsep.sphere.harmonics import degrees
from jaxsep.sphere.healpix import nside_of
from jaxsep.sphere.masks import usable
from jaxsep.sphere.multipoles import LOWEST, Bins, Edges, bin_centres
from jaxsep.sphere.polarisation import STEPS
from jaxsep.sphere.power import cross_power
from jaxsep.sphere.transforms import Values, modes, synthesis

REACH = 1e-6
"""By default the transforms go on until B² falls to this: any E that they leave out can reach B."""


class PolarisedMaster:
    """Bandpowers of D_ℓ^EE and D_ℓ^BB, for any Q and U (in the COSMO convention) under one mask.

    `bandpowers` also works under `jit`, `vmap`, `jvp` and `grad`.

    Args:
        mask: As for `Master`, and so are the rest.
        purify: Use pure B modes. Either way BB is unbiased, but without this the E modes that the
            mask leaks add to its scatter. It takes an apodised mask, and 50 transforms a map.
    """

    edges: Edges
    windows: Float[np.ndarray, "2 bin 2 ell"]
    """The expected bandpowers are `np.tensordot(windows, [EE, BB])`, for ℓ ≤ `band_limit`."""

    def __init__(
        self,
        mask: ArrayLike,
        *,
        fwhm: Beam = 0.0,
        bins: Bins = 20,
        lmax: int | None = None,
        pixel_window: bool = True,
        purify: bool = False,
        iterations: int = 0,
        band_limit: int | None = None,
    ) -> None:
        weights = usable(mask)
        self.nside = nside_of(weights.size)
        window = squared_window(self.nside, fwhm, pixel_window, None, spin=2)
        self.edges, least = multipoles(window, bins, lmax, band_limit)
        self.band_limit = band_limit or max(least, int(np.flatnonzero(window > REACH)[-1]))
        self.all_edges = with_guards(self.edges, self.band_limit)
        require_spectrum_memory(self.nside, self.all_edges, fields=4)
        self._window, count = window[: self.band_limit + 1], self.all_edges.size - 1
        masked = self._masked = MaskedTransform(weights, self.band_limit, iterations, False)
        self._derivatives = mask_derivatives(1.0 * weights, masked.cut.rings) if purify else None

        mask_power = masked.power_of(masked.cut.weights)
        to_bins, self._from_bins = binning(self.all_edges)
        same, opposite = (couple(to_bins, mask_power, spins=(2, s)) for s in (2, -2))
        plus, minus = (same + opposite) / 2, (same - opposite) / 2
        b_row = [minus, plus]
        if purify:
            square = curvature_scale(self.band_limit) ** 2
            b_row = [0 * minus, couple(to_bins / square, mask_power) * square]
        passed = self._window * (np.arange(self._window.size) >= LOWEST)
        coupled = np.block([[plus, minus], b_row]) * np.tile(passed, 2)
        inverse = uncoupling(coupled @ np.kron(np.eye(2), self._from_bins)).reshape(2, count, -1)
        first = np.searchsorted(self.all_edges, self.edges[0])
        self._wanted = slice(first, first + self.edges.size - 1)
        self.windows = (inverse[:, self._wanted] @ coupled).reshape(2, -1, 2, self._window.size)
        self._decoupling = inverse.reshape(2, count, 2, count) @ to_bins

    def __repr__(self) -> str:
        pure = "" if self._derivatives is None else ", pure B"
        return f"PolarisedMaster({describe(self.nside, self.edges)}{pure})"

    @property
    def ell(self) -> Float[np.ndarray, "bin"]:
        """The centre of each bin."""
        return bin_centres(self.edges)

    def bandpowers(self, maps: Float[ArrayLike, "*map 2 pixel"]) -> Float[Values, "*map 2 bin"]:
        """EE and BB of one pair of Q and U, or of each in a batch. They include the maps' noise."""
        found = each(lambda pair: self.cross_spectra(pair)[..., 0, 0], self._pairs(maps))
        return found.reshape(*np.shape(maps)[:-1], -1)

    def cross_spectra(
        self, maps: Float[ArrayLike, "field 2 pixel"]
    ) -> Float[Values, "2 bin field field"]:
        """EE and BB between every two of the maps."""
        return self._all_bins(each(self._alm, self._pairs(maps)))[:, self._wanted]

    def predict(self, spectra: Float[ArrayLike, "2 ell"]) -> Float[np.ndarray, "2 bin"]:
        """The expected bandpowers of a sky with these C_ℓ^EE and C_ℓ^BB, from ℓ = 0."""
        pair = as_array(spectra, "the spectra")
        if pair.shape[:-1] != (2,) or pair.shape[-1] <= self.band_limit:
            raise InputError(f"the spectra must be EE and BB, for each ℓ up to {self.band_limit}")
        return np.tensordot(self.windows, pair[:, : self.band_limit + 1])

    def lookalikes(
        self, maps: Float[np.ndarray, "field 2 pixel"], count: int, *, seed: int = 0
    ) -> Float[np.ndarray, "count 2 bin field field"]:
        """The `cross_spectra` of isotropic Gaussian skies that have the spectra of `maps`."""
        lmax, rng = self.band_limit, np.random.default_rng(seed)
        values, vectors = np.linalg.eigh(self._all_bins(each(self._alm, self._pairs(maps))))
        roots = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
        shape = np.sqrt(self._from_bins * self._window[:, None] / 2)
        roots = np.einsum("lb,pbij->ijpl", shape, roots)[..., degrees(lmax)]

        def measured(alm: Complex[np.ndarray, "2 mode"]) -> Complex[np.ndarray, "2 mode"]:
            cut = self._masked.cut
            found = self._masked.of_masked(cut.weigh(synthesis(alm, cut.rings, spin=2)), spin=2)
            if self._derivatives is not None:  # A sky of B alone needs no fit of its E modes.
                only_b = cut.used * synthesis(alm * [[0], [1]], cut.rings, spin=2)
                found[1] = pure_b(only_b, self._derivatives, self._masked, 0)
            return found

        def one() -> np.ndarray:
            unit = rng.standard_normal((len(maps), 2, 2 * modes(lmax))).view(complex)
            unit[..., : lmax + 1] = np.sqrt(2) * unit[..., : lmax + 1].real
            return self._all_bins(each(measured, (roots * unit).sum(axis=1)))[:, self._wanted]

        return np.array([one() for _ in range(count)])

    def _all_bins(self, alm: Complex[Values, "field 2 mode"]) -> Float[Values, "2 all field field"]:
        xp = alm.__array_namespace__()
        pseudo = xp.stack([cross_power(alm[:, 0]), cross_power(alm[:, 1])])
        refuse_holes(pseudo[0].diagonal(axis1=1, axis2=2).T)
        return xp.tensordot(self._decoupling, pseudo)

    def _alm(self, stokes: Float[Values, "2 pixel"]) -> Complex[Values, "2 mode"]:
        masked = self._masked
        alm = masked.of_masked(masked.cut(stokes), spin=2)
        if self._derivatives is None:
            return alm
        pure = pure_b(masked.cut.take(stokes), self._derivatives, masked, STEPS)
        return alm.__array_namespace__().stack([alm[0], pure])

    def _pairs(self, maps: ArrayLike) -> Float[Values, "map 2 pixel"]:
        stack, shape = as_array(maps, "maps"), (2, 12 * self.nside**2)
        if stack.shape[-2:] != shape or stack.size == 0:
            raise InputError(f"Q and U under this mask have shape {shape}, not {stack.shape}")
        return (stack if is_traced(stack) else np.asarray(stack)).reshape(-1, *shape)


def polarised_spectra(
    stokes: Float[ArrayLike, "2 pixel"],
    other: Float[ArrayLike, "2 pixel"] | None = None,
    *,
    mask: ArrayLike | None = None,
    fwhm: Beam = 0.0,
    bins: Bins = 20,
    lmax: int | None = None,
    pixel_window: bool = True,
    purify: bool = False,
    iterations: int = 0,
    band_limit: int | None = None,
    simulations: int = 50,
    seed: int = 0,
) -> tuple[Spectrum, Spectrum]:
    """EE and BB of Q and U by MASTER, noise included, with their covariances.

    Args:
        stokes: Q and U, in RING order and the COSMO convention. NaN and UNSEEN pixels are masked.
        other: A second pair, for the cross-spectra of the two.
        mask: As for `PolarisedMaster`, and so are the rest.
        simulations: No formula gives the scatter that leaked E modes add to BB, so the covariances
            are those of this many Gaussian skies with the measured spectra. Errors are good to
            1/√(2 `simulations`).
        seed: Of those skies.
    """
    given: Values = [stokes] if other is None else [stokes, other]
    maps = np.asarray(as_array(given, "the maps"))
    if maps.ndim != 3 or maps.shape[1] != 2:
        raise InputError(f"Q and U must have shape (2, pixel), not {maps.shape[1:]}")
    if simulations < 2:
        raise InputError(f"errors need at least 2 simulations, not {simulations}")
    master = PolarisedMaster(
        observed(maps, mask),
        fwhm=fwhm,
        bins=bins,
        lmax=lmax,
        pixel_window=pixel_window,
        purify=purify,
        iterations=iterations,
        band_limit=band_limit,
    )
    dl, drawn = master.cross_spectra(maps), master.lookalikes(maps, simulations, seed=seed)
    ee, bb = (
        Spectrum(
            master.ell,
            dl[i, :, 0, -1],
            np.atleast_2d(np.cov(drawn[:, i, :, 0, -1].T)),
            master.edges,
            master.windows[i],
            name,
        )
        for i, name in enumerate(("EE", "BB"))
    )
    return ee, bb
