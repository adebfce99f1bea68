"""A fit's weights as a table."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.separation.status import is_traced
from jaxsep.table import Table, percent

_MOST_COLUMNS = 64


def weight_table(
    caption: str,
    weights: Float[ArrayLike, "*fit channel"],
    *,
    labels: Sequence[str] | None = None,
    each: str = "fit",
) -> Table:
    """A row for each channel, and a column for `each` vector of weights."""
    shape = np.shape(weights)
    if is_traced(weights) or len(shape) > 2 or np.prod(shape[:-1]) > _MOST_COLUMNS:
        return Table(caption, ["weights of shape", str(shape)], [])
    header = ["weight"] if len(shape) == 1 else [f"{each} {number}" for number in range(shape[0])]
    rows = zip(labels or map(str, range(shape[-1])), np.atleast_2d(weights).T, strict=True)
    cells = [[label, *(f"{weight:.6g}" for weight in row)] for label, row in rows]
    return Table(caption, ["channel", *header], cells)


def scale_table(
    caption: str,
    ell: Float[np.ndarray, "scale"],
    weights: Float[np.ndarray, "scale channel"],
    bias: Float[np.ndarray, "scale"],
    *,
    labels: Sequence[str] | None = None,
    digits: int = 4,
) -> Table:
    """A row of weights for each bin or band. By default the channels are counted from 0."""
    rows = [
        [f"{centre:.0f}", *(f"{weight:.{digits}g}" for weight in row), percent(loss, 2)]
        for centre, row, loss in zip(ell, weights, bias, strict=True)
    ]
    names = labels or [f"w{i}" for i in range(weights.shape[1])]
    return Table(caption, ["ℓ", *names, "nominal bias"], rows)
