"""A simulated sky beside a real one: as maps, and as rms against Galactic latitude."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.colors import AsinhNorm
from matplotlib.figure import Figure

from jaxsep.plots.figure import new_figure
from jaxsep.plots.maps import mollweide, saturation
from jaxsep.sphere.healpix import latitudes, nside_of

Maps = Float[np.ndarray, "channel pixel"]
Mask = Bool[np.ndarray, "pixel"]

EDGES = (0, 5, 10, 20, 30, 45, 60, 90)
"""Bins of |b|, in degrees."""


def latitude_rms(
    maps: Maps, mask: Mask, *, edges: Sequence[float] = EDGES
) -> Float[np.ndarray, "channel bin"]:
    """The rms about zero of the unmasked pixels, in bins of |b|; NaN where there are none."""
    height = np.abs(latitudes(nside_of(mask.size)))
    rms = np.full((len(maps), len(edges) - 1), np.nan)
    for column, (low, high) in enumerate(pairwise(edges)):
        if (inside := mask & (height >= low) & (height < high)).any():
            rms[:, column] = np.sqrt(np.mean(maps[:, inside] ** 2, axis=1))
    return rms


def plot_skies(skies: Mapping[str, Maps], labels: Sequence[str]) -> Figure:
    """Mollweide maps in µK on one scale: a column for each named sky, a row for each channel."""
    figure = new_figure(3.8 * len(skies), 1.9 * len(labels) + 0.9)
    axes = figure.subplots(len(labels), len(skies), squeeze=False)
    norm = AsinhNorm(linear_width=100, vmin=-300, vmax=3e4)
    for column, (name, maps) in zip(axes.T, skies.items(), strict=True):
        for ax, values, label in zip(column, maps, labels, strict=True):
            image = ax.imshow(mollweide(values), norm=norm, cmap="RdYlBu_r")
            ax.set_axis_off()
            ax.text(0, 0.92, label, transform=ax.transAxes, parse_math=False)
        column[0].set_title(name, parse_math=False)
    extend = saturation(np.concatenate(list(skies.values()), axis=None), -300, 3e4)
    bar = figure.colorbar(
        image, ax=axes, location="bottom", label="µK", extend=extend, aspect=50, pad=0.01
    )
    bar.set_ticks([-300, 0, 300, 3000, 30000], labels=["−300", "0", "300", "3000", "30,000"])
    return figure


def plot_latitude_rms(
    panels: Mapping[str, tuple[Float[np.ndarray, "channel bin"], Float[np.ndarray, "channel bin"]]],
    labels: Sequence[str],
    *,
    edges: Sequence[float] = EDGES,
) -> Figure:
    """For each named (simulated, real) pair from `latitude_rms`: both, and their ratio."""
    figure = new_figure(4.4 * len(panels), 5)
    axes = figure.subplots(
        2, len(panels), sharex=True, sharey="row", squeeze=False, height_ratios=(2, 1)
    )
    centres = [(low + high) / 2 for low, high in pairwise(edges)]
    for (top, bottom), (name, (simulated, real)) in zip(axes.T, panels.items(), strict=True):
        for channel, label in enumerate(labels):
            top.semilogy(centres, simulated[channel], color=f"C{channel}", label=label)
            top.semilogy(centres, real[channel], "o", color=f"C{channel}", markersize=4)
            bottom.plot(centres, simulated[channel] / real[channel], color=f"C{channel}")
        top.set_title(name, parse_math=False)
        bottom.axhspan(1 / 1.5, 1.5, color="0.92", zorder=0)
        bottom.axhline(1, color="0.5", linewidth=0.7)
        bottom.set_xlabel("|b| (degrees)")
    axes[0, 0].set_ylabel("rms (µK)")
    axes[1, 0].set_ylabel("simulated / real")
    axes[0, 0].legend(title="lines simulated, points real", ncols=3, frameon=False)
    return figure
