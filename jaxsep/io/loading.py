"""Filling one array from files: each channel's pixels, reordered, scaled and resampled."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jaxsep.errors import InputError
from jaxsep.io.healpix_file import HealpixFile, read_pixels
from jaxsep.io.plausibility import check_cmb_amplitude, is_smoother_than, lacks_white_noise
from jaxsep.io.tables import without_fits_warnings
from jaxsep.memory import aligned_empty, require_memory
from jaxsep.sphere.beams import Beam
from jaxsep.sphere.healpix import UNSEEN, nest_to_ring
from jaxsep.sphere.resample import WORKING_MAPS, resample

_READERS = 4
"""Files read at once. A few threads already saturate the memory bus."""


@dataclass(frozen=True)
class Channel:
    """One file, and all that is to be done to it."""

    file: HealpixFile
    nested: bool
    scale: float
    beam: Beam = 0.0
    beam_is_assumed: bool = False
    rotate: tuple[str, str] | None = None
    u: "Channel | None" = None
    """Stokes U, if this is Q."""
    depth: float | None = None
    """In polarisation, the instrument's. Its white noise shows that a map is not smoothed."""

    def is_ready(self, nside: int, fwhm: float) -> bool:
        same_beam = not isinstance(self.beam, np.ndarray) and np.isclose(self.beam, fwhm)
        return bool(same_beam and self.file.nside == nside and self.rotate is None)


def load_channels(
    plan: Sequence[Channel],
    nside: int,
    fwhm: float,
    *,
    spare_maps: int = 0,
    missing: float = UNSEEN,
) -> Float[np.ndarray, "channel *pair pixel"]:
    """Carry out the plan, once it is known to fit in memory with `spare_maps` float64 maps."""
    npix, pair = 12 * nside**2, (2,) if plan[0].u else ()
    ready = all(channel.is_ready(nside, fwhm) for channel in plan)
    dtype = (
        np.result_type(*(c.file.dtype for q in plan for c in (q, q.u or q)))
        if ready
        else np.dtype(np.float64)
    )
    nested_nsides = {channel.file.nside for channel in plan if channel.nested}
    working = sum(4 * 12 * n**2 for n in nested_nsides)
    if not ready:
        working += (
            8 * WORKING_MAPS * 2 ** len(pair) * 12 * max(nside, *(c.file.nside for c in plan)) ** 2
        )
    require_memory(
        len(plan) * 2 ** len(pair) * npix * dtype.itemsize + max(working, 8 * npix * spare_maps),
        f"reading {len(plan)} map{'s' * (len(plan) > 1)} at nside {nside}",
    )

    maps = aligned_empty((len(plan), *pair, npix), dtype)
    to_ring = {n: nest_to_ring(n) for n in nested_nsides}

    def load(channel: Channel, out: np.ndarray) -> None:
        own = (*pair, 12 * channel.file.nside**2)
        sky = out if channel.is_ready(nside, fwhm) else np.empty(own)
        columns = zip(filter(None, (channel, channel.u)), np.atleast_2d(sky), strict=True)
        whole = sum(not _read(column, row, to_ring) for column, row in columns) == 0
        if sky is not out:
            out[:] = resample(sky, nside, beam=channel.beam, fwhm=fwhm, rotate=channel.rotate)
        if not whole:
            np.copyto(out, missing, where=np.isnan(out))

    with without_fits_warnings():
        if ready:
            with ThreadPoolExecutor(min(_READERS, os.cpu_count() or 1)) as pool:
                list(pool.map(load, plan, maps))
        else:  # one at a time: a transform takes every core, and much memory
            list(map(load, plan, maps))
    return maps


def _read(channel: Channel, out: np.ndarray, to_ring: dict[int, Int[np.ndarray, "pixel"]]) -> bool:
    """Fill `out`, with NaN for no data, and say whether every pixel has some."""
    file = channel.file
    order = to_ring[file.nside] if channel.nested else None
    seen = read_pixels(file, out, scale=channel.scale, to_ring=order)
    if not seen:
        raise InputError(f"{file.path} has no data: every pixel is UNSEEN or NaN")
    if channel.beam_is_assumed and channel.depth and lacks_white_noise(out, channel.depth):
        raise InputError(
            f"{file.path} has less pixel noise than the instrument, as if it had been smoothed; "
            "give the beam that the maps have now with --fwhm"
        )
    if channel.beam_is_assumed and not channel.depth and is_smoother_than(out, float(channel.beam)):
        check_cmb_amplitude(out[None], names=[file.path])  # a wrong unit looks the same
        raise InputError(
            f"{file.path} is smoother than the CMB at the instrument's {channel.beam:g}′ beam; "
            "give the beam that the maps have now with --fwhm"
        )
    return seen == out.size
