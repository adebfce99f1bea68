"""Checks that maps hold a CMB of the size, and the sharpness, that their labels claim."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from jaxsep.errors import InputError
from jaxsep.sky.emission import modified_blackbody, power_law, rj_to_cmb
from jaxsep.sky.fields import cmb_spectrum
from jaxsep.sphere.beams import gaussian_beam
from jaxsep.sphere.healpix import UNSEEN_BELOW, blocks, grid, nside_of
from jaxsep.sphere.pixel_window import pixel_window

_SAMPLE, _FEWEST = 20_000, 30
_FAINTEST, _BRIGHTEST = 3.0, 2e4
"""µK. The CMB varies by 20 to 110 µK, as the beam and the patch decide; these bounds on a map that
it dominates leave room for the Galactic plane and for noise, and none for a factor of 1000."""

_SLACK = 50
"""How far noise may take the ratio of two neighbouring channels past that of any emission law."""


def check_cmb_amplitude(
    maps: Float[np.ndarray, "channel pixel"],
    *,
    freqs: Sequence[float] | None = None,
    names: Sequence[object] | None = None,
) -> None:
    """Raise `InputError` if a channel of `maps`, in µK_CMB, is off by a factor like 1000.

    Every channel varies at least as much as the CMB does. With `freqs`, neighbouring channels
    differ no more than synchrotron, dust or noise can make them. Without, no channel is a copy of
    the quietest one at 1000 or 10⁶ times its size. Only a sample of the pixels is read.
    """
    names = names or [f"channel {i}" for i in range(len(maps))]
    pixels = _sample(maps)
    if pixels.size < _FEWEST:
        return
    spread = np.array([_spread(_values(sky, pixels)) for sky in maps])

    def refuse(i: int, cause: str, remedy: str = "") -> InputError:
        return InputError(
            f"{names[i]} varies by {spread[i]:.3g} µK, {cause}; is its unit wrong? "
            f"Correct it with --unit (force:mK overrules a header){remedy}"
        )

    quietest = int(spread.argmin())
    if spread[quietest] < _FAINTEST:
        raise refuse(quietest, "less than the CMB alone does")

    if spread[quietest] > _BRIGHTEST and (spread < 1.3 * spread[quietest]).sum() > 1:
        raise refuse(quietest, "and another as much: alike as the CMB is, but far too bright")

    if freqs is None:
        if spread[quietest] < 300 and spread.max() > 200 * spread[quietest]:
            slopes = np.array([_slope(sky, maps[quietest], pixels) for sky in maps])
            magnified = (slopes > 500) & (slopes < 2e3) | (slopes > 5e5) & (slopes < 2e6)
            # Dust climbs to such slopes too, but through the ones between.
            if magnified.any() and not ((slopes > 5) & (slopes < 200)).any():
                cause = f"as a magnified copy of {names[quietest]}"
                raise refuse(int(magnified.argmax()), cause, ", or give --freqs if it is dust")
        return

    for i in np.flatnonzero(spread > _BRIGHTEST).tolist():
        if freqs[i] < 200 and spread[i] > _BRIGHTEST * (60 / freqs[i]) ** 2:
            raise refuse(i, f"far more than the sky at {freqs[i]:g} GHz")
    for low, high in pairwise(np.argsort(freqs).tolist()):
        least, most = _ratio_bounds(freqs[low], freqs[high], spread[low])
        if not least < spread[high] / spread[low] < most:
            faint, bright = sorted((low, high), key=lambda i: spread[i])
            raise InputError(
                f"{names[bright]} varies by {spread[bright]:.3g} µK and {names[faint]} by "
                f"{spread[faint]:.3g} µK, as no sky does at their frequencies; is a unit wrong? "
                "Correct it with --unit (force:mK overrules a header), or correct --freqs"
            )


def _ratio_bounds(low: float, high: float, spread: float) -> tuple[float, float]:
    """Limits on how much more the sky varies at `high` GHz than the `spread` it has at `low`."""
    to_cmb = rj_to_cmb(high) / rj_to_cmb(low)
    synchrotron = float(to_cmb * power_law(high, -3.3) / power_law(low, -3.3))
    dust = float(to_cmb * modified_blackbody(high) / modified_blackbody(low))
    # Once dust outshines the CMB, the sky only brightens with frequency.
    least = 1 / 3 if low > 300 and spread > 1e3 else min(synchrotron, 1) / _SLACK
    return least, max(dust, 1) * _SLACK


def _slope(sky: np.ndarray, reference: np.ndarray, pixels: np.ndarray) -> float:
    """How many times larger than in `reference` changes over a degree are; 0 if unrelated."""
    apart = (pixels + max(round(np.sqrt(sky.size / 12) / 64), 1)) % sky.size
    x, y = (_values(m, pixels) - _values(m, apart) for m in (reference, sky))
    x, y = x[np.isfinite(x + y)], y[np.isfinite(x + y)]
    if x.size < _FEWEST:
        return 0.0
    # Spreads of sums and differences give a covariance that bright sources do not sway.
    u, v = x * _spread(y), y * _spread(x)
    together, opposed = _spread(u + v) ** 2, _spread(u - v) ** 2
    if together <= 3 * opposed:  # a correlation of one half
        return 0.0
    return (together - opposed) / (together + opposed) * _spread(y) / _spread(x)


def is_smoother_than(sky: Float[np.ndarray, "pixel"], fwhm: float) -> bool:
    """Whether a map in µK_CMB has less fine structure than the CMB alone has at `fwhm` arcmin.

    The second difference of three pixels θ apart has variance 6C(0) − 8C(θ) + 2C(2θ), to which
    foregrounds and noise only add.
    """
    nside = nside_of(sky.size)
    pixels = np.clip(_sample(sky[None]), 1, sky.size - 2)
    curvature = _values(sky, pixels - 1) - 2 * _values(sky, pixels) + _values(sky, pixels + 1)
    if np.isfinite(curvature).sum() < 10 * _FEWEST:
        return False
    steps = np.linalg.norm(grid(nside).pix2vec(pixels) - grid(nside).pix2vec(pixels + 1), axis=1)

    lmax = min(2 * nside, 2000)  # simulated maps often stop at 2 nside
    window = gaussian_beam(fwhm, lmax) * pixel_window(nside, lmax)
    terms = (2 * np.arange(lmax + 1) + 1) / (4 * np.pi) * cmb_spectrum()[: lmax + 1] * window**2
    correlation = np.polynomial.legendre.legval(np.cos(np.median(steps) * np.arange(3)), terms)
    return _spread(curvature) < 0.8 * np.sqrt(correlation @ [6, -8, 2])


def _sample(maps: Float[np.ndarray, "channel pixel"]) -> Int[np.ndarray, "sample"]:
    """Up to `_SAMPLE` or so scattered pixels where every channel has data.

    An exact zero counts as none: some pipelines leave it where they did not observe.
    """
    npix = maps.shape[1]
    rng = np.random.default_rng(0)
    pixels = np.arange(npix) if npix <= _SAMPLE else np.sort(rng.integers(npix, size=_SAMPLE))
    if npix > _SAMPLE and _seen(maps, pixels).sum() < _SAMPLE / 20:
        patch = [b.start + np.flatnonzero(_seen(maps, b)) for b in blocks(npix)]
        pixels = np.concatenate(patch)
        return pixels[:: pixels.size // _SAMPLE + 1]
    return pixels[_seen(maps, pixels)]


def _seen(maps: np.ndarray, pixels: np.ndarray | slice) -> np.ndarray:
    values = (_values(sky, pixels) for sky in maps)
    return np.all([np.isfinite(v) & (v != 0) for v in values], axis=0)


def _values(sky: np.ndarray, pixels: np.ndarray | slice) -> Float[np.ndarray, "sample"]:
    values = np.ma.filled(sky[pixels].astype(float), np.nan)
    return np.where(np.abs(values) < -UNSEEN_BELOW, values, np.nan)


def _spread(values: Float[np.ndarray, "sample"]) -> float:
    """The standard deviation of a Gaussian with the same quartiles."""
    lower, upper = np.nanpercentile(values, [25, 75])
    return float(upper - lower) / 1.349


def lacks_white_noise(sky: Float[np.ndarray, "pixel"], depth: float) -> bool:
    """Whether a map has under half the pixel noise of `depth` µK·arcmin, as a smoothed one has."""
    pixel = 60 * np.degrees(np.sqrt(4 * np.pi / sky.size))
    stride = max(sky.size // 2**16, 1)
    first, second = sky[:-1:stride], sky[1::stride]
    known = (first > UNSEEN_BELOW) & (second > UNSEEN_BELOW)
    steps = first[known].astype(float) - second[known]
    return bool(steps.size and np.mean(steps**2) / 2 < (depth / pixel / 2) ** 2)
