"""Reading masks."""

import re

import numpy as np
from jaxtyping import Shaped

from jaxsep.errors import InputError
from jaxsep.io.atomic import Pathlike
from jaxsep.io.healpix_file import describe
from jaxsep.io.maps import read_map
from jaxsep.io.options import rotation_to
from jaxsep.sphere.masks import regrade_mask

_ROUNDING = 1e-3
"""How far below zero the ringing of a mask that was smoothed in harmonic space may go."""


def read_mask(
    path: Pathlike,
    nside: int,
    *,
    coords: str | None = None,
    column: int | str | None = None,
    ordering: str | None = None,
) -> Shaped[np.ndarray, "pixel"]:
    """A mask for RING maps at `nside` in `coords` (or Galactic): non-zero where pixels are used.

    A file of integers, or of zeros and ones, gives booleans. An apodised one keeps its values, as
    float64 weights. UNSEEN and NaN count as zero. A mask whose header names other coordinates is
    rotated; one that names none is taken to be in the maps' own. "masks.fits[GAL070]" picks
    a column.
    """
    if named := re.fullmatch(r"(.+)\[(.+)\]", str(path)):
        path, column = named.groups()
    try:
        file = describe(path, column)
        values = read_map(path, raw=True, column=column, ordering=ordering)
    except InputError as error:  # --column and --ordering are for the maps
        message = str(error).replace("--ordering", "--mask-ordering")
        raise InputError(message.replace("--column", f"NAME in '{path}[NAME]'")) from None
    mask = values > 0
    if not np.array_equal(values, mask):
        np.nan_to_num(values, copy=False)
        if (least := values.min()) < -_ROUNDING * values.max():
            raise InputError(f"{path} is not a mask: it has negative values, down to {least:g}")
        if (values != np.rint(values)).any():
            mask = np.maximum(values, 0, dtype=np.float64)
    mask = regrade_mask(mask, nside, rotate=rotation_to(coords, file))
    if not mask.any():
        raise InputError(f"{path} leaves no whole pixel at nside {nside}; non-zero means used")
    return mask
