"""Reading a division of the sky into regions."""

from collections.abc import Sequence

import numpy as np

from jaxsep.errors import InputError
from jaxsep.io.atomic import Pathlike
from jaxsep.io.healpix_file import describe
from jaxsep.io.maps import read_map
from jaxsep.io.options import rotation_to
from jaxsep.separation.regions import MAX_REGIONS, WMAP_EDGE, Regions, regions
from jaxsep.sphere.masks import latitude_mask, nearest


def read_regions(
    path: Pathlike,
    nside: int,
    *,
    edge: float = WMAP_EDGE,
    coords: str | None = None,
    ordering: str | None = None,
) -> Regions:
    """Regions for maps at `nside` in `coords`, from a HEALPix file at any nside.

    The last column numbers the region that is applied at each pixel. A column before it, as in the
    WMAP team's file, is a bit mask: bit r marks where region r's weights are fitted.
    """
    file = describe(path, 0)
    count = len(file.row.names or ()) - file.explicit
    if count > 2:
        raise InputError(f"{path} has {count} columns; a file of regions has one or two")
    stored = (read_map(path, raw=True, column=i, ordering=ordering) for i in range(count))
    rotate = rotation_to(coords, file)
    *bits, labels = (nearest(values, nside, rotate=rotate) for values in stored)
    if not all(np.all((values >= 0) & (values == np.rint(values))) for values in (*bits, labels)):
        raise InputError(f"{path} does not give every pixel a region, as a whole number from 0")
    fit = None
    if bits:
        flags = bits[0].astype(np.int64)
        fit = np.array([flags >> r & 1 > 0 for r in range(min(int(labels.max()) + 1, MAX_REGIONS))])
    return regions(labels, fit=fit, edge=edge)


def as_regions(
    source: Pathlike | Sequence[float],
    nside: int,
    *,
    edge: float = WMAP_EDGE,
    coords: str | None = None,
) -> Regions:
    """Regions from a file, or from the values of |b|, in degrees, that divide them."""
    if isinstance(source, list | tuple):
        beyond = [latitude_mask(nside, degrees, coords=coords) for degrees in set(source)]
        return regions(np.sum(beyond, axis=0), edge=edge)
    return read_regions(source, nside, edge=edge, coords=coords)  # type: ignore[arg-type]
