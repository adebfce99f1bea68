"""From maps to a_ℓm and back, for the ILCs whose weights depend on scale.

At one beam, the result is the pixel ILC's map w̄ᵀx plus what the scale-dependent weights change in
it. That change holds none of the signal, since both have unit response. So a mask, the band limit
and the errors of the quadrature cannot distort the signal, no transform is iterated, and masked
pixels, however bright, never enter one. They keep the pixel ILC's values.

With beams of their own, the channels are deconvolved first, and that takes the whole sky.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np
from jaxtyping import ArrayLike, Bool, Complex, Float, Int, Shaped

from jaxsep.errors import InputError
from jaxsep.memory import require_memory
from jaxsep.separation.harmonic import LOWEST, binned_products
from jaxsep.separation.local import Alm, alive_at, local_weights, ridged
from jaxsep.separation.rule import Rule
from jaxsep.sphere.apodisation import apodise
from jaxsep.sphere.beams import FAINT, Beam, gaussian_beam, narrowest_gaussian, transfer
from jaxsep.sphere.harmonics import adjoint_synthesis, degrees, synthesis
from jaxsep.sphere.healpix import UNSEEN, UNSEEN_BELOW, blocks, nside_of
from jaxsep.sphere.holes import fill_holes
from jaxsep.sphere.quadrature import polar_analysis
from jaxsep.sphere.transforms import modes

Beams = Beam | Sequence[Beam] | None
Maps = Float[np.ndarray, "channel pixel"]

EDGE = 2.0
"""In FWHMs of the widest beam: how far a mask is tapered, and a hole grows, where beams differ."""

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


def holes_of(maps: Maps) -> Bool[np.ndarray, "pixel"]:
    """Pixels that some channel has no finite value for."""
    holes = np.empty(maps.shape[1], bool)
    for block in blocks(holes.size, 2**14):
        values = maps[:, block]
        holes[block] = ~((values.min(axis=0) > UNSEEN_BELOW) & (values.max(axis=0) < np.inf))
    return holes


def taper_of(
    mask: ArrayLike | None, holes: Bool[np.ndarray, "pixel"]
) -> Shaped[np.ndarray, "pixel"] | None:
    """The mask without the holes, with its largest value at 1; None if it is uniform."""
    taper = ~holes
    if mask is not None:
        weights = np.asarray(mask)
        taper = taper & weights if weights.dtype == bool else taper * np.maximum(weights, 0.0)
    if taper.min() == taper.max():
        return None
    return taper if taper.dtype == bool else taper / taper.max()


def sky_fraction(taper: Shaped[np.ndarray, "pixel"] | None) -> float:
    """The share of the modes that a map keeps when it is multiplied by `taper`."""
    if taper is None or taper.dtype == bool:
        return 1.0 if taper is None else np.count_nonzero(taper) / taper.size
    return min(float(np.mean(taper**2) ** 2 / np.mean(taper**4)), 1.0)


def tapered_alm(
    maps: Maps,
    mean: Float[np.ndarray, "channel"],
    taper: Shaped[np.ndarray, "pixel"] | None,
    lmax: int,
) -> Alm:
    """The plain quadrature of taper × (maps − mean). Where the taper is zero, maps are not read."""
    alm, sky = np.empty((len(maps), modes(lmax)), complex), np.zeros(maps.shape[1])
    where = True if taper is None else taper > 0
    for row, channel, level in zip(alm, maps, mean, strict=True):
        np.subtract(channel, level, out=sky, where=where, dtype=float)
        if taper is not None and taper.dtype != bool:
            sky *= taper
        np.multiply(adjoint_synthesis(sky, lmax), 4 * np.pi / sky.size, out=row)
    return alm


@dataclass(frozen=True, eq=False)
class Passage:
    """The way of some maps into harmonic space and back. It is linear in them."""

    resolution: Resolution
    taper: Shaped[np.ndarray, "pixel"] | None
    holes: Bool[np.ndarray, "pixel"]
    pixel_weights: Float[np.ndarray, "channel"]
    """w̄, on the channels that reach ℓmax."""
    confine_about: Float[np.ndarray, "channel"] | None = None
    """The signal's response, if deconvolved channels are to be tapered about it."""

    def require_memory(self, job: str, working: float) -> None:
        """Refuse a job that needs `working` bytes for each mode of each channel, if they lack."""
        size = working * self.pixel_weights.size * modes(self.resolution.lmax)
        require_memory(size + 8 * 4 * self.holes.size, f"{job} to ℓ = {self.resolution.lmax}")

    def mean(self, maps: Maps) -> Float[np.ndarray, "channel"]:
        """Each channel's mean under the mask."""
        if self.taper is None:
            return maps.mean(axis=1, dtype=float)
        used = self.taper > 0
        return np.array([np.average(row[used], weights=self.taper[used] * 1.0) for row in maps])

    def alm(self, maps: Maps, mean: Float[np.ndarray, "channel"]) -> Alm:
        """What the weights act on."""
        lmax, filters = self.resolution.lmax, self.resolution.filters
        if filters is None:
            return tapered_alm(maps, mean, self.taper, lmax)
        alm, sky = np.zeros((len(maps), modes(lmax)), complex), np.empty(maps.shape[1])
        for row, channel, level, ratio in zip(alm, maps, mean, filters, strict=True):
            np.subtract(channel, level, out=sky, dtype=float)
            if self.holes.any():
                sky[self.holes] = np.nan
                sky, _ = fill_holes(sky)
            if ratio[-1]:
                np.multiply(polar_analysis(sky, lmax), ratio[degrees(lmax)], out=row)
            else:
                reach = int(np.flatnonzero(ratio)[-1])
                row[degrees(lmax) <= reach] = polar_analysis(sky, reach) * ratio[degrees(reach)]
        if self.confine_about is not None:
            self._confine(alm, filters)
        return alm

    def masked_alm(self, alm: Alm) -> Alm:
        """`alm` with its signal tapered too, which is what harmonic weights are fitted to."""
        if self.confine_about is None:
            return alm
        signal = self.pixel_weights @ alm
        return alm + np.outer(self.confine_about, self._tapered(signal) - signal)

    def _confine(self, alm: Alm, filters: Float[np.ndarray, "channel ell"]) -> None:
        """Taper all but the signal, each channel at a beam that does not amplify its noise."""
        signal, ell = self.pixel_weights @ alm, degrees(self.resolution.lmax)
        for row, amount, ratio in zip(alm, self.confine_about, filters, strict=True):  # type: ignore[arg-type]
            gain = np.maximum(ratio, 1)[ell]
            row -= amount * signal
            row[:] = self._tapered(row * (ratio[ell] > 0) / gain) * gain + amount * signal

    def _tapered(self, alm: Complex[np.ndarray, "mode"]) -> Complex[np.ndarray, "mode"]:
        sky = synthesis(alm, nside_of(self.holes.size))
        return tapered_alm(sky[None], np.zeros(1), self.taper, self.resolution.lmax)[0]

    @property
    def needs_confining(self) -> bool:
        """Whether masked foregrounds are in the a_ℓm, and would ring through sharp-edged bins."""
        return self.resolution.filters is not None and self.taper is not None

    def confined(self, fields: Iterable[Alm], rule: Rule) -> Self:
        """The passage that tapers them, given the a_ℓm of each field that came by this one.

        w̄ is fitted again to those deconvolved channels, so that it shuns amplified noise.
        """
        beams, taper = self.resolution, np.asarray(self.taper)
        every_ell = np.array([LOWEST, beams.lmax + 1])
        (cov,) = ridged(np.sum([binned_products(alm, every_ell) for alm in fields], axis=0))
        weights = local_weights(cov, alive_at(beams.reach, beams.lmax, rule), rule)
        # A sharp edge has not been through the beams, so deconvolving them would blow it up.
        if np.asarray(beams.filters).max() > 1:
            taper = self._softened(taper)
        response = np.asarray(rule.response)
        return replace(self, taper=taper, pixel_weights=weights, confine_about=response)

    def confine(self, alm: Alm, rule: Rule) -> Self:
        """`confined` if need be, with `alm`, which came by this passage, changed to match."""
        if not self.needs_confining:
            return self
        passage = self.confined([alm], rule)
        passage._confine(alm, np.asarray(self.resolution.filters))
        return passage

    def map(
        self,
        cleaned: Complex[np.ndarray, "mode"],
        alm: Alm,
        maps: Maps,
        mean: Float[np.ndarray, "channel"],
    ) -> Float[np.ndarray, "pixel"]:
        """The output, from `cleaned`, which the weights made of `alm`."""
        nside, weights, holes = nside_of(maps.shape[1]), self.pixel_weights, self.holes
        if self.resolution.filters is None:
            sky = synthesis(cleaned - (weights @ alm.view(float)).view(complex), nside)
            with np.errstate(invalid="ignore"):
                for block in blocks(sky.size, 2**14):
                    sky[block] += weights @ maps[:, block]
        else:
            sky = synthesis(cleaned, nside)
            sky += weights @ mean
            holes = self._softened(~holes) < 0.5 if holes.any() else holes
        sky[holes] = UNSEEN
        return sky

    def _softened(self, mask: Shaped[np.ndarray, "pixel"]) -> Float[np.ndarray, "pixel"]:
        return apodise(mask, min(EDGE * self.resolution.widest / 60, 90))
