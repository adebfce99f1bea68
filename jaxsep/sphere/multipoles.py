"""Bins of ℓ. Bin b holds edges[b] ≤ ℓ < edges[b + 1]."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

Bins = int | Sequence[int] | np.ndarray
"""A width, or edges."""

Edges = Int[np.ndarray, "bin+1"]

LOWEST = 2
"""The monopole and the dipole are in no bin."""


def are_edges(edges: np.ndarray, least: int) -> bool:
    """Whether these are whole numbers that rise, from `least` or above."""
    whole = edges.ndim == 1 and edges.dtype.kind in "iuf" and np.all(edges == np.rint(edges))
    return bool(whole and edges.size and edges[0] >= least and np.all(edges[1:] > edges[:-1]))


def bin_centres(edges: Edges) -> Float[np.ndarray, "bin"]:
    """The middle ℓ of each bin."""
    return (edges[:-1] + edges[1:] - 1) / 2
