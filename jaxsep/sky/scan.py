"""A scanning telescope: its hit map, its 1/f noise, and a high-pass filter along the scan."""

import math

import numpy as np
from jaxtyping import Float, Int

from jaxsep.errors import InputError
from jaxsep.memory import require_memory
from jaxsep.sphere.healpix import grid, rings
from jaxsep.sphere.rings import Rings


class Scan:
    """Closed turns of evenly timed samples, which are filtered and then averaged in pixels.

    Maps are on `rings`, and zero where there are no hits.

    Args:
        nside: Of the maps.
        pointing: The RING pixel of each sample.
        cutoff: The lowest frequency that the filter passes, in cycles per turn; 0 passes all.
    """

    rings: Rings
    """The rings of pixels that the scan touches. `take` and `embed` go from and to the full sky."""
    hits: Int[np.ndarray, "kept"]
    """The number of samples in each of their pixels."""

    def __init__(self, nside: int, pointing: Int[np.ndarray, "turn sample"], cutoff: int) -> None:
        pointing, npix = np.asarray(pointing), 12 * nside**2
        whole = pointing.ndim == 2 and pointing.size and pointing.dtype.kind in "iu"
        if not (whole and 0 <= pointing.min() <= pointing.max() < npix):
            raise InputError(f"the pointing must be (turn, sample) pixel numbers at nside {nside}")
        samples = pointing.shape[1]
        if not 0 <= cutoff < samples / 2:
            raise InputError(f"a turn of {samples} samples cannot be cut at {cutoff} cycles")
        hits = np.bincount(pointing.ravel(), minlength=npix)
        self.rings, self.cutoff = Rings.covering(hits > 0), cutoff
        self.hits = self.rings.take(hits).copy()
        self._pixels = np.searchsorted(self.rings.take(np.arange(npix)), pointing)
        phase = np.outer(2 * np.pi * np.arange(samples) / samples, np.arange(cutoff))
        slow = np.hstack([np.cos(phase), np.sin(phase[:, 1:])])
        self._slow = slow / np.linalg.norm(slow, axis=0)

    def observe(self, values: Float[np.ndarray, "kept"]) -> Float[np.ndarray, "kept"]:
        """The map that the scan and its filter make of a sky on `rings`."""
        if values.shape != self.hits.shape:
            raise InputError(
                f"the map has shape {values.shape}, not the {self.hits.shape} of `rings`"
            )
        samples = values[self._pixels]
        return self._binned(samples - samples @ self._slow @ self._slow.T)

    def noise(
        self, rng: np.random.Generator, white: float, pink: float = 0.0
    ) -> Float[np.ndarray, "kept"]:
        """The map of filtered noise with the spectrum `white` + `pink`/f, for f in cycles per turn.

        `white` is the variance of one sample, so the knee is at f = `pink`/`white`.
        """
        if not (0 <= white < math.inf and 0 <= pink < math.inf):
            raise InputError(f"noise powers cannot be negative or infinite: {white}, {pink}")
        turns, samples = self._pixels.shape
        cycles = np.arange(samples // 2 + 1)
        spectrum = (white + pink / np.maximum(cycles, 1)) * (cycles >= self.cutoff)
        spectrum[(cycles == 0) | (2 * cycles == samples)] *= 2  # these lose their imaginary part
        modes = rng.standard_normal((turns, 2 * cycles.size)).view(complex)
        modes *= np.sqrt(spectrum / 2)
        return self._binned(np.fft.irfft(modes, samples, norm="ortho"))

    def _binned(self, samples: Float[np.ndarray, "turn sample"]) -> Float[np.ndarray, "kept"]:
        total = np.bincount(self._pixels.ravel(), samples.ravel(), self.hits.size)
        return total / np.maximum(self.hits, 1)


def drift_scan(
    nside: int,
    *,
    declination_deg: float = 37.5,
    radius_deg: float = 4.5,
    largest_scale_deg: float = 6.0,
) -> Scan:
    """Circles round the zenith, which the Earth carries round a ring in equatorial coordinates.

    The filter removes wavelengths along the circle above `largest_scale_deg`.
    The defaults are BEAST's. There is one turn for each pixel of an equatorial ring, with two
    samples for each pixel that it crosses.
    """
    if not (
        0 < radius_deg <= 90 and abs(declination_deg) <= 90 and largest_scale_deg > 0 and nside >= 1
    ):
        raise InputError("a scan needs a positive nside, radius and scale, and |δ| ≤ 90°")
    centre, opening = np.radians(declination_deg), np.radians(radius_deg)
    length = 360 * np.sin(opening)
    turns, samples = 4 * nside, 2 ** math.ceil(math.log2(max(length * nside / 29.3, 16)))
    require_memory(64 * turns * samples + 16 * 12 * nside**2, f"a scan at nside {nside}")
    # The quarter step keeps the two sides of a circle from visiting the same declinations.
    phase = 2 * np.pi * (np.arange(samples) + 0.25) / samples
    north, east = np.sin(opening) * np.cos(phase), np.sin(opening) * np.sin(phase)
    z = np.cos(opening) * np.sin(centre) + north * np.cos(centre)
    offset = np.arctan2(east, np.cos(opening) * np.cos(centre) - north * np.sin(centre))
    ascension = (2 * np.pi * np.arange(turns)[:, None] / turns + offset) % (2 * np.pi)
    # On its nearest ring, or so regular a scan would slip between the corners of a ring's pixels.
    theta = rings(nside)["theta"]
    nearest = theta[np.searchsorted((theta[:-1] + theta[1:]) / 2, np.arccos(np.clip(z, -1, 1)))]
    angles = np.stack(np.broadcast_arrays(nearest, ascension), axis=-1)
    return Scan(
        nside, grid(nside).ang2pix(angles, nthreads=0), math.ceil(length / largest_scale_deg)
    )
