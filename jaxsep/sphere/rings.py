"""Some of the rings of a HEALPix map. A transform costs in proportion to their number."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxsep.sphere import healpix

Values = Any
"""A NumPy or a JAX array. A result is of the same kind as the argument."""


@dataclass(frozen=True)
class Rings:
    """Runs of rings, each as (first, stop) counted from the north pole.

    A map "on the rings" holds their pixels alone, in RING order.
    """

    nside: int
    runs: tuple[tuple[int, int], ...]

    @classmethod
    @cache
    def whole(cls, nside: int) -> Self:
        """Every ring."""
        return cls(nside, ((0, 4 * nside - 1),))

    @classmethod
    def covering(cls, used: Bool[np.ndarray, "pixel"]) -> Self:
        """The rings of a full-sky map that hold a pixel that is `used`."""
        nside = healpix.nside_of(used.size)
        kept = np.logical_or.reduceat(used, _first_pixels(nside)[:-1])
        steps = np.flatnonzero(np.diff(kept, prepend=False, append=False)).tolist()
        return cls(nside, tuple(zip(steps[::2], steps[1::2], strict=True)))

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Where each run lies in a full-sky map."""
        first = _first_pixels(self.nside).tolist()
        return tuple(slice(first[start], first[stop]) for start, stop in self.runs)

    @cached_property
    def parts(self) -> tuple[slice, ...]:
        """Where each run lies in a map on the rings."""
        stops = accumulate((run.stop - run.start for run in self.slices), initial=0)
        return tuple(slice(*ends) for ends in pairwise(stops))

    @property
    def size(self) -> int:
        """The number of pixels."""
        return sum(run.stop - run.start for run in self.slices)

    @cached_property
    def geometry(self) -> dict[str, np.ndarray]:
        """As `healpix.rings`, for a map on these rings."""
        index = np.concatenate([np.arange(*run) for run in self.runs])
        kept = {name: values[index] for name, values in healpix.rings(self.nside).items()}
        return kept | {"ringstart": np.cumsum(kept["nphi"]) - kept["nphi"]}

    def take(self, maps: Shaped[Values, "*map pixel"]) -> Shaped[Values, "*map kept"]:
        """Full-sky NumPy or JAX `maps` on these rings: a view, if they form one run."""
        parts = [maps[..., run] for run in self.slices]
        return parts[0] if len(parts) == 1 else maps.__array_namespace__().concat(parts, axis=-1)

    def embed(self, maps: Shaped[np.ndarray, "*map kept"]) -> Shaped[np.ndarray, "*map pixel"]:
        """`maps` on these rings as full-sky maps, which are zero elsewhere."""
        full = np.zeros((*maps.shape[:-1], 12 * self.nside**2), maps.dtype)
        for run, part in zip(self.slices, self.parts, strict=True):
            full[..., run] = maps[..., part]
        return full

    def directions(self) -> Float[np.ndarray, "kept 3"]:
        """Unit vectors to the pixel centres."""
        return np.concatenate([healpix.directions(self.nside, run) for run in self.slices])


def _first_pixels(nside: int) -> Int[np.ndarray, "ring+1"]:
    return np.append(healpix.rings(nside)["ringstart"].astype(np.int64), 12 * nside**2)
