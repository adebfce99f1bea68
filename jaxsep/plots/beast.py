"""The counterparts of the BEAST paper's Figures 1 to 4."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsep.plots.figure import new_figure
from jaxsep.plots.maps import saturation
from jaxsep.sphere.healpix import grid, nside_of

Fits = Float[np.ndarray, "sky resolution contrast"]

_MARKERS = "osD"


def plot_polar(maps: Mapping[str, Float[np.ndarray, "pixel"]]) -> Figure:
    """Full-sky maps in µK, NaN where unobserved, as seen from the pole nearer to their data."""
    first = next(iter(maps.values()))
    base, seen = grid(nside_of(first.size)), np.flatnonzero(np.isfinite(first))
    top, bottom = base.pix2ang(seen[[0, -1]])[:, 0]
    north = bottom <= np.pi - top
    reach = 1.02 * (bottom if north else np.pi - top)
    y, x = np.mgrid[reach:-reach:900j, -reach:reach:900j]
    radius = np.minimum(np.hypot(x, y), np.pi)
    angles = [radius if north else np.pi - radius, np.arctan2(x, y) % (2 * np.pi)]
    pixels = base.ang2pix(np.stack(angles, axis=-1))

    figure = new_figure(4.6 * len(maps), 5.7)
    (axes,) = figure.subplots(1, len(maps), squeeze=False)
    shown = np.array([values[seen] for values in maps.values()])
    limit = 3 * shown.std(axis=1).max()
    for ax, (name, values) in zip(axes, maps.items(), strict=True):
        picture = np.where(radius < np.pi, values[pixels], np.nan)
        image = ax.imshow(picture, vmin=-limit, vmax=limit, cmap="RdYlBu_r")
        ax.set_title(name, parse_math=False)
        ax.set_axis_off()
    extend = saturation(shown, -limit, limit)
    figure.colorbar(
        image, ax=axes, location="bottom", label="µK", extend=extend, shrink=0.5, aspect=35
    )
    return figure


def plot_correlation(
    scaling: Fits,
    correlation: Float[np.ndarray, "sky resolution contrast channel"],
    *,
    resolutions: Sequence[float],
    contrasts: Sequence[str],
    expected: float,
    least: Sequence[float],
    ranges: Sequence[tuple[float, float]],
) -> Figure:
    """Correlation with the second channel's CMB (and the first's, in grey) against scaling."""
    figure, axes = _panels(resolutions, expected, "Spearman correlation with the CMB")
    for row, ax in enumerate(axes):
        ax.plot(scaling[:, row], correlation[:, row, :, 0], ".", color="0.75", markersize=2)
        _scatter(ax, scaling[:, row], correlation[:, row, :, -1], contrasts)
        ax.axhline(least[row], color="k", linestyle=":", linewidth=0.9)
        ax.axvspan(*ranges[row], color="0.93", zorder=0)
    axes[0].legend(frameon=False)
    return figure


def plot_normalisation(
    scaling: Fits,
    factor: Fits,
    data: Float[np.ndarray, "2 resolution contrast"],
    *,
    resolutions: Sequence[float],
    contrasts: Sequence[str],
    expected: float,
) -> Figure:
    """The normalisation factor against scaling, and in large symbols the `data`'s own pairs."""
    figure, axes = _panels(resolutions, expected, "normalisation factor")
    for row, ax in enumerate(axes):
        _scatter(ax, scaling[:, row], factor[:, row], contrasts)
        for column, marker in enumerate(_MARKERS):
            ax.plot(*data[:, row, column], marker, markersize=10, color=f"C{column}", mec="k")
        ax.axhline(1, color="k", linestyle="-.", linewidth=0.7)
    axes[0].legend(frameon=False, loc="lower right")
    return figure


def plot_normalisations(
    scaling: Fits, factor: Fits, *, resolutions: Sequence[float], expected: float
) -> Figure:
    """The normalisation factor against scaling, with the resolutions on one panel."""
    figure = new_figure(6, 4)
    ax = figure.subplots()
    by_resolution = (np.moveaxis(x, 1, -1).reshape(-1, len(resolutions)) for x in (scaling, factor))
    _scatter(ax, next(by_resolution), next(by_resolution), [f"{r:g}′" for r in resolutions])
    ax.axvline(expected, color="k", linestyle="-.", linewidth=0.7)
    ax.axhline(1, color="k", linestyle="-.", linewidth=0.7)
    ax.set(xlabel="frequency scaling", ylabel="normalisation factor")
    ax.legend(frameon=False, loc="lower right")
    return figure


def _panels(resolutions: Sequence[float], expected: float, label: str) -> tuple[Figure, np.ndarray]:
    figure = new_figure(3.5 * len(resolutions), 3.7)
    axes = figure.subplots(1, len(resolutions), sharey=True, squeeze=False)[0]
    for ax, resolution in zip(axes, resolutions, strict=True):
        ax.axvline(expected, color="k", linestyle="-.", linewidth=0.7)
        ax.set(title=f"{resolution:g}′", xlabel="frequency scaling")
    axes[0].set_ylabel(label)
    return figure, axes


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray, labels: Sequence[str]) -> None:
    for column, (label, marker) in enumerate(zip(labels, _MARKERS, strict=True)):
        style = {"color": f"C{column}", "markersize": 3.5, "mfc": "none", "mew": 0.7}
        ax.plot(x[:, column], y[:, column], marker, label=label, **style)  # type: ignore[arg-type]
