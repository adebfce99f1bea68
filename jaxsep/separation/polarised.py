"""The ILCs of polarisation: Q and U in, E and B cleaned apart, and Q and U or E and B out.

As in temperature, the result is the pixel ILC's Q and U plus what the weights of E and B change in
them. That change holds no signal, so at one beam the signal's Q and U come out as they went in,
whatever the mask. The mask would still leak the signal's E modes into the B modes that the weights
are fitted to. They are the same in every channel, so that leak is removed once for all channels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Complex, Float

from jaxsep.errors import InputError, unknown
from jaxsep.separation.harmonic import HarmonicFit, harmonic_ilc_alm
from jaxsep.separation.needlet import NeedletFit, needlet_ilc_alm
from jaxsep.separation.passage import Passage
from jaxsep.separation.prior import Sigma
from jaxsep.separation.resolution import Beams, resolution
from jaxsep.separation.rule import as_rule
from jaxsep.separation.tapering import on_host, sky_fraction, tapered_alm
from jaxsep.sphere.harmonics import degrees, synthesis
from jaxsep.sphere.healpix import UNSEEN, blocks, nside_of
from jaxsep.sphere.multipoles import LOWEST, Bins
from jaxsep.sphere.polarisation import as_field, eb_alm, scalar_maps
from jaxsep.sphere.quadrature import whole_sky_alm
from jaxsep.sphere.threads import in_parallel
from jaxsep.sphere.transforms import modes
from jaxsep.table import Table, Tabular

Channels = Float[np.ndarray, "channel 2 pixel"]
Pair = Float[np.ndarray, "2 pixel"]

_OPTIONS = {
    "ilc": (),
    "harmonic-ilc": ("bins", "tolerance"),
    "needlet-ilc": ("windows", "peaks", "tolerance"),
}


class Parts(NamedTuple):
    """Some maps, ready for weights."""

    alm: Complex[np.ndarray, "2 channel mode"]
    base: Pair
    """The pixel ILC's Q and U."""
    base_alm: Complex[np.ndarray, "2 mode"]


class PolarisedPassage(Passage):
    """The way of Q and U to E and B, and back. It is linear in them."""

    @cached_property
    def used(self) -> Bool[np.ndarray, "pixel"]:
        """Where E and B are known. Channels with beams of their own are transformed unmasked."""
        masked = self.resolution.filters is None and self.taper is not None
        return np.greater(self.taper, 0) if masked else self.known  # type: ignore[arg-type]

    def parts(self, maps: Channels) -> Parts:
        """Each channel's E and B, with the signal in them free of leakage."""
        lmax, filters, weights = self.resolution.lmax, self.resolution.filters, self.pixel_weights
        if filters is None:
            alm = tapered_alm(maps, np.zeros(len(maps)), self.taper, lmax).swapaxes(0, 1)
            base = np.empty(maps.shape[1:])
            with np.errstate(invalid="ignore"):
                for block in blocks(self.holes.size, 2**14):
                    base[:, block] = weights @ maps[..., block].swapaxes(0, 1)
            base[:, self.holes] = 0
        else:
            alm = np.empty((2, len(maps), modes(lmax)), complex)

            def deconvolve(row: np.ndarray, pair: Pair, ratio: np.ndarray) -> None:
                row[:] = (
                    whole_sky_alm(self._filled(pair).astype(float), lmax) * ratio[degrees(lmax)]
                )

            in_parallel(deconvolve, alm.swapaxes(0, 1), maps, filters)
        signal = base_alm = weights @ alm
        if filters is not None:
            base = synthesis(signal, nside_of(self.holes.size), spin=2)
        if filters is None or self.holes.any():
            base_alm = eb_alm(base, lmax, self.used)
            for i, amount in enumerate(self.response):
                alm[:, i] += amount * (base_alm - signal)
        for one in alm if self.confining else ():
            self._confine(one, filters)  # type: ignore[arg-type]
        return Parts(alm, base, base_alm)

    def stokes(self, cleaned: Complex[np.ndarray, "2 mode"], parts: Parts) -> Pair:
        """Q and U, from the E and B that the weights made of `parts`."""
        stokes = synthesis(cleaned - parts.base_alm, nside_of(self.holes.size), spin=2)
        stokes += parts.base
        stokes[:, ~self.known] = UNSEEN
        return stokes


