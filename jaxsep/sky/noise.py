"""Instrument noise: white, then smoothed to the common beam and averaged over pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.sky.fields import gaussian_alm, variance
from jaxsep.sky.instruments import Instrument
from jaxsep.sky.window import band_limit, gaussian_window, pixel_variance
from jaxsep.sphere.beams import ARCMIN
from jaxsep.sphere.harmonics import spin_of, synthesis
from jaxsep.sphere.healpix import blocks

NEGLIGIBLE = 0.01
"""A part of the noise with less than this share of its variance is not drawn."""


class Noise(NamedTuple):
    """One channel's noise: a Gaussian field of power `spectrum`, plus `white` µK rms per pixel."""

    spectrum: Float[np.ndarray, "ell"]
    white: float

    @property
    def variance(self) -> float:
        """Per pixel, in µK²."""
        return variance(self.spectrum) + self.white**2

    def draw(
        self, rngs: Sequence[np.random.Generator], nside: int, out: Float[np.ndarray, "*pair pixel"]
    ) -> None:
        """Overwrite `out` with a realisation: one map from one generator, or Q and U from two."""
        if self.spectrum.size > (spin := spin_of(out)):
            alm = [gaussian_alm(self.spectrum, rng) for rng in rngs]
            synthesis(np.array(alm) if spin else alm[0], nside, spin=spin, out=out)
        else:
            out.fill(0)
        if self.white:
            for rng, row in zip(rngs, np.atleast_2d(out), strict=True):
                for block in blocks(row.size, 1 << 15):
                    row[block] += self.white * rng.standard_normal(block.stop - block.start)


def channel_noise(instrument: Instrument, nside: int, fwhm: float, lmax: int) -> list[Noise]:
    """Each channel's noise, reaching at least to `lmax`, with the variance of `noise_cov`.

    Smoothed white noise has the spectrum depth² b_ℓ². Whatever of it the grid does not resolve
    aliases to a white floor, whose level is set so that the pixel variance comes out right.
    """
    area = 4 * np.pi / (12 * nside**2)
    windows = instrument.smoothing(fwhm) + pixel_variance(nside)
    totals = np.diag(instrument.noise_cov(nside, fwhm))
    noises = []
    for depth, window, total in zip(instrument.depth, windows, totals, strict=True):
        end = min(max(lmax, band_limit(2 * window)), 3 * nside - 1)
        power = (depth * ARCMIN) ** 2 * gaussian_window(2 * window, end)
        noises.append(_split(power, total, area))
    return noises


def _split(power: Float[np.ndarray, "ell"], total: float, area: float) -> Noise:
    if variance(power) > (1 - NEGLIGIBLE) * total:
        return Noise(power, 0.0)
    if total * area > (1 - NEGLIGIBLE) * power[0]:
        return Noise(power[:0], np.sqrt(total))
    floors = np.linspace(0, power[0], 257)
    totals = variance(np.maximum(power - floors[:, None], 0)) + floors / area
    floor = np.interp(total, totals, floors)
    return Noise(power[power > floor] - floor, np.sqrt(floor / area))
