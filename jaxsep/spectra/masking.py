"""From maps to the coefficients of the masked maps, on the rings that the mask leaves."""

import numpy as np
from jaxtyping import Complex, Float, Shaped

from jaxsep.sphere.cut import Cut
from jaxsep.sphere.harmonics import degrees, modes_up_to
from jaxsep.sphere.power import cross_power, power
from jaxsep.sphere.threads import in_parallel
from jaxsep.sphere.transforms import Values, adjoint_synthesis, analysis, synthesis

_LOW_MODES = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1j]])
"""The monopole and the three dipoles, as coefficients."""

_REACH = 256
"""Higher multipoles add little to the fitted dipole, even on a patch a few degrees wide."""


class MaskedTransform:
    """The a_ℓm of mask × map up to `lmax`, less the monopole and dipole fitted under the mask."""

    def __init__(
        self, weights: Shaped[np.ndarray, "pixel"], lmax: int, iterations: int, remove_dipole: bool
    ) -> None:
        # Iterations refine the map's zeros as well, so they need every ring.
        self.cut = Cut(weights, every_ring=bool(iterations))
        self.lmax, self.iterations, self.remove_dipole = lmax, iterations, remove_dipole
        if remove_dipole:
            # The fit is subtracted from the coefficients, so it costs a map no transform.
            found = in_parallel(
                lambda alm: self._with_sums(self._masked_field(alm), min(lmax, _REACH)), _LOW_MODES
            )
            self._templates, self._sums = map(np.array, zip(*found, strict=True))
            low = self._sums[:, modes_up_to(1, min(lmax, _REACH))]
            self._gram = _overlaps(low)
            self._inverse = np.linalg.pinv(self._gram, rcond=1e-12)

    def __call__(self, values: Float[Values, "pixel"]) -> Complex[Values, "mode"]:
        if not self.remove_dipole:
            return self.of_masked(self.cut(values))
        alm, low = self._with_sums(self.cut(values), 1)
        for amount, template in zip(_overlaps(low) @ self._inverse, self._templates, strict=True):
            alm -= amount * template
        return alm

    def of_masked(
        self, masked: Float[Values, "*pair kept"], *, spin: int = 0, lmax: int | None = None
    ) -> Complex[Values, "*pair mode"]:
        """The coefficients of a map that is masked already, and on the rings."""
        rings, lmax = self.cut.rings, lmax or self.lmax
        return analysis(masked, lmax, spin=spin, iterations=self.iterations, rings=rings)

    def power_of(self, weights: Shaped[np.ndarray, "kept"]) -> Float[np.ndarray, "L"]:
        """The spectrum of a mask on the rings, as far as it couples multipoles up to `lmax`."""
        return power(self.of_masked(weights, lmax=min(2 * self.lmax, 3 * self.cut.rings.nside - 1)))

    def removal(
        self, spectrum: Float[np.ndarray, "ell"]
    ) -> tuple[Float[np.ndarray, "ell"], Float[np.ndarray, "ell"]]:
        """What the removal of the dipole adds to the coupling matrix, as an outer product.

        The fit takes some of the sky with it. The first factor is the exact change of ⟨C̃_ℓ⟩ for a
        sky of this `spectrum`. The second shares that out among the ℓ′ that feed the fit.
        """
        reach = min(self.lmax, _REACH)
        # The fitted amplitudes are the overlaps of the sky's coefficients with these.
        duals = self._inverse @ self._sums
        per_ell = cross_power(duals) * (2 * np.arange(reach + 1) + 1)[:, None, None]
        amplitude_cov = np.tensordot(spectrum[: reach + 1], per_ell, 1)
        # |a − t|² − |a|² = t·(t − 2a), averaged over skies, for each of the four modes in t.
        partners = -2 * duals * spectrum[degrees(reach)]
        partners[:, modes_up_to(1, reach)] += amplitude_cov @ _LOW_MODES
        changes = in_parallel(
            lambda template, alm: power(template, self.of_masked(self._masked_field(alm))),
            self._templates,
            partners,
        )
        share = np.pad(np.tensordot(per_ell, self._gram), (0, self.lmax - reach))
        return np.sum(changes, axis=0), share / max(share @ spectrum, np.finfo(float).eps)

    def _masked_field(self, alm: Complex[np.ndarray, "mode"]) -> Float[np.ndarray, "kept"]:
        return self.cut.weigh(synthesis(alm, self.cut.rings))

    def _with_sums(
        self, masked: Float[Values, "kept"], limit: int
    ) -> tuple[Complex[Values, "mode"], Complex[Values, "low"]]:
        """The coefficients, and the plain sums Σ_p masked(p) Y*_ℓm(p) up to ℓ = `limit`."""
        alm, rings = self.of_masked(masked), self.cut.rings
        if self.iterations:
            return alm, adjoint_synthesis(masked, limit, rings=rings)
        return alm, alm[modes_up_to(limit, self.lmax)] * (3 * rings.nside**2 / np.pi)


def _overlaps(sums: Complex[Values, "*map 3"]) -> Float[Values, "*map 4"]:
    """Σ_p masked(p) y(p), for the map y of each of the low modes; m = 1 stands for −1 too."""
    return (sums @ (_LOW_MODES.conj() * [1, 1, 2]).T).real
