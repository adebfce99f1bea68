"""HEALPix maps, in Mollweide's projection."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from jaxtyping import ArrayLike, Bool, Float
from matplotlib.figure import Figure

from jaxsep.errors import InputError
from jaxsep.plots.figure import new_figure, plain
from jaxsep.sphere.healpix import grid, nside_of
from jaxsep.sphere.holes import with_nan
from jaxsep.sphere.masks import as_weights

Map = Float[ArrayLike, "pixel"]

_COLUMNS = 3
_UNSATURATED = 0.995


def plot_map(
    values: Map | Mapping[str, Map],
    *,
    mask: ArrayLike | None = None,
    limit: float | None = None,
    unit: str = "µK",
) -> Figure:
    """Draw a RING map, or several on one colour scale. Longitude rises to the left.

    Pixels that are masked, NaN or UNSEEN are grey. Arrows on the colour bar mark saturation.

    Args:
        values: A map, or a dictionary of maps by title.
        mask: True or non-zero where pixels are shown.
        limit: The scale is linear from −`limit` to `limit`. By default it spans 99.5% of the
            pixels of the brightest map.
        unit: The colour bar's label.
    """
    named = values if isinstance(values, Mapping) else {"": values}
    shown = [_shown(each, mask) for each in named.values()]
    seen = [each[np.isfinite(each)] for each in shown]
    if not seen or not all(map(len, seen)):
        raise InputError("there is nothing to draw: a map has no pixel with data inside the mask")
    if limit is None:
        limit = max(np.quantile(np.abs(each), _UNSATURATED) for each in seen)
        limit = limit or max(np.abs(each).max() for each in seen) or 1.0
    if not 0 < limit < np.inf:
        raise InputError(f"the colour scale's limit must be positive, not {limit}")

    rows = -(-len(shown) // _COLUMNS)
    columns = -(-len(shown) // rows)
    width = 7.2 if len(shown) == 1 else 4.8
    figure = new_figure(width * columns, (width / 2 + 0.3) * rows + 0.7)
    for place, (name, each) in enumerate(zip(named, shown, strict=True), start=1):
        ax = figure.add_subplot(rows, columns, place)
        ax.imshow(mollweide(np.ones(12)), cmap="gray", vmin=0, vmax=1.8)
        image = ax.imshow(each, vmin=-limit, vmax=limit, cmap="RdBu_r")
        ax.set_axis_off()
        ax.set_title(plain(name))
    extend = saturation(np.concatenate(seen), -limit, limit)
    bar = {"location": "bottom", "shrink": 0.6, "aspect": 35, "pad": 0.02}
    figure.colorbar(image, ax=figure.axes, label=plain(unit), extend=extend, **bar)  # type: ignore[arg-type]
    return figure


def plot_mask(mask: Bool[np.ndarray, "pixel"]) -> Figure:
    """The pixels used, in grey, and those dropped, in black."""
    figure = new_figure(6.4, 3.3)
    ax = figure.subplots()
    ax.imshow(mollweide(mask), vmin=0, vmax=1.2, cmap="gray")
    ax.set_axis_off()
    return figure


def mollweide(values: Float[np.ndarray, "pixel"]) -> Float[np.ndarray, "row column"]:
    """A RING map as a picture, with longitude rising to the left and NaN around it."""
    y, x = np.meshgrid(np.linspace(1, -1, 360), np.linspace(1, -1, 720), indexing="ij")
    inside = x**2 + y**2 < 1
    angle = np.arcsin(y[inside])
    theta = np.arccos((2 * angle + np.sin(2 * angle)) / np.pi)
    pointing = np.stack([theta, np.pi * x[inside] / np.cos(angle) % (2 * np.pi)], axis=-1)
    picture = np.full(inside.shape, np.nan)
    picture[inside] = with_nan(values[grid(nside_of(values.size)).ang2pix(pointing)])
    return picture


def saturation(values: np.ndarray, low: float, high: float) -> str:
    """The ends of a colour bar that `values` pass, as its `extend`."""
    return ("neither", "min", "max", "both")[np.any(values < low) + 2 * np.any(values > high)]


def _shown(values: Map, mask: ArrayLike | None) -> Float[np.ndarray, "row column"]:
    if np.ndim(values) != 1:
        raise InputError(
            f"give one map, or a dictionary of maps by title, not the shape {np.shape(values)}"
        )
    picture = mollweide(np.asanyarray(values))
    if mask is not None:
        picture[mollweide(as_weights(mask, np.size(values))) == 0] = np.nan
    return picture
