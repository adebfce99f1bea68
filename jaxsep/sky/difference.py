"""Noise measured from two halves of the data, and realisations of it (the BEAST paper, §3)."""

import numpy as np
from jaxtyping import Float

from jaxsep.errors import InputError
from jaxsep.sphere.filtering import filtered
from jaxsep.sphere.healpix import nside_of
from jaxsep.sphere.holes import with_nan
from jaxsep.sphere.power import power
from jaxsep.sphere.rings import Rings
from jaxsep.sphere.transforms import analysis

Map = Float[np.ndarray, "pixel"]


def half_difference(
    first: Float[np.ndarray, "*map pixel"], second: Float[np.ndarray, "*map pixel"]
) -> Float[np.ndarray, "*map pixel"]:
    """(first − second)/2: no sky, and noise like that of the mean of two independent halves.

    A pixel that is NaN or UNSEEN in either half is NaN.
    """
    if np.shape(first) != np.shape(second):
        raise InputError(f"the halves have shapes {np.shape(first)} and {np.shape(second)}")
    result = with_nan(first)
    result -= with_nan(second)
    result /= 2
    return result


class NoiseLike:
    """Gaussian noise with the angular spectrum of `difference`, and an rms that varies as `rms`.

    White noise w of that rms is filtered by √(C̃_ℓ[difference]/C̃_ℓ[w]), which is the paper's eq. 3.

    Args:
        difference: A map of noise, full-sky or on `rings`. NaN or UNSEEN is unobserved.
        rms: The relative rms of each pixel, such as 1/√hits. Zero is unobserved.
        rings: Those that the maps are on.
    """

    def __init__(
        self, difference: Map, *, rms: Map | None = None, rings: Rings | None = None
    ) -> None:
        difference = with_nan(difference)
        self._rings = rings or Rings.whole(nside_of(difference.size))
        pattern = np.ones(difference.shape) if rms is None else with_nan(rms)
        if not difference.shape == pattern.shape == (self._rings.size,):
            raise InputError(
                f"the difference map {difference.shape} and its rms {pattern.shape} must each be "
                f"one map of {self._rings.size} pixels"
            )
        self._observed = np.isfinite(difference) & np.isfinite(pattern) & (pattern > 0)
        if (pattern < 0).any() or not self._observed.any():
            raise InputError("the rms must not be negative, and some pixel must be observed")
        self._rms = np.where(self._observed, pattern, 0)
        self._target = self._power(np.where(self._observed, difference, 0))
        self._white = 4 * np.pi * np.sum(self._rms**2) / (12 * self._rings.nside**2) ** 2

    def draw(self, rng: np.random.Generator, *, exact: bool = False) -> Map:
        """One realisation, which is zero where unobserved.

        By default C̃_ℓ[w] is its expected value, so that the spectra of realisations scatter as real
        noise does. With `exact` it is that of w itself, as in the paper: every realisation then has
        nearly the same spectrum, and error bars made from them are too small.
        """
        white = self._rms * rng.standard_normal(self._rms.size)
        ratio = np.sqrt(self._target / (self._power(white) if exact else self._white))
        beyond = np.sqrt(np.mean(ratio[-(ratio.size // 8 + 1) :] ** 2))
        return filtered(white, [np.append(ratio, beyond)], self._rings)[0] * self._observed

    def _power(self, sky: Map) -> Float[np.ndarray, "ell"]:
        return power(analysis(sky, 3 * self._rings.nside - 1, iterations=0, rings=self._rings))
