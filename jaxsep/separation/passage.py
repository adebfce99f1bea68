"""From maps to a_ℓm and back, for the ILCs whose weights depend on scale.

At one beam, the result is the pixel ILC's map w̄ᵀx plus what the scale-dependent weights change in
it. That change holds none of the signal, since both have unit response. So a mask, the band limit
and the errors of the quadrature cannot distort the signal, no transform is iterated, and masked
pixels, however bright, never enter one. They keep the pixel ILC's values.

With beams of their own, the channels are deconvolved first, and that takes the whole sky.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import ArrayLike, Bool, Complex, Float, Shaped

from jaxsep.errors import InputError
from jaxsep.memory import require_memory
from jaxsep.separation.local import Alm, alive_at, local_weights, ridged
from jaxsep.separation.resolution import Resolution
from jaxsep.separation.rule import Rule
from jaxsep.separation.status import Status, raise_if_bad_input
from jaxsep.separation.tapering import Maps, Taper, taper_of, tapered_alm, tapered_moments
from jaxsep.sphere.apodisation import apodise
from jaxsep.sphere.cut import Cut
from jaxsep.sphere.harmonics import adjoint_synthesis, degrees, modes_up_to, synthesis
from jaxsep.sphere.healpix import UNSEEN, UNSEEN_BELOW, blocks, nside_of
from jaxsep.sphere.holes import fill_holes, holes_of
from jaxsep.sphere.multipoles import LOWEST
from jaxsep.sphere.power import binned_products
from jaxsep.sphere.quadrature import polar_analysis
from jaxsep.sphere.threads import in_parallel, workers
from jaxsep.sphere.transforms import modes

EDGE = 2.0
"""In FWHMs of the widest beam: how far a mask is tapered, and a hole grows, where beams differ."""


@dataclass(frozen=True, eq=False)
class Passage:
    """The way of some maps into harmonic space and back. It is linear in them."""

    resolution: Resolution
    taper: Taper
    holes: Bool[np.ndarray, "pixel"]
    pixel_weights: Float[np.ndarray, "channel"]
    """w̄, on the channels that reach ℓmax."""
    response: Float[np.ndarray, "channel"]
    confining: bool = False
    """Whether the deconvolved channels are tapered, all but the signal in them."""

    @classmethod
    def fitted(
        cls, maps: Maps, mask: ArrayLike | None, beams: Resolution, rule: Rule, *, working: float
    ) -> tuple[Self, Float[np.ndarray, "channel"]]:
        """Check the maps as the pixel ILC does, and fit that. Their means come with it.

        A job is refused if it lacks its `working` bytes for each mode of each channel.
        """
        size = working * len(maps) * modes(beams.lmax) + 8 * (1 + 3 * workers()) * maps[0].size
        require_memory(size, f"an ILC of {len(maps)} channels to ℓ = {beams.lmax}")
        holes = holes_of(maps)
        # NaN is a hole only under the mask. Elsewhere it reaches the covariance, and is refused.
        unseen: np.ndarray = holes
        if holes.any():
            unseen = np.asarray((maps < UNSEEN_BELOW).reshape(-1, holes.size).any(axis=0))
        taper = taper_of(mask, unseen)
        if (maps[0].size if taper is None else np.count_nonzero(taper)) <= len(maps):
            raise InputError(Status.TOO_FEW_PIXELS.cause)
        with np.errstate(invalid="ignore"):
            mean, cov = tapered_moments(maps, taper)
        raise_if_bad_input(Status.OK if np.isfinite(cov).all() else Status.NOT_FINITE, cov)
        weights = local_weights(cov, alive_at(beams.reach, beams.lmax, rule), rule)
        return cls(beams, taper, holes, weights, np.asarray(rule.response)), mean

    def of(self, maps: Maps) -> Self:
        """The passage of other maps, which may have holes of their own."""
        if maps.shape != (shape := (self.response.size, *maps.shape[1:-1], self.holes.size)):
            raise InputError(f"the weights are for maps of shape {shape}, not {maps.shape}")
        holes = self.holes | holes_of(maps)
        if holes[slice(None) if self.taper is None else self.taper > 0].all():
            raise InputError("the maps have no data where the weights were fitted")
        return replace(self, holes=holes, taper=taper_of(self.taper, holes))

    def alm(self, maps: Maps, mean: Float[np.ndarray, "channel"]) -> Alm:
        """What the weights act on."""
        lmax, filters = self.resolution.lmax, self.resolution.filters
        if filters is None:
            return tapered_alm(maps, mean, self.taper, lmax)
        alm, ell = np.zeros((len(maps), modes(lmax)), complex), degrees(lmax)

        def deconvolve(
            row: np.ndarray, channel: np.ndarray, level: float, ratio: np.ndarray
        ) -> None:
            values = self._filled(np.subtract(channel, level, dtype=float))
            if ratio[-1]:
                np.multiply(polar_analysis(values, lmax), ratio[ell], out=row)
            else:
                reach = int(np.flatnonzero(ratio)[-1])
                row[modes_up_to(reach, lmax)] = (
                    polar_analysis(values, reach) * ratio[degrees(reach)]
                )

        in_parallel(deconvolve, alm, maps, mean, filters)
        if self.confining:
            self._confine(alm, filters)
        return alm

    def masked_alm(self, alm: Alm) -> Alm:
        """`alm` with its signal tapered too, which is what harmonic weights are fitted to."""
        if not self.confining:
            return alm
        signal = self.pixel_weights @ alm
        return alm + np.outer(self.response, self._tapered(signal) - signal)

    def _confine(self, alm: Alm, filters: Float[np.ndarray, "channel ell"]) -> None:
        """Taper all but the signal, each channel at a beam that does not amplify its noise."""
        signal, ell = self.pixel_weights @ alm, degrees(self.resolution.lmax)

        def taper(row: np.ndarray, amount: float, ratio: np.ndarray) -> None:
            gain = np.maximum(ratio, 1)[ell]
            row -= amount * signal
            row[:] = self._tapered(row * (ratio[ell] > 0) / gain) * gain + amount * signal

        in_parallel(taper, alm, self.response, filters)

    def _tapered(self, alm: Complex[np.ndarray, "mode"]) -> Complex[np.ndarray, "mode"]:
        cut, area = self._cut, 4 * np.pi / self.holes.size
        masked = cut.weigh(synthesis(alm, cut.rings))
        return area * adjoint_synthesis(masked, self.resolution.lmax, rings=cut.rings)

    @cached_property
    def _cut(self) -> Cut:
        return Cut(~self.holes if self.taper is None else self.taper)

    def _filled(self, values: Float[np.ndarray, "*pair pixel"]) -> Float[np.ndarray, "*pair pixel"]:
        return fill_holes(np.where(self.holes, np.nan, values))[0] if self.holes.any() else values

    @cached_property
    def known(self) -> Bool[np.ndarray, "pixel"]:
        """Where the output is known. Where beams differ, the holes grow."""
        if self.resolution.filters is None or not self.holes.any():
            return ~self.holes
        return self._softened(~self.holes) >= 0.5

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
        return replace(self, taper=taper, pixel_weights=weights, confining=True)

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
        nside, weights = nside_of(maps.shape[1]), self.pixel_weights
        if self.resolution.filters is None:
            values = synthesis(cleaned - (weights @ alm.view(float)).view(complex), nside)
            with np.errstate(invalid="ignore"):
                for block in blocks(values.size, 2**14):
                    values[block] += weights @ maps[:, block]
        else:
            values = synthesis(cleaned, nside)
            values += weights @ mean
        values[~self.known] = UNSEEN
        return values

    def _softened(self, mask: Shaped[np.ndarray, "pixel"]) -> Float[np.ndarray, "pixel"]:
        return apodise(mask, min(EDGE * self.resolution.widest / 60, 90))
