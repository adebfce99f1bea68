"""Simulated observations: CMB, foregrounds and noise in every channel, at one common beam."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsep.errors import InputError, require_count
from jaxsep.memory import aligned_empty, require_memory
from jaxsep.sky import instruments
from jaxsep.sky.cmb import cmb_alm, cmb_power
from jaxsep.sky.fields import stream, variance
from jaxsep.sky.foregrounds import fixed_foregrounds, regrade, working_nside
from jaxsep.sky.instruments import Instrument
from jaxsep.sky.model import Sky
from jaxsep.sky.noise import Noise, channel_noise
from jaxsep.sky.sources import ChangingSources
from jaxsep.sky.stamps import Canvas
from jaxsep.sky.window import band_limit, convolve, pixel_variance
from jaxsep.sphere.beams import beam_sigma, gaussian_beam
from jaxsep.sphere.harmonics import spin_of, synthesis
from jaxsep.sphere.healpix import check_nside, nside_of
from jaxsep.sphere.masks import brightness_mask
from jaxsep.sphere.pixel_window import pixel_window
from jaxsep.sphere.quadrature import whole_sky_alm
from jaxsep.sphere.threads import workers

FULL_SKY = Sky()
MASK_FREQS, MASK_THRESHOLD = (70, 100), 4
"""The mask drops pixels beyond this many CMB rms in the channels nearest these frequencies."""
POLARISED_FSKY, POLARISED_MASK_FWHM = 0.6, 600.0
"""In polarisation it keeps the share of the sky whose foregrounds, at this beam, are faintest."""

_NOISE = {"T": ["noise"], "E": ["noise E"], "B": ["noise B"], "QU": ["noise E", "noise B"]}
"""The random streams of each field."""


class Observation(NamedTuple):
    """One sky, in µK_CMB and RING order."""

    maps: Float[np.ndarray, "channel *pair pixel"]
    cmb: Float[np.ndarray, "*pair pixel"]
    """The true CMB, exactly as it appears in every channel."""

    def __repr__(self) -> str:
        return f"<Observation: maps {self.maps.shape} and cmb {self.cmb.shape}, in µK_CMB>"


class Simulator:
    """Makes the skies of one instrument, as in §3.1 of the calibration paper.

    Maps are in µK_CMB, RING order and Galactic coordinates. They are smoothed to one beam and
    averaged over pixels.

    Args:
        instrument: A preset's name, or an `Instrument`.
        nside: Of the maps.
        fwhm: The common beam in arcmin; the instrument's by default.
        sky: What is on the sky, and whether the maps are of T, E or B, or are pairs of Q and U.
        seed: A sky depends on this and its index alone.
    """

    lmax: int
    """The CMB's band limit."""
    window: Float[np.ndarray, "ell"]
    """What multiplies the CMB's a_ℓm: the beam times the pixel window."""
    cmb_power: Float[np.ndarray, "*pair ell"]
    """The CMB's C_ℓ through that window."""
    cmb_rms: float
    """The expected rms of the CMB in the maps, in µK."""
    noise: list[Noise]
    """Each channel's, in a pixel of mean hits."""
    foregrounds: Float[np.ndarray, "channel *pair pixel"]
    """The emission that every sky shares, in µK_CMB: all but the radio and infrared galaxies."""

    def __init__(
        self,
        instrument: str | Instrument,
        *,
        nside: int,
        fwhm: float | None = None,
        sky: Sky = FULL_SKY,
        seed: int = 0,
    ) -> None:
        self.instrument = instruments.instrument(instrument)
        self.fwhm = float(self.instrument.default_fwhm if fwhm is None else fwhm)
        self.nside, self.seed = require_count("nside", nside), require_count("seed", seed, 0)
        self.sky = sky
        self._check()

        freqs = self.instrument.freqs
        window = beam_sigma(self.fwhm) ** 2 + pixel_variance(self.nside)
        self.window = cmb_window(self.nside, self.fwhm)
        self.lmax = self.window.size - 1
        self.cmb_power = cmb_power(sky, self.window)
        self.cmb_rms = math.sqrt(variance(np.atleast_2d(self.cmb_power).mean(axis=0)))
        depth = self.instrument.depth if sky.field == "T" else self.instrument.polarisation_depth
        detectors = replace(self.instrument, depth=depth)
        self.noise = channel_noise(detectors, self.nside, self.fwhm, self.lmax)
        self._noise_scale = None if sky.hits is None else _noise_scale(sky.hits, self.nside)
        self._canvas = Canvas(self.nside, window)
        self._sources = ChangingSources(sky, np.array(freqs)[:, None], self._canvas)
        self.foregrounds = fixed_foregrounds(sky, freqs, self.nside, self.fwhm)
        if sky.field != "T":
            self._glare = np.sum(self.foregrounds[_mask_channels(freqs)] ** 2, axis=(0, 1))
        if sky.field in ("E", "B"):
            alm = (whole_sky_alm(pair, self.lmax) for pair in self.foregrounds)
            mode = "EB".index(sky.field)
            self.foregrounds = np.array([synthesis(pair[mode], self.nside) for pair in alm])

    def __repr__(self) -> str:
        grid = f"{self.fwhm:g}′ and nside {self.nside}"
        return (
            f"<Simulator: {self.instrument.name} in {self.sky.field} at {grid}, seed {self.seed}>"
        )

    def observe(
        self,
        index: int,
        *,
        out: Float[np.ndarray, "channel+1 *pair pixel"] | None = None,
        foregrounds: bool = True,
    ) -> Observation:
        """Sky number `index`. Unobserved pixels are zero.

        Its maps and CMB are views of `out`, a float64 buffer that can be reused. Without
        `foregrounds`, the maps lack the emission that every sky shares.
        """
        count = len(self.foregrounds)
        shape = (count + 1, *self.foregrounds.shape[1:])
        if out is None:
            require_memory(8 * math.prod(shape), f"a sky at nside {self.nside}")
            out = aligned_empty(shape)
        elif not (isinstance(out, np.ndarray) and out.shape == shape and out.dtype == np.float64):
            raise InputError(f"out must be a float64 NumPy array of shape {shape}")
        return self._observe(require_count("index", index, 0), range(count), out, foregrounds)

    @property
    def observed(self) -> Bool[np.ndarray, "pixel"]:
        """True where every channel has hits."""
        if self._noise_scale is None:
            return np.ones(12 * self.nside**2, bool)
        return np.all(self._noise_scale, axis=0)

    @cached_property
    def mask(self) -> Bool[np.ndarray, "pixel"]:
        """True where sky 0 is observed, and within 4 CMB rms of zero near both 70 and 100 GHz.

        Foregrounds outshine the polarised CMB everywhere, so a polarised sky keeps the 60% where
        they are faintest.
        """
        if self.sky.field != "T":
            glare = convolve(self._glare, beam_sigma(POLARISED_MASK_FWHM) ** 2, self.nside)
            return self.observed & (glare <= np.quantile(glare[self.observed], POLARISED_FSKY))
        channels = _mask_channels(self.instrument.freqs)
        maps, _ = self._observe(0, channels, np.empty((len(channels) + 1, 12 * self.nside**2)))
        mask = brightness_mask(maps, self.cmb_rms, threshold=MASK_THRESHOLD) & self.observed
        if not mask.any():
            labels = " or ".join(self.instrument.labels[channel] for channel in channels)
            raise InputError(
                f"the mask is empty: every observed pixel exceeds {MASK_THRESHOLD} × the CMB's rms "
                f"of {self.cmb_rms:.3g} µK at {labels}"
            )
        return mask

    @cached_property
    def noise_cov(self) -> Float[np.ndarray, "channel channel"]:
        """The expected covariance of the noise in µK²; with a hit map, its mean over `mask`."""
        return self.noise_cov_under(None if self._noise_scale is None else self.mask)

    def noise_cov_under(self, mask: np.ndarray | None) -> Float[np.ndarray, "channel channel"]:
        """`noise_cov` for another mask."""
        variances = np.array([noise.variance for noise in self.noise])
        if self._noise_scale is not None:
            variances *= np.average(self._noise_scale**2, axis=1, weights=mask)
        return np.diag(variances)

    def _observe(
        self, index: int, channels: Sequence[int], out: np.ndarray, foregrounds: bool = True
    ) -> Observation:
        def draw_cmb() -> np.ndarray:
            alm = cmb_alm(self.cmb_power, self.sky.field, self.seed, index)
            return synthesis(alm, self.nside, spin=spin_of(alm), out=out[-1])

        def draw_channel(channel: int, row: np.ndarray) -> None:
            rngs = [stream(name, index, channel, seed=self.seed) for name in _NOISE[self.sky.field]]
            self.noise[channel].draw(rngs, self.nside, row)
            if self._noise_scale is not None:
                scale = self._noise_scale[channel % len(self._noise_scale)]
                row *= scale
            if foregrounds:
                row += self.foregrounds[channel]
            row += cmb.result()
            self._canvas.paint(sources.result(), channel, row)
            if self._noise_scale is not None:
                row[..., scale == 0] = 0

        with ThreadPoolExecutor(workers()) as pool:
            cmb, sources = pool.submit(draw_cmb), pool.submit(self._sources.draw, self.seed, index)
            list(pool.map(draw_channel, channels, out))
        return Observation(out[:-1], out[-1])

    def _check(self) -> None:
        nside, count = self.nside, len(self.instrument.freqs)
        check_nside(nside)
        self.instrument.smoothing(self.fwhm)
        for maps, what in (self.sky.foregrounds, "foreground maps"), (self.sky.hits, "hit maps"):
            if maps is not None and maps.ndim > 1 and len(maps) != count:
                raise InputError(
                    f"{len(maps)} {what} do not match {self.instrument.name}'s {count} channels"
                )
        # The foregrounds, one sky, and the scratch of the transforms and of the Galaxy's model.
        maps_held = 2 * count + 2 + 3 * workers() + (0 if self.sky.hits is None else count)
        size = 8 * 12 * (maps_held * nside**2 + 25 * working_nside(nside, self.fwhm) ** 2)
        size *= 1 if self.sky.field == "T" else 2
        require_memory(size, f"simulating {count} channels at nside {nside}")


