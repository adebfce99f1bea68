"""The foregrounds that are the same in every sky, as each channel sees them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jaxsep.errors import InputError
from jaxsep.sky.background import backgrounds
from jaxsep.sky.emission import Values, rj_to_cmb
from jaxsep.sky.galaxy import galaxy
from jaxsep.sky.model import Sky, Template
from jaxsep.sky.sources import fixed_sources
from jaxsep.sky.stamps import Canvas
from jaxsep.sky.window import band_limit, convolve, pixel_variance
from jaxsep.sphere.beams import beam_sigma
from jaxsep.sphere.healpix import blocks, nest_to_ring, nside_of
from jaxsep.sphere.threads import workers


def fixed_foregrounds(
    sky: Sky, freqs: Sequence[float], nside: int, fwhm: float
) -> Float[np.ndarray, "channel *pair pixel"]:
    """All but the changing sources, in µK_CMB, at a beam of `fwhm` and averaged over pixels.

    For any polarised sky, they are Q and U.
    """
    beam = beam_sigma(fwhm) ** 2
    window = beam + pixel_variance(nside)
    model_nside = working_nside(nside, fwhm)
    canvas, alike = Canvas(nside, window), defaultdict(list)
    for template in sky.templates:
        alike[template.fwhm, template.amplitude.shape].append(_on_one_grid(template))
    users = [(own, Emission(templates)) for (own, _), templates in alike.items()]
    maps = np.zeros((len(freqs), *[2] * (sky.field != "T"), 12 * nside**2))

    def fill(channel: int) -> None:
        out = maps[channel]
        if diffuse:
            out += convolve(diffuse.at(freqs[channel]), window, nside)
        canvas.paint(compact.result(), channel, out)
        for own, emission in users:
            out += _observe_map(emission.at(freqs[channel]), own, own, nside, beam)
        if sky.foregrounds is not None:
            beams = np.ravel(sky.foreground_fwhm)
            out += _observe_map(sky.foregrounds[channel], beams[channel], beams.max(), nside, beam)

    with ThreadPoolExecutor(workers()) as pool:
        parts = [pool.submit(list, part(sky, model_nside)) for part in (galaxy, backgrounds)]
        compact = pool.submit(fixed_sources, sky, np.array(freqs)[:, None], canvas)
        built_in = [template for part in parts for template in part.result()]
        diffuse = Emission(built_in) if built_in else None
        list(pool.map(fill, range(len(freqs))))
    return maps


def working_nside(nside: int, fwhm: float) -> int:
    """The grid on which the built-in diffuse emission is made: just fine enough for the window."""
    needed = band_limit(beam_sigma(fwhm) ** 2 + pixel_variance(nside)) / 4.7
    return min(max(2 ** math.ceil(math.log2(needed)), 64), max(nside, 128), 1024)


class Emission:
    """The sum of templates on one grid, at any frequency."""

    def __init__(self, templates: Sequence[Template]) -> None:
        self._shape = templates[0].amplitude.shape
        npix = self._shape[-1]
        pieces = [
            (template, block)
            for template in templates
            # A user's function may hold whole maps of its own.
            for block in blocks(npix, npix if callable(template.law) else 1 << 15)
        ]
        self._pieces = [(*piece, _law(*piece, piece[0].freq)) for piece in pieces]

    def at(self, freq: float) -> Float[np.ndarray, "*pair pixel"]:
        """In µK_CMB, at `freq` GHz."""
        total = np.zeros(self._shape)
        with np.errstate(all="ignore"):
            for template, block, reference in self._pieces:
                ratio = np.divide(_law(template, block, freq), reference)
                total[..., block] += template.amplitude[..., block] * ratio
        total *= rj_to_cmb(freq)
        if not np.isfinite(total).all():
            raise InputError(f"a template's emission law is not finite at {freq:g} GHz")
        return total


def _law(template: Template, block: slice, freq: float) -> Values:
    local = {
        name: value[block] if isinstance(value, np.ndarray) and value.ndim else value
        for name, value in template.parameters.items()
    }
    with np.errstate(all="ignore"):
        law = template.function(freq, **local)
    if np.ndim(law) and np.shape(law) != (block.stop - block.start,):
        npix = template.amplitude.shape[-1]
        raise InputError(f"an emission law gave {np.size(law):,} values for {npix:,} pixels")
    return law


def _observe_map(
    values: Float[np.ndarray, "*pair own"], fwhm: float, widest: float, nside: int, beam: float
) -> Float[np.ndarray, "*pair pixel"]:
    """A user's map that has a beam of `fwhm`, at `nside` and a common beam of variance `beam`.

    Nothing is deconvolved: a set of maps coarser than that goes to the `widest` of its own beams.
    """
    own_nside = nside_of(values.shape[-1])
    blockiness = pixel_variance(own_nside) if own_nside < nside else 0
    target = max(beam, beam_sigma(widest) ** 2 + blockiness)
    smoothing = target - beam_sigma(fwhm) ** 2
    values = regrade(values, max(nside, own_nside))
    if smoothing > 0:
        values = convolve(values, smoothing, nside_of(values.shape[-1]))
    return regrade(values, nside)


def _on_one_grid(template: Template) -> Template:
    nside = nside_of(template.amplitude.shape[-1])
    parameters = {
        name: regrade(np.asarray(value), nside) if np.ndim(value) else value
        for name, value in template.parameters.items()
    }
    return replace(template, parameters=parameters)


def regrade(values: Float[np.ndarray, "*pair old"], nside: int) -> Float[np.ndarray, "*pair pixel"]:
    """Average a map over larger pixels, or repeat it over smaller ones."""
    old = nside_of(values.shape[-1])
    if old == nside:
        return values
    if values.ndim == 2:
        return np.array([regrade(row, nside) for row in values])
    result = np.empty(12 * nside**2)
    shared = values[nest_to_ring(old)].reshape(min(values.size, result.size), -1).mean(axis=1)
    result[nest_to_ring(nside)] = shared.repeat(result.size // shared.size)
    return result
