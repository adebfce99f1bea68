"""The bins of a power spectrum. A bandpower is the mean of D_ℓ over its bin."""

from numbers import Integral

import numpy as np
from jaxtyping import Float

from jaxsep.errors import InputError
from jaxsep.sphere.multipoles import LOWEST, Bins, Edges, are_edges


def bin_edges(bins: Bins, lmax: int) -> Edges:
    """The edges given, or those of the whole bins of that width from ℓ = 2 up to `lmax`."""
    if isinstance(bins, Integral):
        if not 1 <= int(bins) <= lmax + 1 - LOWEST:
            raise InputError(
                f"the bin width must be from 1 to {lmax + 1 - LOWEST}, for bins that run from "
                f"ℓ = {LOWEST} to {lmax}, not {bins}"
            )
        return np.arange(LOWEST, lmax + 2, int(bins))
    edges = np.asarray(bins)
    if not (are_edges(edges, LOWEST) and edges.size > 1):
        raise InputError(
            f"bins must be a whole width, or whole edges that rise from ℓ ≥ {LOWEST}, not {bins}"
        )
    if edges[-1] > lmax + 1:
        raise InputError(f"the bins reach ℓ = {edges[-1] - 1:g}, beyond the limit of {lmax}")
    return edges.astype(int)


def with_guards(edges: Edges, band_limit: int) -> Edges:
    """`edges`, continued down to ℓ = 2 and up to `band_limit` in steps like their first and last.

    The guard bins take up the power that the mask moves in from outside the bins that are wanted.
    """

    def steps(start: int, stop: int, width: int) -> Edges:
        return np.linspace(start, stop, -((start - stop) // width) + 1).round().astype(int)

    below = steps(LOWEST, edges[0], edges[1] - edges[0])
    above = steps(edges[-1], band_limit + 1, edges[-1] - edges[-2])
    return np.concatenate([below[:-1], edges, above[1:]])


def binning(edges: Edges) -> tuple[Float[np.ndarray, "bin ell"], Float[np.ndarray, "ell bin"]]:
    """Hivon's P, which takes C_ℓ to bandpowers, and Q, which takes them to a flat D_ℓ's C_ℓ."""
    ell = np.arange(edges[-1])
    inside = (ell >= edges[:-1, None]) & (ell < edges[1:, None])
    scale = np.maximum(ell * (ell + 1), 1) / (2 * np.pi)
    return inside * scale / np.diff(edges)[:, None], (inside / scale).T