def simulate(
    instrument: str | Instrument,
    *,
    nside: int,
    fwhm: float | None = None,
    sky: Sky = FULL_SKY,
    seed: int = 0,
    index: int = 0,
) -> Observation:
    """One simulated sky: `maps` of shape (channel, pixel) and the true `cmb`, in µK_CMB.

    It is sky number `index` of a `Simulator` with the other arguments. For several, keep one.
    """
    return Simulator(instrument, nside=nside, fwhm=fwhm, sky=sky, seed=seed).observe(index)


def cmb_window(nside: int, fwhm: float) -> Float[np.ndarray, "ell"]:
    """The beam times the pixel window, up to their band limit."""
    lmax = min(band_limit(beam_sigma(fwhm) ** 2 + pixel_variance(nside)), 3 * nside - 1)
    return gaussian_beam(fwhm, lmax) * pixel_window(nside, lmax)


def bright_pixel_mask(
    maps: Float[np.ndarray, "channel pixel"], freqs: Sequence[float], fwhm: float
) -> Bool[np.ndarray, "pixel"]:
    """The rule of `Simulator.mask`, for any maps in µK_CMB at a beam of `fwhm` arcmin."""
    power = cmb_power(FULL_SKY, cmb_window(nside_of(maps.shape[1]), fwhm))
    cmb_rms = math.sqrt(variance(power))
    return brightness_mask(maps[_mask_channels(freqs)], cmb_rms, threshold=MASK_THRESHOLD)


def _mask_channels(freqs: Sequence[float]) -> list[int]:
    return sorted({int(np.abs(np.array(freqs) - freq).argmin()) for freq in MASK_FREQS})


def _noise_scale(hits: np.ndarray, nside: int) -> Float[np.ndarray, "map pixel"]:
    """√(mean hits/hits), and zero where unobserved: the depth is that of a pixel of mean hits."""
    hits = np.stack([regrade(row, nside) for row in np.atleast_2d(hits)])
    if not hits.all(axis=0).any():
        raise InputError("the hit map leaves no pixel that every channel observes")
    mean = hits.mean(axis=1, where=hits > 0, keepdims=True)
    return np.sqrt(np.divide(mean, hits, out=np.zeros_like(hits), where=hits > 0))
