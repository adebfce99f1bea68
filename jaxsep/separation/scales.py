"""The harmonic and needlet ILCs of maps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.separation.harmonic import HarmonicFit, harmonic_ilc_alm
from jaxsep.separation.local import TOLERANCE
from jaxsep.separation.needlet import NeedletFit, needlet_ilc_alm
from jaxsep.separation.passage import Passage
from jaxsep.separation.prior import Sigma
from jaxsep.separation.resolution import Beams, resolution
from jaxsep.separation.rule import as_rule
from jaxsep.separation.status import Status
from jaxsep.separation.tapering import Maps, on_host, sky_fraction, tapered_moments
from jaxsep.sphere.healpix import nside_of
from jaxsep.sphere.multipoles import Bins
from jaxsep.table import Table, Tabular

Fit = TypeVar("Fit", HarmonicFit, NeedletFit)


@dataclass(frozen=True, eq=False, repr=False)
class ScaleFit(Tabular, Generic[Fit]):
    """The map of a harmonic or needlet ILC, and its weights at each scale."""

    map: Float[np.ndarray, "pixel"]
    scales: Fit
    """The bins or bands in full: covariances, edges or windows, and the weights over the sky."""
    passage: Passage
    status: Status = Status.OK
    """Always `OK`, since a fit that fails raises `InputError`."""

    @property
    def weights(self) -> Float[np.ndarray, "scale channel"]:
        """Of the channels at the output's beam. A needlet band's are averaged over the mask."""
        return self.scales.mean_weights

    @property
    def ell(self) -> Float[np.ndarray, "scale"]:
        """The middle of each bin or band."""
        return self.scales.ell

    @property
    def bias(self) -> Float[np.ndarray, "scale"]:
        """The nominal baseline bias of each bin or band. Red spectra make the first lose more."""
        return self.scales.bias

    @property
    def fwhm(self) -> float | None:
        """The map's beam in arcmin, if the channels' were given."""
        return self.passage.resolution.fwhm

    def apply(self, maps: Float[ArrayLike, "channel pixel"]) -> Float[np.ndarray, "pixel"]:
        """The same weights, beams and mask on other maps: noise, a split, or one component.

        It is linear, so the parts of a sky give the parts of `map`.
        """
        values = on_host(maps)
        passage = self.passage.of(values)
        mean, _ = tapered_moments(values, passage.taper)
        alm = passage.alm(values, mean)
        return passage.map(self.scales.apply(alm), alm, values, mean)

    def tables(self) -> list[Table]:
        """What printing shows."""
        return self.scales.tables()


def harmonic_ilc(
    maps: Float[ArrayLike, "channel pixel"],
    *,
    mask: ArrayLike | None = None,
    fwhm: Beams = None,
    smooth_to: float | None = None,
    lmax: int | None = None,
    bins: Bins | None = None,
    tolerance: float = TOLERANCE,
    response: Float[ArrayLike, "channel"] | None = None,
    null: Float[ArrayLike, "*law channel"] | None = None,
    sigma: Sigma | None = None,
) -> ScaleFit[HarmonicFit]:
    """An ILC with its own weights in each bin of ℓ. It runs on the host, and not under `jit`.

    In each bin, w = R⁻¹a / aᵀR⁻¹a, where R sums the channels' cross-spectra over the bin's modes.

    Args:
        maps: RING maps in any one unit. UNSEEN in any channel is UNSEEN in the result.
        mask: True or non-zero where the weights are fitted; fractional values taper the maps.
        fwhm: The beams that the maps have: one FWHM in arcmin, or for each channel a FWHM or a
            table of b_ℓ. By default they share one.
        smooth_to: The output's FWHM; by default the widest channel's. A channel is dropped from
            the ℓ at which its beam is a thousandth of that one.
        lmax: By default 3 nside − 1, or where the output's beam falls to a thousandth. Maps at one
            beam keep their smaller scales, with the pixel ILC's weights.
        bins: A width, or the ℓ at which bins start. By default `tolerance` sizes them.
        tolerance: The share of the signal that a bin may lose to chance correlations.
        response: The emission law to keep; by default the CMB's, all ones.
        null: Emission laws that the result must not respond to.
        sigma: A gain prior, as for `robust_ilc`, makes this the robust variant.
    """
    constraints: dict = {"response": response, "null": null, "sigma": sigma}
    values, mean, passage = _prepare(maps, mask, fwhm, smooth_to, lmax, constraints, 32)
    alm = passage.alm(values, mean)
    passage = passage.confine(alm, as_rule(len(values), **constraints))
    fsky = sky_fraction(passage.taper)
    options: dict = {"bins": bins, "tolerance": tolerance, "reach": passage.resolution.reach}
    fit = harmonic_ilc_alm(alm, fit_to=passage.masked_alm(alm), fsky=fsky, **options, **constraints)
    return ScaleFit(passage.map(fit.alm, alm, values, mean), fit, passage)


def needlet_ilc(
    maps: Float[ArrayLike, "channel pixel"],
    *,
    mask: ArrayLike | None = None,
    fwhm: Beams = None,
    smooth_to: float | None = None,
    lmax: int | None = None,
    windows: str | Float[ArrayLike, "band ell"] = "cosine",
    peaks: Sequence[int] | None = None,
    tolerance: float = TOLERANCE,
    response: Float[ArrayLike, "channel"] | None = None,
    null: Float[ArrayLike, "*law channel"] | None = None,
    sigma: Sigma | None = None,
) -> ScaleFit[NeedletFit]:
    """An ILC whose weights vary with scale and over the sky. It runs on the host, not under `jit`.

    At each place in each needlet band, w = R⁻¹a / aᵀR⁻¹a, where R is the band's covariance nearby.

    Args:
        windows: "cosine", "gaussian", or a table of h_j(ℓ) whose squares add up to 1.
        peaks: The ℓ at which each band peaks; by default in steps of about 1.6, up to `lmax`.
        tolerance: The share of the signal that a band may lose to chance correlations. It sizes
            the neighbourhoods over which covariances are measured, up to the whole sky.
        maps: As for `harmonic_ilc`, and so are the rest.
    """
    constraints: dict = {"response": response, "null": null, "sigma": sigma}
    values, mean, passage = _prepare(maps, mask, fwhm, smooth_to, lmax, constraints, 56)
    alm = passage.alm(values, mean)
    options: dict = {"windows": windows, "peaks": peaks, "tolerance": tolerance}
    reach = passage.resolution.reach
    fit = needlet_ilc_alm(alm, mask=passage.taper, reach=reach, **options, **constraints)
    return ScaleFit(passage.map(fit.alm, alm, values, mean), fit, passage)


def _prepare(
    maps: ArrayLike,
    mask: ArrayLike | None,
    fwhm: Beams,
    smooth_to: float | None,
    lmax: int | None,
    constraints: dict,
    working: float,
) -> tuple[Maps, Float[np.ndarray, "channel"], Passage]:
    values = on_host(maps)
    rule = as_rule(len(values), **constraints)
    beams = resolution(len(values), nside_of(values.shape[1]), fwhm, smooth_to, lmax)
    passage, mean = Passage.fitted(values, mask, beams, rule, working=working)
    return values, mean, passage