@dataclass(frozen=True, eq=False, repr=False)
class PolarisedFit(Tabular):
    """The cleaned Q and U, and the fits of E and of B that gave them."""

    map: Pair
    e: HarmonicFit | NeedletFit
    b: HarmonicFit | NeedletFit
    passage: PolarisedPassage

    @cached_property
    def eb(self) -> Pair:
        """The maps of E and B, with no leakage, as `eb_maps` describes them."""
        return scalar_maps(np.array([self.e.alm, self.b.alm]), self.passage.used)

    @property
    def weights(self) -> Float[np.ndarray, "2 scale channel"]:
        """Those of E and of B. A needlet band's are averaged over the mask."""
        return np.array([self.e.mean_weights, self.b.mean_weights])

    @property
    def ell(self) -> Float[np.ndarray, "scale"]:
        """The middle of each bin or band."""
        return self.b.ell

    @property
    def bias(self) -> Float[np.ndarray, "scale"]:
        """The nominal baseline bias of each bin or band, which E and B share."""
        return self.b.bias

    @property
    def fwhm(self) -> float | None:
        """The result's beam in arcmin, if the channels' were given."""
        return self.passage.resolution.fwhm

    def apply(self, maps: Float[ArrayLike, "channel 2 pixel"], *, to: str = "QU") -> Pair:
        """The same weights, beams and mask on other Q and U, to give "QU" or "EB". It is linear."""
        values, to = on_host(maps, polarised=True), as_field(to, ("QU", "EB"))
        passage = self.passage.of(values)
        parts = passage.parts(values)
        cleaned = np.array([self.e.apply(parts.alm[0]), self.b.apply(parts.alm[1])])
        return passage.stokes(cleaned, parts) if to == "QU" else scalar_maps(cleaned, passage.used)

    def tables(self) -> list[Table]:
        """What printing shows."""
        return [
            replace(table, caption=f"{mode} modes. {table.caption}")
            for mode, fit in (("E", self.e), ("B", self.b))
            for table in fit.tables()
        ]


def polarised_ilc(
    maps: Float[ArrayLike, "channel 2 pixel"],
    *,
    mask: ArrayLike | None = None,
    fwhm: Beams = None,
    smooth_to: float | None = None,
    method: str = "needlet-ilc",
    lmax: int | None = None,
    bins: Bins | None = None,
    windows: str | Float[ArrayLike, "band ell"] | None = None,
    peaks: Sequence[int] | None = None,
    tolerance: float | None = None,
    response: Float[ArrayLike, "channel"] | None = None,
    null: Float[ArrayLike, "*law channel"] | None = None,
    sigma: Sigma | None = None,
) -> PolarisedFit:
    """Clean E and B, each with its own weights. It runs on the host, and not under `jit`.

    Args:
        maps: Each channel's Q and U, in RING order and the COSMO convention.
        method: "needlet-ilc", "harmonic-ilc", or "ilc" for one set of weights at all scales.
        bins: As for `harmonic_ilc`, and for that method alone.
        windows: As for `needlet_ilc`, and for that method alone; so is `peaks`.
        tolerance: The share of the signal that a bin or band may lose; by default 0.002.
        mask: As for `harmonic_ilc`, and so are the rest.
    """
    if method not in _OPTIONS:
        raise unknown("method", method, _OPTIONS)
    settings = {"bins": bins, "windows": windows, "peaks": peaks, "tolerance": tolerance}
    options: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    for name in options.keys() - set(_OPTIONS[method]):
        raise InputError(f"{method} has no option {name!r}")
    values = on_host(maps, polarised=True)
    channels, _, npix = values.shape
    rule = as_rule(channels, response, null, sigma)
    beams = resolution(channels, nside_of(npix), fwhm, smooth_to, lmax, spin=2)
    passage, _ = PolarisedPassage.fitted(values, mask, beams, rule, working=88)

    options |= {"reach": beams.reach, "response": response, "null": null, "sigma": sigma}
    fits: list[HarmonicFit | NeedletFit]
    if method == "needlet-ilc":
        parts = passage.parts(values)
        fits = [needlet_ilc_alm(alm, mask=passage.taper, **options) for alm in parts.alm]
    else:
        if passage.needs_confining:
            passage = passage.confined(passage.parts(values).alm, rule)
        parts = passage.parts(values)
        options |= {"fsky": sky_fraction(passage.taper)}
        options |= {"bins": [LOWEST]} if method == "ilc" else {}
        fits = [harmonic_ilc_alm(a, fit_to=passage.masked_alm(a), **options) for a in parts.alm]
    e, b = fits
    return PolarisedFit(passage.stokes(np.array([e.alm, b.alm]), parts), e, b, passage)
